"""Group commit: calls that arrive while a transaction is in flight share the next one.

There is no timer. A lone call runs at once, as a batch of one, and batches grow only with the load.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import Context
from typing import Generic, TypeVar

import asyncpg

from ekbaar.infra.db.pool import Connection, Database, DatabaseBusy, DatabaseUnavailable, await_standby

Item = TypeVar("Item")
Result = TypeVar("Result")

# Larger batches save little more, and hold their locks for longer.
_MAX_BATCH = 256
# Several seconds of work at the sale peak. Past it, a 503 serves the caller better than a longer queue.
_MAX_WAITING = 10_000
# The loser of a race to insert finds the winner's row when it retries. When Citus forwards a bulk insert to another
# node, as it does just after a move, the violation comes back without its code.
LOST_INSERT = (asyncpg.UniqueViolationError, asyncpg.InternalServerError)
_LOST_RACE = (*LOST_INSERT, asyncpg.DeadlockDetectedError)
_RACE_RETRIES = 2


class Batcher(Generic[Item, Result]):
    """`run` must be atomic. For each item it returns a result, or an exception to raise to that item's caller."""

    def __init__(self, run: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]]) -> None:
        self._run = run
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._runner: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> Awaitable[Result]:
        if len(self._waiting) >= _MAX_WAITING:
            raise DatabaseBusy
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._runner is None or self._runner.done():
            # It serves many callers, so it must not carry the first one's request id.
            self._runner = asyncio.create_task(self._drain(), context=Context())
        return future

    async def _drain(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_BATCH))]
            outcomes = await self._outcomes([item for item, _ in batch], _RACE_RETRIES)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    async def _outcomes(self, items: list[Item], retries: int) -> Sequence[Result | Exception]:
        try:
            return await self._run(items)
        except DatabaseUnavailable as error:
            return [error] * len(items)
        except Exception as error:
            if len(items) > 1 and isinstance(error, DatabaseBusy):
                # It timed out on a lock. Halving would wait out that timeout again at every step.
                alone = await asyncio.gather(*(self._outcomes([item], retries) for item in items))
                return [outcome for (outcome,) in alone]
            if half := len(items) // 2:
                # One bad item may have failed the whole batch. Halving finds it in two runs for each step.
                return [
                    *await self._outcomes(items[:half], retries),
                    *await self._outcomes(items[half:], retries),
                ]
            if retries and isinstance(error, _LOST_RACE):
                return await self._outcomes(items, retries - 1)
            return [error]


def batched_read(
    database: Database,
    read: Callable[[Connection, list[Item]], Awaitable[Mapping[Item, Result]]],
    *,
    durable: bool = False,
) -> Callable[[Item], Awaitable[Result | None]]:
    """Turn a query for many keys into a function of one key. A `durable` result survives a failover."""

    async def run(keys: list[Item]) -> list[Result | None]:
        async with database.connection() as connection:
            found = await read(connection, list(set(keys)))
            if durable:
                await await_standby(connection)
        return [found.get(key) for key in keys]

    return Batcher(run).submit


def batched_write(
    database: Database, write: Callable[[Connection, list[Item]], Awaitable[None]]
) -> Callable[[Item], Awaitable[None]]:
    """Turn one statement that writes many rows into a function of one row."""

    async def run(rows: list[Item]) -> list[None]:
        async with database.connection() as connection:
            await write(connection, rows)
        return [None] * len(rows)

    return Batcher(run).submit
