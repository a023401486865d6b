"""What a webhook involves at any aggregator: its signature, its type, and what may not be kept of it."""

import hmac
import json
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import TypeVar

from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.toolkit.fields import Malformed, pick, redacted, text
from ekbaar.providers.toolkit.transport import parse_json

T = TypeVar("T")

JsonObject = dict[str, object]

_ACCOUNT_KEY = re.compile(r"account_?n(umber|o)|bank_?account|instrument_details|vpa", re.I)
# A bank's own words, passed on by the aggregator, can quote the account.
_PROSE_KEY = re.compile(r"description|message|details|failure_reason", re.I)


def require_signature(headers: Mapping[str, str], header: str, good_signatures: Iterable[str]) -> None:
    """There is one good signature for each secret. The time taken does not tell which was nearest."""
    given = headers.get(header, "")
    # `compare_digest` raises on text that is not ASCII.
    if not given.isascii() or not sum(hmac.compare_digest(given, good) for good in good_signatures):
        raise BadSignature(header)


def read_by_type(body: bytes, read: Callable[[str, object], T], *, type_key: str, content_key: str) -> T:
    """Give `read` the event's type and its content. Any fault in them makes the event `WebhookParseError`."""
    kind = "webhook"
    try:
        event = parse_json(body)
        kind = text(pick(event, type_key)) or "(none)"
        return read(kind, pick(event, content_key))
    except Malformed as error:
        raise WebhookParseError(f"{kind}: {error}") from error


def without_card_details(body: bytes, cut_down: Callable[[str, JsonObject], JsonObject]) -> bytes:
    """Put each object in the body, at any depth, through `cut_down` along with the key that it lies under.

    A body with nothing to cut, or one that is not JSON, comes back as it was sent.
    """
    was_cut = False

    def cut_members(parent: JsonObject) -> JsonObject:
        nonlocal was_cut
        kept = {key: cut_down(key, each) if isinstance(each, dict) else each for key, each in parent.items()}
        was_cut = was_cut or kept != parent
        return kept

    try:
        event = parse_json(body, object_hook=cut_members)
        return _to_json(event).encode() if was_cut else body
    except (Malformed, RecursionError):
        return body


def without_account_numbers(body: bytes) -> bytes:
    """Ours or the payee's, at any depth. A body that is not JSON loses every long number instead."""

    def cut_members(parent: JsonObject) -> JsonObject:
        return {
            key: redacted(each) if isinstance(each, str) and _PROSE_KEY.search(key) else each
            for key, each in parent.items()
            if not _ACCOUNT_KEY.search(key)
        }

    try:
        return _to_json(parse_json(body, object_hook=cut_members)).encode()
    except (Malformed, RecursionError):
        return re.sub(rb"[0-9]{5,}", b"...", body)


def _to_json(value: object) -> str:
    """`json` cannot write a Decimal as a number, and msgspec cannot write a lone surrogate."""
    match value:
        case dict():
            return "{" + ",".join(f"{json.dumps(key)}:{_to_json(each)}" for key, each in value.items()) + "}"
        case list():
            return "[" + ",".join(map(_to_json, value)) + "]"
        case Decimal():
            return str(value)
        case _:
            return json.dumps(value)
