"""One connection, to PostgreSQL itself or through a pooler. Either way, each statement runs under our settings."""

import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

# A statement's plan is kept, and one made while a table was small would go on reading all of it as it grew.
# Our statements find a few rows by key, so we forbid the alternatives, except where all rows are wanted.
# For the same reason they join no list to a large table, which might then be walked from end to end by its index.
WHOLE_TABLE_PLANS = ("enable_seqscan", "enable_hashjoin", "enable_mergejoin")

# These outrank the server's, the database's and the role's.
_SETTINGS = {
    **dict.fromkeys(WHOLE_TABLE_PLANS, "'off'"),
    # Not `jit` itself, which asyncpg sets for the whole session to whatever value it finds.
    "jit_above_cost": "'-1'",
    "synchronous_commit": "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' "
    "ELSE 'on' END",
    # Only a warning tells a commit that has stopped waiting for the standby from one that the standby has.
    "client_min_messages": "'warning'",
}

# Makes its transaction's commit wait until the synchronous standby, if there is to be one, has all that came
# before. So what the transaction read is safe too, though it be a commit that never finished waiting.
AWAIT_STANDBY = (
    "SELECT setval(to_regclass('standby_waits'), 1) WHERE current_setting('synchronous_standby_names') <> ''"
)
# Saves a lone server a round trip on each read. A new standby takes longer than this to be worth promoting.
_BELIEVED_ALONE_SECONDS = 1


class Unconfirmed(Exception):
    """The server is to have a synchronous standby, and none has confirmed a commit."""


def _setting(*, is_local: bool) -> str:
    return "SELECT " + ", ".join(
        f"set_config('{name}', {value}, {is_local})" for name, value in _SETTINGS.items()
    )


class DirectConnection(Connection):
    """It has a session of its own, which keeps its settings and its prepared statements."""

    _alone_until = 0.0
    # Named here, so that an asyncpg without it fails at once, and does not leave us deaf.
    _tell_listeners = Connection._process_log_message  # type: ignore[attr-defined]

    @cached_property
    def cancelled_waits(self) -> list[str]:
        """A commit whose wait for the standby is cancelled reports success, with a warning. These are those."""
        return []

    def _process_log_message(self, fields: dict[str, str], query: str) -> None:
        """A listener would have to be added for each use, since the pool removes them."""
        if fields.get("F") == "syncrep.c":  # Its words depend on the server's language.
            self.cancelled_waits.append(fields["M"])
        self._tell_listeners(fields, query)

    async def has_own_session(self) -> bool:
        """A pooler makes up the process id that it gives a client."""
        return await self.execute(f"SELECT WHERE pg_backend_pid() = {self.get_server_pid()}") == "SELECT 1"

    async def set_up(self, *, for_writing: bool) -> None:
        await self.execute(_setting(is_local=False))

    async def await_standby(self) -> None:
        if time.monotonic() >= self._alone_until and not await self.fetch(AWAIT_STANDBY):
            self._alone_until = time.monotonic() + _BELIEVED_ALONE_SECONDS


def _in_a_transaction(statement: Callable[..., Awaitable[Any]]) -> Any:
    async def run(connection: "PooledConnection", *arguments: Any, **options: Any) -> Any:
        if connection.is_in_transaction():
            return await statement(connection, *arguments, **options)
        await connection.execute("BEGIN")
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


class PooledConnection(DirectConnection):
    """A pooler lends it a session for one transaction, and then lends that session to somebody else.

    So every statement runs in a transaction, each transaction makes its own settings, and no statement has a name.
    """

    _preamble = _setting(is_local=True)

    async def set_up(self, *, for_writing: bool) -> None:
        if for_writing:
            # This fails on a standby, which the server behind a pooler may become while we stay connected.
            self._preamble += ", pg_current_wal_lsn()"

    async def execute(self, query: str, *arguments: object, timeout: float | None = None) -> str:  # noqa: ASYNC109
        if query.lstrip().startswith("BEGIN"):
            begin, _, rest = query.partition(";")
            return await super().execute(f"{begin}; {self._preamble}; {rest}", timeout=timeout)
        status: str = await self._execute_within(query, *arguments, timeout=timeout)
        return status

    _execute_within = _in_a_transaction(Connection.execute)
    executemany = _in_a_transaction(Connection.executemany)
    fetch = _in_a_transaction(Connection.fetch)
    fetchrow = _in_a_transaction(Connection.fetchrow)
    fetchval = _in_a_transaction(Connection.fetchval)

    async def _get_statement(self, *arguments: Any, **options: Any) -> Any:
        """asyncpg names a cursor's statement, even when it is told to keep none."""
        return await super()._get_statement(*arguments, **options | {"named": False})  # type: ignore[misc]
