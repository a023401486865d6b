"""Removing personal data from a webhook: when it is shown, and from the stored copy when that must hold none."""

import re
from collections.abc import Mapping
from typing import Protocol, TypeVar
from urllib.parse import quote_plus, unquote_to_bytes

from ekbaar.providers.interface.gateway import VerifiedWebhook

T = TypeVar("T", covariant=True)

_HIDDEN = b"(hidden)"
_STRING = rb'(?<!\\)"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_KEY_ENDINGS = (
    b"email contact phone mobile address vpa upi_id customer_id account_number instrument_number "
    b"customer_name holder_name beneficiary_name "
    b"summary note document_name"  # a dispute's evidence, which is echoed to us
)
# It starts at the quote that ends a key and looks back, which is quicker than trying each word at each byte.
_ENDS_KEY = b"|".join(b'(?<=%b")' % ending for ending in _KEY_ENDINGS.split())
_PRIVATE_FIELD = re.compile(rb'("(?=\s*+:)(?:%b)\s*+:\s*+)(?:%b|[0-9][0-9.eE+-]*)' % (_ENDS_KEY, _STRING))
_ANY_STRING = re.compile(_STRING)
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[{\[]")


def redact_contacts(body: bytes) -> bytes:
    """In JSON or a form, hide the contact fields, and any email address or UPI id quoted in another."""
    if not _JSON_START.match(body):
        body = b"&".join(map(_redact_form_field, body.split(b"&")))
    body = _PRIVATE_FIELD.sub(lambda field: b'%b"%b"' % (field[1], _HIDDEN), body)
    return (
        _ANY_STRING.sub(lambda each: b'"%b"' % _redact_words(each[0][1:-1]), body) if b"@" in body else body
    )


class ReceivesWebhooks(Protocol[T]):
    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook: ...

    def parse_webhook(self, body: bytes) -> T | None: ...


def parse_as_stored(connector: ReceivesWebhooks[T], headers: Mapping[str, str], body: bytes) -> T | None:
    """What the inbox would make of a redacted webhook, as on a retry. It checks a connector without a database."""
    return connector.parse_webhook(redact_contacts(connector.verify_webhook(headers, body).body))


def _redact_form_field(field: bytes) -> bytes:
    key, _, encoded = field.partition(b"=")
    value = unquote_to_bytes(encoded.replace(b"+", b" "))
    if value and unquote_to_bytes(key).rstrip(b"]").lower().endswith(tuple(_KEY_ENDINGS.split())):
        kept = _HIDDEN
    else:
        kept = redact_contacts(value) if _JSON_START.match(value) else _redact_words(value)
    return field if kept == value else b"%b=%b" % (key, quote_plus(kept, safe="()").encode())


def _redact_words(text: bytes) -> bytes:
    return b" ".join(_HIDDEN if b"@" in word else word for word in text.split(b" "))
