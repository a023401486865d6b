"""Encrypt the stored webhooks. They had lost their contacts and signatures before they were stored."""

import msgspec
import zstandard

from ekbaar.core.vault import Vault
from ekbaar.infra.db.key_checks import require_keys_within
from ekbaar.infra.db.pool import Connection

# A few megabytes.
_AT_ONCE = 2000
_READ = "SELECT id, channel, body FROM unencrypted_inbox WHERE id > $1 ORDER BY id LIMIT $2"
_WRITE = """
    INSERT INTO inbox (
        id, week, channel, digest, event_id, event_type, signed_at, received_at, subject_id, outcome, tries,
        is_redacted, ciphertext
    )
    SELECT given.id, date_trunc('week', ist_day(received_at)::timestamp)::date, channel, given.digest, event_id,
           substring(encode(body, 'escape') FROM $4::text), signed_at, received_at, subject_id, outcome, tries,
           true, ciphertext
    FROM unnest($1::text[], $2::bytea[], $3::bytea[]) AS given (id, digest, ciphertext),
         LATERAL (SELECT * FROM unencrypted_inbox WHERE id = given.id LIMIT 1) AS old
"""
_EVENT_TYPE = '"(?:event|type)": *"([a-z]+[.][a-z_.]+|[A-Z_]+_(?:WEBHOOK|CREATED|UPDATED|CLOSED))"'


async def backfill(connection: Connection, after: str, vault: Vault) -> tuple[str | None, int]:
    rows = await connection.fetch(_READ, after, _AT_ONCE)
    if not rows:
        return None, 0
    await require_keys_within(connection, vault)
    converted = [
        (message_id, vault.hash(channel.encode() + body), vault.encrypt_bulk(_packed(body), message_id))
        for message_id, channel, body in rows
    ]
    await connection.execute(_WRITE, *zip(*converted, strict=True), _EVENT_TYPE)
    return rows[-1]["id"], len(rows)


def _packed(body: bytes) -> bytes:
    """As `providers.inbox.messages.Content`, with no signature."""
    return zstandard.compress(msgspec.msgpack.encode(({}, body)))
