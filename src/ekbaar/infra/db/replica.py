"""Where reports and dashboards read: the replica if it has caught up with the present, and otherwise the primary.

So a replica takes load off the primary, and never changes an answer.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import asyncpg
import structlog

from ekbaar.infra.db.pool import Connection, Database, DatabaseUnavailable

log = structlog.get_logger()

# A healthy replica is milliseconds behind, and this is as long as a person should wait to hear that it is not.
_CATCH_UP_SECONDS = 2
_POLL_SECONDS = 0.02
# So that each page does not wait for it anew.
_PASSED_OVER_SECONDS = 30

_IDENTITY = "(SELECT system_identifier FROM pg_control_system()) || current_database()"
_PRESENT = f"SELECT {_IDENTITY}, pg_current_wal_flush_lsn()"
# Null if it is no standby of that database.
_HAS_REPLAYED = f"SELECT pg_last_wal_replay_lsn() >= $2 WHERE pg_is_in_recovery() AND {_IDENTITY} = $1"


class Replica:
    def __init__(self, database: Database | None = None) -> None:
        self._database = database
        self._passed_over_until = 0.0

    def connection(self, primary: Database) -> AbstractAsyncContextManager[Connection]:
        return self._reading(primary, lambda database: database.connection())

    def snapshot(self, primary: Database) -> AbstractAsyncContextManager[Connection]:
        return self._reading(primary, lambda database: database.snapshot())

    @asynccontextmanager
    async def _reading(
        self, primary: Database, opening: Callable[[Database], AbstractAsyncContextManager[Connection]]
    ) -> AsyncIterator[Connection]:
        database = await self._choose(primary)
        try:
            async with opening(database) as connection:
                yield connection
        # A replica cancels a query that is in the way of its replay. Asked again, the primary answers.
        except (DatabaseUnavailable, asyncpg.TransactionRollbackError) as error:
            if database is primary:
                raise
            self._pass_over("failed in mid-query")
            raise DatabaseUnavailable from error

    async def _choose(self, primary: Database) -> Database:
        if self._database is None or time.monotonic() < self._passed_over_until:
            return primary
        if fault := await find_replica_problem(self._database, primary):
            self._pass_over(fault)
            return primary
        return self._database

    def _pass_over(self, reason: str) -> None:
        log.warning("the replica is passed over", reason=reason, seconds=_PASSED_OVER_SECONDS)
        self._passed_over_until = time.monotonic() + _PASSED_OVER_SECONDS


async def find_replica_problem(replica: Database, primary: Database) -> str | None:
    async with primary.connection() as connection:
        ((identity, position),) = await connection.fetch(_PRESENT)
    fault = "cannot be reached"
    try:
        async with asyncio.timeout(_CATCH_UP_SECONDS), replica.connection() as connection:
            while (has_replayed := await connection.fetchval(_HAS_REPLAYED, identity, position)) is False:
                fault = "is behind"
                await asyncio.sleep(_POLL_SECONDS)
    except (DatabaseUnavailable, TimeoutError):
        return fault
    return None if has_replayed else "is not a standby of this database"
