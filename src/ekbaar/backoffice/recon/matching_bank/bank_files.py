"""Apply the statement to bank files. It may have a debit for each payout, or one for the whole file.

A bank has no status API, so the statement is trusted. A debit beyond the first means that the file was uploaded again:
the repeat is booked against whoever it paid, and the file gets one case.
"""

from dataclasses import dataclass
from datetime import date, datetime

from asyncpg import Record

from ekbaar.backoffice.recon.locks import lock_recon_and_payouts
from ekbaar.backoffice.recon.matching_bank.file_debits import OPEN_LINES, query_sides, recognise_files
from ekbaar.core.clock import start_of_day
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, transaction_as
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.payouts.bank_files import rules
from ekbaar.payouts.bank_files.rules import StatementLines
from ekbaar.payouts.bank_files.service import BankFiles
from ekbaar.payouts.unit_of_work import Task, task

# Each payout's open lines, less its uncleared journals. A union and a grouping, so there is no join to misplan.
_UNEXPLAINED_BY_PAYOUT = f"""
    WITH sides AS (
        SELECT payout_id, 1 AS weight, amount_paise < 0 AS is_debit, day, id, utr, narration
        FROM ({OPEN_LINES}) AS line
        WHERE abs(amount_paise) = (
            SELECT amount_paise FROM payouts WHERE id = payout_id AND provider || '' = 'bank_file'
        )
        UNION ALL
        SELECT cause_id, -1, amount_paise < 0, NULL, NULL, NULL, NULL FROM bank_items
        WHERE account = ANY(ARRAY(SELECT DISTINCT account FROM statements)) AND cleared_on IS NULL
    )
    SELECT *, (SELECT bank_file_id FROM payouts WHERE id = payout_id) AS file_id FROM (
        SELECT payout_id, greatest(sum(weight) FILTER (WHERE is_debit), 0) AS debits,
               greatest(sum(weight) FILTER (WHERE NOT is_debit), 0) AS returns,
               (array_agg(utr ORDER BY day, id) FILTER (WHERE is_debit AND utr IS NOT NULL))[1] AS utr,
               string_agg(narration, E'\\n') FILTER (WHERE NOT is_debit) AS narration,
               coalesce(max(day) FILTER (WHERE is_debit), max(day)) AS debited_on, max(day) AS credited_on
        FROM sides GROUP BY payout_id
    ) AS beyond WHERE debits + returns > 0 ORDER BY payout_id
"""

# In `sides`, `about` is the payout or bank file that a line or journal names.
# For each file that a line names: what was debited beyond its journals, with and without the lines that may be bank
# charges, and how many debits it has after the first.
_WHOLE_FILES = """
    SELECT file_id, ARRAY[sum(paise), coalesce(sum(paise) FILTER (WHERE fits), 0)]::bigint[] AS unexplained,
           count(*) FILTER (WHERE about = file_id AND paise > 0 AND fits)
               - bool_or(NOT is_line AND paise < 0)::int AS further_debits,
           max(day) FILTER (WHERE about = file_id) AS day
    FROM (SELECT *, CASE WHEN is_line THEN -amount_paise ELSE amount_paise END AS paise FROM sides) AS side
    WHERE file_id IS NOT NULL GROUP BY file_id HAVING bool_or(about = file_id) ORDER BY file_id
"""
# A file's paid payouts: repeats that responses show and are not booked, and booked repeats not yet returned.
_PAID = """
    SELECT id, amount_paise, greatest(coalesce(utrs, 0) - repeats, 0) AS shown, repeats - repeats_returned AS standing
    FROM payouts LEFT JOIN (SELECT payout_id AS id, count(*) AS utrs FROM other_utrs GROUP BY 1) AS others USING (id)
    WHERE bank_file_id = $1 AND status IN ('PAID', 'RETURNED') ORDER BY id
"""


@dataclass(frozen=True, slots=True)
class BankFileConfirmer:
    database: Database
    runtime: Runtime
    files: BankFiles

    async def confirm(self) -> None:
        """Book what the statement shows and the ledger lacks, so that matching then finds a journal for each line."""
        async with transaction_as(self.database, SYSTEM_ACTOR, self.runtime.now()) as connection:
            if not await connection.fetchval("SELECT EXISTS (SELECT FROM bank_files)"):
                return
            await lock_recon_and_payouts(connection)
            await recognise_files(connection, self.files.bulk_narration)
            # A whole file's repeats go first, so that a payout's credit can undo one of them. While a further debit is
            # unexplained, such a credit may belong to that debit, so it is not taken as a return.
            unexplained_files = set()
            for file in await query_sides(connection, _WHOLE_FILES):
                if not await self._book_repeats(connection, file) and file["further_debits"] > 0:
                    unexplained_files.add(file["file_id"])
            tasks: list[Task] = []
            for row in await connection.fetch(_UNEXPLAINED_BY_PAYOUT):
                lines = StatementLines(
                    debits=row["debits"],
                    returns=min(row["returns"], row["debits"])
                    if row["file_id"] in unexplained_files
                    else row["returns"],
                    utr=row["utr"],
                    narration=row["narration"],
                    debited_at=self._when(row["debited_on"]),
                    credited_at=self._when(row["credited_on"]),
                )
                tasks.append(task(row["payout_id"], rules.apply_statement, lines))
            await self.files.apply_results(connection, tasks)

    async def _book_repeats(self, connection: Connection, file: Record) -> bool:
        """Return whether the file's lines are now explained. Only an explanation exact to the paisa is booked."""
        if file["unexplained"][0] == 0:
            return True
        paid = await connection.fetch(_PAID, file["file_id"])
        candidates = [
            [each["shown"] for each in paid],
            [-each["standing"] for each in paid],
            [-min(each["standing"], 1) for each in paid],
        ]
        if not await connection.fetchval(
            "SELECT status = 'RELEASED' FROM bank_files WHERE id = $1", file["file_id"]
        ):
            candidates += [[times] * len(paid) for times in range(1, file["further_debits"] + 1)]
        for candidate in candidates:
            repeats = [(each, times) for each, times in zip(paid, candidate, strict=True) if times]
            paise = sum(each["amount_paise"] * times for each, times in repeats)
            if repeats and paise in file["unexplained"]:
                at = self._when(file["day"])
                tasks = [task(each["id"], rules.apply_repeats, times, at) for each, times in repeats]
                await self.files.apply_results(connection, tasks)
                return True
        return 0 in file["unexplained"]

    def _when(self, day: date) -> datetime:
        return min(start_of_day(day), self.runtime.now())
