"""Encrypt the fields of each next action that can still be used, as `payments.contacts` does."""

from base64 import b64encode

from ekbaar.core.vault import Vault
from ekbaar.infra.db.key_checks import require_keys_within
from ekbaar.infra.db.pool import Connection

# Under a second's work.
_AT_ONCE = 10_000
_READ = """
    SELECT id, handover ->> 'fields' FROM payments
    WHERE id > $1 AND handover -> 'fields' <> '{}' AND (SELECT status FROM checkouts WHERE id = checkout_id) = 'OPEN'
    ORDER BY id LIMIT $2
"""
_WRITE = """
    UPDATE payments SET handover = handover || jsonb_build_object('fields_ciphertext', ciphertext)
    FROM unnest($1::text[], $2::text[]) AS given (id, ciphertext) WHERE payments.id = given.id
"""


async def backfill(connection: Connection, after: str, vault: Vault) -> tuple[str | None, int]:
    rows = await connection.fetch(_READ, after, _AT_ONCE)
    if not rows:
        return None, 0
    await require_keys_within(connection, vault)
    converted = [
        (payment_id, b64encode(vault.encrypt_bulk(fields.encode(), payment_id)).decode())
        for payment_id, fields in rows
    ]
    await connection.execute(_WRITE, *zip(*converted, strict=True))
    return rows[-1]["id"], len(rows)
