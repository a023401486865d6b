"""A work queue whose rows are in the shards. One job claims from each in turn."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Any

from asyncpg import Record

from ekbaar.infra.db.pool import DatabaseUnavailable
from ekbaar.infra.db.shards.router import ShardPool, ShardRouter
from ekbaar.infra.jobs.queues import Poller, Queue, Scheduler


class ShardSchedulers:
    """A scheduler for each shard, since one statement cannot poll two nodes. Shard 0 uses home's."""

    def __init__(self, router: ShardRouter, home: Scheduler) -> None:
        self.router = router
        self.runtime = home.runtime
        self._home = home
        self._others: dict[ShardPool, Scheduler] = {}

    def of(self, pool: ShardPool) -> Scheduler:
        if pool.shard.number and pool not in self._others:
            self._others[pool] = Scheduler(pool, self.runtime)
        return self._others.get(pool, self._home)


class ShardedQueue:
    """It takes the same arguments as `Queue`, and names its tables as `shard.payments`."""

    def __init__(self, schedulers: ShardSchedulers, table: str, **options: Any) -> None:
        self._schedulers = schedulers
        self._table = table
        self._options = options
        self._queues: dict[ShardPool, Queue] = {}
        self._due_at: dict[ShardPool, datetime] = {}
        self.poller = Poller(self._next_due, schedulers.runtime)

    async def claim_now(
        self, at_most: int, argument_for: Callable[[int], Awaitable[object]] | None = None
    ) -> list[Record]:
        """From the shards that the last poll found to be due, beginning with the one that has waited longest.

        `argument_for` is given a shard's number, and returns the last argument of `where`.
        """
        now, claimed = self.poller.runtime.now(), list[Record]()
        for pool, due_at in sorted(self._due_at.items(), key=lambda each: each[1]):
            if due_at <= now and len(claimed) < at_most:
                arguments = [await argument_for(pool.shard.number)] if argument_for else []
                with _unless_its_node_is_down(pool):
                    claimed += await self._queues[pool].claim_now(at_most - len(claimed), *arguments)
        return claimed

    async def _next_due(self) -> datetime | None:
        due_at = {}
        for pool in self._schedulers.router.available():
            if pool not in self._queues:
                table, scheduler = pool.shard.sql(self._table), self._schedulers.of(pool)
                self._queues[pool] = Queue(pool, scheduler, table, **self._options)
            with _unless_its_node_is_down(pool):
                if its_time := await self._queues[pool].poller.next_due():
                    due_at[pool] = its_time
        self._due_at = due_at
        return min(due_at.values(), default=None)


def _unless_its_node_is_down(pool: ShardPool) -> AbstractContextManager[None]:
    """Until the router notices, which it logs, the other shards' work must go on."""
    return suppress(DatabaseUnavailable) if pool.shard.is_distributed else nullcontext()
