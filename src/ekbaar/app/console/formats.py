"""How values read on a page: rupees as India writes them, times in IST, and codes as words."""

import json
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

import segno
from babel.dates import format_date, format_datetime, format_timedelta
from babel.numbers import format_decimal
from markupsafe import Markup, escape

from ekbaar.backoffice.queries.listing import COUNT_CAP
from ekbaar.core.clock import IST
from ekbaar.core.errors import ApiError
from ekbaar.core.money import format_paise, rupees_from_paise

_LOCALE = "en_IN"
_OUR_ID = re.compile(
    r"\b((?:chk|pmt|ref|dsp|sor|pyt|run|bfl|apr|case|evt|msg|src)_[0-9a-v]{28}|bln_[0-9]+)\b"
)
_FIELD_FIRST = re.compile(r"([a-z_]+(?:\[\d+\])?(?:\.[a-z_]+)?): (.*)", re.S)

_CAPITALS = re.compile("utr|arn|upi|qr|[csi]?gst|gstin|tds|tcs|pan|ifsc|api|imps|neft|rtgs|huf")
_NAMES = {
    "upi_intent": "UPI app",
    "q": "Search",
    "CREATED": "Pending",
    "UNCHECKED": "Done, no checker needed",
    "ON_ITS_WAY": "On its way",
}
_TONES = {
    "good": ("SUCCEEDED", "PAID", "VERIFIED", "DONE", "WON", "APPROVED", "UNCHECKED", "RECEIVED"),
    "bad": ("FAILED", "REJECTED", "RETURNED", "LOST", "UNFUNDED", "FROZEN", "DIFFERS", "REVERSED"),
    "warn": ("SURPLUS", "OPEN", "PAUSED", "DRAFT", "NEEDS_APPROVAL", "FUNDS_UNKNOWN"),
    "waiting": ("CREATED", "PENDING", "VERIFYING", "RUNNING", "UNDER_REVIEW", "ON_ITS_WAY", "RELEASED"),
}


def words(code: str) -> str:
    """`bank_line_unknown` as "Bank line unknown"."""
    parts = re.split(r"[_.]", code.lower().replace(":", "_").removesuffix("_paise").removesuffix("_bps"))
    text = " ".join(part.upper() if _CAPITALS.fullmatch(part) else part for part in parts)
    return _NAMES.get(code) or text[:1].upper() + text[1:]


def tone(status: str) -> str:
    return next((name for name, statuses in _TONES.items() if status in statuses), "over")


def day(value: date) -> str:
    return format_date(
        value.astimezone(IST) if isinstance(value, datetime) else value, "d MMM y", locale=_LOCALE
    )


def when(instant: datetime, pattern: str = "d MMM y, HH:mm 'IST'") -> str:
    return format_datetime(instant.astimezone(IST), pattern, locale=_LOCALE)


def since(now: datetime, instant: datetime) -> str:
    """How far apart they are, whichever comes first."""
    return format_timedelta(max(abs(now - instant), timedelta(seconds=1)), threshold=1.5, locale=_LOCALE)


def number(value: int) -> str:
    return format_decimal(value, locale=_LOCALE)


def capped(count: int) -> str:
    return number(count) + ("+" if count >= COUNT_CAP else "")


def reason(refusal: ApiError) -> str:
    """A refusal names a field as the API does. This names it as the form does."""
    text = str(refusal)
    if named := _FIELD_FIRST.fullmatch(text):
        place = re.sub(r"s\[(\d+)\]", lambda index: f"_{int(index[1]) + 1}", named[1])
        text = f"{words(place)}{' ' if named[2].startswith(('is ', 'must ', 'needs ')) else ': '}{named[2]}"
    return text if text.endswith((".", "?")) else f"{text}."


def with_links(text: str) -> Markup:
    """The text stays text. Only ids of our own, whose alphabet is harmless, become links."""
    return Markup().join(
        Markup('<a class="id" href="/console/find/{0}">{0}</a>').format(part) if place % 2 else escape(part)
        for place, part in enumerate(_OUR_ID.split(text))
    )


def fact(value: object, name: str) -> str:
    """One of the values that a case or the trail keeps as JSON."""
    match value:
        case None | "" | []:
            return "—"
        case bool():
            return "Yes" if value else "No"
        case int() if name.endswith("_paise"):
            return format_paise(value)
        case list():
            return "; ".join(fact(each, name) for each in value)
        case dict():
            return ", ".join(f"{words(key)} {fact(each, key)}" for key, each in value.items())
        case str() if re.fullmatch(r"\d{4}-\d\d-\d\d(T[0-9:.]+(Z|\+00:00))?", value):
            try:
                return when(datetime.fromisoformat(value)) if "T" in value else day(date.fromisoformat(value))
            except ValueError:  # Somebody's own text, which only looks like a date.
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
    **{
        each.__name__: each
        for each in (words, tone, day, when, number, capped, reason, with_links, fact, pretty_json, qr_code)
    },
}
