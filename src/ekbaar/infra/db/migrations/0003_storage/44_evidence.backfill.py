"""Encrypt the evidence for disputes."""

from ekbaar.core.vault import Vault
from ekbaar.infra.db.key_checks import require_keys_within
from ekbaar.infra.db.pool import Connection

# Each may be 10 MB.
_AT_ONCE = 5
_READ = "SELECT id, content FROM dispute_evidence WHERE id > $1 ORDER BY id LIMIT $2"
_WRITE = "UPDATE dispute_evidence SET size_bytes = length(content), ciphertext = $2 WHERE id = $1"


async def backfill(connection: Connection, after: str, vault: Vault) -> tuple[str | None, int]:
    rows = await connection.fetch(_READ, after, _AT_ONCE)
    if not rows:
        return None, 0
    await require_keys_within(connection, vault)
    await connection.executemany(
        _WRITE, [(each, vault.encrypt_bulk(content, each)) for each, content in rows]
    )
    return rows[-1]["id"], len(rows)
