"""Undo what a withdrawn statement did to payouts. Nothing here lets money leave.

A payout that it showed as paid stays paid: if the true statement lacks the debit, that opens a case. A return or a
repeat is reversed. A seller is paused if the reversals raise its balance, or if a debit that may have paid it was
holding its money back.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ekbaar.backoffice.recon.matching_bank.file_debits import Debited
from ekbaar.backoffice.recon.matching_bank.lines import FILE_OF_LINE, PAYOUT_OF_LINE
from ekbaar.backoffice.recon.withdrawing.reverser import AT_ONCE, Reverser
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.reversals import list_unreversed_journals
from ekbaar.payouts.bank_files import drafts
from ekbaar.payouts.pauses import ALL_SELLERS
from ekbaar.payouts.records import PayoutStatus
from ekbaar.payouts.rules import transitions
from ekbaar.payouts.rules.results import RETURNED_ON_STATEMENT
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork, task

# Above this, all payouts are paused, since nobody could resume so many sellers one by one.
_MAX_SELLER_PAUSES = 20

# Each payout that the lines name, by itself or as one of a file, with how many debits and credits they have for it.
_NAMED = f"""
    WITH named AS MATERIALIZED (
        SELECT amount_paise, coalesce(about, {PAYOUT_OF_LINE}, {FILE_OF_LINE}) AS name
        FROM bank_lines AS line WHERE id = ANY($1) AND coalesce(outcome, 'journal') IN ('journal', 'suspense')
    )
    SELECT id, min(seller_id), min(status), count(*) FILTER (WHERE paise < 0), count(*) FILTER (WHERE paise > 0),
           bool_or(paise > 0 AND is_own) AND min(reason) = '{RETURNED_ON_STATEMENT}', max(repeats)
    FROM (
        SELECT payouts.*, named.amount_paise AS paise, true AS is_own FROM payouts JOIN named ON name = id
        WHERE id = ANY(ARRAY(SELECT name FROM named)) AND abs(named.amount_paise) = payouts.amount_paise
        UNION ALL SELECT payouts.*, named.amount_paise, false FROM payouts JOIN named ON name = bank_file_id
        WHERE bank_file_id = ANY(ARRAY(SELECT name FROM named))
    ) AS each_line GROUP BY id ORDER BY id
"""


class StatementPayouts:
    """The payouts that a statement's lines name. Read it while those lines are still matched."""

    def __init__(self) -> None:
        self.paid = 0
        self.returned_to: list[str] = []  # sellers
        self.to_undo: dict[str, tuple[int, int, bool]] = {}  # debits, credits, and whether it was returned

    async def read(self, connection: Connection, line_ids: Sequence[int]) -> None:
        for payout_id, seller_id, status, debits, credits_, is_returned, repeats in await connection.fetch(
            _NAMED, line_ids
        ):
            is_returned = bool(is_returned) and status == PayoutStatus.RETURNED
            self.paid += is_returned or (debits > 0 and status == PayoutStatus.PAID)
            self.returned_to += [seller_id] if is_returned and seller_id else []
            if is_returned or repeats:
                self.to_undo[payout_id] = debits, credits_, is_returned


async def undo(reverser: Reverser, unit_of_work: PayoutUnitOfWork, named: StatementPayouts) -> None:
    connection, ids = reverser.connection, list(named.to_undo)
    for start in range(0, len(ids), AT_ONCE):
        journals = defaultdict(list)
        for journal in await list_unreversed_journals(connection, ids[start : start + AT_ONCE]):
            journals[journal.cause_id].append(journal)
        tasks = [
            task(payout_id, transitions.undo_statement, standing, *named.to_undo[payout_id])
            for payout_id, standing in journals.items()
        ]
        await reverser.record((await unit_of_work.apply_all(connection, tasks)).journals)
    # A draft may be about to pay them again.
    await drafts.cancel_unreleased(connection, unit_of_work, named.returned_to)


async def pause(reverser: Reverser, debited: Iterable[Debited], reason: str) -> list[str]:
    """`debited` is what only the withdrawn statement showed. Returns the paused sellers, or `ALL_SELLERS`."""
    credited = [
        line.account.partition(":")[2]
        for line in reverser.lines
        if line.account.startswith("seller_payable:") and line.amount_paise < 0
    ]
    sellers = sorted({*credited, *(each.seller_id for each in debited if each.seller_id)})
    paused = sellers if len(sellers) <= _MAX_SELLER_PAUSES else [ALL_SELLERS]
    await reverser.connection.execute(
        "INSERT INTO payout_pauses (id, reason, paused_at) SELECT unnest($1::text[]), $2, $3 ON CONFLICT DO NOTHING",
        paused,
        reason,
        reverser.now,
    )
    return paused
