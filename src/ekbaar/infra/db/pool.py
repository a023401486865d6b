"""The connection pool and transactions. Every way in which the database fails to answer becomes one error."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from typing import Any, Protocol, cast

import asyncpg
import structlog

from ekbaar.core.errors import SetupError, Unavailable
from ekbaar.infra.db.connections import (
    ALLOW_WHOLE_TABLE_PLANS,
    AWAIT_STANDBY,
    CancelledWaitListener,
    DirectConnection,
)
from ekbaar.infra.db.connections import Connection as Connection
from ekbaar.infra.db.host_selection import CONNECT_SECONDS, CommitUnconfirmed, HostSelector

log = structlog.get_logger()

# Every write fails while a disk is full, and the log should stay readable.
_LOG_FULL_DISK_EVERY_SECONDS = 10
# A healthy database answers in milliseconds. Past this, a quick 503 serves the caller best.
_STATEMENT_SECONDS = 10
# Just over the connect timeout, so that a failed connection reports its own cause first.
_ACQUIRE_SECONDS = CONNECT_SECONDS + 0.5

_READ_WRITE = "ISOLATION LEVEL READ COMMITTED"
_SNAPSHOT = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
# No transaction waits on anything but the database, so a lock held this long belongs to a frozen process,
# and the server ends that process's session soon afterwards.
_TIMEOUTS = "SET LOCAL lock_timeout = '3s'; SET LOCAL idle_in_transaction_session_timeout = '15s'"
_BULK_SETTINGS = f"SET LOCAL idle_in_transaction_session_timeout = '10min'; {ALLOW_WHOLE_TABLE_PLANS}"
# A replayed request writes nothing, yet reports success, so even its commit must wait for the standby.
_DURABLE_COMMIT = f"{AWAIT_STANDBY}; COMMIT"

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
    """The database, its synchronous standby or a shard cannot be used, or its disk is full. Send the same
    request again.
    """

    code = "database_unavailable"
    message = "The database cannot be reached. Send the same request again shortly."


class StandbyMissing(DatabaseUnavailable):
    message = "The database's synchronous standby cannot be reached. Send the same request again shortly."


class DiskFull(DatabaseUnavailable):
    message = "The database's disk is full. Send the same request again later."


class DatabaseBusy(Unavailable):
    code = "database_busy"
    message = "The database is busy. Send the same request again shortly."


class Source(Protocol):
    """A connection, a pool, or either of them in one shard."""

    def execute(self, statement: str, /, *arguments: Any) -> Awaitable[str]: ...

    def fetch(self, statement: str, /, *arguments: Any) -> Awaitable[list[asyncpg.Record]]: ...

    def fetchval(self, statement: str, /, *arguments: Any) -> Awaitable[Any]: ...


class Database:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]", hosts: HostSelector, *, bulk: bool) -> None:
        self._pool = pool
        self._settings = _BULK_SETTINGS if bulk else _TIMEOUTS
        self._failover_check = (lambda: _checking_for_failover(hosts)) if bulk else nullcontext
        self._log_full_disk_at = 0.0

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """For autocommit statements. Their writes are known to survive a failover only once the block has ended."""
        try:
            async with asyncio.timeout(_ACQUIRE_SECONDS):  # The pool's own timeout would start a task.
                connection = cast(Connection, await self._pool.acquire())
        except CommitUnconfirmed as error:
            raise StandbyMissing from error
        except (*_OUT_OF_SERVICE, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            # The last is what asyncpg raises when a stopping server has sent its error and not yet hung up.
            raise self._unavailable(error) from error
        cancelled_wait = CancelledWaitListener()
        try:
            connection.add_log_listener(cancelled_wait)
            with self._failover_check():
                yield connection
        # The second is a `SELECT *` whose table an online migration has widened. The next try prepares it afresh.
        except (asyncpg.LockNotAvailableError, asyncpg.InvalidCachedStatementError) as error:
            raise DatabaseBusy from error
        except asyncio.CancelledError:
            # Releasing it would wait for a server that may hang, and cancel any commit's wait.
            _terminate(connection)
            raise
        except Exception as error:
            if isinstance(error, _OUT_OF_SERVICE) or _is_lost(connection) or _has_lost_a_node(error):
                _terminate(connection)
                raise self._unavailable(error) from error
            raise
        finally:
            with suppress(asyncpg.InterfaceError):  # if the pool has already taken a dead connection back
                connection.remove_log_listener(cancelled_wait)
            # Releasing rolls back a transaction that was left open.
            await self._pool.release(cast(Any, connection), timeout=CONNECT_SECONDS)
        if cancelled_wait.has_fired:
            raise StandbyMissing

    def transaction(self) -> AbstractAsyncContextManager[Connection]:
        """When it ends without an error, everything that it wrote or read survives a failover."""
        return self._transaction(_READ_WRITE, self._settings, _DURABLE_COMMIT)

    def migration_transaction(self) -> AbstractAsyncContextManager[Connection]:
        """Has no lock timeout, and needs nothing from the schema, which may not exist yet."""
        return self._transaction(_READ_WRITE)

    def snapshot_by_key(self) -> AbstractAsyncContextManager[Connection]:
        """A read-only snapshot, for queries that find their rows by an index."""
        return self._transaction(_SNAPSHOT)

    def snapshot(self) -> AbstractAsyncContextManager[Connection]:
        """A read-only snapshot, for queries that may scan whole tables."""
        return self._transaction(_SNAPSHOT, ALLOW_WHOLE_TABLE_PLANS)

    async def execute(self, statement: str, *arguments: object) -> str:
        """One autocommit statement, on a connection of its own. So are `fetch` and `fetchval`."""
        async with self.connection() as connection:
            return await connection.execute(statement, *arguments)

    async def fetch(self, statement: str, *arguments: object) -> list[asyncpg.Record]:
        async with self.connection() as connection:
            return await connection.fetch(statement, *arguments)

    async def fetchval(self, statement: str, *arguments: object) -> Any:
        async with self.connection() as connection:
            return await connection.fetchval(statement, *arguments)

    async def ping(self) -> None:
        await self.execute("SELECT 1")

    @asynccontextmanager
    async def _transaction(
        self, mode: str, settings: str = "", commit: str = "COMMIT"
    ) -> AsyncIterator[Connection]:
        async with self.connection() as connection:
            await cast(DirectConnection, connection).begin(mode, settings)
            try:
                yield connection
            except BaseException as error:
                if isinstance(error, Exception) and not isinstance(error, OSError):
                    await connection.execute("ROLLBACK")
                else:
                    _terminate(connection)  # Cancelled or timed out: a ROLLBACK might never be answered.
                raise
            await connection.execute(commit)

    def _unavailable(self, error: Exception) -> DatabaseUnavailable:
        if not isinstance(error, asyncpg.DiskFullError):
            return DatabaseUnavailable()
        if (now := time.monotonic()) >= self._log_full_disk_at:
            self._log_full_disk_at = now + _LOG_FULL_DISK_EVERY_SECONDS
            log.error("the database's disk is full", reason=str(error).partition("\n")[0])
        return DiskFull()


@asynccontextmanager
async def open_database(
    url: str, *, connections: int = 10, bulk: bool = False, for_writing: bool = True, is_service: bool = False
) -> AsyncIterator[Database]:
    """Connections are made on demand, so the pool outlives any outage.

    A `bulk` pool has no statement or lock timeout, and its transactions may scan whole tables. Unless it is
    `for_writing`, any of the URL's hosts will do: a standby, or a primary that has lost its standby. If it
    `is_service`, it refuses a statement that would see only shard 0.
    """
    hosts = HostSelector(url, statement_seconds=None if bulk else _STATEMENT_SECONDS, for_writing=for_writing)

    async def connect(*_: object, **__: object) -> DirectConnection:
        connection = await hosts.connect()
        connection.is_service = is_service
        return connection

    pool = await asyncpg.create_pool(min_size=0, max_size=connections, connect=connect, reset=_skip_reset)
    try:
        yield Database(pool, hosts, bulk=bulk)
    finally:
        pool.terminate()
        await hosts.close()


async def await_standby(connection: Connection) -> None:
    """Call it after an autocommit read that will be acted on. Waits until what was read survives a failover."""
    await cast(DirectConnection, connection).await_standby()


async def require_prompt_notices(database: Database) -> None:
    """`CancelledWaitListener` must get a notice, with its source file, before the statement returns.

    asyncpg does not promise that. It treats INFO as it does a warning, and the server does not log INFO by default.
    """
    files: list[str | None] = []

    def listen(_: object, message: Any) -> None:
        files.append(getattr(message, "server_source_filename", None))

    async with database.connection() as connection:
        connection.add_log_listener(listen)
        await connection.execute("DO $$ BEGIN RAISE INFO 'ekbaar start-up check'; END $$")
        connection.remove_log_listener(listen)
        if not any(files):
            raise SetupError(
                f"asyncpg {asyncpg.__version__} does not pass on the server's warnings in time, so a commit that the "
                "standby lacks could be taken for safe. Install the version in uv.lock."
            )


async def advisory_lock(connection: Connection, name: str) -> None:
    """Wait for the lock of this name, and hold it until the transaction ends."""
    await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", f"ekbaar.{name}")


@asynccontextmanager
async def rolled_back(connection: Connection) -> AsyncIterator[None]:
    """Call it in a transaction. What the block writes is undone, and the locks that it takes are released."""
    await connection.execute("SAVEPOINT rolled_back")
    yield
    await connection.execute("ROLLBACK TO rolled_back; RELEASE rolled_back")


@contextmanager
def _checking_for_failover(hosts: HostSelector) -> Iterator[None]:
    """So that a statement with no timeout still fails soon after its server has been replaced."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        hosts.recheck()
        timer = loop.call_later(_STATEMENT_SECONDS, check)

    timer = loop.call_later(_STATEMENT_SECONDS, check)
    try:
        yield
    finally:
        timer.cancel()


async def _skip_reset(connection: Connection) -> None:
    """asyncpg's default reset would cost a round trip, and undo our settings."""


def _has_lost_a_node(error: Exception) -> bool:
    """Citus gives no code of its own to the death of a node that it is waiting for, or of the coordinator."""
    return isinstance(error, asyncpg.InternalServerError) and (
        getattr(error, "server_source_filename", None) == "remote_transaction.c"
        or any(each in str(error) for each in ("server closed the connection", "postmaster was shut down"))
    )


def _is_lost(connection: Connection) -> bool:
    try:
        return connection.is_closed()
    except asyncpg.InterfaceError:  # The pool has already taken a dead connection back.
        return True


def _terminate(connection: Connection) -> None:
    if not _is_lost(connection):
        connection.terminate()
