"""Stores the spreadsheet, and books the opening balances from it in the transaction that approves it."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from ekbaar.backoffice.opening_balances.early_drops import undo_early_drops
from ekbaar.backoffice.opening_balances.previews import PREVIEWS, SheetPreview, Totals, preview_of
from ekbaar.backoffice.opening_balances.sheet import BalanceRow, SellerRow, read_sheet
from ekbaar.backoffice.opening_balances.year_to_date import opening_deductions
from ekbaar.backoffice.recon.importing.source_files import Original, SourceFiles, get_source_file
from ekbaar.backoffice.recon.opening_day import set_opening_day
from ekbaar.backoffice.spreadsheets.cells import in_chunks
from ekbaar.core.clock import day_of, start_of_day
from ekbaar.core.errors import Conflict, Invalid, NotFound
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.access.operators import Operator, Role
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.files.errors import BadFile
from ekbaar.ledger import accounts
from ekbaar.ledger.approved_journals import note_approval
from ekbaar.ledger.journals import Journal, Line, credit, net_lines, post
from ekbaar.ledger.months import block_month_locks, find_covering_lock
from ekbaar.payouts.bank_accounts import BankAccounts
from ekbaar.payouts.pauses import PAUSES, Pause
from ekbaar.sellers.directory import NeedsApproval, Sellers, save_sellers
from ekbaar.tax.calculator import DeductionCalculator
from ekbaar.tax.deductions import DEDUCTIONS, Head
from ekbaar.tax.rates import read_rates

_OWNER = "moving_in"
_EARLIEST_DAY = date(2020, 10, 1)  # when TDS on marketplace sales began
_TAX_ACCOUNTS = [head.account for head in Head if head is not Head.COMMISSION]


class AlreadyMovedIn(Conflict):
    """The books have been opened already, and that is done once. Book an `adjustment` instead."""

    code = "already_moved_in"

    def __init__(self, day: date) -> None:
        super().__init__(
            f"The books were opened as of {day}, and that is done once. Book an adjustment instead."
        )


@dataclass(frozen=True, slots=True)
class OpeningBalanceService:
    database: Database
    runtime: Runtime
    settings: Settings
    source_files: SourceFiles
    sellers: Sellers
    bank_accounts: BankAccounts

    async def store(self, maker: Operator, path: Path, name: str, day: date) -> Original:
        """Store the file for an `opening` approval to name. A file with a bad row is rejected, and not stored."""
        maker.require(Role.FINANCE)
        draft = await self.source_files.draft_file(name, _OWNER, maker.actor, path)
        preview = await self._read_preview(draft.id, path)
        async with self.database.transaction() as connection:
            await advisory_lock(connection, "moving in")
            source_file = await self.source_files.store(connection, draft, path)
            if source_file.id == draft.id:  # A repeated request is left for its approval to answer.
                await self._require_can_open(connection, day)
                await PREVIEWS.insert(connection, [preview])
        return source_file

    async def preview(self, sheet: Original) -> SheetPreview:
        """A sheet that an earlier release stored has none, and is read the first time."""
        async with self.database.connection() as connection:
            if preview := await PREVIEWS.first(connection, "WHERE id = $1", sheet.id):
                return preview
            async with self.source_files.on_disk(connection, sheet.id) as path:
                preview = await self._read_preview(sheet.id, path)
            await PREVIEWS.insert(connection, [preview], "ON CONFLICT DO NOTHING")
        return preview

    async def book(self, connection: Connection, file_id: str, day: date) -> tuple[str, list[Journal]]:
        """Returns a summary for the checker, and one journal that totals all those posted, by account family."""
        source_file = await get_sheet(connection, file_id)
        await advisory_lock(connection, "moving in")
        await advisory_lock(connection, "recon")
        await self._require_can_open(connection, day)
        await connection.execute("INSERT INTO opening_day (day) VALUES ($1)", day)
        await set_opening_day(connection, day, self.runtime.now())
        undone_drops = await undo_early_drops(connection, file_id, day, self.runtime.now())
        await note_approval(connection, undone_drops)

        home_state = self.settings.home_state or ""
        calculator = DeductionCalculator(await read_rates(connection), day, home_state, home_state)
        control_totals = Totals()
        totals: Counter[str] = Counter()
        control, chunk_number = None, 0
        async with aclosing(self._read_chunks(connection, file_id)) as chunks:
            async for chunk in chunks:
                sellers = [row for row in chunk if isinstance(row, SellerRow)]
                await self._add_sellers(connection, sellers, calculator, file_id)
                for seller in sellers:
                    control_totals.add(seller)
                lines = [credit(accounts.seller_payable(row.seller_id), row.owed_paise) for row in sellers]
                totals["seller_payable"] += sum(line.amount_paise for line in lines)
                for row in (row for row in chunk if isinstance(row, BalanceRow)):
                    if row.account == accounts.MAIN_BOOKS:
                        control = row
                    else:
                        lines.append(Line(row.account, row.debit_paise))
                        totals[row.account] += row.debit_paise
                chunk_number += 1
                journals = self._journals(f"{chunk_number}", file_id, day, lines)
                await post(connection, journals)
                await note_approval(connection, journals)

        own_paise = sum(totals.values())
        if control and control.debit_paise and control.debit_paise != -own_paise:
            raise BadFile(f"The other rows leave {format_paise(own_paise)} for main_books.", control.row)
        total_lines = [Line(account, paise) for account, paise in sorted(totals.items())]
        summary = _summary(source_file, day, control_totals, undone_drops)
        return summary, self._journals("totals", file_id, day, total_lines)

    async def _read_preview(self, file_id: str, path: Path) -> SheetPreview:
        return await asyncio.to_thread(preview_of, file_id, read_sheet(path, opening_accounts(self.settings)))

    async def _require_can_open(self, connection: Connection, day: date) -> None:
        if opened := await find_opening_day(connection):
            raise AlreadyMovedIn(opened)
        if not _EARLIEST_DAY <= day <= day_of(self.runtime.now()):
            raise Invalid("day", f"must be between {_EARLIEST_DAY} and today")
        # A worker fetches the last week's settlements as soon as it starts. Those before `day` will be reversed,
        # and so will penny drops.
        first = await connection.fetchval(
            "SELECT min(occurred_at) FROM journals WHERE NOT kind ^@ 'settlement' AND kind <> 'penny_drop'"
        )
        if first and day > day_of(first):
            raise Invalid("day", f"must not be after {day_of(first)}, the day of the first journal")
        await block_month_locks(connection)
        if await find_covering_lock(connection, day - timedelta(days=1)):
            raise Invalid("day", "would put the opening balances in a month that is locked")

    async def _read_chunks(
        self, connection: Connection, file_id: str
    ) -> AsyncGenerator[list[SellerRow | BalanceRow], None]:
        async with (
            self.source_files.on_disk(connection, file_id) as path,
            aclosing(in_chunks(read_sheet(path, opening_accounts(self.settings)))) as chunks,
        ):
            async for chunk in chunks:
                yield chunk

    async def _add_sellers(
        self, connection: Connection, rows: Sequence[SellerRow], calculator: DeductionCalculator, file_id: str
    ) -> None:
        now, deductions = self.runtime.now(), []
        drafts = [self.sellers.draft(row.seller_id, row.request) for row in rows]
        for row, saved in zip(rows, await save_sellers(connection, drafts), strict=True):
            if isinstance(saved, NeedsApproval):
                raise BadFile(str(saved), row.row)
            deductions += opening_deductions(row, saved, calculator, file_id)
        await DEDUCTIONS.insert(connection, deductions)
        await PAUSES.save(
            connection, [Pause(row.seller_id, row.pause_reason, now) for row in rows if row.pause_reason]
        )
        bank_accounts = [
            self.bank_accounts.draft(row.seller_id, row.request.name, row.bank_account)
            for row in rows
            if row.bank_account
        ]
        await self.bank_accounts.put_each(connection, bank_accounts)

    def _journals(self, chunk: str, file_id: str, day: date, lines: Sequence[Line]) -> list[Journal]:
        """Empty if nothing moves. The balancing line goes to the general ledger, as the company's own money."""
        balanced = net_lines([*lines, credit(accounts.MAIN_BOOKS, sum(line.amount_paise for line in lines))])
        if not balanced:
            return []
        journal = Journal(
            key=f"opening:{chunk}",
            kind="opening",
            cause_id=file_id,
            occurred_at=start_of_day(day) - timedelta(microseconds=1),
            recorded_at=self.runtime.now(),
            lines=balanced,
        )
        return [journal]


def opening_accounts(settings: Settings) -> list[str]:
    """The accounts that the spreadsheet's table of balances may name."""
    return [
        *map(accounts.bank, settings.bank_account_names),
        *map(accounts.opening_receivable, settings.providers),
        accounts.GST_INPUT,
        *_TAX_ACCOUNTS,
        accounts.MAIN_BOOKS,
    ]


async def get_sheet(connection: Connection, file_id: str) -> Original:
    source_file = await get_source_file(connection, file_id)
    if source_file.owner != _OWNER:
        raise NotFound("spreadsheet for moving in", file_id)
    return source_file


async def find_opening_day(connection: Connection) -> date | None:
    day: date | None = await connection.fetchval("SELECT day FROM opening_day")
    return day


def _summary(source_file: Original, day: date, totals: Totals, undone_drops: Sequence[Journal]) -> str:
    summary = (
        f'Open the books as of the start of {day}, from "{source_file.name}" ({source_file.id}, SHA-256 '
        f"{source_file.sha256}). Sellers: {totals.sellers}, of whom paused: {totals.paused}. Bank accounts, each "
        f"to have a penny drop: {totals.accounts}. Sellers are owed {format_paise(totals.owed_paise)} and owe "
        f"{format_paise(totals.owing_paise)}. Their sales this year are {format_paise(totals.sales_paise)}, with "
        f"TDS of {format_paise(totals.tds_paise)}."
    )
    if drops_paise := sum(max(line.amount_paise, 0) for journal in undone_drops for line in journal.lines):
        summary += (
            f" Penny drops before that day cost {format_paise(drops_paise)}. The bank's balance has borne that, so "
            "their journals are undone, and the cost belongs in your old books."
        )
    return summary
