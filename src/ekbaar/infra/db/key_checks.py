"""The start-up check that a process has the keys that the database's secrets are encrypted with."""

from collections.abc import Sequence

from pydantic import SecretStr

from ekbaar.core.errors import SetupError
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.reencryption import encrypted_columns


async def require_keys(database: Database, keys: Sequence[SecretStr]) -> None:
    """Call it before writing any secret. It records the first key as one that every later process must have."""
    vault, first = Vault(keys), Vault(keys[:1])
    async with database.transaction() as connection:
        await advisory_lock(connection, "key_checks")
        checks = [
            encrypted for (encrypted,) in await connection.fetch("SELECT encrypted_text FROM key_checks")
        ]
        if not all(can_decrypt(vault, each) for each in checks or await _one_secret_of_each_kind(connection)):
            raise SetupError(
                "This database's secrets are encrypted with a key that is not in encryption_keys. "
                "Put that key back in EKBAAR_ENCRYPTION_KEYS, and remove it only after `ekbaar reencrypt`. "
                "See docs/controls.md#rotating-the-encryption-key."
            )
        if not any(can_decrypt(first, each) for each in checks):
            await connection.execute("INSERT INTO key_checks VALUES ($1)", vault.encrypt("Ekbaar"))


def can_decrypt(vault: Vault, encrypted: str) -> bool:
    try:
        vault.decrypt(encrypted)
    except SetupError:
        return False
    return True


async def _one_secret_of_each_kind(connection: Connection) -> list[str]:
    """For an upgraded database, which has secrets but no rows in `key_checks` yet."""
    return [
        encrypted
        for table, column in await encrypted_columns(connection)
        for (encrypted,) in await connection.fetch(
            f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL LIMIT 1"
        )
    ]
