"""The audit that a worker runs each night. Its result is stored, and a failure stops payouts."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

import structlog
from msgspec import Struct

from ekbaar.backoffice.audit.chain import ChainHead, read_head
from ekbaar.backoffice.audit.invariant import AuditResult
from ekbaar.backoffice.audit.results import apply_results
from ekbaar.backoffice.audit.run import audit_incrementally
from ekbaar.core.clock import day_of
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.infra.jobs.daily import daily_job
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Scheduler

log = structlog.get_logger()

# Renewed at every step, so this is only how long a killed worker's audit waits for another to resume it.
_LEASE = timedelta(minutes=5)


class AuditRun(Struct, frozen=True, kw_only=True):
    night: date
    finished_at: datetime | None = None
    head: str | None = None
    failures: list[AuditResult] | None = None  # empty if it passed
    due_at: datetime | None = None


_RUNS = Table("audit_runs", AuditRun, key=("night",))


async def latest_runs(connection: Connection, limit: int) -> list[AuditRun]:
    return await _RUNS.select(connection, "ORDER BY night DESC LIMIT $1", limit)


async def last_passed_heads(database: Database) -> list[ChainHead]:
    """The head that the last nightly audit to pass recorded, if there is one."""
    passed = await _RUNS.select(database, "WHERE failures = '[]' ORDER BY night DESC LIMIT 1")
    return [ChainHead.parse(each.head) for each in passed if each.head]


@dataclass(frozen=True, slots=True)
class NightlyAudit:
    database: Database  # a bulk pool
    runtime: Runtime
    scheduler: Scheduler
    settings: Settings

    def job(self) -> Job[AuditRun]:
        return daily_job(
            "audit",
            self.database,
            self.scheduler,
            _RUNS,
            at=self.settings.audit_time if self.settings.audit_nightly else None,
            lease=_LEASE,
            new_run=_scheduled_run,
            handle=self._run,
            day_column="night",
        )

    async def _run(self, run: AuditRun) -> None:
        async def renew_lease(stage: str, rows: int) -> None:
            await self.database.execute(
                "UPDATE audit_runs SET due_at = $2 WHERE night = $1 AND due_at IS NOT NULL",
                run.night,
                self.runtime.now() + _LEASE,
            )

        head = await read_head(self.database)
        results = await audit_incrementally(
            self.database,
            await last_passed_heads(self.database),
            recheck_days=self.settings.audit_recheck_days,
            runtime=self.runtime,
            on_step=renew_lease,
        )
        failures = [result for result in results if result.faults]
        now = self.runtime.now()
        run = AuditRun(night=run.night, finished_at=now, head=str(head) if head else None, failures=failures)
        async with self.database.transaction() as connection:
            await _RUNS.save(connection, [run])
            await apply_results(connection, self.runtime, results)
        if failures:
            log.error("audit failed", head=run.head, claims=[each.claim for each in failures])
        else:
            log.info("audit passed", head=run.head)


async def _scheduled_run(scheduled_at: datetime) -> AuditRun:
    return AuditRun(night=day_of(scheduled_at), due_at=scheduled_at)
