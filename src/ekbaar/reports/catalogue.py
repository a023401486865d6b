"""Every report, for the command line, the API and the console to list."""

from datetime import date

from msgspec import Struct

from ekbaar.access.operators import Role
from ekbaar.core.errors import NotFound
from ekbaar.reports.cover import COVER
from ekbaar.reports.morning import MORNING
from ekbaar.reports.shape import Report

CATALOGUE = (MORNING, COVER)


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


def report_named(name: str) -> Report:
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
