"""Withdraw an import, in the transaction that approves it.

Its lines are deleted and their journals reversed. Whatever was matched with them is reopened, and later files get back
the lines that were skipped as this one's duplicates. A run then matches what remains.

The triggers `withdrawal_approved` (on `source_files`, `bank_lines` and `settlement_lines`) and `reversal_approved` (on
`journals`) refuse these changes without a `withdraw_import` approval.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ekbaar.backoffice.recon.importing import settlement_lines, statement_lines
from ekbaar.backoffice.recon.importing.source_files import Original, SourceFiles, get_source_file
from ekbaar.backoffice.recon.locks import lock_recon
from ekbaar.backoffice.recon.matching_bank.file_debits import find_debited
from ekbaar.backoffice.recon.matching_bank.lines import PROVIDER_OF_LINE
from ekbaar.backoffice.recon.matching_settlements.batches import BATCHES, Batch
from ekbaar.backoffice.recon.runs import ReconRuns
from ekbaar.backoffice.recon.statements.mapping import ColumnMapping
from ekbaar.backoffice.recon.statements.read import read_statement
from ekbaar.backoffice.recon.withdrawing import adjustments, batches, lines, payouts
from ekbaar.backoffice.recon.withdrawing.lines import CannotWithdraw
from ekbaar.backoffice.recon.withdrawing.reverser import Reverser
from ekbaar.core.clock import day_of
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, advisory_lock
from ekbaar.infra.files.errors import BadFile
from ekbaar.ledger.journals import Line
from ekbaar.ledger.months import block_month_locks
from ekbaar.payouts.bank_files.service import BankFiles
from ekbaar.payouts.pauses import ALL_SELLERS
from ekbaar.providers.interface.settlements import SettlementBatch
from ekbaar.providers.settlement_reports import read_report

# `about` is what a line was matched with, such as a batch's id.
_LINES = f"""
    SELECT id, outcome, about, amount_paise, CASE outcome WHEN 'batch' THEN {PROVIDER_OF_LINE} END AS provider
    FROM bank_lines AS line WHERE account = $2 AND source_file_id = $1
      AND day BETWEEN (SELECT first_day FROM statements WHERE source_file_id = $1)
                  AND (SELECT last_day FROM statements WHERE source_file_id = $1)
    ORDER BY id
"""
_LATER_STATEMENTS = """
    SELECT other.source_file_id, other.mapping FROM statements AS file JOIN statements AS other USING (account)
    WHERE file.source_file_id = $1 AND other.source_file_id <> $1
      AND other.first_day <= file.last_day AND other.last_day >= file.first_day
      AND (SELECT given_at FROM source_files WHERE id = other.source_file_id) >= $2
    ORDER BY other.source_file_id
"""
_LATER_REPORTS = """
    SELECT id FROM source_files WHERE owner = $1 AND given_at >= $2 AND sha256 IS NOT NULL AND withdrawn_at IS NULL
    ORDER BY given_at, id
"""
_OWN_LINES = "SELECT count(*) FROM settlement_lines WHERE batch = $1 AND source_file_id = $2"
_RECEIVED = f"""
    UPDATE batches SET received_paise = (
        SELECT coalesce(sum(amount_paise), 0) FROM bank_lines AS line
        WHERE about = batches.id AND outcome = 'batch' AND {PROVIDER_OF_LINE} = provider
    ) WHERE id = ANY($1)
"""


@dataclass(frozen=True, slots=True)
class ImportWithdrawals:
    runtime: Runtime
    settings: Settings
    source_files: SourceFiles
    bank_files: BankFiles
    runs: ReconRuns

    async def withdraw(
        self, connection: Connection, approval_id: str, file_id: str
    ) -> tuple[str, list[Line]]:
        """Return the summary, and the reversals' lines netted by account, since there may be lakhs of them."""
        await lock_recon(connection)
        await advisory_lock(connection, "payouts")
        await block_month_locks(connection)
        file, now = await get_source_file(connection, file_id), self.runtime.now()
        if file.withdrawn_at:
            raise CannotWithdraw(f"{file_id} has been withdrawn already, by {file.withdrawn_by}.")
        if not file.is_import(self.settings.providers):
            raise CannotWithdraw(
                f"{file_id} is not a bank statement or a settlement report that somebody imported."
            )
        await connection.execute(
            "UPDATE source_files SET withdrawn_at = $2, withdrawn_by = $3 WHERE id = $1",
            file_id,
            now,
            approval_id,
        )
        reverser = Reverser(connection, now)
        debited = set(await find_debited(connection, self.bank_files.bulk_narration))
        if account := file.statement_of:
            sentences = await self._withdraw_statement(reverser, file, account)
        else:
            sentences = await self._withdraw_report(reverser, file)
        sentences.insert(1, f"Journals to reverse: {reverser.count:,}.")
        debited -= set(await find_debited(connection, self.bank_files.bulk_narration))
        reason = f"The withdrawn {file_id} was holding money back. Import the true file and reconcile before resuming."
        if paused := await payouts.pause(reverser, debited, reason):
            whom = "every seller" if paused == [ALL_SELLERS] else ", ".join(paused)
            sentences.append(f"It was holding sellers' money back, so payouts are paused for {whom}.")
        await self.runs.request_within(connection)
        return " ".join(sentences), list(reverser.lines)

    async def _withdraw_statement(self, reverser: Reverser, file: Original, account: str) -> list[str]:
        connection = reverser.connection
        own_lines = await connection.fetch(_LINES, file.id, account)
        line_ids = [line["id"] for line in own_lines]
        matched = [line for line in own_lines if line["outcome"] == "batch"]
        batch_ids = sorted({line["about"] for line in matched})
        paid = {(line["provider"], line["about"]) for line in matched}
        taken_back = {(line["provider"], line["about"]) for line in matched if line["amount_paise"] < 0}
        # Reset a batch that a debit in this file reversed, or whose credit was moved to before the opening day.
        to_reset = [
            batch
            for batch in await BATCHES.select(connection, "WHERE id = ANY($1) ORDER BY number", batch_ids)
            if (batch.is_history and batch.key in paid)
            or (batch.is_reversed and batch.key in taken_back and not batch.received_paise)
        ]
        later = await connection.fetch(_LATER_STATEMENTS, file.id, file.given_at)
        await (named := payouts.StatementPayouts()).read(connection, line_ids)
        providers = [name for name, each in self.settings.providers.items() if each.bank_account == account]
        cases = await adjustments.cases_of_statement(connection, file, batch_ids, providers)
        cases += await adjustments.cases_of_batches(connection, [batch.id for batch in to_reset])

        names = {line["about"] for line in own_lines if line["outcome"] == "journal"} | named.to_undo.keys()
        adjusted = await self._undo_adjustments(reverser, cases, {account: names})
        await payouts.undo(reverser, self.bank_files.unit_of_work, named)
        await lines.reopen(reverser, line_ids)
        await lines.delete(connection, account, file.id, line_ids)
        await connection.execute(_RECEIVED, batch_ids)
        for batch in to_reset:
            await batches.reset(reverser, batch, file.id, is_reversal_undone=batch.key in taken_back)
        await batches.fetch_again(reverser, [batch for batch in to_reset if not batch.is_history])
        kept = sum([await self._read_statement_again(connection, account, *each) for each in later])

        returns = sum(is_returned for *_, is_returned in named.to_undo.values())
        return [
            f"Withdraw {file.name} ({file.id}), a statement of {account}, and its {len(own_lines):,} lines.",
            *adjusted,
            *_count("Lines that later files also have, and that stay", kept),
            *_count("Payouts whose return is undone", returns, " Their bank accounts stay rejected."),
            *_count("Payouts that it shows as paid, and that stay paid", named.paid),
        ]

    async def _withdraw_report(self, reverser: Reverser, file: Original) -> list[str]:
        connection, provider = reverser.connection, file.owner
        async with self.source_files.on_disk(connection, file.id) as path:
            reported = await asyncio.to_thread(_batches_in, provider, path)
        named = await BATCHES.select(
            connection, "WHERE provider = $1 AND id = ANY($2) ORDER BY number", provider, list(reported)
        )
        count, to_reset = 0, list[Batch]()
        for batch in named:
            own = await connection.fetchval(_OWN_LINES, batch.number, file.id)
            count += own
            to_reset += [batch] if own or not batch.lines or reported[batch.id].is_reversed else []
        await connection.execute(
            "UPDATE batches SET restatement = NULL WHERE restatement ->> 'file' = $1", file.id
        )
        batch_ids = {batch.id for batch in to_reset}
        cases = await adjustments.cases_of_batches(connection, list(batch_ids))
        adjusted = await self._undo_adjustments(reverser, cases, {})
        for batch in to_reset:
            await batches.reset(reverser, batch, file.id, is_reversal_undone=reported[batch.id].is_reversed)
        await batches.delete_empty(reverser, to_reset)
        await batches.fetch_again(reverser, named)
        later = await connection.fetch(_LATER_REPORTS, provider, file.given_at) if to_reset else ()
        kept = sum([await self._read_report_again(connection, provider, row[0], batch_ids) for row in later])
        return [
            f"Withdraw {file.name} ({file.id}), a settlement report from {provider}, and its {count:,} lines.",
            *adjusted,
            *_count("Lines that later files also have, and that stay", kept),
        ]

    async def _undo_adjustments(
        self, reverser: Reverser, cases: Sequence[adjustments.Subject], names: dict[str, set[str]]
    ) -> list[str]:
        """Reverse the adjustments that closed these cases, after unmatching them and `names` (keyed by account)."""
        journals = await adjustments.clear_findings(reverser.connection, cases)
        for journal in journals:
            for family, _, account in (line.account.partition(":") for line in journal.lines):
                if family == "bank":
                    names.setdefault(account, set()).add(journal.cause_id)
        for account, keys in names.items():
            await lines.reopen(reverser, await lines.unmatch_journals(reverser.connection, account, keys))
        await reverser.reverse(journals)
        approvals = ", ".join(journal.cause_id for journal in journals)
        return [f"Adjustments that settled its cases are among them: {approvals}."] if journals else []

    async def _read_statement_again(
        self, connection: Connection, account: str, file_id: str, given: str
    ) -> int:
        mapping = msgspec.json.decode(given, type=ColumnMapping)
        try:
            async with self.source_files.on_disk(connection, file_id) as path:
                statement = await asyncio.to_thread(read_statement, path, mapping)
            comparison = await statement_lines.compare(connection, account, statement, file_id)
            if comparison.error:
                raise comparison.error
        except BadFile as error:
            raise CannotWithdraw(
                f"{file_id} came later, has some of the same days, and cannot be read again to see which lines it "
                f"shares. Withdraw it first, and import it again afterwards. The cause: {error}"
            ) from error
        return await statement_lines.store(
            connection, account, statement, file_id, mapping, day_of(self.runtime.now())
        )

    async def _read_report_again(
        self, connection: Connection, provider: str, file_id: str, batch_ids: Collection[str]
    ) -> int:
        with settlement_lines.open_spool() as spool:
            async with self.source_files.on_disk(connection, file_id) as path:
                items = (
                    each
                    for each in read_report(provider, path)
                    if (each.id if isinstance(each, SettlementBatch) else each.batch_id) in batch_ids
                )
                await asyncio.to_thread(spool.add, items)
            return await settlement_lines.load_and_store(connection, provider, spool, file_id)


def _count(label: str, count: int, more: str = "") -> list[str]:
    return [f"{label}: {count:,}.{more}"] if count else []


def _batches_in(provider: str, path: Path) -> dict[str, SettlementBatch]:
    return {each.id: each for each in read_report(provider, path) if isinstance(each, SettlementBatch)}
