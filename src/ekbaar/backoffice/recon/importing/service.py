"""Import a file, whether a settlement report or a bank statement. All of it is stored, or none."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ekbaar.backoffice.recon.checks.statements import find_gaps
from ekbaar.backoffice.recon.importing import ownership, settlement_lines, statement_lines
from ekbaar.backoffice.recon.importing.ownership import NotOurAccount
from ekbaar.backoffice.recon.importing.source_files import SourceFiles, find_source_file, sha256_of
from ekbaar.backoffice.recon.locks import plan_in_bulk, recon_transaction
from ekbaar.backoffice.recon.statements.mapping import ColumnMapping
from ekbaar.backoffice.recon.statements.model import Statement
from ekbaar.backoffice.recon.statements.read import is_same_account, read_statement
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid
from ekbaar.core.fields import mask_identifier
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.jobs.definitions import Progress, no_progress
from ekbaar.ledger import accounts
from ekbaar.providers.interface.settlements import SettlementItem
from ekbaar.providers.settlement_reports import detect_report_provider, read_report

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
    runtime: Runtime
    settings: Settings
    source_files: SourceFiles

    async def import_file(self, upload: Upload, progress: Progress = no_progress) -> Imported:
        progress("Reading", 0, None)
        if provider := await asyncio.to_thread(detect_report_provider, upload.path):
            return await self._import_report(upload, provider, progress)
        return await self._import_statement(upload, progress)

    async def find_account(self, statement: Statement, named: str | None) -> str:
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
            ours = ", ".join(f"{name} is {mask_identifier(number)}" for name, number in numbers.items())
            raise NotOurAccount(
                f"This is a statement of account {mask_identifier(shown or '')}, "
                f"which is not {named or 'one of ours'}: "
                f"in the setting bank_accounts, {ours or 'there is none'}. If it is yours, add it there."
            )
        if len(candidates) > 1:
            raise Invalid("account", f"the file could be of {' or '.join(candidates)}. Say which.")
        return candidates[0]

    async def check_report(self, path: Path, provider: str) -> None:
        """Raise whatever importing it would, and store nothing."""
        async with (
            self._spooled(path, provider, no_progress) as spool,
            self.database.transaction() as connection,
        ):
            await _load_report(connection, provider, spool)

    async def check_statement(
        self, path: Path, statement: Statement, named: str | None
    ) -> tuple[str, list[str]]:
        """Raise whatever importing it would, and store nothing. Returns the account, and notes on what is assumed."""
        account = await self.find_account(statement, named)
        sha256 = await asyncio.to_thread(sha256_of, path)
        async with self.database.transaction() as connection:
            await plan_in_bulk(connection)
            return account, await self._compare(connection, account, statement, sha256)

    async def _import_report(self, upload: Upload, provider: str, progress: Progress) -> Imported:
        draft = await self.source_files.draft_file(upload.name, provider, upload.actor, upload.path)
        async with (
            self._spooled(upload.path, provider, progress) as spool,
            recon_transaction(self.database) as connection,
        ):
            await _load_report(connection, provider, spool)
            progress("Storing the file", 0, None)
            stored = await self.source_files.store(connection, draft, upload.path)
            progress("Storing lines", spool.lines, None)
            added = await settlement_lines.store(connection, provider, spool, stored.id)
        return Imported(
            file_id=stored.id,
            kind="settlements",
            owner=provider,
            added=added,
            already_known=spool.lines - added,
        )

    @asynccontextmanager
    async def _spooled(
        self, path: Path, provider: str, progress: Progress
    ) -> AsyncIterator[settlement_lines.Spool]:
        if provider not in self.settings.providers:
            raise BadFile(f"This is a report from {provider}, which is not under providers in the settings.")
        with settlement_lines.open_spool() as spool:
            items = read_report(provider, path)
            while await asyncio.to_thread(_spool_some, spool, items):
                progress("Reading lines", spool.lines, None)
            yield spool

    async def _compare(
        self, connection: Connection, account: str, statement: Statement, sha256: str | None
    ) -> list[str]:
        last_day = day_of(self.runtime.now()) + _POSTED_AHEAD
        if statement.last_day and statement.last_day > last_day:
            for line in (line for line in statement.lines if line.date > last_day):
                raise BadFile(
                    f"{line.date:%d %B %Y} is in the future. Are the day and month swapped?", line.row
                )
        earlier = await find_source_file(connection, sha256)
        if earlier and earlier.owner != accounts.bank(account):
            raise NotOurAccount(
                f"This file has been imported before, as a statement of {earlier.owner}. "
                f"If that was wrong, withdraw the import {earlier.id} first."
            )
        found = await statement_lines.compare(connection, account, statement, earlier.id if earlier else "")
        if statement.account_number is None and not earlier:
            await ownership.require_continuity(connection, account, statement, found.known)
        if found.error:
            raise found.error
        if statement.account_number is None:
            found.notes.append(f"The file shows no account number. It was taken as a statement of {account}.")
        return [*statement.notes, *found.notes]

    async def _import_statement(self, upload: Upload, progress: Progress) -> Imported:
        mapping, today = upload.mapping or ColumnMapping(), day_of(self.runtime.now())
        statement = await asyncio.to_thread(read_statement, upload.path, mapping)
        account = await self.find_account(statement, upload.account)
        draft = await self.source_files.draft_file(
            upload.name, accounts.bank(account), upload.actor, upload.path
        )
        progress("Storing lines", statement.line_count, None)
        async with recon_transaction(self.database) as connection:
            notes = await self._compare(connection, account, statement, draft.sha256)
            stored = await self.source_files.store(connection, draft, upload.path)
            added = await statement_lines.store(connection, account, statement, stored.id, mapping, today)
            notes += [gap.summary for gap in await find_gaps(connection, account)]
        if not statement.is_proved and statement.line_count:
            notes.append("The file has too few balances to prove its lines by.")
        return Imported(
            file_id=stored.id,
            kind="statement",
            owner=account,
            added=added,
            already_known=statement.line_count - added,
            closing_paise=statement.closing_paise,
            notes=notes,
        )

    async def _accounts_in_use(self) -> list[str]:
        payout_providers = list(self.settings.payout_providers.values())
        named = {each.bank_account for each in (*self.settings.providers.values(), *payout_providers[:1])}
        in_ledger = "SELECT EXISTS (SELECT FROM bank_items WHERE account = $1)"
        names = self.settings.bank_account_names
        return [name for name in names if name in named or await self.database.fetchval(in_ledger, name)]


async def _load_report(connection: Connection, provider: str, spool: settlement_lines.Spool) -> None:
    await settlement_lines.load(connection, spool)
    await ownership.require_something_of_ours(connection, provider, list(spool.batches.values()))


def _spool_some(spool: settlement_lines.Spool, items: Iterator[SettlementItem]) -> bool:
    """False at the end. Works in chunks, so that an import can show progress and be cancelled."""
    spool.add(some := list(islice(items, _LINES_AT_ONCE)))
    return bool(some)
