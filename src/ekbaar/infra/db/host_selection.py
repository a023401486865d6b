"""Choosing which of a URL's hosts to connect to.

After a failover, the old primary may still be up and accept writes. But it has lost its standby, and the new
primary is on a later timeline. So each host must show that it can commit, and the latest timeline wins.
asyncpg's `target_session_attrs` cannot do this: it tries hosts one by one, and takes the first writable one.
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

from ekbaar.infra.db.connections import (
    AWAIT_STANDBY,
    CancelledWaitListener,
    DirectConnection,
    PoolerConnection,
)
from ekbaar.infra.db.urls import TLS_ADVICE, InvalidUrl, url_for_each_host, with_tls_verification

log = structlog.get_logger()

# A healthy database connects and answers in milliseconds. Past this, a quick 503 serves the caller best.
CONNECT_SECONDS = 3
# Shorter, so that a missing standby is reported as such and not as a timeout.
_STANDBY_SECONDS = 2
# How long the other hosts get once one has passed: many round trips within a region, and all that a hung host costs.
_GRACE_SECONDS = 0.25

# A primary's timeline. Aurora refuses the functions that give a position in the WAL, so this reads the control file.
# From a promotion until its first checkpoint, the new timeline is only in the second place.
TIMELINE = """greatest(
    (pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline
)"""
_SERVER_STATE = f"""
    SELECT pg_postmaster_start_time(), current_setting('transaction_read_only') = 'on',
           CASE WHEN NOT pg_is_in_recovery() THEN {TIMELINE} ELSE 0 END
"""


class CommitUnconfirmed(Exception):
    """A synchronous standby is configured, but none has confirmed a commit."""


@dataclass(frozen=True, slots=True)
class _Candidate:
    connection: DirectConnection
    started_at: datetime  # identifies the server, whatever address, proxy or pooler leads to it
    timeline: int  # 0 for a standby


class HostSelector:
    def __init__(self, url: str, *, statement_seconds: float | None, for_writing: bool) -> None:
        self._for_writing = for_writing
        self._options: dict[str, Any] = {
            "timeout": CONNECT_SECONDS,
            "command_timeout": statement_seconds,
            "server_settings": {"application_name": "ekbaar", "TimeZone": "UTC"},
            # `_probe` asks the server itself, since a pooler reports the state that it cached on connecting.
            "target_session_attrs": "any",
        }
        self._urls = [with_tls_verification(each) for each in url_for_each_host(url)]
        if for_writing and not urlsplit(self._urls[0]).hostname:  # asyncpg tries PGHOST's hosts in order.
            self._options["target_session_attrs"] = "read-write"
        self._reasons: list[str] = []
        self._started_at: WeakKeyDictionary[DirectConnection, datetime] = WeakKeyDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def connect(self) -> DirectConnection:
        """All hosts are probed concurrently, so that a hung one does not hide the others."""
        probes = [self._track(asyncio.create_task(self._probe(url))) for url in self._urls]
        best, pending = None, set(probes)
        try:
            while pending and not _passed(probes):
                pending = (await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED))[1]
            if pending:
                await asyncio.wait(pending, timeout=_GRACE_SECONDS)
            best = max(_passed(probes), key=lambda candidate: candidate.timeline, default=None)
        finally:
            for each in probes:
                each.add_done_callback(partial(_close_unless, best))
        if best is None:
            raise self._failure([error for each in probes if (error := each.exception())])
        self._reasons = []
        if self._terminate_all_but(best.started_at):
            log.warning("the database has moved or restarted", timeline=best.timeline)
        self._started_at[best.connection] = best.started_at
        return best.connection

    def recheck(self) -> None:
        """Choose a host again in the background, which ends any connection to a server that has been replaced."""

        async def reconnect() -> None:
            try:
                (await self.connect()).terminate()
            except Exception:
                # A replica's work can fall back to the primary. The primary's waits, since it may come back.
                if not self._for_writing:
                    self._terminate_all_but(None)

        if not self._tasks:
            self._track(asyncio.create_task(reconnect()))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _failure(self, errors: list[BaseException]) -> BaseException:
        """The most specific error. Callers see only "unavailable", so the causes are logged when they change."""
        reasons = [_reason(error) for error in errors]
        if reasons != self._reasons:
            self._reasons = reasons
            log.warning("no database host can be used", reasons=reasons)
        usual = (OSError, asyncpg.ReadOnlySQLTransactionError)  # of a host that is down, and of a standby
        return min(
            errors, key=lambda error: (not isinstance(error, CommitUnconfirmed), isinstance(error, usual))
        )

    async def _probe(self, url: str) -> _Candidate:
        try:
            connection = await asyncpg.connect(url, connection_class=DirectConnection, **self._options)
        except (asyncpg.ClientConfigurationError, asyncpg.UndefinedObjectError) as error:
            raise InvalidUrl(str(error).partition("\n")[0]) from None  # Each names an option, or a file.
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if not await connection.has_own_session():
                    connection.terminate()
                    connection = await asyncpg.connect(
                        url, connection_class=PoolerConnection, statement_cache_size=0, **self._options
                    )
                ((started_at, is_read_only, timeline),) = await connection.fetch(_SERVER_STATE)
                if self._for_writing and is_read_only:
                    raise asyncpg.ReadOnlySQLTransactionError("This host is not the primary.")
                await connection.set_up(for_writing=self._for_writing)
            if self._for_writing:
                await _check_it_commits(connection)
        except BaseException:
            connection.terminate()
            raise
        return _Candidate(connection, started_at, timeline)

    def _terminate_all_but(self, started_at: datetime | None) -> bool:
        """Includes connections in use, whose work fails at once and is retried."""
        stale = [each for each, its in self._started_at.items() if its != started_at and not each.is_closed()]
        for connection in stale:
            connection.terminate()
        return bool(stale)

    def _track(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _check_it_commits(connection: DirectConnection) -> None:
    """This also sends the standby any commits that a restarted primary has recovered, before we can read them."""
    cancelled_wait = CancelledWaitListener()
    connection.add_log_listener(cancelled_wait)
    try:
        async with asyncio.timeout(_STANDBY_SECONDS):
            await connection.begin(then=f"{AWAIT_STANDBY}; COMMIT")
    except TimeoutError:
        # Closing lets asyncpg cancel the wait. Otherwise each probe would leave one more backend waiting.
        with suppress(Exception):
            await connection.close(timeout=CONNECT_SECONDS - _STANDBY_SECONDS)
        raise CommitUnconfirmed from None
    connection.remove_log_listener(cancelled_wait)
    if cancelled_wait.has_fired:
        raise CommitUnconfirmed


def _reason(error: BaseException) -> str:
    reason = str(error) or type(error).__name__
    is_unverified = isinstance(error, ssl.SSLCertVerificationError) or "rejected SSL upgrade" in reason
    return f"{reason.rstrip('.')}. {TLS_ADVICE}" if is_unverified else reason


def _passed(probes: list[asyncio.Task[_Candidate]]) -> list[_Candidate]:
    return [each.result() for each in probes if each.done() and not each.cancelled() and not each.exception()]


def _close_unless(best: _Candidate | None, probe: asyncio.Task[_Candidate]) -> None:
    for candidate in _passed([probe]):
        if candidate is not best:
            candidate.connection.terminate()
