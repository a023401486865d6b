"""Stores the spreadsheet, and books the opening balances from it in the transaction that approves it."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from ekbaar.backoffice.opening_balances.sheet import BalanceRow, SellerRow, read_sheet
from ekbaar.backoffice.opening_balances.year_to_date import opening_deductions
from ekbaar.backoffice.recon.importing.source_files import Original, SourceFiles, get_source_file, sha256_of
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
        draft = self.source_files.draft(
            name, _OWNER, maker.actor, await asyncio.to_thread(self._validate, path)
        )
        async with self.database.transaction() as connection:
            await advisory_lock(connection, "moving in")
            source_file = await self.source_files.store(connection, draft, path)
            if source_file.id == draft.id:  # A repeated request is left for its approval to answer.
                await self._require_can_open(connection, day)
        return source_file

    async def book(self, connection: Connection, file_id: str, day: date) -> tuple[str, list[Journal]]:
        """Returns a summary for the checker, and one journal that totals all those posted, by account family."""
        source_file = await get_source_file(connection, file_id)
        if source_file.owner != _OWNER:
            raise NotFound("spreadsheet for moving in", file_id)
        await advisory_lock(connection, "moving in")
        await advisory_lock(connection, "recon")
        await self._require_can_open(connection, day)
        await connection.execute("INSERT INTO opening_day (day) VALUES ($1)", day)
        await set_opening_day(connection, day, self.runtime.now())

        home_state = self.settings.home_state or ""
        calculator = DeductionCalculator(await read_rates(connection), day, home_state, home_state)
        control_totals: Counter[str] = Counter()
        totals: Counter[str] = Counter()
        control, chunk_number = None, 0
        async with aclosing(self._read_chunks(connection, file_id)) as chunks:
            async for chunk in chunks:
                sellers = [row for row in chunk if isinstance(row, SellerRow)]
                await self._add_sellers(connection, sellers, calculator, file_id)
                control_totals.update(_control_totals(sellers))
                lines = [credit(accounts.seller_payable(row.seller_id), row.owed_paise) for row in sellers]
                totals["seller_payable"] += sum(line.amount_paise for line in lines)
                for row in (row for row in chunk if isinstance(row, BalanceRow)):
                    if row.account == accounts.MAIN_BOOKS:
                        control = row
                    else:
                        lines.append(Line(row.account, row.debit_paise))
                        totals[row.account] += row.debit_paise
                chunk_number += 1
                await post(connection, self._journals(f"{chunk_number}", file_id, day, lines))

        own_paise = sum(totals.values())
        if control and control.debit_paise and control.debit_paise != -own_paise:
            raise BadFile(f"The other rows leave {format_paise(own_paise)} for main_books.", control.row)
        total_lines = [Line(account, paise) for account, paise in sorted(totals.items())]
        return _summary(source_file, day, control_totals), self._journals("totals", file_id, day, total_lines)

    def _validate(self, path: Path) -> str:
        sha256 = sha256_of(path)
        for _ in read_sheet(path, opening_accounts(self.settings)):
            pass
        return sha256

    async def _require_can_open(self, connection: Connection, day: date) -> None:
        if opened := await connection.fetchval("SELECT day FROM opening_day"):
            raise AlreadyMovedIn(opened)
        if not _EARLIEST_DAY <= day <= day_of(self.runtime.now()):
            raise Invalid("day", f"must be between {_EARLIEST_DAY} and today")
        # A worker fetches the last week's settlements as soon as it starts. Those before `day` will be reversed.
        first = await connection.fetchval(
            "SELECT min(occurred_at) FROM journals WHERE NOT kind ^@ 'settlement'"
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


def _control_totals(rows: Sequence[SellerRow]) -> dict[str, int]:
    return {
        "sellers": len(rows),
        "accounts": sum(row.bank_account is not None for row in rows),
        "paused": sum(row.pause_reason is not None for row in rows),
        "owed": sum(max(row.owed_paise, 0) for row in rows),
        "owing": sum(max(-row.owed_paise, 0) for row in rows),
        "sales": sum(row.sales_paise for row in rows),
        "tds": sum(row.tds_paise for row in rows),
    }


def _summary(source_file: Original, day: date, totals: Counter[str]) -> str:
    return (
        f'Open the books as of the start of {day}, from "{source_file.name}" ({source_file.id}, SHA-256 '
        f"{source_file.sha256}). Sellers: {totals['sellers']}, of whom paused: {totals['paused']}. Bank accounts, each "
        f"to have a penny drop: {totals['accounts']}. Sellers are owed {format_paise(totals['owed'])} and owe "
        f"{format_paise(totals['owing'])}. Their sales this year are {format_paise(totals['sales'])}, with TDS of "
        f"{format_paise(totals['tds'])}."
    )
