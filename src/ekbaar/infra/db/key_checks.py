"""Whether a process has the keys that the database's secrets are encrypted with."""

from collections.abc import Sequence

from pydantic import SecretStr

from ekbaar.core.errors import SetupError
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, Database, take_turn
from ekbaar.infra.db.resealing import sealed_columns


async def require_keys(database: Database, keys: Sequence[SecretStr]) -> None:
    """Call it before any secret is written. It notes the first key as one that every later process must have."""
    vault, first = Vault(keys), Vault(keys[:1])
    async with database.transaction() as connection:
        await take_turn(connection, "key_checks")
        checks = [sealed for (sealed,) in await connection.fetch("SELECT sealed_text FROM key_checks")]
        if not all(opens(vault, each) for each in checks or await _one_secret_of_each_kind(connection)):
            raise SetupError(
                "This database's secrets are encrypted with a key that is not in encryption_keys. "
                "Put that key back in EKBAAR_ENCRYPTION_KEYS, and remove it only after `ekbaar reencrypt`. "
                "See docs/controls.md#rotating-the-encryption-key."
            )
        if not any(opens(first, each) for each in checks):
            await connection.execute("INSERT INTO key_checks VALUES ($1)", vault.seal("Ekbaar"))


def opens(vault: Vault, sealed: str) -> bool:
    try:
        vault.open(sealed)
    except SetupError:
        return False
    return True


async def _one_secret_of_each_kind(connection: Connection) -> list[str]:
    """For a database that has secrets from before there were checks."""
    return [
        sealed
        for table, column in await sealed_columns(connection)
        for (sealed,) in await connection.fetch(
            f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL LIMIT 1"
        )
    ]
