"""When each queue next has something due. One statement answers for all, so an idle worker costs little."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Database


@dataclass(frozen=True, slots=True)
class Watch:
    first_due: Callable[[], Awaitable[datetime | None]]
    runtime: Runtime

    async def is_due(self) -> bool:
        due_at = await self.first_due()
        return due_at is not None and due_at <= self.runtime.now()


class Scheduler:
    def __init__(self, database: Database, runtime: Runtime) -> None:
        self._database = database
        self._runtime = runtime
        self._queries: list[str] = []
        self._providers: list[str] = []
        self._reader = Batcher(self._read)

    def watch(self, table: str, provider: str | None = None) -> Watch:
        """The table's rows have a `due_at`. With `provider`, only that aggregator's count."""
        query, place = f"SELECT due_at FROM {table} WHERE due_at IS NOT NULL", len(self._queries)
        if provider:
            self._providers.append(provider)
            query += f" AND provider = ${1 + len(self._providers)}"
        # Not min(): planned while the queue was empty, that would read all of it ever after.
        query += " ORDER BY due_at LIMIT 1"
        self._queries.append(f"CASE WHEN {place} = ANY((SELECT $1::int[])::int[]) THEN ({query}) END")
        return Watch(lambda: self._reader.submit(place), self._runtime)

    async def _read(self, places: list[int]) -> list[datetime | None]:
        async with self._database.connection() as connection:
            (times,) = await connection.fetch(f"SELECT {', '.join(self._queries)}", places, *self._providers)
        return [times[place] for place in places]
