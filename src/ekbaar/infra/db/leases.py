"""Leases on long work, of which a worker does one piece at a time."""

from datetime import datetime
from typing import Any

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, Database


async def lease_first_due(
    connection: Connection, table: str, column: str, now: datetime, until: datetime
) -> Any:
    """The row's `column`, or None if no row is due."""
    return await connection.fetchval(
        f"""
        UPDATE {table} SET due_at = $2 WHERE {column} = (
            SELECT {column} FROM {table} WHERE due_at <= $1 ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
        )
        RETURNING {column}
        """,
        now,
        until,
    )


async def end_lease(database: Database, runtime: Runtime, table: str, column: str, key: object) -> None:
    """So that work which a shutdown cuts off need not wait hours. A row whose work has finished is left alone."""
    async with database.connection() as connection:
        await connection.execute(
            f"UPDATE {table} SET due_at = $2 WHERE {column} = $1 AND due_at > $2", key, runtime.now()
        )
