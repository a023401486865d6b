"""Background work that calls an aggregator. Each has its own jobs, so one that hangs delays no other."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from ekbaar.core.sources import Sources
from ekbaar.core.work import LEASE, Job
from ekbaar.db.pool import Database
from ekbaar.payments import store
from ekbaar.payments.records import Record
from ekbaar.providers.interface import Connector
from ekbaar.providers.routing import Router
from ekbaar.providers.transport import Endpoint

# For each job and aggregator, in each worker. At 100 ms a call, this is above any default budget.
_CALLS_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Claim:
    id: str
    lease: datetime
    connector: Connector


@dataclass(frozen=True, slots=True)
class ProviderJobs:
    database: Database
    sources: Sources
    router: Router

    def for_each_provider(
        self, name: str, kind: type[Record], endpoint: Endpoint, handle: Callable[[Claim], Awaitable[None]]
    ) -> list[Job[Claim]]:
        """Rows are claimed no faster than the budget for `endpoint` allows."""
        return [self._job(name, kind, endpoint, handle, each) for each in self.router.connectors.values()]

    def _job(
        self,
        name: str,
        kind: type[Record],
        endpoint: Endpoint,
        handle: Callable[[Claim], Awaitable[None]],
        connector: Connector,
    ) -> Job[Claim]:
        allowance = self.router.allowances[connector.name]

        async def first_due() -> datetime | None:
            async with self.database.connection() as connection:
                return await store.first_due(connection, kind, connector.name)

        async def claim(at_most: int) -> list[Claim]:
            due_at, now = await first_due(), self.sources.now()
            if due_at is None or due_at > now or not (room := await allowance.room(endpoint, at_most)):
                return []
            async with self.database.connection() as connection:
                ids = await store.claim(connection, kind, connector.name, now, now + LEASE, room)
            return [Claim(each, now + LEASE, connector) for each in ids]

        async def next_due() -> datetime | None:
            due_at = await first_due()
            return due_at and max(due_at, await allowance.ready_at(endpoint))

        return Job(f"{name} at {connector.name}", claim, handle, next_due, _CALLS_AT_ONCE)
