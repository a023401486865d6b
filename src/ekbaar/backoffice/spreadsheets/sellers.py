"""Add and update sellers from a spreadsheet. A blank cell leaves what a seller has."""

from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from ekbaar.backoffice.invoices.details import describe_former_registration
from ekbaar.backoffice.recon.importing.source_files import Original, SourceFiles, get_source_file
from ekbaar.backoffice.spreadsheets import seller_columns as columns
from ekbaar.backoffice.spreadsheets.cells import BadRows, Cells, Layout, in_chunks, read_cells, read_text
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.files.errors import BadFile
from ekbaar.payouts.bank_accounts import BankAccounts
from ekbaar.payouts.records import BankAccount
from ekbaar.sellers.directory import NeedsApproval, Sellers, save_sellers
from ekbaar.sellers.records import SellerPatch, SellerRequest, patched

_COLUMNS = columns.DETAIL_COLUMNS | columns.TAX_COLUMNS | columns.TERMS_COLUMNS | columns.INVOICE_COLUMNS
LAYOUT = Layout(_COLUMNS | columns.FORMER_COLUMN | {"notes": "Notes"}, 1)
_OWNER = "sellers"
_ACCOUNTS_SHOWN = 20


class ImportedSellers(Struct):
    added: int = 0
    updated: int = 0  # including those that the file leaves as they were
    new_bank_accounts: int = 0

    @property
    def summary(self) -> str:
        return (
            f"Sellers added: {self.added:,}. Updated: {self.updated:,}. "
            f"New bank accounts: {self.new_bank_accounts:,}."
        )


@dataclass(frozen=True, slots=True)
class SellerImports:
    database: Database
    runtime: Runtime
    sellers: Sellers
    bank_accounts: BankAccounts
    source_files: SourceFiles

    async def import_file(self, actor: str, path: Path) -> ImportedSellers:
        async with transaction_as(self.database, actor, self.runtime.now()) as connection:
            return await self._import(connection, path, [])

    async def store(self, actor: str, path: Path, name: str) -> Original:
        """For an `import_sellers` approval to name."""
        draft = await self.source_files.draft_file(name, _OWNER, actor, path)
        async with self.database.transaction() as connection:
            await advisory_lock(connection, "spreadsheets")
            return await self.source_files.store(connection, draft, path)

    async def import_stored(self, connection: Connection, file_id: str) -> str:
        """Returns a summary for the checker, which says where money will go."""
        accounts: list[str] = []
        async with self.source_files.on_disk(
            connection, (await get_spreadsheet(connection, file_id)).id
        ) as path:
            imported = await self._import(connection, path, accounts)
        more = " The spreadsheet has the rest." * (imported.new_bank_accounts > len(accounts))
        return " ".join([imported.summary, *accounts]) + more

    async def _import(self, connection: Connection, path: Path, new_accounts: list[str]) -> ImportedSellers:
        """The first few new accounts are described in `new_accounts`."""
        await advisory_lock(connection, "spreadsheets")  # Each locks sellers in its own order.
        imported, bad, rows = ImportedSellers(), BadRows(), dict[str, int]()
        async with aclosing(in_chunks(read_cells(path, [LAYOUT], bad))) as chunks:
            async for chunk in chunks:
                by_id = {}
                for cells in chunk:
                    with bad.collecting(cells):
                        seller_id = columns.read_seller_id(cells)
                        if former := cells.read("former_registration", read_text):
                            details = columns.read_invoice_details(cells)
                            await describe_former_registration(connection, seller_id, former, details)
                            imported.updated += 1
                            continue
                        if (first := rows.setdefault(seller_id, cells.row.number)) != cells.row.number:
                            raise Invalid("seller_id", f"{seller_id} is also on row {first}")
                        by_id[seller_id] = cells
                saved = await self._save(connection, by_id, imported, bad)
                imported.new_bank_accounts += len(saved)
                for each in saved[: _ACCOUNTS_SHOWN - len(new_accounts)]:
                    new_accounts.append(f"Pay {each.seller_id} into {each.masked_number} at {each.ifsc}.")
        bad.refuse()
        if not (rows or imported.updated):
            raise BadFile(f"The file has no sellers. Its columns are: {', '.join(LAYOUT.labels.values())}.")
        return imported

    async def _save(
        self, connection: Connection, by_id: dict[str, Cells], imported: ImportedSellers, bad: BadRows
    ) -> list[BankAccount]:
        stored, drafts, accounts = await self.sellers.lock_with_pans(connection, by_id), [], []
        for seller_id, cells in by_id.items():
            with bad.collecting(cells):
                details, account = columns.read_details(cells), columns.read_bank_account(cells)
                if seller_id in stored:
                    request = patched(*stored[seller_id], build_request(SellerPatch, **details))
                else:
                    request = build_request(SellerRequest, **details)
                drafts.append(self.sellers.draft(seller_id, request))
                if account:
                    accounts.append(self.bank_accounts.draft(seller_id, request.name, account))
        for draft, saved in zip(drafts, await save_sellers(connection, drafts), strict=True):
            if isinstance(saved, NeedsApproval):
                bad.add_error(by_id[draft.seller.id].row.number, saved, LAYOUT)
        imported.added += len(by_id) - len(stored)
        imported.updated += len(stored)
        return await self.bank_accounts.put_each(connection, accounts)


async def get_spreadsheet(connection: Connection, file_id: str) -> Original:
    if (found := await get_source_file(connection, file_id)).owner != _OWNER:
        raise NotFound("spreadsheet of sellers", file_id)
    return found
