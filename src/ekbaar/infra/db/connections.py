"""A connection to PostgreSQL, direct or through PgBouncer. Either way, every statement runs under our settings."""

import socket
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import asyncpg

from ekbaar.infra.db.shards.tables import require_shard_named

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

# Plans are cached, and a sequential scan chosen while a table was small would still be used once it is large.
# Our statements find a few rows by key, so these plans are disabled, except in bulk work. For the same reason,
# no statement joins a list to a large table: the planner might scan the table's whole index.
_WHOLE_TABLE_PLANS = {
    **dict.fromkeys(("enable_seqscan", "enable_hashjoin", "enable_mergejoin"), "'off'"),
    # Beside the cost of a disabled scan, even of one row, starting workers looks free to the planner. It takes 10 ms.
    "max_parallel_workers_per_gather": "'0'",
}
ALLOW_WHOLE_TABLE_PLANS = (
    "SET LOCAL enable_seqscan = on; SET LOCAL enable_hashjoin = on; SET LOCAL enable_mergejoin = on; "
    "SET LOCAL max_parallel_workers_per_gather TO DEFAULT"
)

# These override the server's, the database's and the role's settings.
_SETTINGS = {
    **_WHOLE_TABLE_PLANS,
    # Not `jit` itself, which asyncpg sets for the whole session to whatever value it finds.
    "jit_above_cost": "'-1'",
    "synchronous_commit": "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' "
    "ELSE 'on' END",
    "client_min_messages": "'warning'",  # for CancelledWaitListener
    # Without Citus these do nothing.
    "citus.override_table_visibility": "'off'",  # or asyncpg's look-up of a type takes half a second
    "citus.propagate_set_commands": "'none'",  # It would run all of a query that has a SET LOCAL on the worker nodes.
    "citus.enable_ddl_propagation": "'off'",  # Home's schema is the coordinator's alone.
}

# A write, so that the commit waits until the synchronous standby, if one is configured, has all earlier WAL.
# What the transaction read then survives a failover too, even a commit whose own wait never finished.
AWAIT_STANDBY = (
    "SELECT setval(to_regclass('standby_waits'), 1) WHERE current_setting('synchronous_standby_names') <> ''"
)
# Caching "no standby is configured" saves a round trip on each read. A new standby needs longer to catch up.
_NO_STANDBY_CACHE_SECONDS = 1

# Each end gives a connection up once the other's machine has answered nothing for this long. Left to TCP, work with
# no time limit would wait on a cut link for ever, and the server would keep its locks and snapshot for hours. It is
# longer than a network takes to reroute. The kernel answers for a busy process, so a slow statement is not affected.
_SILENCE_SECONDS = 30
_KEEPALIVE_PROBES = 2


class CancelledWaitListener:
    """A commit whose wait for the standby is cancelled still reports success. Only a warning reveals it."""

    has_fired = False

    def __call__(self, connection: object, message: Any) -> None:
        if message.server_source_filename == "syncrep.c":  # The text depends on the server's language.
            self.has_fired = True


def _settings_query(settings: Mapping[str, str], *, is_local: bool) -> str:
    return "SELECT " + ", ".join(
        f"set_config('{name}', {value}, {is_local})" for name, value in settings.items()
    )


def _tcp_options() -> list[tuple[str, str, int]]:
    """Each as the socket and as PostgreSQL name it. Probes cover an idle link, and the timeout unacknowledged data."""
    interval_seconds = _SILENCE_SECONDS // (1 + _KEEPALIVE_PROBES)
    idle = "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE"
    return [
        (idle, "tcp_keepalives_idle", interval_seconds),
        ("TCP_KEEPINTVL", "tcp_keepalives_interval", interval_seconds),
        ("TCP_KEEPCNT", "tcp_keepalives_count", _KEEPALIVE_PROBES),
        ("TCP_USER_TIMEOUT", "tcp_user_timeout", _SILENCE_SECONDS * 1000),
    ]


class DirectConnection(Connection):
    """Has a server session of its own, which keeps its settings and prepared statements."""

    is_service = False  # Its statements must say which shard they are for.
    _no_standby_until = 0.0

    def _get_statement(self, query: str, *arguments: Any, **options: Any) -> Any:
        """asyncpg passes every statement through this, except one that `execute` is given with no arguments."""
        if self.is_service:
            require_shard_named(query)
        return super()._get_statement(query, *arguments, **options)  # type: ignore[misc]

    async def has_own_session(self) -> bool:
        """False through a pooler, which makes up the process id that it gives a client."""
        return await self.execute(f"SELECT WHERE pg_backend_pid() = {self.get_server_pid()}") == "SELECT 1"

    async def set_up(self, *, for_writing: bool) -> None:
        self._limit_silence()
        at_the_server = {setting: f"'{value}'" for _, setting, value in _tcp_options()}
        await self.execute(_settings_query(_SETTINGS | at_the_server, is_local=False))

    def _limit_silence(self) -> None:
        """asyncpg has no setting for this. A server that has just hung up leaves no socket."""
        transport = self._transport  # type: ignore[attr-defined]
        link = None if transport.is_closing() else transport.get_extra_info("socket")
        if link is not None and link.family != socket.AF_UNIX:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, _, value in _tcp_options():
                if hasattr(socket, name):  # macOS has no TCP_USER_TIMEOUT.
                    link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def begin(self, mode: str = "", then: str = "") -> Awaitable[str]:
        """Start a transaction and run `then`, in one round trip."""
        return self.execute(f"BEGIN {mode}; {then}")

    def execute_outside_transaction(self, statement: str) -> Awaitable[str]:
        """For a statement that refuses to run in one. Through a pooler, our settings do not apply to it."""
        return Connection.execute(self, statement)

    def transaction(self, **_: object) -> NoReturn:
        """asyncpg's would bypass `begin`, and so not be atomic through a pooler."""
        raise TypeError("Use Database.transaction().")

    async def await_standby(self) -> None:
        if time.monotonic() >= self._no_standby_until and not await self.fetch(AWAIT_STANDBY):
            self._no_standby_until = time.monotonic() + _NO_STANDBY_CACHE_SECONDS


def _in_a_transaction(statement: Callable[..., Awaitable[Any]]) -> Any:
    async def run(connection: "PoolerConnection", *arguments: Any, **options: Any) -> Any:
        if connection.is_in_transaction():
            return await statement(connection, *arguments, **options)
        await connection.begin()
        try:
            result = await statement(connection, *arguments, **options)
        except (asyncpg.PostgresError, asyncpg.InterfaceError):
            if not connection.is_closed():
                await connection.execute("ROLLBACK")
            raise
        except BaseException:
            connection.terminate()  # Cancelled or timed out: a ROLLBACK might never be answered.
            raise
        await connection.execute("COMMIT")
        return result

    return run


class PoolerConnection(DirectConnection):
    """Through PgBouncer in transaction mode, where each transaction may get a different server session.

    So every statement runs in a transaction, each transaction applies the settings, and no statement is named.
    """

    _preamble = _settings_query(_SETTINGS, is_local=True)

    async def set_up(self, *, for_writing: bool) -> None:
        self._limit_silence()
        if for_writing:
            # This fails on a standby, which the server behind a pooler may become while we stay connected.
            self._preamble += ", CASE WHEN pg_is_in_recovery() THEN pg_current_xact_id() END"

    def begin(self, mode: str = "", then: str = "") -> Awaitable[str]:
        return super().execute(f"BEGIN {mode}; {self._preamble}; {then}")

    execute = _in_a_transaction(Connection.execute)
    executemany = _in_a_transaction(Connection.executemany)
    fetch = _in_a_transaction(Connection.fetch)
    fetchrow = _in_a_transaction(Connection.fetchrow)
    fetchval = _in_a_transaction(Connection.fetchval)

    def cursor(self, query: str, *arguments: object, prefetch: int | None = None) -> Any:  # type: ignore[override]
        return _UnnamedCursor(self, query, arguments, prefetch)


@dataclass(frozen=True, slots=True)
class _UnnamedCursor:
    """`Connection.cursor` names its statement even with the cache off, and would leave it in the shared session."""

    connection: Connection
    query: str
    arguments: tuple[object, ...]
    prefetch: int | None

    async def _open(self) -> Any:
        return await (await self.connection.prepare(self.query, name="")).cursor(*self.arguments)

    def __await__(self) -> Generator[Any, None, Any]:
        return self._open().__await__()

    async def __aiter__(self) -> AsyncIterator[asyncpg.Record]:
        statement = await self.connection.prepare(self.query, name="")
        async for record in statement.cursor(*self.arguments, prefetch=self.prefetch):
            yield record
