"""Generating a report: checking the role, opening a snapshot, and writing a preview or a file."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from typing import IO

from msgspec.structs import asdict

from ekbaar.backoffice.reports.catalogue import CATALOGUE, ReportView, get_report, report_view
from ekbaar.backoffice.reports.hledger import hledger_journal
from ekbaar.backoffice.reports.model import (
    BATCH_ROWS,
    Preview,
    Remark,
    Report,
    ReportContext,
    ReportSummary,
    Row,
)
from ekbaar.backoffice.reports.tie_out import Tie
from ekbaar.backoffice.reports.writers import MEDIA_TYPES, Format, open_writer
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.access.operators import NotAllowed, Role
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.replica import Replica

PREVIEW_ROWS = 1000

# Payout runs and approvals share the pool, so reports must not exhaust it.
_MAX_CONCURRENT_REPORTS = 2
_CHUNK_BYTES = 2**18
# The same query may read a day or a year, so it is planned for its arguments, and for fetching every row.
_CUSTOM_PLANS = "SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL cursor_tuple_fraction = 1"


@dataclass(frozen=True, slots=True)
class Download:
    """A complete file, so that a slow client holds no snapshot open and a failure never looks like a short report."""

    filename: str  # of letters, digits and _ . - alone
    media_type: str
    file: IO[bytes]  # a temporary file, deleted on closing

    def chunks(self) -> Iterator[bytes]:
        with self.file:
            self.file.seek(0)
            while chunk := self.file.read(_CHUNK_BYTES):
                yield chunk


@dataclass(frozen=True, slots=True)
class ReportFile(Download):
    summary: ReportSummary


@dataclass(frozen=True, slots=True)
class ReportService:
    database: Database  # a bulk pool
    runtime: Runtime
    settings: Settings
    vault: Vault
    replica: Replica
    _semaphore: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_CONCURRENT_REPORTS))

    def catalogue(self, role: Role) -> list[ReportView]:
        """The reports that this role may read."""
        today = day_of(self.runtime.now())
        return [report_view(report, today) for report in CATALOGUE if role.includes(report.role)]

    async def preview(
        self, role: Role, name: str, supplied: Mapping[str, str], limit: int = PREVIEW_ROWS
    ) -> Preview:
        """The first rows, with the tie-out of the whole report."""
        first: list[Row] = []

        async def keep(rows: list[Row]) -> None:
            first.extend(rows[: limit - len(first)])

        report = get_report(name)
        summary = await self._generate(report, self.check(role, report, supplied), keep)
        return Preview(**asdict(summary), rows=first)

    async def download(
        self, role: Role, name: str, supplied: Mapping[str, str], file_format: Format
    ) -> ReportFile:
        report = get_report(name)
        return await self.write(report, self.check(role, report, supplied), file_format)

    def check(self, role: Role, report: Report, supplied: Mapping[str, str]) -> dict[str, str]:
        """Refuse a role or an argument that will not do. Returns the arguments, with their defaults filled in."""
        if not role.includes(report.role):
            raise NotAllowed(f"{report.name} needs the {report.role} role, or a key with the admin scope.")
        names, today = [each.name for each in report.parameters], day_of(self.runtime.now())
        for name in supplied.keys() - names:
            raise Invalid(name[:50], f"is not for {report.name}, which takes {', '.join(names) or 'nothing'}")
        texts = {
            each.name: each.text_or_default(supplied.get(each.name), today) for each in report.parameters
        }
        for each in report.parameters:
            each.parse(texts[each.name])
        return texts

    async def write(self, report: Report, texts: dict[str, str], extension: str) -> ReportFile:
        """Given what `check` returned."""
        with ExitStack() as cleanup:
            file = cleanup.enter_context(TemporaryFile())
            with open_writer(extension, file, report.columns) as writer:
                summary = await self._generate(
                    report, texts, lambda rows: asyncio.to_thread(writer.add, rows)
                )
                await asyncio.to_thread(writer.finish, summary)
            cleanup.pop_all()
        return ReportFile(f"{_file_stem(summary)}.{extension}", MEDIA_TYPES[extension], file, summary)

    async def journal(self) -> AsyncGenerator[str, None]:
        """The whole ledger, for hledger."""
        async with aclosing(hledger_journal(lambda: self._context({}))) as pieces:
            async for piece in pieces:
                yield piece

    async def download_journal(self) -> Download:
        with ExitStack() as cleanup:
            file = cleanup.enter_context(TemporaryFile())
            async with aclosing(self.journal()) as pieces:
                async for piece in pieces:
                    file.write(piece.encode())
            cleanup.pop_all()
        return Download(f"ekbaar_{day_of(self.runtime.now())}.journal", "text/plain", file)

    async def _generate(
        self, report: Report, texts: dict[str, str], write_rows: Callable[[list[Row]], Awaitable[None]]
    ) -> ReportSummary:
        arguments = {each.name: each.parse(texts[each.name]) for each in report.parameters}

        rows: list[Row] = []
        ties, remarks, row_count = [], [], 0
        async with self._context(arguments) as ctx, aclosing(report.read(ctx)) as parts:
            async for part in parts:
                if isinstance(part, Tie):
                    ties.append(part)
                elif isinstance(part, Remark):
                    remarks.append(part)
                else:
                    rows.append(part)
                    row_count += 1
                    if len(rows) == BATCH_ROWS:
                        await write_rows(rows)
                        rows = []
        await write_rows(rows)
        return ReportSummary(
            name=report.name,
            title=report.title,
            arguments=texts,
            made_at=ctx.now,
            columns=report.columns,
            row_count=row_count,
            ties=ties,
            ties_out=all(tie.holds for tie in ties),
            remarks=[each.text for each in remarks],
            omissions=[each.text for each in remarks if each.is_omission],
        )

    @asynccontextmanager
    async def _context(self, arguments: Mapping[str, object]) -> AsyncIterator[ReportContext]:
        async with self._semaphore, self.replica.snapshot(self.database) as connection:
            await connection.execute(_CUSTOM_PLANS)
            yield ReportContext(connection, self.settings, self.vault, self.runtime.now(), arguments)


def _file_stem(summary: ReportSummary) -> str:
    """A CSV file has no room for its tie-out, so a failed one is in the name."""
    words = [summary.name, *(summary.arguments.values() or [str(day_of(summary.made_at))])]
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", "_".join(words))[:120]
    return stem if summary.ties_out else f"{stem}_DOES-NOT-TIE"
