"""Tables as work queues: polling for due rows, and claiming them under a lease.

A row is waiting while its `due_at` is set. Claiming it moves `due_at` to the end of a lease, so the row is due again
if its worker dies. A handler finishes by setting the next `due_at`, or NULL.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from asyncpg import Record

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Source
from ekbaar.infra.jobs.definitions import LEASE, Job


@dataclass(frozen=True, slots=True)
class Poller:
    next_due: Callable[[], Awaitable[datetime | None]]
    runtime: Runtime

    async def is_due(self) -> bool:
        due_at = await self.next_due()
        return due_at is not None and due_at <= self.runtime.now()


class Scheduler:
    """Finds when each queue is next due. One statement answers for all pollers, so an idle worker costs little."""

    def __init__(self, database: Source, runtime: Runtime) -> None:
        self.runtime = runtime
        self._database = database
        self._queries: list[str] = []
        self._providers: list[str] = []
        self._reader = Batcher(self._read)

    def poller(self, table: str, provider: str | None = None) -> Poller:
        """With `provider`, only that provider's rows count."""
        query, index = f"SELECT due_at FROM {table} WHERE due_at IS NOT NULL", len(self._queries)
        if provider:
            self._providers.append(provider)
            query += f" AND provider = ${1 + len(self._providers)}"
        # Not min(): a plan for that, made while the queue was empty, would scan the whole queue ever after.
        query += " ORDER BY due_at LIMIT 1"
        self._queries.append(f"CASE WHEN {index} = ANY((SELECT $1::int[])::int[]) THEN ({query}) END")
        return Poller(lambda: self._reader.submit(index), self.runtime)

    async def _read(self, indexes: list[int]) -> list[datetime | None]:
        (times,) = await self._database.fetch(f"SELECT {', '.join(self._queries)}", indexes, *self._providers)
        return [times[index] for index in indexes]


def claim_statement(
    table: str, key: str, where: str, returning: str, also_set: str = "", limit: str = "$3", per: str = ""
) -> str:
    """Leases the oldest rows that are due at $1, until $2. Rows that another worker has locked are skipped.

    `where` may call the row `due`. With `per`, a FROM item, `where` and `limit` apply to each of its rows.
    """
    oldest = f"""
        SELECT {key} AS claimed FROM {table} AS due WHERE due_at <= $1 AND {where}
        ORDER BY due_at LIMIT {limit} FOR NO KEY UPDATE SKIP LOCKED
    """
    if per:
        oldest = f"SELECT claimed FROM {per}, LATERAL ({oldest}) AS oldest"
    # ANY(ARRAY(...)) and not a join, so that the rows are updated by key whatever the table's statistics say.
    is_claimed = f"{key} = ANY(ARRAY({oldest}))"
    return f"UPDATE {table} SET due_at = $2{also_set} WHERE {is_claimed} RETURNING {returning}"


class Queue:
    def __init__(
        self,
        database: Source,
        scheduler: Scheduler,
        table: str,
        *,
        key: str = "id",
        provider: str | None = None,
        where: str = "true",
        arguments: Sequence[object] = (),
        also_set: str = "",
        also_run: str | None = None,
        returning: str | None = None,
        lease: timedelta = LEASE,
    ) -> None:
        """`where` narrows the claim: in it, $1 is the time and `arguments` start at $4. A claim returns the key, unless
        `returning` names other columns. `also_run` is a write that is part of each claim, and reads its rows from
        `claimed`."""
        self._database = database
        self._runtime = scheduler.runtime
        self._lease = lease
        self._arguments = arguments
        if provider:
            self._arguments = [*arguments, provider]
            where = f"provider = ${3 + len(self._arguments)} AND {where}"
        returning = returning or key
        self._claim = claim_statement(table, key, where, "*" if also_run else returning, also_set=also_set)
        if also_run:
            self._claim = (
                f"WITH claimed AS ({self._claim}), also AS ({also_run}) SELECT {returning} FROM claimed"
            )
        self._end_lease = f"UPDATE {table} SET due_at = $2 WHERE {key} = $1 AND due_at > $2"
        self.poller = scheduler.poller(table, provider)

    def job(self, name: str, handle: Callable[[str], Awaitable[None]], concurrency: int) -> Job[str]:
        """`handle` is given each row's key."""
        return Job(name, self.claim_keys, handle, self.poller.next_due, concurrency)

    async def claim(self, at_most: int) -> list[Record]:
        return await self.claim_now(at_most) if await self.poller.is_due() else []

    async def claim_keys(self, at_most: int) -> list[Any]:
        return [row[0] for row in await self.claim(at_most)]

    async def claim_now(self, at_most: int, *more: object) -> list[Record]:
        """For a caller that has polled already. `more` are the last arguments of `where`."""
        now = self._runtime.now()
        return await self._database.fetch(
            self._claim, now, now + self._lease, at_most, *self._arguments, *more
        )

    async def end_lease(self, key: object) -> None:
        """Make a claimed row due at once. One whose work has finished is left alone."""
        await self._database.execute(self._end_lease, key, self._runtime.now())
