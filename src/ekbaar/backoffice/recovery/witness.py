"""Remembering the last commit outside the database, so as to tell a restart from a restore.

A server or a worker commits a mark each second, and at once after a person's change and before a send. It keeps the
mark in its memory and in its data folder. A database that lacks a mark has lost commits. One that has the last mark
lost nothing before it, and nothing in the second after it if it runs on the same files or on a synchronous standby's.

A command becomes a witness only once it changes something. It may have been pointed at a copy of the database, so
it leaves alone a saved mark that its database lacks.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import structlog

from ekbaar.backoffice.recovery.records import note_loss
from ekbaar.backoffice.recovery.revocations import Revocations, read_revocations, revoke_again
from ekbaar.backoffice.recovery.witness_files import Mark, Saved, WitnessFiles
from ekbaar.core.errors import Unavailable
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, set_actor
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.witness_registry import registered_witness
from ekbaar.payouts.id_series import ensure_seed, record_witnessed_counts
from ekbaar.providers.freeze import SHORT_GAP, Alarm, read_freeze

log = structlog.get_logger()

_MARK_SECONDS = 1
# A process that is stopping waits no longer for a database that is away.
_LAST_MARK_SECONDS = 2
# A witness that stopped this long before another cannot say what came after. Those that stop together are closer.
_STALE_AFTER = timedelta(seconds=15)
# The row of a process that has ended is kept for longer than any backup would be restored after.
_KEPT_FOR = timedelta(days=90)
# If nothing says when the lost time began. As long as an aggregator repeats a webhook.
_UNKNOWN_LOSS = timedelta(days=1)

_TIMELINE = "('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int"
_MARK = f"""
    INSERT INTO marks VALUES ($1, $2, NOT EXISTS (SELECT FROM doubts), $3, clock_timestamp())
    ON CONFLICT (witness) DO UPDATE SET
        number = excluded.number, is_sure = excluded.is_sure,
        made_at = excluded.made_at, written_at = excluded.written_at
    RETURNING witness, number, is_sure, made_at, written_at, {_TIMELINE} AS timeline,
              current_setting('synchronous_standby_names') <> '' AS is_synchronous
"""
_IS_LOST = """
    SELECT NOT EXISTS (SELECT FROM marks WHERE witness = $1 AND number >= $2)
       AND NOT EXISTS (SELECT FROM marks WHERE written_at > $3::timestamptz + $4::interval)
"""
# A lost mark is reported once, however long a folder keeps it. It is noted under another name, for it is still lost.
_NOTE_LOST = """
    INSERT INTO marks VALUES ('lost ' || $1, $2, false, $3, clock_timestamp())
    ON CONFLICT (witness) DO UPDATE SET number = excluded.number WHERE marks.number < excluded.number
    RETURNING true
"""
# Never for a copy, whose original may be running still. Nor from an old mark if the server has run all along: that
# is how a machine looks that was rolled back with its memory.
_VOUCH = f"""
    UPDATE pulse SET vouched_at = $1, server_started_at = DEFAULT, written_by = DEFAULT, written_at = DEFAULT
    WHERE written_by = xmin AND database_oid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND NOT EXISTS (SELECT FROM alarms)
      AND NOT EXISTS (SELECT FROM marks WHERE is_sure AND written_at > $2)
      AND ({_TIMELINE} = $3 OR ({_TIMELINE} > $3 AND $4))
      AND ($5 OR $6 > clock_timestamp() OR server_started_at <> pg_postmaster_start_time())
"""
# A pulse that is in doubt stopped where the lost time began, and so did the witness's own row.
_RAISE_ALARM = """
    INSERT INTO alarms VALUES ($1, coalesce(
        (SELECT min(vouched_at) FROM doubts WHERE cause NOT IN (SELECT cause FROM alarms)),
        (SELECT made_at FROM marks WHERE witness = $2),
        $3
    ))
    ON CONFLICT (cause) DO UPDATE SET since = least(alarms.since, excluded.since)
"""


class Witness:
    def __init__(self, database: Database, runtime: Runtime, data_dir: Path) -> None:
        self._database = database
        self._runtime = runtime
        self._data_dir = data_dir
        self._id = secrets.token_hex(12)  # Not from `sources`, which may give two processes the same.
        self._number = 0
        self._marker: Batcher[None, None] = Batcher(self._mark)
        self._marking = asyncio.Lock()
        self._files: WitnessFiles | None = None
        self._last: Mark | None = None
        self._revocations = Revocations()
        self._is_dev = self._is_command = self._is_saving_stuck = False

    @asynccontextmanager
    async def running(self, *others: Database, is_dev: bool, is_command: bool = False) -> AsyncIterator[None]:
        """`others` are this process's other pools."""
        self._is_dev, self._is_command = is_dev, is_command
        async with self._database.transaction() as connection:
            name = sha256((await ensure_seed(connection, self._runtime)).encode()).hexdigest()[:16]
            self._files = WitnessFiles(self._data_dir / "witness" / name)  # Installations may share a folder.
        if is_command:
            async with self._database.transaction() as connection:
                await self.testify(connection)
        else:
            await self.remember()
            async with self._database.connection() as connection:
                await connection.execute(
                    "DELETE FROM marks WHERE written_at < now() - $1::interval", _KEPT_FOR
                )
        marking = asyncio.create_task(self._keep_marking())
        try:
            with registered_witness(self.remember, self._database, *others):
                yield
        finally:
            marking.cancel()
            await asyncio.wait([marking])
            last = asyncio.create_task(self._mark_again())
            await asyncio.wait([last], timeout=_LAST_MARK_SECONDS)
            last.cancel()
            await asyncio.gather(last, return_exceptions=True)

    async def remember(self) -> None:
        """Those who ask at once share a mark."""
        await self._marker.submit(None)

    async def testify(self, connection: Connection) -> Saved | None:
        """Raise the alarm if commits were lost, or end the doubt if none can have been. Returns what the folder had."""
        if self._files is None:
            return None
        last, saved = self._last, await asyncio.to_thread(self._files.read_mark)
        for mark in (last, saved.mark if saved and saved.mark != last else None):
            if mark and await _is_lost(connection, mark):
                await self._report_loss(connection, self._files, mark)
        if not await connection.fetchval("SELECT EXISTS (SELECT FROM doubts)"):
            return saved
        if saved and saved.is_copy and self._is_dev:
            # The sandbox is in the same folder and went with it, so it is enough to ask the sandbox.
            await connection.execute(
                "UPDATE pulse SET is_witnessed = false, written_by = DEFAULT WHERE written_by = xmin"
            )
        # A dev stack may be left for any time: what could roll its folder back would take the sandbox too.
        is_proof = saved and not saved.is_copy and (self._is_dev or not saved.is_old)
        for mark in (last, saved.mark if saved and is_proof else None):
            if mark and mark.is_sure:
                await connection.execute(
                    _VOUCH,
                    self._runtime.now(),
                    mark.written_at + _STALE_AFTER,
                    mark.timeline,
                    mark.is_synchronous,
                    self._is_dev,
                    mark.written_at + SHORT_GAP,
                )
        return saved

    async def is_doubt_real(self, connection: Connection) -> bool:
        """For one that no witness has ended. If it is not real, a search that finds nothing ends it."""
        pulse = await connection.fetchrow(
            """
            SELECT is_witnessed, server_started_at <> pg_postmaster_start_time(), NOT written_by = xmin
                OR database_oid <> (SELECT oid FROM pg_database WHERE datname = current_database())
            FROM pulse
            """
        )
        is_witnessed, is_another_server, is_copy = pulse or (False, False, False)
        if is_witnessed:  # A server that has run all along was only left alone.
            return bool(is_another_server or is_copy)
        return bool(is_copy) and not self._is_dev

    async def _report_loss(self, connection: Connection, files: WitnessFiles, mark: Mark) -> None:
        await advisory_lock(connection, "recovery")
        if not await connection.fetchval(_NOTE_LOST, mark.witness, mark.number, mark.made_at):
            return
        await set_actor(connection, SYSTEM_ACTOR, self._runtime.now())
        log.warning("the database has lost commits", remembered_at=mark.made_at.isoformat())
        for remembered in (self._revocations, await asyncio.to_thread(files.read_revocations)):
            await revoke_again(connection, self._runtime, remembered)
        knows_more = await record_witnessed_counts(connection, mark.issued)
        is_taken_up = await connection.fetchval(
            """
            SELECT EXISTS (SELECT FROM recoveries WHERE is_held AND $1 BETWEEN vouched_at AND began_at)
               AND NOT EXISTS (SELECT FROM doubts)
            """,
            mark.made_at,
        )
        if is_taken_up and not knows_more:
            await note_loss(connection)
        else:
            await connection.execute(
                _RAISE_ALARM, Alarm.COMMITS_LOST, mark.witness, mark.made_at - _UNKNOWN_LOSS
            )

    async def _mark(self, callers: list[None]) -> list[None]:
        async with self._marking:
            self._number += 1
            async with self._database.transaction() as connection:
                saved = await self.testify(connection)
                may_save = await self._may_replace(connection, saved)
                (row,) = await connection.fetch(_MARK, self._id, self._number, self._runtime.now())
                issued = await connection.fetch(
                    "SELECT provider, greatest(issued, remembered) FROM payout_series"
                )
                revocations = await read_revocations(connection, self._runtime.now() - _KEPT_FOR)
            self._last = Mark(**row, issued={each[0]: each[1] for each in issued})
            self._revocations = revocations
            if may_save:
                await asyncio.to_thread(self._save, self._last, saved, revocations)
        return callers

    async def _mark_again(self) -> None:
        if self._number:
            await self._mark([])

    async def _may_replace(self, connection: Connection, saved: Saved | None) -> bool:
        if not self._is_command or saved is None or not await _is_lost(connection, saved.mark):
            return True
        # The loss has been reported. If nothing is frozen, two people have since taken this database for the real one.
        return await read_freeze(connection) is None

    def _save(self, mark: Mark, checked: Saved | None, revocations: Revocations) -> None:
        """Without a disk this process is still a witness for as long as it runs."""
        assert self._files is not None  # as `watching` set it
        try:
            is_saved = self._files.save_mark(mark, checked, or_earlier=not self._is_command)
            if is_saved or not self._is_command:
                self._files.save_revocations(revocations)
        except OSError as error:
            if not self._is_saving_stuck:
                log.warning("the last commit cannot be saved in data_dir", reason=str(error))
            self._is_saving_stuck = True
        else:
            self._is_saving_stuck = False

    async def _keep_marking(self) -> None:
        while True:
            await asyncio.sleep(_MARK_SECONDS)
            try:
                with suppress(Unavailable):
                    await self._mark_again()
            except Exception:
                log.exception("work failed", work="witness")


async def _is_lost(connection: Connection, mark: Mark) -> bool:
    return bool(await connection.fetchval(_IS_LOST, mark.witness, mark.number, mark.written_at, _KEPT_FOR))
