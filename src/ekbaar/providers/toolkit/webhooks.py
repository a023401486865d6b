"""Verifying a webhook's signature, dispatching on its type, and redacting what may not be stored."""

import hmac
import json
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import TypeVar

from pydantic import SecretStr

from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.toolkit.fields import MalformedJson, pick, redact, text
from ekbaar.providers.toolkit.transport import parse_json

T = TypeVar("T")

JsonObject = dict[str, object]

_ACCOUNT_KEY = re.compile(r"account_?n(umber|o)|bank_?account|instrument_details|vpa", re.I)
# A bank's own words, passed on by the aggregator, can quote the account.
_PROSE_KEY = re.compile(r"description|message|details|failure_reason", re.I)


def signing_keys(*secrets: SecretStr) -> list[bytes]:
    return [secret.get_secret_value().encode() for secret in secrets]


def require_signature(headers: Mapping[str, str], header: str, good_signatures: Iterable[str]) -> None:
    """There is one good signature for each secret. The comparison takes constant time."""
    given = headers.get(header, "")
    # `compare_digest` raises on text that is not ASCII.
    if not given.isascii() or not sum(hmac.compare_digest(given, good) for good in good_signatures):
        raise BadSignature(header)


@lru_cache(maxsize=1)
def parse_event_json(body: bytes) -> object:
    """A webhook is verified and then at once parsed, and both need its JSON. Neither may change the result."""
    return parse_json(body)


def parse_by_type(body: bytes, parse: Callable[[str, object], T], *, type_key: str, content_key: str) -> T:
    """Call `parse` with the event's type and content. Malformed JSON is raised as `WebhookParseError`."""
    kind = "webhook"
    try:
        event = parse_event_json(body)
        kind = text(pick(event, type_key)) or "(none)"
        return parse(kind, pick(event, content_key))
    except MalformedJson as error:
        raise WebhookParseError(f"{kind}: {error}") from error


def redact_card_details(body: bytes, redact_object: Callable[[str, JsonObject], JsonObject]) -> bytes:
    """Pass each object in the body, at any depth, through `redact_object`, along with its key.

    A body with nothing to redact, or one that is not JSON, is returned unchanged.
    """
    was_redacted = False

    def redact_members(parent: JsonObject) -> JsonObject:
        nonlocal was_redacted
        kept = {
            key: redact_object(key, each) if isinstance(each, dict) else each for key, each in parent.items()
        }
        was_redacted = was_redacted or kept != parent
        return kept

    try:
        event = parse_json(body, object_hook=redact_members)
        return _to_json(event).encode() if was_redacted else body
    except (MalformedJson, RecursionError):
        return body


def redact_account_numbers(body: bytes) -> bytes:
    """Ours or the payee's, at any depth. A body that is not JSON loses every long number instead."""

    def redact_members(parent: JsonObject) -> JsonObject:
        return {
            key: redact(each) if isinstance(each, str) and _PROSE_KEY.search(key) else each
            for key, each in parent.items()
            if not _ACCOUNT_KEY.search(key)
        }

    try:
        return _to_json(parse_json(body, object_hook=redact_members)).encode()
    except (MalformedJson, RecursionError):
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
