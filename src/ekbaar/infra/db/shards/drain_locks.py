"""A shard has one drain at a time. Whoever must compare the books with the shards keeps all drains out for a moment."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ekbaar.infra.db.pool import Connection, rolled_back
from ekbaar.infra.db.shards.queries import Shard

_LOCKS = "hashtext('ekbaar.drain')"


async def lock_drain(connection: Connection, shard: Shard) -> None:
    await connection.execute(f"SELECT pg_advisory_xact_lock({_LOCKS}, $1)", shard.number)


@asynccontextmanager
async def drains_paused(connection: Connection) -> AsyncIterator[None]:
    """Call it in a transaction. Meanwhile each of a shard's effects is either in the books or pending, and stays there.

    The pause ends with the block, and not with the transaction, so whatever the block writes is rolled back.
    """
    async with rolled_back(connection):
        await connection.execute(
            f"SELECT pg_advisory_xact_lock_shared({_LOCKS}, number) FROM (TABLE shards ORDER BY number) AS each"
        )
        yield
