"""Making a report: who may, from what snapshot, and into what."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO

from msgspec.structs import asdict

from ekbaar.backoffice.reports.catalogue import CATALOGUE, ReportView, report_named, report_view
from ekbaar.backoffice.reports.hledger import hledger_journal
from ekbaar.backoffice.reports.model import (
    ROWS_AT_ONCE,
    Preview,
    Remark,
    ReportContext,
    ReportDefinition,
    ReportSummary,
    Row,
    Tie,
)
from ekbaar.backoffice.reports.writers import Format, writing
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.access.operators import NotAllowed, Role
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.replica import Replica

PREVIEW_ROWS = 1000

# The pool is shared with payout runs and approvals, which must never find it full of reports.
_REPORTS_AT_ONCE = 2
_CHUNK_BYTES = 2**18
# One query reads a day or a year as it is asked, and all of its rows are wanted.
_PLAN_AFRESH = "SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL cursor_tuple_fraction = 1"


@dataclass(frozen=True, slots=True)
class Download:
    """A finished file. So a slow reader holds no snapshot open, and a failure never looks like a short report."""

    filename: str  # of letters, digits and _ . - alone
    media_type: str
    file: IO[bytes]  # it has no name, and is gone once closed

    def chunks(self) -> Iterator[bytes]:
        with self.file:
            self.file.seek(0)
            while chunk := self.file.read(_CHUNK_BYTES):
                yield chunk


@dataclass(frozen=True, slots=True)
class ReportFile(Download):
    outcome: ReportSummary


class ReportService:
    def __init__(
        self,
        database: Database,
        runtime: Runtime,
        settings: Settings,
        vault: Vault,
        replica: Replica,
    ) -> None:
        """`database` must be a patient one."""
        self._database = database
        self._replica = replica
        self._runtime = runtime
        self._settings = settings
        self._vault = vault
        self._turns = asyncio.Semaphore(_REPORTS_AT_ONCE)

    def catalogue(self, role: Role) -> list[ReportView]:
        """Those that this role may read."""
        today = day_of(self._runtime.now())
        return [report_view(report, today) for report in CATALOGUE if role.includes(report.role)]

    async def preview(
        self, role: Role, name: str, given: Mapping[str, str], limit: int = PREVIEW_ROWS
    ) -> Preview:
        """The first rows, with the tie-out of them all."""
        first: list[Row] = []

        async def keep(rows: list[Row]) -> None:
            first.extend(rows[: limit - len(first)])

        outcome = await self._make(_allowed(role, name), given, keep)
        return Preview(**asdict(outcome), rows=first)

    async def download(self, role: Role, name: str, given: Mapping[str, str], form: Format) -> ReportFile:
        report = _allowed(role, name)
        with ExitStack() as unless_finished:
            file = unless_finished.enter_context(TemporaryFile())
            with writing(form, file, report.columns) as writer:
                outcome = await self._make(report, given, lambda rows: asyncio.to_thread(writer.add, rows))
                await asyncio.to_thread(writer.finish, outcome)
            unless_finished.pop_all()
        return ReportFile(f"{_file_stem(outcome)}.{form}", form.media_type, file, outcome)

    async def journal(self) -> AsyncGenerator[str, None]:
        """The whole ledger, for hledger."""
        async with self._turns, self._reading({}) as reading, aclosing(hledger_journal(reading)) as pieces:
            async for piece in pieces:
                yield piece

    async def download_journal(self) -> Download:
        with ExitStack() as unless_finished:
            file = unless_finished.enter_context(TemporaryFile())
            async with aclosing(self.journal()) as pieces:
                async for piece in pieces:
                    file.write(piece.encode())
            unless_finished.pop_all()
        return Download(f"ekbaar_{day_of(self._runtime.now())}.journal", "text/plain", file)

    async def _make(
        self, report: ReportDefinition, given: Mapping[str, str], take: Callable[[list[Row]], Awaitable[None]]
    ) -> ReportSummary:
        names = [each.name for each in report.parameters]
        for name in given.keys() - names:
            raise Invalid(name[:50], f"is not for {report.name}, which takes {', '.join(names) or 'nothing'}")
        today = day_of(self._runtime.now())
        texts = {each.name: each.text(given.get(each.name), today) for each in report.parameters}
        arguments = {each.name: each.read(texts[each.name]) for each in report.parameters}

        rows: list[Row] = []
        ties, remarks, row_count = [], [], 0
        async with self._turns, self._reading(arguments) as reading, aclosing(report.read(reading)) as parts:
            async for part in parts:
                if isinstance(part, Tie):
                    ties.append(part)
                elif isinstance(part, Remark):
                    remarks.append(part.text)
                else:
                    rows.append(part)
                    row_count += 1
                    if len(rows) == ROWS_AT_ONCE:
                        await take(rows)
                        rows = []
        await take(rows)
        return ReportSummary(
            name=report.name,
            title=report.title,
            arguments=texts,
            made_at=reading.now,
            columns=report.columns,
            row_count=row_count,
            ties=ties,
            ties_out=all(tie.holds for tie in ties),
            remarks=remarks,
        )

    @asynccontextmanager
    async def _reading(self, arguments: Mapping[str, object]) -> AsyncIterator[ReportContext]:
        async with self._replica.snapshot(self._database) as connection:
            await connection.execute(_PLAN_AFRESH)
            yield ReportContext(connection, self._settings, self._vault, self._runtime.now(), arguments)


def _allowed(role: Role, name: str) -> ReportDefinition:
    report = report_named(name)
    if not role.includes(report.role):
        raise NotAllowed(f"{report.name} needs the {report.role} role, or a key with the admin scope.")
    return report


def _file_stem(outcome: ReportSummary) -> str:
    """A CSV file has no room for its tie-out, so a failed one is in the name."""
    words = [outcome.name, *(outcome.arguments.values() or [str(day_of(outcome.made_at))])]
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", "_".join(words))[:120]
    return stem if outcome.ties_out else f"{stem}_DOES-NOT-TIE"
