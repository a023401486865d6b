"""Background work that calls an aggregator. Each has its own jobs, so one that hangs delays no other."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.definitions import LEASE, Job
from ekbaar.infra.jobs.queues import Scheduler
from ekbaar.providers.rate_limiter import RateLimiter
from ekbaar.providers.toolkit.transport import Endpoint

C = TypeVar("C")  # a kind of connector

# For each job and aggregator, in each worker. At 100 ms a call, this is above any default budget.
_CALLS_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Queue:
    """A table whose rows have an `id`, a `provider` and a `due_at`."""

    table: str
    also_locking: str = "true"  # a condition on the row, which is named `due`. $2 is the time


@dataclass(frozen=True, slots=True)
class Claim(Generic[C]):
    id: str
    lease: datetime
    connector: C


@dataclass(frozen=True, slots=True)
class ProviderJobs(Generic[C]):
    database: Database
    runtime: Runtime
    scheduler: Scheduler
    connectors: Mapping[str, C]
    rate_limiters: Mapping[str, RateLimiter]

    def for_each_provider(
        self, name: str, queue: Queue, endpoint: Endpoint, handle: Callable[[Claim[C]], Awaitable[None]]
    ) -> list[Job[Claim[C]]]:
        """Rows are claimed no faster than the budget for `endpoint` allows."""
        return [self._job(name, queue, endpoint, handle, provider) for provider in self.connectors]

    def _job(
        self,
        name: str,
        queue: Queue,
        endpoint: Endpoint,
        handle: Callable[[Claim[C]], Awaitable[None]],
        provider: str,
    ) -> Job[Claim[C]]:
        rate_limiter = self.rate_limiters[provider]
        watch = self.scheduler.watch(queue.table, provider)
        lease_some = f"""
            UPDATE {queue.table} SET due_at = $3 WHERE id = ANY(ARRAY(
                SELECT due.id FROM {queue.table} AS due
                WHERE due.provider = $1 AND due.due_at <= $2 AND {queue.also_locking}
                ORDER BY due.due_at LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED
            ))
            RETURNING id
        """

        async def claim(at_most: int) -> list[Claim[C]]:
            if not await watch.is_due() or not (room := await rate_limiter.room(endpoint, at_most)):
                return []
            now = self.runtime.now()
            async with self.database.connection() as connection:
                rows = await connection.fetch(lease_some, provider, now, now + LEASE, room)
            return [Claim(row["id"], now + LEASE, self.connectors[provider]) for row in rows]

        async def next_due() -> datetime | None:
            due_at = await watch.first_due()
            return due_at and max(due_at, await rate_limiter.ready_at(endpoint))

        return Job(f"{name} at {provider}", claim, handle, next_due, _CALLS_AT_ONCE)
