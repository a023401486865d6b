"""Locking a month, once nothing more is expected for it, and issuing its invoices."""

from dataclasses import dataclass
from datetime import date, timedelta

from ekbaar.backoffice.invoices.details import describe_missing_details
from ekbaar.backoffice.invoices.issuing import InvoiceIssuer
from ekbaar.backoffice.month_end.loose_ends import not_imported, not_reconciled
from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.core.clock import next_month, start_of_day
from ekbaar.core.errors import Conflict
from ekbaar.core.fields import Note, Request
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Database, advisory_lock
from ekbaar.infra.jobs.definitions import Progress, no_progress
from ekbaar.ledger.months import MonthLock, find_covering_lock, lock_month
from ekbaar.payments.draining import Drainer
from ekbaar.tax.true_up import bring_months_up_to_date, close_months

# Longer than any transaction that began in the month, and than the wait for its tax true-up.
_GRACE_PERIOD = timedelta(hours=1)


class LockRequest(Request):
    month: str  # such as 2027-03
    despite: Note | None = None  # why it should be locked although something is missing


class MonthNotOver(Conflict):
    """The month has not ended. Wait: it can be locked from 01:00 IST on the 1st of the next."""

    code = "month_not_over"


class MonthNotReady(Conflict):
    """The month cannot be locked yet. Mend what `loose_ends` lists, or give a reason as `despite`. Both are
    kept with the lock.

    Statements or settlements may stop short of the month's end. Statements may have a gap or a wrong opening
    balance. A file may not have been reconciled, or a name or address may be missing.
    """

    code = "month_not_ready"

    def __init__(self, month: date, loose_ends: list[str]) -> None:
        super().__init__(
            f"{month:%Y-%m} is not ready. {' '.join(loose_ends)} To lock it anyway, give a reason as `despite`.",
            loose_ends=loose_ends,
        )


@dataclass(frozen=True, slots=True)
class MonthLocker:
    database: Database  # a bulk pool
    runtime: Runtime
    settings: Settings
    invoices: InvoiceIssuer
    drainer: Drainer

    async def lock(self, actor: str, request: LockRequest, progress: Progress = no_progress) -> MonthLock:
        """If the month is locked already, this only issues the invoices that were waiting."""
        lock = await self._lock(actor, request, progress)
        await self.invoices.issue(progress)
        return lock

    async def _lock(self, actor: str, request: LockRequest, progress: Progress) -> MonthLock:
        month, now = MONTH.parse(request.month), self.runtime.now()
        if now < start_of_day(next_month(month)) + _GRACE_PERIOD:
            raise MonthNotOver(f"{month:%Y-%m} can be locked from 01:00 IST on {next_month(month)}.")
        await self.drainer.drain_all()
        # Its drafts say whose details are needed, and must outlast a refusal.
        await bring_months_up_to_date(self.database, self.runtime, progress)
        async with transaction_as(self.database, actor, now) as connection:
            await advisory_lock(connection, "recon")
            if lock := await find_covering_lock(connection, month):
                return lock

            loose_ends = [
                *await not_imported(connection, self.settings, month),
                *await not_reconciled(connection, month),
                *await describe_missing_details(connection, self.settings, month),
            ]
            if loose_ends and not (request.despite or "").strip():
                raise MonthNotReady(month, loose_ends)
            # The month's tax must be in the month's ledger, or its returns would never tie.
            await close_months(connection, self.runtime, since=date.min, through=month, progress=progress)
            return await lock_month(connection, month, now, loose_ends, request.despite)
