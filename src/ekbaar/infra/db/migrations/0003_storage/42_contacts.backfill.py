"""Encrypt buyers' contacts, as `payments.contacts` does."""

from ekbaar.core.vault import Vault
from ekbaar.infra.db.key_checks import require_keys_within
from ekbaar.infra.db.pool import Connection

# Under a second's work.
_AT_ONCE = 10_000
_READ = "SELECT id, buyer_phone, buyer_email FROM checkouts WHERE id > $1 AND buyer_phone <> '' ORDER BY id LIMIT $2"
_WRITE = """
    UPDATE checkouts SET phone_hash = given.phone, email_hash = given.email, contacts_ciphertext = ciphertext
    FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::bytea[]) AS given (id, phone, email, ciphertext)
    WHERE checkouts.id = given.id
"""


async def backfill(connection: Connection, after: str, vault: Vault) -> tuple[str | None, int]:
    rows = await connection.fetch(_READ, after, _AT_ONCE)
    if not rows:
        return None, 0
    await require_keys_within(connection, vault)
    converted = [
        (
            checkout_id,
            vault.short_hash(f"phone {phone}".encode()),
            vault.short_hash(f"email {email}".encode().lower()),
            vault.encrypt_bulk(f"{phone} {email}".encode(), checkout_id),
        )
        for checkout_id, phone, email in rows
    ]
    await connection.execute(_WRITE, *zip(*converted, strict=True))
    return rows[-1]["id"], len(rows)
