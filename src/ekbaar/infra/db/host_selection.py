"""Which of a URL's hosts to connect to.

A primary that was replaced may still be up, and take itself for the primary. It has lost its standby, though,
and its successor is on a later timeline. So each host must prove that it can commit, and the latest wins.
"""

import asyncio
import ssl
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import asyncpg
import structlog

from ekbaar.infra.db.connections import AWAIT_STANDBY, DirectConnection, PooledConnection, Unconfirmed
from ekbaar.infra.db.urls import TLS_ADVICE, InvalidUrl, url_for_each_host, verified

log = structlog.get_logger()

# A healthy database connects and answers in milliseconds. Past this, a quick 503 serves the caller best.
CONNECT_SECONDS = 3
# Within that, so that a missing standby is reported as such.
_STANDBY_SECONDS = 2
# Once one host has passed. Many round trips within a region, and all that a host that hangs can cost.
_OTHERS_SECONDS = 0.25

_ABOUT = """
    SELECT pg_postmaster_start_time(), current_setting('transaction_read_only') = 'on',
           CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) ELSE '' END
"""


@dataclass(frozen=True, slots=True)
class _Found:
    connection: DirectConnection
    started_at: datetime  # tells one server from another, whatever address, proxy or pooler leads to it
    timeline: str  # in hex of a fixed width


class HostSelector:
    def __init__(self, url: str, *, statement_seconds: float | None, for_writing: bool) -> None:
        self._for_writing = for_writing
        self._options: dict[str, Any] = {
            "timeout": CONNECT_SECONDS,
            "command_timeout": statement_seconds,
            "server_settings": {"application_name": "ekbaar", "TimeZone": "UTC"},
            # We ask the server itself, since a pooler repeats what it heard when it first connected.
            "target_session_attrs": "any",
        }
        self._urls = [verified(each) for each in url_for_each_host(url)]
        if for_writing and not urlsplit(self._urls[0]).hostname:  # asyncpg tries those of PGHOST in turn.
            self._options["target_session_attrs"] = "read-write"
        self._reasons: list[str] = []
        self._started_at: WeakKeyDictionary[DirectConnection, datetime] = WeakKeyDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def connect(self, *_: object, **__: object) -> DirectConnection:
        """All hosts are tried at once, so that one that hangs hides no other."""
        tries = [self._keep(asyncio.create_task(self._try(url))) for url in self._urls]
        best, pending = None, set(tries)
        try:
            while pending and not _passed(tries):
                pending = (await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED))[1]
            if pending:
                await asyncio.wait(pending, timeout=_OTHERS_SECONDS)
            best = max(_passed(tries), key=lambda found: found.timeline, default=None)
        finally:
            for each in tries:
                each.add_done_callback(partial(_close_unless, best))
        if best is None:
            raise self._failure([error for each in tries if (error := each.exception())])
        self._reasons = []
        if self._drop_all_but(best.started_at):
            log.warning("the database has moved or restarted", timeline=best.timeline)
        self._started_at[best.connection] = best.started_at
        return best.connection

    def look_again(self) -> None:
        """For work with no time limit, which would otherwise wait for ever on a server that hangs."""

        async def look() -> None:
            try:
                (await self.connect()).terminate()
            except Exception:
                # A primary may come back, and has no substitute until another is found. A replica has one.
                if not self._for_writing:
                    self._drop_all_but(None)

        if not self._tasks:
            self._keep(asyncio.create_task(look()))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _failure(self, errors: list[BaseException]) -> BaseException:
        """The most telling. Callers hear only that there is no database, so the log says why, when that changes."""
        reasons = [_reason(error) for error in errors]
        if reasons != self._reasons:
            self._reasons = reasons
            log.warning("no database host can be used", reasons=reasons)
        usual = (OSError, asyncpg.ReadOnlySQLTransactionError)  # of a host that is down, and of a standby
        return min(errors, key=lambda error: (not isinstance(error, Unconfirmed), isinstance(error, usual)))

    async def _try(self, url: str) -> _Found:
        try:
            connection = await asyncpg.connect(url, connection_class=DirectConnection, **self._options)
        except (asyncpg.ClientConfigurationError, asyncpg.UndefinedObjectError) as error:
            raise InvalidUrl(str(error).partition("\n")[0]) from None  # Each names an option, or a file.
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if not await connection.has_own_session():
                    connection.terminate()
                    connection = await asyncpg.connect(
                        url, connection_class=PooledConnection, statement_cache_size=0, **self._options
                    )
                ((started_at, is_read_only, timeline),) = await connection.fetch(_ABOUT)
                if self._for_writing and is_read_only:
                    raise asyncpg.ReadOnlySQLTransactionError("This host is not the primary.")
                await connection.set_up(for_writing=self._for_writing)
            if self._for_writing:
                await _prove_it_commits(connection)
        except BaseException:
            connection.terminate()
            raise
        return _Found(connection, started_at, timeline)

    def _drop_all_but(self, started_at: datetime | None) -> bool:
        """Those in use too, whose work fails at once and is tried again."""
        stale = [each for each, its in self._started_at.items() if its != started_at and not each.is_closed()]
        for connection in stale:
            connection.terminate()
        return bool(stale)

    def _keep(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _prove_it_commits(connection: DirectConnection) -> None:
    """This also sends the standby any commits that a restarted primary has recovered, before we can read them."""
    try:
        async with asyncio.timeout(_STANDBY_SECONDS):
            await connection.execute(f"BEGIN; {AWAIT_STANDBY}; COMMIT")
    except TimeoutError:
        # Closing lets asyncpg cancel the wait. Otherwise each try would leave one more backend waiting.
        with suppress(Exception):
            await connection.close(timeout=CONNECT_SECONDS - _STANDBY_SECONDS)
        raise Unconfirmed from None
    if connection.cancelled_waits:
        raise Unconfirmed


def _reason(error: BaseException) -> str:
    reason = str(error) or type(error).__name__
    is_unverified = isinstance(error, ssl.SSLCertVerificationError) or "rejected SSL upgrade" in reason
    return f"{reason.rstrip('.')}. {TLS_ADVICE}" if is_unverified else reason


def _passed(tries: list[asyncio.Task[_Found]]) -> list[_Found]:
    return [each.result() for each in tries if each.done() and not each.cancelled() and not each.exception()]


def _close_unless(best: _Found | None, tried: asyncio.Task[_Found]) -> None:
    for found in _passed([tried]):
        if found is not best:
            found.connection.terminate()
