"""A shard has one drain at a time. Whoever must compare the books with the shards keeps all drains out for a moment."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime

from ekbaar.infra.db.pool import Connection, DatabaseBusy, rolled_back
from ekbaar.infra.db.shards.queries import Shard, each_shard

_LOCKS = "hashtext('ekbaar.drain')"


async def lock_drain(connection: Connection, shard: Shard) -> None:
    await connection.execute(f"SELECT pg_advisory_xact_lock({_LOCKS}, $1)", shard.number)


async def require_drained(connection: Connection, *, before: datetime) -> None:
    """For work that closes a period, whoever asks for it."""
    for shard in (await each_shard(connection))[1:]:
        if await shard.fetchval(
            "SELECT true FROM shard.pending_effects WHERE created_at < $1 LIMIT 1", before
        ):
            raise DatabaseBusy(
                f"Shard {shard.shard.number} has changes that the books still lack. See `ekbaar shards status`."
            )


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
