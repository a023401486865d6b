"""Key rotation: re-encrypting every stored secret under the first key, so that the others can be retired."""

from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection

_ROWS_AT_ONCE = 2000


async def encrypted_columns(connection: Connection) -> list[tuple[str, str]]:
    """Each table and column that holds ciphertext. Such a column is named `encrypted_*`."""
    columns = await connection.fetch(
        r"""
        SELECT attrelid::regclass::text, quote_ident(attname)
        FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
        WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r' AND attname LIKE 'encrypted\_%'
        ORDER BY 1, 2
        """
    )
    return [(table, column) for table, column in columns]


async def reencrypt_secrets(connection: Connection, vault: Vault) -> int:
    """Call it in a transaction. Returns how many secrets there were."""
    await _keep_other_data_keys(connection, vault)
    count = 0
    for table, column in await encrypted_columns(connection):
        rows = await connection.cursor(
            f"SELECT ctid, {column} FROM {table} WHERE {column} IS NOT NULL FOR UPDATE"
        )
        while batch := await rows.fetch(_ROWS_AT_ONCE):
            await connection.executemany(
                f"UPDATE {table} SET {column} = $2 WHERE ctid = $1",
                [(ctid, vault.reencrypt(encrypted)) for ctid, encrypted in batch],
            )
            count += len(batch) if table not in ("key_checks", "retired_data_keys") else 0
    return count


async def _keep_other_data_keys(connection: Connection, vault: Vault) -> None:
    """So that bulk data can still be read once those keys have left `encryption_keys`."""
    kept = {
        vault.decrypt(key) for (key,) in await connection.fetch("SELECT encrypted_key FROM retired_data_keys")
    }
    for key in set(vault.data_keys[1:]) - kept:
        await connection.execute("INSERT INTO retired_data_keys VALUES ($1)", vault.encrypt(key))
