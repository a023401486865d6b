"""Reports and dashboards read from the replica if it has caught up with the primary, and otherwise from the primary.

So a replica takes load off the primary, and never gives a stale answer.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import asyncpg
import structlog

from ekbaar.infra.db.pool import Connection, Database, DatabaseUnavailable

log = structlog.get_logger()

# A healthy replica is milliseconds behind, and a person should not wait longer than this for a lagging one.
_CATCH_UP_SECONDS = 2
_POLL_SECONDS = 0.02
# So that every page does not wait for an unhealthy replica again.
_BYPASS_SECONDS = 30

_IDENTITY = "(SELECT system_identifier FROM pg_control_system()) || current_database()"
_CURRENT_POSITION = f"SELECT {_IDENTITY}, pg_current_wal_flush_lsn()"
# NULL if it is not a standby of that database.
_HAS_REPLAYED = f"SELECT pg_last_wal_replay_lsn() >= $2 WHERE pg_is_in_recovery() AND {_IDENTITY} = $1"


class Replica:
    def __init__(self, database: Database | None = None) -> None:
        self._database = database
        self._bypassed_until = 0.0

    def connection(self, primary: Database) -> AbstractAsyncContextManager[Connection]:
        return self._open(primary, lambda database: database.connection())

    def snapshot(self, primary: Database) -> AbstractAsyncContextManager[Connection]:
        return self._open(primary, lambda database: database.snapshot())

    @asynccontextmanager
    async def _open(
        self,
        primary: Database,
        open_connection: Callable[[Database], AbstractAsyncContextManager[Connection]],
    ) -> AsyncIterator[Connection]:
        database = await self._choose(primary)
        try:
            async with open_connection(database) as connection:
                yield connection
        # A replica cancels a query that conflicts with WAL replay. The caller's retry goes to the primary.
        except (DatabaseUnavailable, asyncpg.TransactionRollbackError) as error:
            if database is primary:
                raise
            self._bypass("failed in mid-query")
            raise DatabaseUnavailable from error

    async def _choose(self, primary: Database) -> Database:
        if self._database is None or time.monotonic() < self._bypassed_until:
            return primary
        if problem := await find_replica_problem(self._database, primary):
            self._bypass(problem)
            return primary
        return self._database

    def _bypass(self, reason: str) -> None:
        log.warning("the replica is passed over", reason=reason, seconds=_BYPASS_SECONDS)
        self._bypassed_until = time.monotonic() + _BYPASS_SECONDS


async def find_replica_problem(replica: Database, primary: Database) -> str | None:
    problem = "cannot be reached"
    try:
        ((identity, position),) = await primary.fetch(_CURRENT_POSITION)
        async with asyncio.timeout(_CATCH_UP_SECONDS), replica.connection() as connection:
            while (has_replayed := await connection.fetchval(_HAS_REPLAYED, identity, position)) is False:
                problem = "is behind"
                await asyncio.sleep(_POLL_SECONDS)
    except (DatabaseUnavailable, TimeoutError):
        return problem
    except (asyncpg.InsufficientPrivilegeError, asyncpg.FeatureNotSupportedError):
        return "cannot be checked, since this host refuses to give positions in the WAL"
    return None if has_replayed else "is not a standby of this database"
