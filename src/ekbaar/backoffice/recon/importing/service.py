"""Importing a file: a settlement report or a bank statement, whichever it is. All of it is kept, or none."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ekbaar.backoffice.recon import settlement_intake, statement_intake
from ekbaar.backoffice.recon.checks.statements import gaps
from ekbaar.backoffice.recon.originals import Originals, find_original, sha256_of
from ekbaar.backoffice.recon.ownership import NotOurAccount, require_continuity, require_something_of_ours
from ekbaar.backoffice.recon.statements.read import ColumnMapping, Statement, is_same_account, read_statement
from ekbaar.backoffice.recon.turns import in_turn, plan_in_bulk
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid
from ekbaar.core.fields import masked
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.core.work import Progress, unseen
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.files.errors import BadFile
from ekbaar.ledger import accounts
from ekbaar.providers.settlement_interface import Settled
from ekbaar.providers.settlements import read_report, recognise_report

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

    async def check_report(self, path: Path, provider: str) -> None:
        """Raises what importing it would."""
        async with self._spooled(path, provider, unseen) as spool, self.database.transaction() as connection:
            await _load_report(connection, provider, spool)

    async def check_statement(
        self, path: Path, statement: Statement, named: str | None
    ) -> tuple[str, list[str]]:
        """Raises what importing it would. Returns the account, and what would be assumed."""
        account = await self.account_of(statement, named)
        sha256 = await asyncio.to_thread(sha256_of, path)
        async with self.database.transaction() as connection:
            await plan_in_bulk(connection)
            return account, await self._compare(connection, account, statement, sha256)

    async def _take_report(self, upload: Upload, provider: str, progress: Progress) -> Imported:
        draft = self.originals.draft(
            upload.name, provider, upload.actor, await asyncio.to_thread(sha256_of, upload.path)
        )
        async with (
            self._spooled(upload.path, provider, progress) as spool,
            in_turn(self.database) as connection,
        ):
            await _load_report(connection, provider, spool)
            progress("Keeping the file", 0, None)
            original = await self.originals.keep(connection, draft, upload.path)
            progress("Storing lines", spool.lines, None)
            added = await settlement_intake.store(connection, provider, spool, original.id)
        return Imported(
            file_id=original.id,
            kind="settlements",
            owner=provider,
            added=added,
            already_known=spool.lines - added,
        )

    @asynccontextmanager
    async def _spooled(
        self, path: Path, provider: str, progress: Progress
    ) -> AsyncIterator[settlement_intake.Spool]:
        if provider not in self.settings.providers:
            raise BadFile(f"This is a report from {provider}, which is not under providers in the settings.")
        with settlement_intake.open_spool() as spool:
            items = read_report(provider, path)
            while await asyncio.to_thread(_spool_some, spool, items):
                progress("Reading lines", spool.lines, None)
            yield spool

    async def _compare(
        self, connection: Connection, account: str, statement: Statement, sha256: str
    ) -> list[str]:
        last_day = day_of(self.sources.now()) + _POSTED_AHEAD
        if statement.last_day and statement.last_day > last_day:
            for line in (line for line in statement.lines if line.date > last_day):
                raise BadFile(
                    f"{line.date:%d %B %Y} is in the future. Are the day and month swapped?", line.row
                )
        earlier = await find_original(connection, sha256)
        if earlier and earlier.owner != accounts.bank(account):
            raise NotOurAccount(
                f"This file has been imported before, as a statement of {earlier.owner}. "
                f"If that was wrong, withdraw the import {earlier.id} first."
            )
        found = await statement_intake.compare(connection, account, statement, earlier.id if earlier else "")
        if statement.account_number is None and not earlier:
            await require_continuity(connection, account, statement, found.known)
        if found.refusal:
            raise found.refusal
        if statement.account_number is None:
            found.notes.append(f"The file shows no account number. It was taken as a statement of {account}.")
        return [*statement.notes, *found.notes]

    async def _take_statement(self, upload: Upload, progress: Progress) -> Imported:
        mapping, today = upload.mapping or ColumnMapping(), day_of(self.sources.now())
        statement = await asyncio.to_thread(read_statement, upload.path, mapping)
        account = await self.account_of(statement, upload.account)
        sha256 = await asyncio.to_thread(sha256_of, upload.path)
        draft = self.originals.draft(upload.name, accounts.bank(account), upload.actor, sha256)
        progress("Storing lines", statement.line_count, None)
        async with in_turn(self.database) as connection:
            notes = await self._compare(connection, account, statement, sha256)
            original = await self.originals.keep(connection, draft, upload.path)
            added = await statement_intake.store(connection, account, statement, original.id, mapping, today)
            notes += [gap.summary for gap in await gaps(connection, account)]
        if not statement.is_proved and statement.line_count:
            notes.append("The file has too few balances to prove its lines by.")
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


async def _load_report(connection: Connection, provider: str, spool: settlement_intake.Spool) -> None:
    await settlement_intake.load(connection, spool)
    await require_something_of_ours(connection, provider, list(spool.batches.values()))


def _spool_some(spool: settlement_intake.Spool, items: Iterator[Settled]) -> bool:
    """False at the end. A little at a time, so that an import can show progress and be stopped."""
    spool.add(some := list(islice(items, _LINES_AT_ONCE)))
    return bool(some)
