"""Draft bank files, which collect booked payouts until release. Callers hold the `payouts` advisory lock."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.db.pool import Connection
from ekbaar.payouts.bank_files import rules
from ekbaar.payouts.bank_files.records import BankFile, FileStatus, WrongFileState, file_reference, get_file
from ekbaar.payouts.unit_of_work import PAYOUTS_AT_ONCE, PayoutUnitOfWork, task

# Long enough for a weekend and a holiday. After it the amounts are stale, and the next run works them out again.
_DRAFT_LIFETIME = timedelta(days=4)

_RECOUNT = """
    UPDATE bank_files SET (payouts, amount_paise, status, due_at) = (
        SELECT count(*), coalesce(sum(amount_paise), 0), CASE count(*) WHEN 0 THEN 'CANCELLED' ELSE 'DRAFT' END,
               CASE WHEN count(*) > 0 THEN bank_files.due_at END
        FROM payouts WHERE bank_file_id = bank_files.id AND status = 'PENDING'
    ) WHERE status = 'DRAFT'
"""


async def get_draft(connection: Connection, file_id: str) -> BankFile:
    file = await get_file(connection, file_id)
    if file.status is not FileStatus.DRAFT:
        raise WrongFileState(file, "only a draft can be released or cancelled")
    return file


async def add_due_payouts(connection: Connection, unit_of_work: PayoutUnitOfWork) -> bool:
    """Add one batch of due payouts to their drafts. False if none was due."""
    groups = defaultdict[tuple[str | None, str], list[str]](list)
    for payout_id, run_id, paid_from in await connection.fetch(
        "SELECT id, run_id, paid_from FROM payouts WHERE provider = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3",
        BANK_FILE,
        unit_of_work.runtime.now(),
        PAYOUTS_AT_ONCE,
    ):
        groups[run_id, paid_from].append(payout_id)
    for (run_id, paid_from), payout_ids in groups.items():
        await _add(connection, unit_of_work, run_id, paid_from, payout_ids)
    return bool(groups)


async def cancel_unreleased(
    connection: Connection, unit_of_work: PayoutUnitOfWork, seller_ids: Sequence[str | None]
) -> None:
    """These sellers have had money that their unreleased payouts did not allow for. The next run will."""
    rows = await connection.fetch(
        """
        SELECT id FROM payouts
        WHERE sent_at IS NULL AND status = 'PENDING' AND provider = $1 AND seller_id = ANY($2)
        """,
        BANK_FILE,
        seller_ids,
    )
    await unit_of_work.apply_in_batches(connection, [task(row[0], rules.leave_draft) for row in rows])
    await recount(connection)


async def recount(connection: Connection) -> None:
    """Call after payouts have left their drafts. An empty draft is cancelled."""
    await connection.execute(_RECOUNT)


async def _add(
    connection: Connection, unit_of_work: PayoutUnitOfWork, run_id: str | None, paid_from: str, ids: list[str]
) -> None:
    # The unique index `one_draft` allows one draft for each run and paying account.
    file_id = await connection.fetchval(
        """
        SELECT id FROM bank_files
        WHERE (coalesce(run_id, ''), paid_from) = ($1, $2) AND status = 'DRAFT' AND NOT is_recovered
        """,
        run_id or "",
        paid_from,
    ) or unit_of_work.runtime.new_id("bfl")
    now = unit_of_work.runtime.now()
    applied = await unit_of_work.apply_all(
        connection, [task(each, rules.join_draft, file_id) for each in ids]
    )
    if not (amounts := [payout.amount_paise for payout in applied.results if payout]):
        return
    await connection.execute(
        """
        INSERT INTO bank_files AS draft (
            id, reference, run_id, paid_from, status, payouts, amount_paise, left_out, is_recovered, created_at, due_at
        ) VALUES ($1, $2, $3, $4, 'DRAFT', $5, $6, 0, false, $7, $8)
        ON CONFLICT (id) DO UPDATE SET
            payouts = draft.payouts + $5, amount_paise = draft.amount_paise + $6, due_at = $8
        """,
        file_id,
        file_reference(file_id),
        run_id,
        paid_from,
        len(amounts),
        sum(amounts),
        now,
        now + _DRAFT_LIFETIME,
    )
