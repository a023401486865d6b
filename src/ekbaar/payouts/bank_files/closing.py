"""How a bank file ends: done, cancelled, given up or lapsed. Callers hold the `payouts` advisory lock."""

from datetime import datetime, timedelta

from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.db.pool import Connection
from ekbaar.payouts.bank_files import records, rules
from ekbaar.payouts.bank_files.reading import classify_fault
from ekbaar.payouts.bank_files.records import BANK_FILES, BankFile, FileStatus, Tally
from ekbaar.payouts.effects import PayoutCaseType
from ekbaar.payouts.records import PayoutStatus
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork, task
from ekbaar.providers.freeze import read_freeze
from ekbaar.providers.interface.payouts import PayoutFault

# Most freezes end within seconds, and nothing here is urgent.
_RETRY_FROZEN_AFTER = timedelta(minutes=15)


async def close_finished(connection: Connection, unit_of_work: PayoutUnitOfWork) -> None:
    effects = unit_of_work.new_effects()
    for file_id, released_at in await connection.fetch(
        """
        UPDATE bank_files SET status = 'DONE', due_at = NULL
        WHERE status = 'RELEASED'
          AND NOT EXISTS (SELECT FROM payouts WHERE bank_file_id = bank_files.id AND status = 'PENDING')
        RETURNING id, released_at
        """
    ):
        effects.close_case(PayoutCaseType.PAYOUT_STUCK, file_id, "Each of its payouts has a result.")
        if await _shows_funds(connection, file_id, released_at):
            effects.close_case(PayoutCaseType.UNFUNDED, BANK_FILE, f"The bank has paid {file_id}.")
    await effects.write(connection)


async def abandon(
    connection: Connection, unit_of_work: PayoutUnitOfWork, file: BankFile, status: FileStatus, reason: str
) -> Tally:
    """Fail the file's pending payouts, and return their count and total."""
    pending = await records.count_pending(connection, file.id)
    payout_ids = await records.list_payout_ids(connection, file.id)
    tasks = [task(each, rules.fail_if_pending, reason) for each in payout_ids]
    await unit_of_work.apply_in_batches(connection, tasks)
    # The trigger `give_up_approved` on `bank_files` requires an approval for GIVEN_UP.
    await connection.execute(
        "UPDATE bank_files SET status = $2, due_at = NULL WHERE id = $1", file.id, status
    )
    effects = unit_of_work.new_effects()
    effects.close_case(PayoutCaseType.PAYOUT_STUCK, file.id, "It was given up.")
    await effects.write(connection)
    return pending


async def handle_overdue(connection: Connection, unit_of_work: PayoutUnitOfWork) -> None:
    """Cancel each draft that has lapsed, and open a case for it or for a released file that lacks results."""
    await close_finished(connection, unit_of_work)
    effects = unit_of_work.new_effects()
    # A restored draft may have been released after the backup, so its money is not freed during a freeze.
    retry_at = effects.now + _RETRY_FROZEN_AFTER if await read_freeze(connection) else None
    for file in await BANK_FILES.select(connection, "WHERE due_at <= $1", effects.now):
        await connection.execute("UPDATE bank_files SET due_at = $2 WHERE id = $1", file.id, retry_at)
        if retry_at:
            continue
        if file.status is FileStatus.DRAFT:
            pending = await abandon(connection, unit_of_work, file, FileStatus.CANCELLED, "not_released")
            kind, subject = PayoutCaseType.FILE_LAPSED, BANK_FILE
            summary = (
                f"Nobody released bank file {file.id}, so its money is owed again. The next run makes a new "
                "file, which needs releasing. Ask again for any payout or refund that was made by hand."
            )
        else:
            pending = await records.count_pending(connection, file.id)
            kind, subject = PayoutCaseType.PAYOUT_STUCK, file.id
            summary = (
                f"Bank file {file.id}, {file.name}, has had no result for {pending.payouts:,} of its payouts. "
                "Import the bank's response or the statement. If the bank never took it, ask for "
                "`give_up_bank_file`."
            )
        ours = {"bank_file_id": file.id, "payouts": pending.payouts}
        effects.open_case(kind, subject, pending.amount_paise, summary, ours=ours, theirs={})
    await effects.write(connection)


async def _shows_funds(connection: Connection, file_id: str, released_at: datetime) -> bool:
    """Whether this file was released after a `payouts_unfunded` case opened, and was paid with no lack of funds."""
    rows = await connection.fetch(
        """
        SELECT DISTINCT status, reason FROM payouts WHERE bank_file_id = $1 AND EXISTS (
            SELECT FROM cases WHERE (subject, kind) = ($2, $3) AND closed_at IS NULL AND opened_at <= $4
        )
        """,
        file_id,
        BANK_FILE,
        PayoutCaseType.UNFUNDED,
        released_at,
    )
    return any(status == PayoutStatus.PAID for status, _ in rows) and all(
        classify_fault(reason) is not PayoutFault.BALANCE for _, reason in rows
    )
