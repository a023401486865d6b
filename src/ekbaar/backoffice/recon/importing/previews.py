"""Show an operator how a file is parsed, before any of it is imported."""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.backoffice.recon.importing.service import Imported, Imports, Upload
from ekbaar.backoffice.recon.statements.mapping import ColumnMapping
from ekbaar.backoffice.recon.statements.model import Statement
from ekbaar.backoffice.recon.statements.read import read_statement
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.runtime import Runtime, first_id_at
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Database
from ekbaar.providers.interface.settlements import SettlementLine
from ekbaar.providers.settlement_reports import detect_report_provider, read_report

# The file is held in one row, so any server can take the next request. The command line imports larger files.
MAX_PREVIEW_BYTES = 25 * 2**20
_RETENTION = timedelta(days=1)
_LINES_SHOWN = 50


class StatementPreview(Struct, frozen=True):
    account: str
    statement: Statement  # with only its first lines


class ReportPreview(Struct, frozen=True):
    provider: str
    batch_count: int
    line_count: int
    gross_paise: int
    fees_paise: int  # with their GST
    lines: list[SettlementLine]  # the first


@dataclass(frozen=True, slots=True)
class Previews:
    database: Database
    runtime: Runtime
    vault: Vault
    imports: Imports

    async def add(self, name: str, content: bytes) -> str:
        if len(content) > MAX_PREVIEW_BYTES:
            raise Invalid("file", f"is over {MAX_PREVIEW_BYTES // 2**20} MB. Use `ekbaar recon import`")
        preview_id = self.runtime.new_id("upl")
        encrypted = await asyncio.to_thread(self.vault.encrypt, b64encode(content).decode())
        async with self.database.connection() as connection:
            stale = first_id_at("upl", self.runtime.now() - _RETENTION)
            await connection.execute("DELETE FROM previews WHERE id < $1", stale)
            await connection.execute("INSERT INTO previews VALUES ($1, $2, $3)", preview_id, name, encrypted)
        return preview_id

    async def read(
        self, preview_id: str, account: str | None, mapping: ColumnMapping
    ) -> StatementPreview | ReportPreview:
        async with self._on_disk(preview_id) as (_, path):
            if provider := await asyncio.to_thread(detect_report_provider, path):
                await self.imports.check_report(path, provider)
                return await asyncio.to_thread(_preview_report, provider, path)
            statement = await asyncio.to_thread(read_statement, path, mapping)
            account, notes = await self.imports.check_statement(path, statement, account)
        lines = list(islice(statement.lines, _LINES_SHOWN))
        return StatementPreview(account, replace(statement, lines=lines, notes=tuple(notes)))

    async def import_file(
        self, preview_id: str, actor: str, account: str | None, mapping: ColumnMapping
    ) -> Imported:
        async with self._on_disk(preview_id) as (name, path):
            imported = await self.imports.import_file(Upload(path, name, actor, account, mapping))
        await self.database.execute("DELETE FROM previews WHERE id = $1", preview_id)
        return imported

    @asynccontextmanager
    async def _on_disk(self, preview_id: str) -> AsyncIterator[tuple[str, Path]]:
        async with self.database.connection() as connection:
            row = await connection.fetchrow(
                "SELECT name, encrypted_content FROM previews WHERE id = $1", preview_id
            )
        if row is None:
            raise NotFound("file waiting to be imported as", preview_id)
        with NamedTemporaryFile() as file:
            file.write(b64decode(await asyncio.to_thread(self.vault.decrypt, row["encrypted_content"])))
            file.flush()
            yield row["name"], Path(file.name)


def _preview_report(provider: str, path: Path) -> ReportPreview:
    batches: set[str] = set()
    first: list[SettlementLine] = []
    count = gross_paise = fees_paise = 0
    for line in read_report(provider, path):
        if isinstance(line, SettlementLine):
            batches.add(line.batch_id)
            count += 1
            gross_paise += line.amount_paise
            fees_paise += line.fee_paise + line.gst_paise
            if count <= _LINES_SHOWN:
                first.append(line)
    return ReportPreview(provider, len(batches), count, gross_paise, fees_paise, first)
