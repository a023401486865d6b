"""Locking a month, once nothing more is expected for it."""

from dataclasses import dataclass
from datetime import date, timedelta

from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.core.clock import next_month, start_of_day
from ekbaar.core.errors import Conflict
from ekbaar.core.fields import Note, Request
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.ledger.months import MonthLock, find_covering_lock, lock_month
from ekbaar.tax.true_up import true_up

# Longer than any transaction that began in the month, and than the wait for its tax true-up.
_GRACE_PERIOD = timedelta(hours=1)


class LockRequest(Request):
    month: str  # such as 2027-03
    despite: Note | None = None  # why it should be locked although a statement or settlement is missing


class MonthNotOver(Conflict):
    code = "month_not_over"

    def __init__(self, month: date) -> None:
        super().__init__(f"{month:%Y-%m} can be locked from 01:00 IST on {next_month(month)}.")


class MonthNotReady(Conflict):
    code = "month_not_ready"

    def __init__(self, month: date, loose_ends: list[str]) -> None:
        super().__init__(
            f"{month:%Y-%m} is not ready. {' '.join(loose_ends)} To lock it anyway, give a reason as `despite`.",
            loose_ends=loose_ends,
        )


@dataclass(frozen=True, slots=True)
class MonthEndService:
    database: Database  # a bulk pool
    runtime: Runtime
    settings: Settings

    async def lock(self, actor: str, request: LockRequest) -> MonthLock:
        """A month that is locked already is left as it is, and the lock that covers it is returned."""
        month, now = MONTH.parse(request.month), self.runtime.now()
        if now < start_of_day(next_month(month)) + _GRACE_PERIOD:
            raise MonthNotOver(month)
        async with transaction_as(self.database, actor, now) as connection:
            await advisory_lock(connection, "recon")
            if lock := await find_covering_lock(connection, month):
                return lock
            loose_ends = await self._loose_ends(connection, next_month(month) - timedelta(days=1))
            if loose_ends and not (request.despite or "").strip():
                raise MonthNotReady(month, loose_ends)
            # The month's tax must be in the month's ledger, or its returns would never tie.
            await true_up(connection, self.runtime)
            return await lock_month(connection, month, now, loose_ends, request.despite)

    async def _loose_ends(self, connection: Connection, last_day: date) -> list[str]:
        """Missing statements and settlements, whose journals a lock would push into the next month."""
        rows = await connection.fetch(
            """
            SELECT format('No statement of %s reaches the end of %s.', name, $1::date) FROM unnest($2::text[]) AS name
            WHERE NOT EXISTS (
                SELECT FROM statements
                WHERE account = name AND last_day >= $1
                  AND (SELECT ist_day(given_at) FROM source_files WHERE id = source_file_id) > $1
            ) AND (name = 'main' OR EXISTS (SELECT FROM bank_items WHERE account = name AND day <= $1))
            UNION ALL
            SELECT format('The settlements of %s do not reach %s.', name, $1) FROM unnest($3::text[]) AS name
            WHERE NOT EXISTS (SELECT FROM settlement_pulls WHERE provider = name AND through >= $1)
              AND NOT EXISTS (SELECT FROM batches WHERE provider = name AND settled_on >= $1)
              AND EXISTS (SELECT FROM receivables WHERE provider = name AND day <= $1)
            UNION ALL
            SELECT 'A file has been imported since reconciliation last ran.'
            WHERE EXISTS (SELECT FROM bank_lines WHERE outcome IS NULL AND day <= $1)
               OR EXISTS (SELECT FROM batches WHERE NOT is_booked AND settled_on <= $1)
            UNION ALL
            SELECT format('The statements have a gap, or open at another balance: see %s.', case_id) FROM findings
            WHERE kind = 'opening_balance_differs'
               OR (kind = 'statement_gap' AND (SELECT ours ->> 'covered_through' FROM cases WHERE id = case_id) <= $4)
            """,
            last_day,
            self.settings.bank_account_names,
            list(self.settings.providers),
            str(last_day),
        )
        return [text for (text,) in rows]
