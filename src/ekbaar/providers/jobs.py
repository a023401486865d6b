"""Background work that calls an aggregator. Each aggregator has its own jobs, so one that hangs delays no other."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Generic, TypeVar

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Queue, Scheduler
from ekbaar.infra.jobs.sharded_queues import ShardedQueue, ShardSchedulers
from ekbaar.providers.rate_limiter import ProviderRateLimiter
from ekbaar.providers.toolkit.transport import Endpoint

C = TypeVar("C")  # a kind of connector

# For each job and aggregator, in each worker. At 100 ms a call, this is above any default rate limit.
_CALLS_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class QueueTable:
    """A table whose rows have an `id`, a `provider` and a `due_at`."""

    name: str
    where: str = "true"  # a further condition for claiming a row, which is named `due`
    also_run: str | None = None  # as for `Queue`


@dataclass(frozen=True, slots=True)
class Claim(Generic[C]):
    id: str
    lease: datetime  # the row's `due_at`, for as long as it is ours
    connector: C


@dataclass(frozen=True, slots=True)
class ProviderJobs(Generic[C]):
    database: Database
    runtime: Runtime
    scheduler: Scheduler
    connectors: Mapping[str, C]
    rate_limiters: Mapping[str, ProviderRateLimiter]
    shards: ShardSchedulers | None = None  # for the tables of pay-in

    def for_each_provider(
        self, name: str, table: QueueTable, endpoint: Endpoint, handle: Callable[[Claim[C]], Awaitable[None]]
    ) -> list[Job[Claim[C]]]:
        """Rows are claimed no faster than the rate limit for `endpoint` allows."""
        queue_of: Callable[..., Queue | ShardedQueue] = partial(
            Queue, self.database, self.scheduler, table.name
        )
        if self.shards and table.name.startswith("shard."):
            queue_of = partial(ShardedQueue, self.shards, table.name)

        def job(provider: str, connector: C, limiter: ProviderRateLimiter) -> Job[Claim[C]]:
            queue = queue_of(
                provider=provider, where=table.where, also_run=table.also_run, returning="id, due_at"
            )

            async def claim(at_most: int) -> list[Claim[C]]:
                if await queue.poller.is_due() and (calls := await limiter.available(endpoint, at_most)):
                    return [Claim(row_id, lease, connector) for row_id, lease in await queue.claim_now(calls)]
                return []

            async def next_due() -> datetime | None:
                due_at = await queue.poller.next_due()
                return due_at and max(due_at, await limiter.ready_at(endpoint))

            return Job(f"{name} at {provider}", claim, handle, next_due, _CALLS_AT_ONCE)

        return [
            job(provider, each, self.rate_limiters[provider]) for provider, each in self.connectors.items()
        ]
