"""A webhook as it is stored: compressed and encrypted, with its signature."""

import re
from datetime import date, datetime, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.clock import day_of
from ekbaar.core.vault import Vault
from ekbaar.providers.inbox.compression import compress, decompress
from ekbaar.providers.interface.gateway import VerifiedWebhook
from ekbaar.providers.redaction import redact_contacts

# Such as payment.captured or PAYMENT_SUCCESS_WEBHOOK. It is only displayed, so a miss does no harm.
_EVENT_TYPE = re.compile(
    rb'"(?:event|type)": *"([a-z]+[.][a-z_.]+|[A-Z_]+_(?:WEBHOOK|CREATED|UPDATED|CLOSED))"'
)


class Content(Struct, frozen=True, array_like=True):
    """What is encrypted."""

    signature_headers: dict[str, str]  # empty unless `body` is exactly what was signed
    body: bytes


class MessageRow(Struct, frozen=True, kw_only=True):
    """A row of `inbox`, whose columns are explained where it is created."""

    id: str
    week: date
    channel: str
    digest: bytes
    event_id: str | None
    event_type: str | None
    signed_at: datetime | None
    received_at: datetime
    subject_id: str | None = None
    outcome: str | None = None
    tries: int = 0
    is_redacted: bool = False
    ciphertext: bytes


_DECODER = msgspec.msgpack.Decoder(Content)


def new_row(
    vault: Vault, message_id: str, channel: str, verified: VerifiedWebhook, as_sent: bytes, now: datetime
) -> MessageRow:
    # With the signature, card digits that the connector has cut out could be guessed again.
    content = Content(verified.signature_headers if verified.body == as_sent else {}, verified.body)
    day, event_type = day_of(now), _EVENT_TYPE.search(verified.body)
    return MessageRow(
        id=message_id,
        week=day - timedelta(days=day.weekday()),
        channel=channel,
        # It outlives an erasure, so a guess at the contacts must not be testable against it.
        digest=vault.hash(channel.encode() + redact_contacts(verified.body)),
        event_id=verified.event_id,
        event_type=event_type[1].decode() if event_type else None,
        signed_at=verified.signed_at,
        received_at=now,
        ciphertext=_encrypt(vault, message_id, content),
    )


def content_of(vault: Vault, row: MessageRow) -> Content:
    return _DECODER.decode(decompress(vault.decrypt_bulk(row.ciphertext, row.id)))


def redacted(vault: Vault, row: MessageRow) -> MessageRow:
    """Without contacts, and without the signature, against which a guess at them could be tested."""
    if row.is_redacted:
        return row
    content = Content({}, redact_contacts(content_of(vault, row).body))
    return replace(row, is_redacted=True, ciphertext=_encrypt(vault, row.id, content))


def _encrypt(vault: Vault, message_id: str, content: Content) -> bytes:
    return vault.encrypt_bulk(compress(msgspec.msgpack.encode(content)), message_id)
