"""Every report, for the command line, the API and the console to list."""

from datetime import date

from msgspec import Struct

from ekbaar.backoffice.reports.bank_reconciliation import BANK_RECONCILIATION
from ekbaar.backoffice.reports.cover import COVER
from ekbaar.backoffice.reports.gst_supplies import COMMISSION_INVOICES, GSTR1
from ekbaar.backoffice.reports.gstr8 import GSTR8
from ekbaar.backoffice.reports.model import Report
from ekbaar.backoffice.reports.month_end import MISSING_DETAILS, TAX_DUE
from ekbaar.backoffice.reports.morning import MORNING
from ekbaar.backoffice.reports.sellers import PAYOUT_ADVICE, SELLER_BALANCES, SELLER_STATEMENT
from ekbaar.backoffice.reports.summary_journal import SUMMARY_JOURNAL
from ekbaar.backoffice.reports.tds import TDS, TDS_DEDUCTEES
from ekbaar.backoffice.reports.unsettled import NOT_YET_SETTLED
from ekbaar.backoffice.reports.where_is import WHERE_IS
from ekbaar.core.errors import NotFound
from ekbaar.infra.access.operators import Role

CATALOGUE = (
    MORNING,
    COVER,
    NOT_YET_SETTLED,
    WHERE_IS,
    BANK_RECONCILIATION,
    SELLER_STATEMENT,
    SELLER_BALANCES,
    PAYOUT_ADVICE,
    TAX_DUE,
    TDS,
    TDS_DEDUCTEES,
    GSTR8,
    GSTR1,
    COMMISSION_INVOICES,
    MISSING_DETAILS,
    SUMMARY_JOURNAL,
)


class ParameterView(Struct, frozen=True, kw_only=True):
    name: str
    input_type: str
    about: str
    default: str | None  # None if it is required


class ReportView(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    about: str
    role: Role
    parameters: list[ParameterView]


def get_report(name: str) -> Report:
    for report in CATALOGUE:
        if report.name == name:
            return report
    raise NotFound("report", f"{name}. They are {', '.join(report.name for report in CATALOGUE)}")


def report_view(report: Report, today: date) -> ReportView:
    parameters = [
        ParameterView(
            name=each.name,
            input_type=each.input_type,
            about=each.about,
            default=each.default(today) if each.default else None,
        )
        for each in report.parameters
    ]
    return ReportView(
        name=report.name, title=report.title, about=report.about, role=report.role, parameters=parameters
    )
