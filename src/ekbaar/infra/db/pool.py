"""Connections and transactions. However the database fails to answer, callers see one error."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from typing import Any, cast

import asyncpg
import structlog

from ekbaar.core.errors import Unavailable
from ekbaar.infra.db.connections import (
    AWAIT_STANDBY,
    WHOLE_TABLE_PLANS,
    DirectConnection,
    Unconfirmed,
)
from ekbaar.infra.db.connections import Connection as Connection
from ekbaar.infra.db.host_selection import CONNECT_SECONDS, HostSelector

log = structlog.get_logger()

# Every write fails while a disk is full, and the log should stay readable.
_LOG_FULL_DISK_EVERY_SECONDS = 10
# A healthy database answers in milliseconds. Past this, a quick 503 serves the caller best.
_STATEMENT_SECONDS = 10
# Connecting gives up by itself just before this, and says why.
_ACQUIRE_SECONDS = CONNECT_SECONDS + 0.5
# No transaction waits on anything but the database, so a lock held this long belongs to a frozen process,
# and the server ends that process's session soon afterwards.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '3s';
    SET LOCAL idle_in_transaction_session_timeout = '15s'
"""

_IN_BULK = "; ".join(f"SET LOCAL {name} = on" for name in WHOLE_TABLE_PLANS)
_BEGIN_PATIENTLY = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '10min';
    {_IN_BULK}
"""
# A transaction that finds its work done already writes nothing, and its caller is told the same as if it had.
_COMMIT = f"{AWAIT_STANDBY}; COMMIT"

_OUT_OF_SERVICE = (
    OSError,  # includes timeouts
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,  # a standby
    asyncpg.TargetServerAttributeNotMatched,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.ObjectNotInPrerequisiteStateError,  # not accepting connections, or a lock timeout
)


class DatabaseUnavailable(Unavailable):
    code = "database_unavailable"

    def __init__(self) -> None:
        super().__init__("The database cannot be reached. Send the same request again shortly.")


class StandbyMissing(DatabaseUnavailable):
    def __init__(self) -> None:
        Unavailable.__init__(
            self, "The database's synchronous standby cannot be reached. Send the same request again shortly."
        )


class DiskFull(DatabaseUnavailable):
    def __init__(self) -> None:
        Unavailable.__init__(self, "The database's disk is full. Send the same request again later.")


class DatabaseBusy(Unavailable):
    code = "database_busy"

    def __init__(self) -> None:
        super().__init__("The database is busy. Send the same request again shortly.")


class Database:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]", servers: HostSelector, *, bulk: bool) -> None:
        self._pool = pool
        self._begin = _BEGIN_PATIENTLY if bulk else _BEGIN
        self._watching = (lambda: _watching(servers)) if bulk else nullcontext
        self._log_full_disk_at = 0.0

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """For statements that stand alone. What they wrote is safe once the block has ended, and no sooner."""
        try:
            async with asyncio.timeout(_ACQUIRE_SECONDS):  # The pool's own timeout would start a task.
                connection = cast(DirectConnection, await self._pool.acquire())
        except Unconfirmed as error:
            raise StandbyMissing from error
        except (*_OUT_OF_SERVICE, asyncpg.InterfaceError) as error:
            raise self._unavailable(error) from error
        cancelled_waits = connection.cancelled_waits
        cancelled_waits.clear()
        try:
            with self._watching():
                yield connection
        except asyncpg.LockNotAvailableError as error:
            raise DatabaseBusy from error
        except asyncio.CancelledError:
            # Releasing it would wait for a server that may hang, and cancel any commit's wait.
            _drop(connection)
            raise
        except Exception as error:
            if isinstance(error, _OUT_OF_SERVICE) or _is_lost(connection):
                _drop(connection)
                raise self._unavailable(error) from error
            raise
        else:
            if cancelled_waits:  # Before the release, after which they are the next user's.
                raise StandbyMissing
        finally:
            # Releasing rolls back a transaction that was left open.
            await self._pool.release(cast(Any, connection), timeout=CONNECT_SECONDS)

    def _unavailable(self, error: Exception) -> DatabaseUnavailable:
        if not isinstance(error, asyncpg.DiskFullError):
            return DatabaseUnavailable()
        if (now := time.monotonic()) >= self._log_full_disk_at:
            self._log_full_disk_at = now + _LOG_FULL_DISK_EVERY_SECONDS
            log.error("the database's disk is full", reason=str(error).partition("\n")[0])
        return DiskFull()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """When it ends without an error, a failover can take back nothing that it wrote or read."""
        async with self.connection() as connection:
            await connection.execute(self._begin)
            try:
                yield connection
            except BaseException as error:
                if isinstance(error, Exception) and not isinstance(error, OSError):
                    await connection.execute("ROLLBACK")
                else:
                    _drop(connection)  # Cancelled or timed out: a ROLLBACK might never be answered.
                raise
            await connection.execute(_COMMIT)

    async def ping(self) -> None:
        async with self.connection() as connection:
            await connection.execute("SELECT 1")

    @asynccontextmanager
    async def snapshot_by_key(self) -> AsyncIterator[Connection]:
        """For reads that must see the same instant, and that find their rows by an index."""
        async with (
            self.connection() as connection,
            connection.transaction(isolation="repeatable_read", readonly=True),
        ):
            yield connection

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Connection]:
        """For reads that must see the same instant, and that may take in whole tables."""
        async with self.snapshot_by_key() as connection:
            await connection.execute(_IN_BULK)
            yield connection


@asynccontextmanager
async def open_database(
    url: str, *, connections: int = 10, bulk: bool = False, for_writing: bool = True
) -> AsyncIterator[Database]:
    """Connections are made when needed, so the pool outlives any outage.

    `patient` lifts the limits on a statement's time, for work on whole tables. Unless it is `for_writing`,
    any of the URL's hosts will do: a standby, or a primary that has lost its own.
    """
    servers = HostSelector(
        url, statement_seconds=None if bulk else _STATEMENT_SECONDS, for_writing=for_writing
    )
    pool = await asyncpg.create_pool(
        min_size=0, max_size=connections, connect=servers.connect, reset=_keep_session
    )
    try:
        yield Database(pool, servers, bulk=bulk)
    finally:
        pool.terminate()
        await servers.close()


async def await_standby(connection: Connection) -> None:
    """After a read that stands alone, and that somebody will act on: wait until no failover can take it back."""
    await cast(DirectConnection, connection).await_standby()


async def advisory_lock(connection: Connection, at: str) -> None:
    """Wait for any other transaction that has taken this turn to end."""
    await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", f"ekbaar.{at}")


@contextmanager
def _watching(servers: HostSelector) -> Iterator[None]:
    """However long a statement takes, it fails soon after its server has been replaced."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        servers.look_again()
        timer = loop.call_later(_STATEMENT_SECONDS, look)

    timer = loop.call_later(_STATEMENT_SECONDS, look)
    try:
        yield
    finally:
        timer.cancel()


async def _keep_session(connection: Connection) -> None:
    """The pool's usual reset would cost a round trip, and undo our settings."""


def _is_lost(connection: Connection) -> bool:
    try:
        return connection.is_closed()
    except asyncpg.InterfaceError:  # The pool has already taken a dead connection back.
        return True


def _drop(connection: Connection) -> None:
    if not _is_lost(connection):
        connection.terminate()
