"""The files that go to a portal, to the accountant's TDS software or to Tally."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from ekbaar.backoffice.invoices.issuing import InvoiceIssuer
from ekbaar.backoffice.month_end.locking import MonthNotOver
from ekbaar.backoffice.reports.gst_supplies import MonthOutdated, require_invoiced
from ekbaar.backoffice.reports.gstr1 import E_INVOICES, GSTR1_JSON
from ekbaar.backoffice.reports.gstr8 import GSTR8_JSON
from ekbaar.backoffice.reports.parameters import MONTH, QUARTER
from ekbaar.backoffice.reports.portal_json import require_company
from ekbaar.backoffice.reports.service import ReportFile, ReportService
from ekbaar.backoffice.reports.tally import TALLY
from ekbaar.backoffice.reports.tds import TDS_DEDUCTEES, months_of
from ekbaar.core.errors import NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.access.operators import Role
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.ledger.months import find_covering_lock
from ekbaar.tax.dues import is_outdated
from ekbaar.tax.true_up import bring_months_up_to_date, open_month

# Each with the end of its file's name.
EXPORTS = {
    "gstr8": (GSTR8_JSON, "json"),
    "gstr1": (GSTR1_JSON, "json"),
    "e-invoices": (E_INVOICES, "json"),
    "tds": (TDS_DEDUCTEES, "csv"),
    "tally": (TALLY, "xml"),
}


@dataclass(frozen=True, slots=True)
class Exports:
    database: Database  # a bulk pool
    runtime: Runtime
    settings: Settings
    reports: ReportService
    invoices: InvoiceIssuer

    async def download(self, role: Role, name: str, supplied: Mapping[str, str]) -> ReportFile:
        if name not in EXPORTS:
            raise NotFound("export", f"{name}. They are journal, {', '.join(EXPORTS)}")
        report, extension = EXPORTS[name]
        texts = self.reports.check(role, report, supplied)
        month = (
            MONTH.parse(texts["month"])
            if "month" in texts
            else months_of(QUARTER.parse(texts["quarter"]))[-1]
        )
        async with self.database.connection() as connection:
            is_locked = await find_covering_lock(connection, month) is not None
        if report is GSTR8_JSON:
            await self._require_trued_up(month, is_locked)
        if report is GSTR1_JSON:
            await self._end_invoicing(month)
        file = await self.reports.write(report, texts, extension)
        if is_locked:
            gaps = ["It does not tie to the ledger."] * (not file.summary.ties_out) + file.summary.omissions
            async with self.database.connection() as connection:
                await self._note(connection, month, name, texts.get("state", ""), gaps)
        return file

    async def _require_trued_up(self, month: date, is_locked: bool) -> None:
        if month >= open_month(self.runtime.now()):
            raise MonthNotOver(f"{month:%Y-%m} has not ended, so its TCS is not yet what the portal accepts.")
        if not is_locked:
            await bring_months_up_to_date(self.database, self.runtime)
        async with self.database.connection() as connection:
            if await is_outdated(connection, month):
                raise MonthOutdated(month)

    async def _end_invoicing(self, month: date) -> None:
        """From now on no invoice is dated in the month, so that the file is whole and never changes."""
        require_company(self.settings)
        async with self.database.connection() as connection:
            await require_invoiced(connection, month)
        await self.invoices.issue()
        async with self.database.transaction() as connection:
            await advisory_lock(connection, "invoices")
            await self._note(connection, month, "gstr1", "", ["It was begun, and not finished."])

    async def _note(
        self, connection: Connection, month: date, name: str, state: str, gaps: list[str]
    ) -> None:
        await connection.execute(
            "INSERT INTO exported_returns VALUES ($1, $2, $3, $4, $5) "
            "ON CONFLICT (month, name, state) DO UPDATE SET exported_at = $4, omissions = $5",
            month,
            name,
            state,
            self.runtime.now(),
            gaps,
        )
