"""The actions on a bank file: release, give up and adopt. Each runs in the transaction that approves it."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from ekbaar.backoffice.approvals.requests import AdoptBankFile, GiveUpBankFile, ReleaseBankFile
from ekbaar.backoffice.recon.importing.source_files import Original, SourceFiles, get_source_file
from ekbaar.backoffice.recon.locks import lock_recon_and_payouts
from ekbaar.backoffice.recon.matching_bank.file_debits import AlreadyDebited, Debited, find_debited
from ekbaar.backoffice.recovery.lost_bank_files import BankFileCopy, BankFileRecovery, require_no_lost_file
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.access.operators import Operator, Role
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.payouts.bank_files.reading import read_sent_lines
from ekbaar.payouts.bank_files.service import BankFiles

_Action = ReleaseBankFile | GiveUpBankFile | AdoptBankFile


@dataclass(frozen=True, slots=True)
class BankFileActions:
    database: Database
    runtime: Runtime
    source_files: SourceFiles
    files: BankFiles
    recovery: BankFileRecovery

    async def execute(self, connection: Connection, approval_id: str, action: _Action) -> tuple[str, str]:
        """Return the summary, and the bank file's id."""
        await lock_recon_and_payouts(connection)
        match action:
            case ReleaseBankFile():
                caution = await require_no_lost_file(connection, action.last_at_bank)
                summary = await self.files.release(connection, approval_id, action.bank_file_id)
                warning = await self._warn_of_debits(connection, action.bank_file_id)
                return " ".join(filter(None, [summary, caution, warning])), action.bank_file_id
            case GiveUpBankFile():
                for each in await self._debited(connection):
                    if each.file_id == action.bank_file_id and each.is_pending:
                        raise AlreadyDebited(each)
                return await self.files.give_up(connection, action.bank_file_id), action.bank_file_id
            case AdoptBankFile():
                copy = await self._read_copy(connection, action.file_id)
                return await self.recovery.adopt(
                    connection, approval_id, copy, leave_unknown=action.leave_unknown
                )

    async def require_no_debit(self, connection: Connection, payout_id: str) -> None:
        """Refuse to give up a payout in a file if a statement debit may have paid it."""
        if await connection.fetchval("SELECT bank_file_id FROM payouts WHERE id = $1", payout_id):
            await lock_recon_and_payouts(connection)
            for each in await self._debited(connection):
                if each.payout_id == payout_id:
                    raise AlreadyDebited(each)

    async def _debited(self, connection: Connection) -> list[Debited]:
        return await find_debited(connection, self.files.bulk_narration)

    async def _warn_of_debits(self, connection: Connection, file_id: str) -> str | None:
        """Only a warning, since a bank may credit its rejections a day late, and refusing would delay every seller."""
        if not (freed := [each for each in await self._debited(connection) if not each.is_pending]):
            return None
        rows = await connection.fetch("SELECT seller_id FROM payouts WHERE bank_file_id = $1", file_id)
        sellers = {seller_id for (seller_id,) in rows}
        if not (again := [each for each in freed if each.seller_id in sellers]):
            return None
        debits = ", ".join(sorted({each.file_id for each in again}))
        return (
            f"This may pay twice: {format_paise(sum(each.amount_paise for each in again))} to its payees failed in "
            f"{debits}, but the statement has a debit for that, such as bln_{again[0].line_id}, and no credit. "
            "Ask the bank before you approve."
        )

    async def store_copy(self, operator: Operator, path: Path, name: str) -> Original:
        """Store finance's copy of a file that a restore lost, for `adopt_bank_file` to name."""
        operator.require(Role.FINANCE)
        await asyncio.to_thread(read_sent_lines, path, self.files.layout)
        draft = await self.source_files.draft_file(name, BANK_FILE, operator.actor, path)
        async with transaction_as(self.database, operator.actor, self.runtime.now()) as connection:
            return await self.source_files.store(connection, draft, path)

    async def _read_copy(self, connection: Connection, file_id: str) -> BankFileCopy:
        source_file = await get_source_file(connection, file_id)
        async with self.source_files.on_disk(connection, file_id) as path:
            lines = await asyncio.to_thread(read_sent_lines, path, self.files.layout)
            return BankFileCopy(source_file.name, await asyncio.to_thread(path.read_bytes), lines)
