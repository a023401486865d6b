"""A run fetches, confirms, matches and books, then updates the cases. Running it again changes nothing."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.backoffice.recon.adjusted import IS_IN_SUSPENSE, UNSETTLED
from ekbaar.backoffice.recon.checks import bank, internal, settlements, statements
from ekbaar.backoffice.recon.checks.findings import ReconCaseType, sync_cases
from ekbaar.backoffice.recon.confirming import Confirmer
from ekbaar.backoffice.recon.importing.pulls import SettlementPuller
from ekbaar.backoffice.recon.locks import recon_transaction
from ekbaar.backoffice.recon.matching_bank.lines import match_bank_lines
from ekbaar.backoffice.recon.matching_settlements.batches import book_batches, unwind_void_batches
from ekbaar.backoffice.recon.matching_settlements.lines import match_lines
from ekbaar.backoffice.recon.overdue_captures import OverdueCaptures
from ekbaar.core.clock import day_of
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.infra.jobs.daily import daily_job
from ekbaar.infra.jobs.definitions import Job, Progress, no_progress
from ekbaar.infra.jobs.queues import Scheduler
from ekbaar.payments.draining import Drainer

# A large day takes over an hour to fetch at an aggregator's rate limits. A second run would only wait for the lock.
_LEASE = timedelta(hours=3)
_RETRY_AFTER = timedelta(hours=1)


class ReconRun(Struct, frozen=True, kw_only=True):
    id: str
    scheduled_for: date | None = None
    started_at: datetime
    finished_at: datetime | None = None
    matched: int = 0  # settlement and bank lines, by this run and all before it
    newly_matched: int = 0
    waiting: int = 0  # payments, refunds and chargebacks that no batch has yet
    open_cases: int = 0  # of reconciliation's own kinds
    due_at: datetime | None = None


_RUNS = Table("recon_runs", ReconRun)

_COUNTS = f"""
    SELECT (
        (SELECT coalesce(sum(lines), 0) FROM batches WHERE NOT (is_reversed OR is_history))
        - (SELECT count(*) FROM breaks WHERE verdict <> 'undone')
        + (SELECT coalesce(sum(lines), 0) FROM bank_days WHERE day >= coalesce((SELECT day FROM opening_day), day))
        - (SELECT count(*) FROM bank_lines WHERE {IS_IN_SUSPENSE})
    )::bigint,
    coalesce((SELECT matched FROM recon_runs WHERE finished_at IS NOT NULL ORDER BY finished_at DESC LIMIT 1), 0),
    (SELECT count(*) FROM {UNSETTLED}),
    (SELECT count(*) FROM cases WHERE resolution IS NULL AND kind = ANY($1))
"""


@dataclass(frozen=True, slots=True)
class ReconRuns:
    database: Database  # the bulk pool
    runtime: Runtime
    scheduler: Scheduler
    settings: Settings
    pulls: SettlementPuller
    confirming: Confirmer
    overdue: OverdueCaptures
    drainer: Drainer

    async def run_now(self, progress: Progress = no_progress) -> ReconRun:
        return await self._execute(self._new_run(), progress)

    async def request(self) -> ReconRun:
        """Queue a run for a worker, unless one is already waiting."""
        async with self.database.transaction() as connection:
            return await self.request_within(connection)

    async def request_within(self, connection: Connection) -> ReconRun:
        if waiting := await _RUNS.first(connection, "WHERE due_at <= $1 LIMIT 1", self.runtime.now()):
            return waiting
        run = self._new_run()
        await _RUNS.insert(connection, [run := replace(run, due_at=run.started_at)])
        return run

    async def page(self, cursor: str | None, limit: int) -> Page[ReconRun]:
        return await _RUNS.page(self.database, cursor, limit)

    def job(self) -> Job[ReconRun]:
        return daily_job(
            "reconciliation",
            self.database,
            self.scheduler,
            _RUNS,
            at=self.settings.recon_time if self.settings.reconcile_daily else None,
            lease=_LEASE,
            new_run=self._scheduled_run,
            handle=lambda run: self._execute(run, no_progress),
        )

    async def _execute(self, run: ReconRun, progress: Progress) -> ReconRun:
        is_fetched = await self.pulls.pull(progress)
        progress("Confirming with providers", 0, None)
        await self.drainer.drain_all()
        await self.confirming.payments(progress)
        await self.confirming.payouts(progress)
        await self.drainer.drain_all()
        async with recon_transaction(self.database) as connection:
            await self._match(connection, progress)
            await self._check(connection)
        await self.overdue.update_withheld_orders()
        async with recon_transaction(self.database) as connection:
            ((matched, matched_before, waiting, open_cases),) = await connection.fetch(
                _COUNTS, list(ReconCaseType)
            )
            now = self.runtime.now()
            run = replace(
                run,
                finished_at=now,
                matched=matched,
                newly_matched=max(matched - matched_before, 0),
                waiting=waiting,
                open_cases=open_cases,
                due_at=now + _RETRY_AFTER if run.scheduled_for and not is_fetched else None,
            )
            await _RUNS.save(connection, [run])
        return run

    async def _match(self, connection: Connection, progress: Progress) -> None:
        """The bank goes first, since it may show that a batch was reversed."""
        now = self.runtime.now()
        await unwind_void_batches(connection)
        progress("Matching the bank", 0, 4)
        await match_bank_lines(connection, self.settings, now)
        await unwind_void_batches(connection)
        progress("Matching settlement lines", 1, 4)
        await match_lines(connection, self.settings, now)
        progress("Booking batches", 2, 4)
        await book_batches(connection, now)
        progress("Checking", 3, 4)

    async def _check(self, connection: Connection) -> None:
        now = self.runtime.now()
        findings = [
            *await settlements.check(connection, self.settings, day_of(now)),
            *await bank.check(connection, self.settings),
            *await bank.check_repeated_files(connection),
            *await statements.check(connection, self.settings, day_of(now)),
            *await internal.check(connection, now),
        ]
        await sync_cases(connection, self.runtime, set(ReconCaseType) - {ReconCaseType.SUSPENSE}, findings)
        await sync_cases(
            connection, self.runtime, [ReconCaseType.SUSPENSE], await internal.check_suspense(connection)
        )

    async def _scheduled_run(self, scheduled_at: datetime) -> ReconRun:
        run = self._new_run()
        return replace(run, scheduled_for=day_of(scheduled_at), due_at=run.started_at)

    def _new_run(self) -> ReconRun:
        return ReconRun(id=self.runtime.new_id("rec"), started_at=self.runtime.now())
