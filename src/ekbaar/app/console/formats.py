"""Template filters: rupees with Indian grouping, times in IST, and codes as words."""

import json
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

import segno
from babel.dates import format_date, format_datetime, format_timedelta
from babel.numbers import format_decimal
from markupsafe import Markup, escape

from ekbaar.app.console.wording import for_operators
from ekbaar.backoffice.queries.listing import MAX_COUNT
from ekbaar.core.clock import IST
from ekbaar.core.errors import ApiError
from ekbaar.core.money import format_paise, rupees_from_paise

_LOCALE = "en_IN"
_OUR_ID = re.compile(
    r"\b((?:chk|pmt|ref|dsp|sor|pyt|run|bfl|apr|case|evt|msg|src)_[0-9a-z]{28}|bln_[0-9]+)\b"
)
_FIELD_FIRST = re.compile(r"([a-z_]+(?:\[\d+\])?(?:\.[a-z_]+)?): (.*)", re.S)

_CAPITALS = re.compile("utr|arn|upi|qr|[csi]?gst|gstin|tds|tcs|pan|pin|bsr|ifsc|api|imps|neft|rtgs|huf")
_NAMES = {
    "upi_intent": "UPI app",
    "q": "Search",
    "seller_order_id": "Part of the order",
    "CREATED": "Pending",
    "UNCHECKED": "Done, no checker needed",
    "ON_ITS_WAY": "On its way",
}
_STATUS_CLASSES = {
    "good": ("SUCCEEDED", "PAID", "VERIFIED", "DONE", "WON", "APPROVED", "UNCHECKED", "RECEIVED"),
    "bad": ("FAILED", "REJECTED", "RETURNED", "LOST", "UNFUNDED", "FROZEN", "DIFFERS", "REVERSED"),
    "warn": ("SURPLUS", "OPEN", "PAUSED", "DRAFT", "NEEDS_APPROVAL", "FUNDS_UNKNOWN"),
    "waiting": ("CREATED", "PENDING", "VERIFYING", "RUNNING", "UNDER_REVIEW", "ON_ITS_WAY", "RELEASED"),
}


def humanize(code: str) -> str:
    """`bank_line_unknown` as "Bank line unknown"."""
    parts = re.split(r"[_.]", code.lower().replace(":", "_").removesuffix("_paise").removesuffix("_bps"))
    text = " ".join(part.upper() if _CAPITALS.fullmatch(part) else part for part in parts)
    return _NAMES.get(code) or text[:1].upper() + text[1:]


def status_class(status: str) -> str:
    return next((name for name, statuses in _STATUS_CLASSES.items() if status in statuses), "neutral")


def format_day(value: date) -> str:
    return format_date(
        value.astimezone(IST) if isinstance(value, datetime) else value, "d MMM y", locale=_LOCALE
    )


def format_month(month: str) -> str:
    """`2027-03` as "March 2027"."""
    return format_date(date.fromisoformat(f"{month}-01"), "MMMM y", locale=_LOCALE)


def format_time(instant: datetime, pattern: str = "d MMM y, HH:mm 'IST'") -> str:
    return format_datetime(instant.astimezone(IST), pattern, locale=_LOCALE)


def format_interval(now: datetime, instant: datetime) -> str:
    """How far apart they are, whichever comes first."""
    return format_timedelta(max(abs(now - instant), timedelta(seconds=1)), threshold=1.5, locale=_LOCALE)


def format_number(value: int) -> str:
    return format_decimal(value, locale=_LOCALE)


def format_capped_count(count: int) -> str:
    return format_number(count) + ("+" if count >= MAX_COUNT else "")


def format_error(error: ApiError) -> str:
    """An error names a field as the API does. This names it as the form does."""
    text = str(error)
    if named := _FIELD_FIRST.fullmatch(text):
        index = re.sub(r"s\[(\d+)\]", lambda index: f"_{int(index[1]) + 1}", named[1])
        text = (
            f"{humanize(index)}{' ' if named[2].startswith(('is ', 'must ', 'needs ')) else ': '}{named[2]}"
        )
    return for_operators(text if text.endswith((".", "?")) else f"{text}.")


def format_reason(reason: str) -> str:
    """Ours is a code. A provider's may be a code, a sentence, or both."""
    code, colon, detail = reason.partition(": ")
    return (humanize(code) if re.fullmatch(r"\w+", code) else code) + colon + detail.rstrip(".")


def linkify(text: str) -> Markup:
    """Escape the text, and link our own ids, whose alphabet is safe in HTML."""
    return Markup().join(
        Markup('<a class="id" href="/console/find/{0}">{0}</a>').format(part) if index % 2 else escape(part)
        for index, part in enumerate(_OUR_ID.split(text))
    )


def format_json_value(value: object, name: str) -> str:
    """A value that a case or the audit log stores as JSON."""
    match value:
        case None | "" | []:
            return "—"
        case bool():
            return "Yes" if value else "No"
        case int() if name.endswith("_paise"):
            return format_paise(value)
        case list():
            return "; ".join(format_json_value(each, name) for each in value)
        case dict():
            return ", ".join(f"{humanize(key)} {format_json_value(each, key)}" for key, each in value.items())
        case str() if re.fullmatch(r"\d{4}-\d\d-\d\d(T[0-9:.]+(Z|\+00:00))?", value):
            try:
                return (
                    format_time(datetime.fromisoformat(value))
                    if "T" in value
                    else format_day(date.fromisoformat(value))
                )
            except ValueError:  # Free text that only looks like a date.
                pass
    return str(value)


def pretty_json(value: object) -> str:
    try:
        return json.dumps(
            json.loads(value) if isinstance(value, str) else value, indent=2, ensure_ascii=False
        )
    except ValueError:
        return str(value)


def qr_code(uri: str) -> Markup:
    return Markup(
        segno.make_qr(uri, error="m").svg_inline(omitsize=True, light="#fff", svgclass=None, lineclass=None)
    )


FILTERS: dict[str, Callable[..., Any]] = {
    "rupees": format_paise,
    "plain_rupees": rupees_from_paise,
    "date": format_day,
    "month": format_month,
    "datetime": format_time,
    "number": format_number,
    "capped_count": format_capped_count,
    "error_text": format_error,
    "reason": format_reason,
    "json_value": format_json_value,
    **{
        each.__name__: each for each in (humanize, for_operators, status_class, linkify, pretty_json, qr_code)
    },
}
