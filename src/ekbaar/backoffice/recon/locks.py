"""Imports and runs take turns, so each sees all of the others' work or none of it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ekbaar.infra.db.pool import Connection, Database, advisory_lock

# Statistics lag behind a day's lines, and a nested loop chosen on stale ones would never end. So whole sets are
# joined by hash, and a few rows of history are looked up by subquery, which this leaves alone.
_IN_BULK = """
    SET LOCAL enable_nestloop = off; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL work_mem = '128MB'
"""


@asynccontextmanager
async def in_turn(database: Database) -> AsyncIterator[Connection]:
    """`database` must be a patient one."""
    async with database.transaction() as connection:
        await take_our_turn(connection)
        yield connection


async def take_our_turn(connection: Connection) -> None:
    await advisory_lock(connection, "recon")
    await plan_in_bulk(connection)


async def lock_recon_and_payouts(connection: Connection) -> None:
    """Always in this order, so that two transactions cannot deadlock."""
    await advisory_lock(connection, "recon")
    await advisory_lock(connection, "payouts")


async def plan_in_bulk(connection: Connection) -> None:
    await connection.execute(_IN_BULK)
