"""A witness keeps the last commit outside the database, so as to tell a restart from a restore.

A server or a worker commits a marker each second, and at once after an operator's change and before a send. It keeps
the marker in memory and in its data folder. A database that lacks a marker has lost commits. One that has the last
marker lost nothing before it, and nothing in the second after it if it runs on the same files or on a synchronous
standby's.

A command becomes a witness only once it changes something. It may have been pointed at a copy of the database, so
it leaves alone a saved marker that its database lacks.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import structlog

from ekbaar.backoffice.recovery.records import record_loss
from ekbaar.backoffice.recovery.revocations import Revocations, read_revocations, revoke_again
from ekbaar.backoffice.recovery.witness_files import Marker, SavedMarker, WitnessFiles
from ekbaar.core.errors import Unavailable
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, set_actor
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.host_selection import TIMELINE
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.witness_registry import registered_witness
from ekbaar.payouts.id_series import ensure_seed, record_witnessed_counts
from ekbaar.providers.freeze import SHORT_GAP, Alarm, read_freeze

log = structlog.get_logger()

_MARKER_SECONDS = 1
# A process that is stopping waits no longer for a database that is unreachable.
_LAST_MARKER_SECONDS = 2
# A witness that stopped this long before another proves nothing about the time after. A normal shutdown is quicker.
_STALE_AFTER = timedelta(seconds=15)
# The row of a process that has ended is kept for longer than the age of any backup that would be restored.
_KEPT = timedelta(days=90)
# How far back to search if the start of the loss is unknown: as long as an aggregator retries a webhook.
_UNKNOWN_LOSS = timedelta(days=1)

_WRITE_MARKER = f"""
    INSERT INTO commit_markers VALUES ($1, $2, NOT EXISTS (SELECT FROM restore_signals), $3, clock_timestamp())
    ON CONFLICT (witness) DO UPDATE SET
        number = excluded.number, is_sure = excluded.is_sure,
        made_at = excluded.made_at, written_at = excluded.written_at
    RETURNING witness, number, is_sure, made_at, written_at, {TIMELINE} AS timeline,
              current_setting('synchronous_standby_names') <> '' AS is_synchronous
"""
_IS_LOST = """
    SELECT NOT EXISTS (SELECT FROM commit_markers WHERE witness = $1 AND number >= $2)
       AND NOT EXISTS (SELECT FROM commit_markers WHERE written_at > $3::timestamptz + $4::interval)
"""
# A lost marker is reported once, however long a folder keeps it. It is stored under another name, as it is still lost.
_RECORD_LOST = """
    INSERT INTO commit_markers VALUES ('lost ' || $1, $2, false, $3, clock_timestamp())
    ON CONFLICT (witness) DO UPDATE SET number = excluded.number WHERE commit_markers.number < excluded.number
    RETURNING true
"""
# Rewriting the heartbeat clears the signal. Never for a copy, whose original may still be running. Nor from an old
# marker if the server has not restarted: a machine that was rolled back with its memory looks like that.
_CLEAR_SIGNAL = f"""
    UPDATE heartbeat SET consistent_at = $1, server_started_at = DEFAULT, written_by = DEFAULT, written_at = DEFAULT
    WHERE written_by = xmin AND database_oid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND NOT EXISTS (SELECT FROM outside_signals)
      AND NOT EXISTS (SELECT FROM commit_markers WHERE is_sure AND written_at > $2)
      AND ({TIMELINE} = $3 OR ({TIMELINE} > $3 AND $4))
      AND ($5 OR $6 > clock_timestamp() OR server_started_at <> pg_postmaster_start_time())
"""
# A heartbeat that raises a signal stopped where the lost time began, and so did the witness's own row.
_RAISE_ALARM = """
    INSERT INTO outside_signals VALUES ($1, coalesce(
        (SELECT min(consistent_at) FROM restore_signals WHERE cause NOT IN (SELECT cause FROM outside_signals)),
        (SELECT made_at FROM commit_markers WHERE witness = $2),
        $3
    ))
    ON CONFLICT (cause) DO UPDATE SET since = least(outside_signals.since, excluded.since)
"""


class Witness:
    def __init__(self, database: Database, runtime: Runtime, data_dir: Path) -> None:
        self._database = database
        self._runtime = runtime
        self._data_dir = data_dir
        self._id = secrets.token_hex(12)  # Not from `runtime`, which may give two processes the same.
        self._number = 0
        self._writer: Batcher[None, None] = Batcher(self._write_marker)
        self._writing = asyncio.Lock()
        self._files: WitnessFiles | None = None
        self._last: Marker | None = None
        self._revocations = Revocations()
        self._is_dev = self._is_command = self._is_save_failing = False

    @asynccontextmanager
    async def running(self, *others: Database, is_dev: bool, is_command: bool = False) -> AsyncIterator[None]:
        """`others` are this process's other pools."""
        self._is_dev, self._is_command = is_dev, is_command
        async with self._database.transaction() as connection:
            name = sha256((await ensure_seed(connection, self._runtime)).encode()).hexdigest()[:16]
            self._files = WitnessFiles(self._data_dir / "witness" / name)  # Installations may share a folder.
        if is_command:
            async with self._database.transaction() as connection:
                await self.check_database(connection)
        else:
            await self.commit_marker()
            await self._database.execute(
                "DELETE FROM commit_markers WHERE written_at < now() - $1::interval", _KEPT
            )
        writing = asyncio.create_task(self._renew_for_ever())
        try:
            with registered_witness(self.commit_marker, self._database, *others):
                yield
        finally:
            writing.cancel()
            await asyncio.wait([writing])
            last = asyncio.create_task(self._renew_marker())
            await asyncio.wait([last], timeout=_LAST_MARKER_SECONDS)
            last.cancel()
            await asyncio.gather(last, return_exceptions=True)

    async def commit_marker(self) -> None:
        """Concurrent callers share one marker."""
        await self._writer.submit(None)

    async def check_database(self, connection: Connection) -> SavedMarker | None:
        """Raise an alarm if commits were lost, or clear the signal if none can have been. Returns the saved marker."""
        if self._files is None:
            return None
        last, saved = self._last, await asyncio.to_thread(self._files.read_marker)
        for marker in (last, saved.marker if saved and saved.marker != last else None):
            if marker and await _is_lost(connection, marker):
                await self._report_loss(connection, self._files, marker)
        if not await connection.fetchval("SELECT EXISTS (SELECT FROM restore_signals)"):
            return saved
        if saved and saved.is_copy and self._is_dev:
            # The sandbox is in the same folder and was copied with it, so a search is enough.
            await connection.execute(
                "UPDATE heartbeat SET is_witnessed = false, written_by = DEFAULT WHERE written_by = xmin"
            )
        # A dev stack may be stopped for any time: rolling its folder back would roll the sandbox back too.
        is_proof = saved and not saved.is_copy and (self._is_dev or not saved.is_old)
        for marker in (last, saved.marker if saved and is_proof else None):
            if marker and marker.is_sure:
                await connection.execute(
                    _CLEAR_SIGNAL,
                    self._runtime.now(),
                    marker.written_at + _STALE_AFTER,
                    marker.timeline,
                    marker.is_synchronous,
                    self._is_dev,
                    marker.written_at + SHORT_GAP,
                )
        return saved

    async def may_be_restored(self, connection: Connection) -> bool:
        """For a signal that no witness has cleared. If False, a search that finds nothing lifts the freeze."""
        heartbeat = await connection.fetchrow(
            """
            SELECT is_witnessed, server_started_at <> pg_postmaster_start_time(), NOT written_by = xmin
                OR database_oid <> (SELECT oid FROM pg_database WHERE datname = current_database())
            FROM heartbeat
            """
        )
        is_witnessed, is_another_server, is_copy = heartbeat or (False, False, False)
        if is_witnessed:  # If the server is the same, the processes were only stopped.
            return bool(is_another_server or is_copy)
        return bool(is_copy) and not self._is_dev

    async def _report_loss(self, connection: Connection, files: WitnessFiles, marker: Marker) -> None:
        await advisory_lock(connection, "recovery")
        if not await connection.fetchval(_RECORD_LOST, marker.witness, marker.number, marker.made_at):
            return
        await set_actor(connection, SYSTEM_ACTOR, self._runtime.now())
        log.warning("the database has lost commits", remembered_at=marker.made_at.isoformat())
        for revocations in (self._revocations, await asyncio.to_thread(files.read_revocations)):
            await revoke_again(connection, self._runtime, revocations)
        has_more_payout_ids = await record_witnessed_counts(connection, marker.issued)
        is_in_recovery = await connection.fetchval(
            """
            SELECT EXISTS (SELECT FROM recoveries WHERE is_held AND $1 BETWEEN consistent_at AND began_at)
               AND NOT EXISTS (SELECT FROM restore_signals)
            """,
            marker.made_at,
        )
        if is_in_recovery and not has_more_payout_ids:
            await record_loss(connection)
        else:
            since = marker.made_at - _UNKNOWN_LOSS
            await connection.execute(_RAISE_ALARM, Alarm.COMMITS_LOST, marker.witness, since)

    async def _write_marker(self, callers: list[None]) -> list[None]:
        async with self._writing:
            self._number += 1
            async with self._database.transaction() as connection:
                saved = await self.check_database(connection)
                may_save = await self._may_replace(connection, saved)
                (row,) = await connection.fetch(_WRITE_MARKER, self._id, self._number, self._runtime.now())
                issued = await connection.fetch(
                    "SELECT provider, greatest(issued, remembered) FROM payout_series"
                )
                revocations = await read_revocations(connection, self._runtime.now() - _KEPT)
            self._last = Marker(**row, issued={each[0]: each[1] for each in issued})
            self._revocations = revocations
            if may_save:
                await asyncio.to_thread(self._save, self._last, saved, revocations)
        return callers

    async def _renew_marker(self) -> None:
        if self._number:
            await self._write_marker([])

    async def _may_replace(self, connection: Connection, saved: SavedMarker | None) -> bool:
        if not self._is_command or saved is None or not await _is_lost(connection, saved.marker):
            return True
        # The loss has been reported. If nothing is frozen, two operators have since accepted this database.
        return await read_freeze(connection) is None

    def _save(self, marker: Marker, checked: SavedMarker | None, revocations: Revocations) -> None:
        """Without a disk this process is still a witness for as long as it runs."""
        assert self._files is not None  # as `running` set it
        try:
            is_saved = self._files.save_marker(marker, checked, or_earlier=not self._is_command)
            if is_saved or not self._is_command:
                self._files.save_revocations(revocations)
        except OSError as error:
            if not self._is_save_failing:
                log.warning("the last commit cannot be saved in data_dir", reason=str(error))
            self._is_save_failing = True
        else:
            self._is_save_failing = False

    async def _renew_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_MARKER_SECONDS)
            try:
                with suppress(Unavailable):
                    await self._renew_marker()
            except Exception:
                log.exception("work failed", work="witness")


async def _is_lost(connection: Connection, marker: Marker) -> bool:
    return bool(await connection.fetchval(_IS_LOST, marker.witness, marker.number, marker.written_at, _KEPT))
