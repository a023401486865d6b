"""Importing a file: a settlement report or a bank statement, whichever it is. All of it is kept, or none."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid
from ekbaar.core.fields import masked
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.core.work import Progress, unseen
from ekbaar.db.pool import Database
from ekbaar.files.errors import BadFile
from ekbaar.ledger import accounts
from ekbaar.providers.settlement_interface import Settled
from ekbaar.providers.settlements import read_report, recognise_report
from ekbaar.recon import settlement_intake, statement_intake
from ekbaar.recon.checks.statements import gaps
from ekbaar.recon.originals import Originals, sha256_of
from ekbaar.recon.turns import in_turn
from ekbaar.statements.read import ColumnMapping, Statement, is_same_account, read_statement

_LINES_AT_ONCE = 20_000
# A bank may date what happens over a long weekend with the next working day.
_POSTED_AHEAD = timedelta(days=4)


class Imported(Struct, frozen=True, kw_only=True):
    file_id: str
    kind: Literal["settlements", "statement"]
    owner: str  # the aggregator, or our name for the account
    added: int
    already_known: int
    closing_paise: int | None = None  # of a statement
    notes: list[str] = []  # what was assumed, and what is missing


class NotOurAccount(BadFile):
    code = "not_our_account"


@dataclass(frozen=True, slots=True)
class Upload:
    path: Path
    name: str
    actor: str
    account: str | None = None  # for a statement that does not show whose it is
    mapping: ColumnMapping | None = None


@dataclass(frozen=True, slots=True)
class Imports:
    database: Database
    sources: Sources
    settings: Settings
    originals: Originals

    async def take(self, upload: Upload, progress: Progress = unseen) -> Imported:
        progress("Reading", 0, None)
        if provider := await asyncio.to_thread(recognise_report, upload.path):
            return await self._take_report(upload, provider, progress)
        return await self._take_statement(upload, progress)

    async def account_of(self, statement: Statement, named: str | None) -> str:
        numbers = {name: number.get_secret_value() for name, number in self.settings.bank_accounts.items()}
        if named is not None and named not in self.settings.bank_account_names:
            raise Invalid("account", f"must be one of {', '.join(self.settings.bank_account_names)}")
        if (shown := statement.account_number) is None:
            candidates = [named] if named else await self._accounts_in_use()
        else:
            candidates = [
                name for name in numbers if named in (None, name) and is_same_account(shown, numbers[name])
            ]
        if not candidates:
            ours = ", ".join(f"{name} is {masked(number)}" for name, number in numbers.items())
            raise NotOurAccount(
                f"This is a statement of account {masked(shown or '')}, which is not {named or 'one of ours'}: "
                f"in the setting bank_accounts, {ours or 'there is none'}. If it is yours, add it there."
            )
        if len(candidates) > 1:
            raise Invalid("account", f"the file could be of {' or '.join(candidates)}. Say which.")
        return candidates[0]

    async def _take_report(self, upload: Upload, provider: str, progress: Progress) -> Imported:
        if provider not in self.settings.providers:
            raise BadFile(f"This is a report from {provider}, which is not under providers in the settings.")
        draft = self.originals.draft(
            upload.name, provider, upload.actor, await asyncio.to_thread(sha256_of, upload.path)
        )
        with settlement_intake.open_spool() as spool:
            items = read_report(provider, upload.path)
            while await asyncio.to_thread(_spool_some, spool, items):
                progress("Reading lines", spool.lines, None)
            async with in_turn(self.database) as connection:
                progress("Keeping the file", 0, None)
                original = await self.originals.keep(connection, draft, upload.path)
                progress("Storing lines", spool.lines, None)
                added = await settlement_intake.take_in(connection, provider, spool, original.id)
        return Imported(
            file_id=original.id,
            kind="settlements",
            owner=provider,
            added=added,
            already_known=spool.lines - added,
        )

    async def _take_statement(self, upload: Upload, progress: Progress) -> Imported:
        statement = await asyncio.to_thread(read_statement, upload.path, upload.mapping)
        account, today = await self.account_of(statement, upload.account), day_of(self.sources.now())
        if statement.last_day and statement.last_day > today + _POSTED_AHEAD:
            for line in (line for line in statement.lines if line.date > today + _POSTED_AHEAD):
                raise BadFile(
                    f"{line.date:%d %B %Y} is in the future. Are the day and month swapped?", line.row
                )
        sha256 = await asyncio.to_thread(sha256_of, upload.path)
        draft = self.originals.draft(upload.name, accounts.bank(account), upload.actor, sha256)
        progress("Storing lines", statement.line_count, None)
        async with in_turn(self.database) as connection:
            original = await self.originals.keep(connection, draft, upload.path)
            if original.owner != draft.owner:
                raise NotOurAccount(
                    f"This file has been imported before, as a statement of {original.owner}."
                )
            added = await statement_intake.take_in(connection, account, statement, original.id, today)
            if added and original.id != draft.id:
                raise BadFile(
                    f"This file has been imported before, as {original.id}, with other columns or another date "
                    "order. Reading it both ways would book its money twice."
                )
            notes = [*statement.notes, *(gap.summary for gap in await gaps(connection, account))]
        if not statement.is_proved and statement.line_count:
            notes.append("The file has too few balances to prove its lines by.")
        if statement.account_number is None:
            notes.append(f"The file shows no account number. It was taken as a statement of {account}.")
        return Imported(
            file_id=original.id,
            kind="statement",
            owner=account,
            added=added,
            already_known=statement.line_count - added,
            closing_paise=statement.closing_paise,
            notes=notes,
        )

    async def _accounts_in_use(self) -> list[str]:
        payers = list(self.settings.payout_providers.values())
        named = {each.bank_account for each in (*self.settings.providers.values(), *payers[:1])}
        async with self.database.connection() as connection:
            return [
                name
                for name in self.settings.bank_account_names
                if name in named
                or await connection.fetchval(
                    "SELECT EXISTS (SELECT FROM bank_items WHERE account = $1)", name
                )
            ]


def _spool_some(spool: settlement_intake.Spool, items: Iterator[Settled]) -> bool:
    """False at the end. A little at a time, so that an import can show progress and be stopped."""
    spool.add(some := list(islice(items, _LINES_AT_ONCE)))
    return bool(some)
