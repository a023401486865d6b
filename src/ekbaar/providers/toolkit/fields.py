"""Parsing the fields of a provider's JSON, and fitting names to its restrictions.

What money depends on (an id, an amount, a currency) is typed strictly, and a bad value makes the whole message
unreadable. Everything else is typed `object` and parsed by the functions here, which return None for anything
odd: a strange note must not hide a capture.
"""

import re
import unicodedata
from datetime import UTC, datetime
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

T = TypeVar("T")

# An id that cannot be stored is refused, because cleaning it could make two ids collide.
Id = Annotated[str, Meta(pattern=r"\A(?!\.+\Z)[!-~]{1,100}\Z")] | Annotated[int, Meta(ge=0)]
Token = Annotated[str, Meta(pattern=r"\A[!-~]{1,2000}\Z")]
Paise = Annotated[int, Meta(ge=0, lt=10**17)]
# An aggregator's test host gives a link to its simulator where the live one gives `upi://`.
UpiLink = Annotated[str, Meta(pattern=r"\A(upi|https?)://[^\x00-\x1f\ud800-\udfff]{1,2000}\Z")]

_MAX_TEXT_LENGTH = 200
_MAX_CODE_LENGTH = 60
_MIN_NAME_LETTERS = 3
_LAST_SECOND = 253_402_214_400  # a day short of the end of `datetime`, so that any zone can show it

# PostgreSQL stores neither NUL nor a lone surrogate, and the other controls would forge lines in a log.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# A word that could be an email address, a UPI id, part of a phone number, or a token.
_PRIVATE = re.compile(r"\S*@\S*|(?=\S*\d)\S{5,}")


class MalformedJson(ValueError):
    """The JSON does not have the expected shape. The message says where, and is safe to store."""


def convert(value: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise MalformedJson(text(str(error))) from error


def pick(value: object, *keys: str) -> object:
    """The value at this path of keys, or None. An empty object may have been sent as null, `[]` or `""`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def id_text(value: Id) -> str:
    """The same id comes as a string in one message and as a number in the next."""
    return str(value)[:_MAX_TEXT_LENGTH]


def text(value: object) -> str | None:
    """A string or a whole number as text that is safe to store, or None if that leaves nothing."""
    if not isinstance(value, str) and type(value) is not int:
        return None
    return _CONTROL_CHARACTERS.sub(" ", str(value)[:_MAX_TEXT_LENGTH]).strip() or None


def code(value: object) -> str | None:
    """As a short snake_case code. Aggregators send "NA" for no value."""
    if (words := text(value)) is None:
        return None
    snake_case = "_".join(re.findall(r"[a-z0-9]+", words.lower()))[:_MAX_CODE_LENGTH]
    return None if snake_case in ("", "na") else snake_case


def redact(value: object) -> str:
    """An error message, without any value of ours that it quotes back."""
    return _PRIVATE.sub("…", text(value) or "")


def to_ascii(words: str, *, also: str, max_length: int) -> str:
    """For a field that takes only ASCII letters, spaces and what is in `also`. It can end up empty."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", words) if not unicodedata.combining(c))
    kept = re.sub(f"[^A-Za-z{re.escape(also)}]", " ", unaccented.replace("&", " and "))
    return " ".join(kept.split())[:max_length].rstrip()


def payee_name(name: str, *, also: str, max_length: int) -> str:
    """Banks pay by account number, so a name with too little Latin script can be replaced by a placeholder."""
    kept = to_ascii(name, also=also, max_length=max_length)
    has_enough_letters = len(re.findall("[A-Za-z]", re.sub(r"\band\b", "", kept))) >= _MIN_NAME_LETTERS
    return kept if has_enough_letters else "Account Holder"


def last_four(card_number: object) -> str | None:
    match = re.search(r"[0-9]{4}\Z", text(card_number) or "")
    return match[0] if match else None


def unix_time(unix_seconds: object) -> datetime | None:
    if type(unix_seconds) is not int or not 0 < unix_seconds < _LAST_SECOND:
        return None
    return datetime.fromtimestamp(unix_seconds, UTC)


def iso_time(iso_8601: object) -> datetime | None:
    """None too if it names no zone."""
    try:
        parsed = datetime.fromisoformat(text(iso_8601) or "")
    except ValueError:
        return None
    return parsed if parsed.tzinfo else None


def unknown_status(kind: str, object_id: Id, status: object) -> str:
    """An entry for an update's `unknown_statuses`."""
    return f"{kind} {id_text(object_id)} has status {text(status) or '(none)'}"
