"""Requests and replies as plain values, so that a fake is synchronous code with no web framework."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import msgspec

from ekbaar.core.errors import Invalid

T = TypeVar("T")

Json = dict[str, object]
NamedCall = Literal[
    "order",
    "payment",
    "status",
    "refund",
    "dispute",
    "close",
    "card",
    "settlement",
    "payee",
    "penny_drop",
    "payout",
    "balance",
]
Call = Literal[NamedCall, "other"]

encode = msgspec.json.Encoder(decimal_format="number").encode

_NAMED_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    content_type: str
    size_bytes: int


@dataclass(slots=True)
class Request:
    base_url: str
    path: str
    params: Mapping[str, str]  # from the path
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes
    form: Mapping[str, str]
    uploads: Mapping[str, Upload]
    idempotency_key: str | None
    key_is_busy: bool = False  # an earlier call under the same key has not been answered yet
    balance_is_low: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Endpoint:
    method: str
    path: str
    call: Call | None  # None for a page that the buyer's browser opens, which no fault touches
    answer: Callable[[Request], Reply]


class Rejected(Exception):
    """Ends a call with this error reply."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class BadField(Invalid):
    """The field and problem are kept apart, since each aggregator formats them differently."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field
        self.problem = problem


class MissingField(BadField):
    def __init__(self, field: str) -> None:
        super().__init__(field, "is required")


class UnknownField(BadField):
    def __init__(self, field: str) -> None:
        super().__init__(field, "is not a known field")


def decode(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body or b"{}", type=shape)
    except msgspec.ValidationError as error:
        raise _bad_field(str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise BadField("body", "is not valid JSON") from None


def decode_text_fields(fields: Mapping[str, str], shape: type[T]) -> T:
    """For a query string or a form, in which numbers too arrive as text."""
    try:
        return msgspec.convert(dict(fields), shape, strict=False)
    except msgspec.ValidationError as error:
        raise _bad_field(str(error)) from None


def json_reply(document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Reply:
    return Reply(status, encode(document), headers=headers or {})


def respond(handler: Callable[[], object], for_field: Callable[[BadField], Reply]) -> Reply:
    """Run a fake's handler. Its result is sent as JSON unless it is a `Reply`."""
    try:
        result = handler()
    except BadField as bad:
        return for_field(bad)
    except Rejected as rejected:
        return rejected.reply
    return result if isinstance(result, Reply) else json_reply(result)


def _bad_field(message: str) -> BadField:
    problem, _, place = message.partition(" - at ")
    path = place.partition("`$")[2].strip(".`")
    named = _NAMED_FIELD.fullmatch(problem)
    if named is None:
        return BadField(path or "body", problem)
    name = f"{path}.{named[2]}".lstrip(".")
    return MissingField(name) if named[1] == "missing required" else UnknownField(name)
