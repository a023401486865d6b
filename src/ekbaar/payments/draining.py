"""Draining a shard: moving its pending effects into the books, in one transaction over the shard and home.

A worker drains each shard about ten times a second. So that nobody has to wait for that, a request that reads the books
first drains the shards itself, and so does any job that pays or closes from them.
"""

import asyncio
from contextlib import suppress
from functools import partial

import structlog

from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.shards import citus
from ekbaar.infra.db.shards.drain_locks import lock_drain
from ekbaar.infra.db.shards.queries import InShard
from ekbaar.infra.db.shards.router import ShardDiverged, ShardPool, ShardRouter
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.payments import pending_effects
from ekbaar.providers.freeze import Alarm

log = structlog.get_logger()

# Each is a batch of checkouts, so this is a fraction of a second's work at most.
_POSITIONS_AT_ONCE = 20

_STATE = """
    SELECT count, (SELECT position FROM shard.pending_effects ORDER BY position DESC LIMIT 1),
           EXISTS (SELECT FROM shard.attempt_changes)
    FROM shard.drains
"""
_COUNT = "UPDATE {} SET count = count + 1, has_diverged = false WHERE shard = $1 RETURNING count"
_TAKE_EFFECTS = f"""
    DELETE FROM shard.pending_effects
    WHERE position < (SELECT position FROM shard.pending_effects ORDER BY position LIMIT 1) + {_POSITIONS_AT_ONCE}
    RETURNING position, effects
"""
_TAKE_TALLIES = """
    WITH taken AS (DELETE FROM shard.attempt_changes RETURNING *)
    SELECT json_agg(sums)::text FROM (
        SELECT slot, provider, method, sum(pending) AS pending, sum(paid) AS paid, sum(failed) AS failed
        FROM taken GROUP BY 1, 2, 3
    ) AS sums
"""
_ADD_TALLIES = "INSERT INTO attempt_changes SELECT * FROM json_populate_recordset(NULL::attempt_changes, $1)"
_MARK_DIVERGED = """
    WITH marked AS (UPDATE drains SET has_diverged = true WHERE shard = $1 AND NOT has_diverged RETURNING shard),
    raised AS (INSERT INTO outside_signals SELECT $2::text FROM marked ON CONFLICT DO NOTHING)
    TABLE marked
"""


class Drainer:
    """With one shard, each method returns at once."""

    def __init__(self, router: ShardRouter) -> None:
        self._router = router
        self._batchers: dict[int, Batcher[None, int]] = {}

    async def catch_up(self) -> None:
        """For a reader. If a shard cannot be drained, the books lack its last moments, and a worker logs why."""
        with suppress(Exception):
            await self._drain_each(self._router.available())

    async def drain_all(self) -> None:
        """Raises, unless all that any shard had committed is now in the books."""
        if not self._router.has_all:
            await self._router.refresh()
        self._router.require_all()
        await self._drain_each(self._router.every())

    async def drain(self, number: int) -> int:
        """Returns how many rows of effects it booked. Concurrent callers share one drain."""
        if not number:
            return 0
        if number not in self._batchers:
            self._batchers[number] = Batcher(partial(self._drain, number))
        return await self._batchers[number].submit(None)

    def periodic_task(self) -> PeriodicTask:
        """It tries a diverged shard too, which may have been put right."""
        return PeriodicTask("drain shards", lambda: self._drain_each(self._router.reachable()))

    async def _drain_each(self, pools: list[ShardPool]) -> int:
        """One that fails does not stop the others."""
        if not self._router.is_sharded:
            return 0
        counts = await asyncio.gather(
            *(self.drain(each.shard.number) for each in pools), return_exceptions=True
        )
        for each in counts:
            if isinstance(each, BaseException):
                raise each
        return sum(each for each in counts if isinstance(each, int))

    async def _drain(self, number: int, callers: list[None]) -> list[int]:
        pool = next(each for each in self._router.every() if each.shard.number == number)
        return [await drain(self._router.home, pool)] * len(callers)


async def drain(home: Database, pool: ShardPool) -> int:
    """Books all that the shard had committed when this began, and returns how many rows that was."""
    ((count, last_position, has_tallies),) = await pool.fetch(_STATE)
    is_in_step = "SELECT count = $2 AND NOT has_diverged FROM drains WHERE shard = $1"
    if not (last_position or has_tallies) and await home.fetchval(is_in_step, pool.shard.number, count):
        return 0
    booked = 0
    try:
        while True:
            async with home.transaction() as connection:
                positions = await _drain_some(InShard(pool.shard, connection))
            booked += len(positions)
            if not positions or positions[0] + _POSITIONS_AT_ONCE > (last_position or 0):
                return booked
    except ShardDiverged:
        if await home.fetchval(_MARK_DIVERGED, pool.shard.number, Alarm.SHARD_DIVERGED):
            log.error("a shard and home were not restored to the same moment", shard=pool.shard.number)
        raise


async def _drain_some(shard: InShard[Connection]) -> list[int]:
    """Returns the positions that it took, in order."""
    home, number = shard.source, shard.shard.number
    await lock_drain(home, shard.shard)
    await citus.commit_in_two_phases(home, shard.shard)
    # This also waits for an earlier drain whose second phase a crash has left unfinished.
    its_count = await shard.fetchval(_COUNT.format("shard.drains"), number)
    if its_count != await home.fetchval(_COUNT.format("drains"), number):
        raise ShardDiverged
    rows = sorted(await shard.fetch(_TAKE_EFFECTS), key=lambda row: row["position"])
    await pending_effects.book(home, [row["effects"] for row in rows])
    if tallies := await shard.fetchval(_TAKE_TALLIES):
        await home.execute(_ADD_TALLIES, tallies)
    return [row["position"] for row in rows]
