"""Connections and transactions. However the database fails to answer, callers see one error."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeAlias, cast

import asyncpg

from ekbaar.core.errors import SetupError, Unavailable

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

# A healthy database connects and answers in milliseconds. Past these, a quick 503 serves the caller best.
_CONNECT_SECONDS = 3
_STATEMENT_SECONDS = 10
# No transaction waits on anything but the database, so a lock held this long belongs to a frozen process,
# and the server ends that process's session soon afterwards.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '3s';
    SET LOCAL idle_in_transaction_session_timeout = '15s'
"""

# A statement's plan is kept, and one made while a table was small would go on reading all of it as it grew.
# Our statements find a few rows by key, so we forbid the alternatives, except where all rows are wanted.
# For the same reason they join no list to a large table, which might then be walked from end to end by its index.
_WHOLE_TABLE_PLANS = ("enable_seqscan", "enable_hashjoin", "enable_mergejoin")
_BY_KEY = "; ".join(f"SET {name} = off" for name in (*_WHOLE_TABLE_PLANS, "jit"))
_IN_BULK = "; ".join(f"SET LOCAL {name} = on" for name in _WHOLE_TABLE_PLANS)
_BEGIN_PATIENTLY = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '10min';
    {_IN_BULK}
"""

_OUT_OF_SERVICE = (
    OSError,  # includes timeouts
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,  # a standby
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.ObjectNotInPrerequisiteStateError,  # not accepting connections, or a lock timeout
)


class DatabaseUnavailable(Unavailable):
    code = "database_unavailable"

    def __init__(self) -> None:
        super().__init__("The database cannot be reached. Send the same request again shortly.")


class DatabaseBusy(Unavailable):
    code = "database_busy"

    def __init__(self) -> None:
        super().__init__("The database is busy. Send the same request again shortly.")


class Database:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]", begin: str) -> None:
        self._pool = pool
        self._begin = begin

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """For statements that stand alone."""
        try:
            connection = await self._pool.acquire(timeout=_CONNECT_SECONDS)
        except asyncpg.ClientConfigurationError as error:
            raise SetupError("database_url is not a valid postgresql:// URL.") from error
        except (*_OUT_OF_SERVICE, asyncpg.InterfaceError) as error:
            raise DatabaseUnavailable from error
        try:
            yield cast(Connection, connection)
        except asyncpg.LockNotAvailableError as error:
            raise DatabaseBusy from error
        except Exception as error:
            if isinstance(error, _OUT_OF_SERVICE) or _is_lost(connection):
                _drop(connection)
                raise DatabaseUnavailable from error
            raise
        finally:
            # Releasing rolls back a transaction that was left open.
            await self._pool.release(connection, timeout=_CONNECT_SECONDS)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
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
            await connection.execute("COMMIT")

    async def ping(self) -> None:
        async with self.connection() as connection:
            await connection.execute("SELECT 1")

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Connection]:
        """For reads that must see the same instant, and that may take in whole tables."""
        async with (
            self.connection() as connection,
            connection.transaction(isolation="repeatable_read", readonly=True),
        ):
            await connection.execute(_IN_BULK)
            yield connection


@asynccontextmanager
async def open_database(url: str, *, connections: int = 10, patient: bool = False) -> AsyncIterator[Database]:
    """Connections are made when needed, so the pool outlives any outage.

    `patient` lifts the limits on a statement's time, for work on whole tables.
    """
    pool = await asyncpg.create_pool(
        url,
        min_size=0,
        max_size=connections,
        timeout=_CONNECT_SECONDS,
        command_timeout=None if patient else _STATEMENT_SECONDS,
        server_settings={"application_name": "ekbaar", "TimeZone": "UTC"},
        init=_prefer_indexes,
        reset=_keep_session,
    )
    try:
        yield Database(pool, _BEGIN_PATIENTLY if patient else _BEGIN)
    finally:
        pool.terminate()


async def take_turn(connection: Connection, at: str) -> None:
    """Wait for any other transaction that has taken this turn to end."""
    await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", f"ekbaar.{at}")


async def _prefer_indexes(connection: Connection) -> None:
    await connection.execute(_BY_KEY)


async def _keep_session(connection: Connection) -> None:
    """The pool's usual reset would cost a round trip, and undo the settings above."""


def _is_lost(connection: "Connection | asyncpg.pool.PoolConnectionProxy[asyncpg.Record]") -> bool:
    try:
        return connection.is_closed()
    except asyncpg.InterfaceError:  # The pool has already taken a dead connection back.
        return True


def _drop(connection: "Connection | asyncpg.pool.PoolConnectionProxy[asyncpg.Record]") -> None:
    if not _is_lost(connection):
        connection.terminate()
