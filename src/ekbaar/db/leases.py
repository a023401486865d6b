"""Ending a lease early, so that long work which a shutdown cuts off need not wait hours for another worker."""

from ekbaar.core.sources import Sources
from ekbaar.db.pool import Database


async def end_lease(database: Database, sources: Sources, table: str, column: str, key: object) -> None:
    """A row whose work has finished meanwhile is left alone."""
    async with database.connection() as connection:
        await connection.execute(
            f"UPDATE {table} SET due_at = $2 WHERE {column} = $1 AND due_at > $2", key, sources.now()
        )
