"""The advisory lock that serializes imports and runs, so that each sees all of another's work or none of it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ekbaar.infra.db.pool import Connection, Database, advisory_lock

# Planner statistics lag behind a day's new lines, and a nested loop chosen from stale ones would never finish. So whole
# sets are hash-joined. Single rows of history are read by subquery, which this setting does not affect.
_BULK_PLANNER_SETTINGS = """
    SET LOCAL enable_nestloop = off; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL work_mem = '128MB'
"""


@asynccontextmanager
async def recon_transaction(database: Database) -> AsyncIterator[Connection]:
    """`database` must be the bulk pool, which has no statement timeout."""
    async with database.transaction() as connection:
        await lock_recon(connection)
        yield connection


async def lock_recon(connection: Connection) -> None:
    await advisory_lock(connection, "recon")
    await plan_in_bulk(connection)


async def lock_recon_and_payouts(connection: Connection) -> None:
    """Always in this order, so that two transactions cannot deadlock."""
    await advisory_lock(connection, "recon")
    await advisory_lock(connection, "payouts")


async def plan_in_bulk(connection: Connection) -> None:
    await connection.execute(_BULK_PLANNER_SETTINGS)
