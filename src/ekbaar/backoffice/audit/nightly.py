"""The audit that a worker runs each night. Its result is kept, and a failure stops payouts."""

from datetime import date, datetime, timedelta

import structlog
from msgspec import Struct

from ekbaar.backoffice.audit.chain import ChainHead, read_head
from ekbaar.backoffice.audit.results import apply_results
from ekbaar.backoffice.audit.run import AuditResult, audit
from ekbaar.core.clock import day_of, latest_slot
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.leases import end_lease, lease_first_due
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Scheduler

log = structlog.get_logger()

# It reads the whole ledger. Two at once would do no harm, but would double that load.
_LEASE = timedelta(hours=6)


class AuditRun(Struct, frozen=True, kw_only=True):
    night: date
    finished_at: datetime | None = None
    head: str | None = None
    failures: list[AuditResult] | None = None  # empty if it passed
    due_at: datetime | None = None


_RUNS = Table("audit_runs", AuditRun, key=("night",))


async def latest_runs(connection: Connection, limit: int) -> list[AuditRun]:
    return await _RUNS.select(connection, "ORDER BY night DESC LIMIT $1", limit)


class NightlyAudit:
    def __init__(
        self, database: Database, runtime: Runtime, scheduler: Scheduler, settings: Settings
    ) -> None:
        """`database` must be a patient one."""
        self._database = database
        self._runtime = runtime
        self._watch = scheduler.watch(_RUNS.name)
        self._settings = settings
        self._scheduled_through: datetime | None = None

    def job(self) -> Job[date]:
        return Job("audit", self._claim, self._work, self._next_due, 1, self._hand_back)

    async def _claim(self, _: int) -> list[date]:
        now = self._runtime.now()
        slot = latest_slot(self._settings.audit_time, now)
        if self._settings.audit_nightly and slot != self._scheduled_through:
            await self._schedule(slot)
        if not await self._watch.is_due():
            return []
        async with self._database.connection() as connection:
            claimed = await lease_first_due(connection, "audit_runs", "night", now, now + _LEASE)
        return [claimed] if claimed else []

    async def _schedule(self, slot: datetime) -> None:
        """However many nights were missed, one audit covers them."""
        async with self._database.connection() as connection:
            await _RUNS.insert(
                connection, [AuditRun(night=day_of(slot), due_at=slot)], "ON CONFLICT DO NOTHING"
            )
            await connection.execute(
                "UPDATE audit_runs SET due_at = NULL WHERE due_at IS NOT NULL AND night < $1", day_of(slot)
            )
        self._scheduled_through = slot

    async def _work(self, night: date) -> None:
        async with self._database.connection() as connection:
            passed = await _RUNS.select(connection, "WHERE failures = '[]' ORDER BY night DESC LIMIT 1")
        head = await read_head(self._database)
        verdicts = await audit(self._database, [ChainHead.parse(run.head) for run in passed if run.head])
        failures = [verdict for verdict in verdicts if verdict.faults]
        now = self._runtime.now()
        run = AuditRun(night=night, finished_at=now, head=str(head) if head else None, failures=failures)
        async with self._database.transaction() as connection:
            await _RUNS.save(connection, [run])
            await apply_results(connection, self._runtime, verdicts)
        if failures:
            log.error("audit failed", head=run.head, claims=[each.claim for each in failures])
        else:
            log.info("audit passed", head=run.head)

    async def _hand_back(self, night: date) -> None:
        await end_lease(self._database, self._runtime, "audit_runs", "night", night)

    async def _next_due(self) -> datetime | None:
        next_slot = latest_slot(self._settings.audit_time, self._runtime.now()) + timedelta(days=1)
        times = [await self._watch.first_due(), next_slot if self._settings.audit_nightly else None]
        return min(filter(None, times), default=None)
