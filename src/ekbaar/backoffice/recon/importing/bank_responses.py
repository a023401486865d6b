"""Import the bank's response to a bank file. All of it is applied, or none."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.backoffice.recon.importing.source_files import SourceFiles
from ekbaar.backoffice.recon.locks import lock_recon_and_payouts
from ekbaar.backoffice.recon.matching_bank.file_debits import find_debited
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.text import read_head, require_size
from ekbaar.payouts.bank_files import rules
from ekbaar.payouts.bank_files.reading import Result, read_response
from ekbaar.payouts.bank_files.rules import Outcome
from ekbaar.payouts.bank_files.service import BankFiles
from ekbaar.payouts.rules.transfer import Transfer
from ekbaar.payouts.unit_of_work import task

# A response to the largest run, at 300 bytes a line.
MAX_RESPONSE_BYTES = 100 * 2**20

# A response may list a transfer and its return, or two uploads, in any order.
_ORDER = ("paid", "returned", "rejected", "pending")
_NOTES = {
    Outcome.ANOTHER_UTR: "Payouts that had another UTR already: {:,}. The file may have been uploaded twice. "
    "Import the statement, and reconciliation will book what was paid again.",
    Outcome.IGNORED: "Rejections that changed nothing, since they are of a duplicate or of a payout that is "
    "paid: {:,}. The statement will show what moved.",
    Outcome.HELD_BACK: "Rejections that are held back, since the statement has a debit that may have paid them: {:,}. "
    "Import this again once a statement shows the money back, or another response accounts for the debit.",
}
_UNREAD = {
    "utr": "No column of UTRs was found. Name it in response_columns, and import this again.",
    "reason": "No column of reasons was found, so the refusal of a second upload would pass for a rejection. "
    "Make sure that this is not one before the next release, and name the column in response_columns.",
}
# Ten lakh rupees. A larger number in the amount column may be an account number, so errors do not quote it.
_MAX_QUOTED_PAISE = 10**6 * 100


class ImportedResponse(Struct, frozen=True, kw_only=True):
    file_id: str  # the response's own source file
    bank_file_ids: list[str]
    paid: int
    rejected: int
    returned: int
    waiting: int  # pending at the bank, with no UTR yet, or held back
    unchanged: int
    other_rows: int  # with no reference of ours
    notes: list[str]

    @property
    def summary(self) -> str:
        counts = (
            f"{self.paid:,} paid, {self.rejected:,} rejected, {self.returned:,} returned, "
            f"{self.waiting:,} still in transit, {self.unchanged:,} unchanged."
        )
        others = [f"Rows with no reference of ours: {self.other_rows:,}."] if self.other_rows else []
        return " ".join([counts, *others, *self.notes])


@dataclass(frozen=True, slots=True)
class BankResponses:
    database: Database
    runtime: Runtime
    source_files: SourceFiles
    files: BankFiles

    async def import_file(self, actor: str, path: Path, name: str) -> ImportedResponse:
        read_head(path)  # It raises a readable error if the file cannot be opened.
        require_size(path, MAX_RESPONSE_BYTES, "a response")
        draft = await self.source_files.draft_file(name, BANK_FILE, actor, path)
        response = await asyncio.to_thread(read_response, path, self.files.layout)
        results = sorted(response.results, key=lambda each: (not _has_left(each), _ORDER.index(each.verdict)))
        outcomes, other_utrs = Counter[Outcome](), list[tuple[str, str]]()
        debited = set[str]()

        def apply_result(transfer: Transfer, result: Result) -> None:
            _require_agreement(result, transfer)
            if source_file.id != draft.id and result.verdict == "returned" and result.utr is None:
                # This return was booked by the first import, so it must not undo a payment made since.
                result = replace(result, verdict="rejected")
            outcome = rules.apply_response(
                transfer, result, self.files.layout.ifsc_prefix, is_debited=transfer.payout.id in debited
            )
            outcomes[outcome] += 1
            if outcome is Outcome.ANOTHER_UTR and result.utr:
                other_utrs.append((result.utr, transfer.payout.id))

        async with transaction_as(self.database, actor, self.runtime.now()) as connection:
            await lock_recon_and_payouts(connection)
            payouts = await _find_payouts(connection, response.results)
            source_file = await self.source_files.store(connection, draft, path)
            # Paid lines go first, since they explain debits that would otherwise hold a rejection back.
            for has_left, some in groupby(results, _has_left):
                if not has_left:
                    found = await find_debited(connection, self.files.bulk_narration)
                    debited.update(each.payout_id for each in found)
                tasks = [task(payouts[each.reference][0], apply_result, each) for each in some]
                await self.files.apply_results(connection, tasks)
            await connection.executemany(
                "INSERT INTO other_utrs VALUES ($1, $2) ON CONFLICT DO NOTHING", other_utrs
            )

        notes = [note.format(outcomes[kind]) for kind, note in _NOTES.items() if outcomes[kind]]
        notes += [_UNREAD[column] for column in sorted(response.unread)]
        if source_file.id != draft.id:
            notes.append("This very file has been imported before.")
        paid, rejected, returned = (
            outcomes[each] for each in (Outcome.PAID, Outcome.REJECTED, Outcome.RETURNED)
        )
        waiting = outcomes[Outcome.WAITING] + outcomes[Outcome.HELD_BACK]
        return ImportedResponse(
            file_id=source_file.id,
            bank_file_ids=sorted({file_id for _, file_id in payouts.values()}),
            paid=paid,
            rejected=rejected,
            returned=returned,
            waiting=waiting,
            unchanged=len(results) - paid - rejected - returned - waiting,
            other_rows=response.other_rows,
            notes=notes,
        )


def _has_left(result: Result) -> bool:
    return result.verdict == "paid" or (result.verdict == "returned" and result.utr is not None)


async def _find_payouts(connection: Connection, results: list[Result]) -> dict[str, tuple[str, str]]:
    """Map each reference to its payout and bank file. `|| ''` keeps the planner off the index by provider."""
    rows = await connection.fetch(
        """
        SELECT provider_payout_id, id, bank_file_id FROM payouts
        WHERE provider_payout_id = ANY($1) AND provider || '' = $2 ORDER BY serial
        """,
        [each.reference for each in results],
        BANK_FILE,
    )
    found = {reference: (payout_id, file_id) for reference, payout_id, file_id in rows}
    for result in results:
        if result.reference not in found:
            raise BadFile(
                f"No released payout has the reference {result.reference}. If the database has been restored, "
                "first recover the file that went to the bank.",
                result.row,
            )
    return found


def _require_agreement(result: Result, transfer: Transfer) -> None:
    """Refuse a line whose amount or account differs from the payout's: the file was edited before upload."""
    payout, account = transfer.payout, transfer.account
    if result.amount_paise not in (None, payout.amount_paise):
        paise, ours = result.amount_paise or 0, format_paise(payout.amount_paise)
        theirs = format_paise(paise) if paise < _MAX_QUOTED_PAISE else "another amount"
    elif result.account_end not in (None, account.masked_number[-4:]):
        theirs, ours = f"an account ending {result.account_end}", account.masked_number
    else:
        return
    raise BadFile(
        f"The bank has {theirs} for {result.reference}, and we released {ours}. Was the file edited? "
        "Ask the bank. To import the rest, delete this row.",
        result.row,
    )
