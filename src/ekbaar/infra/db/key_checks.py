"""At start-up: checking that a process has the database's encryption keys, and loading the keys stored under them."""

from secrets import token_hex

from ekbaar.core.errors import SetupError
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.reencryption import encrypted_columns

_STORED = """
    SELECT ARRAY(SELECT encrypted_text FROM key_checks), (SELECT encrypted_key FROM hashing_key),
           ARRAY(SELECT encrypted_key FROM retired_data_keys)
"""


async def require_keys(database: Database, vault: Vault) -> None:
    async with database.transaction() as connection:
        await require_keys_within(connection, vault)


async def require_keys_within(connection: Connection, vault: Vault) -> None:
    """Call it before encrypting or hashing. It records the first key as one that every later process must have."""
    await advisory_lock(connection, "key_checks")
    ((checks, hashing_key, retired),) = await connection.fetch(_STORED)
    if not all(can_decrypt(vault, each) for each in checks or await _one_secret_of_each_kind(connection)):
        raise SetupError(
            "This database's secrets are encrypted with a key that is not in encryption_keys. "
            "Put that key back in EKBAAR_ENCRYPTION_KEYS, and remove it only after `ekbaar reencrypt`. "
            "See docs/controls.md#rotating-the-encryption-key."
        )
    if not any(map(vault.is_under_first_key, checks)):
        await connection.execute("INSERT INTO key_checks VALUES ($1)", vault.encrypt("Ekbaar"))
    if hashing_key is None:
        hashing_key = vault.encrypt(token_hex())
        await connection.execute("INSERT INTO hashing_key (encrypted_key) VALUES ($1)", hashing_key)
    vault.load(vault.decrypt(hashing_key), map(vault.decrypt, retired))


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
