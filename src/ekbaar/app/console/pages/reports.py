"""Reports, to look at and to download. Each says which role may read it."""

from typing import Any

from litestar import Response
from litestar.response import Stream

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import HEADERS, Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.reports.catalogue import report_named, report_view
from ekbaar.backoffice.reports.month_end import LockRequest
from ekbaar.backoffice.reports.writers import Format
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid
from ekbaar.infra.access.audit_log import record_operator_action
from ekbaar.infra.access.operators import Role

_ROWS_SHOWN = 100


async def show_all(visit: RequestContext) -> Template:
    return Template("reports.html", reports=visit.services.reports.catalogue(visit.operator.role))


async def show(visit: RequestContext) -> Template | Response[Any]:
    """A report may read a year of rows, so none is made until a button asks for it."""
    reports, role = visit.services.reports, visit.operator.role
    report = report_view(report_named(visit.id), day_of(visit.services.runtime.now()))
    visit.operator.require(report.role)
    given = {each.name: visit.query.get(each.name, "") for each in report.parameters}
    preview = None
    try:
        if (wanted := visit.query.choice("format", ["page", *Format])) == "page":
            preview = await reports.preview(role, report.name, given, _ROWS_SHOWN)
        elif wanted:
            download = await reports.download(role, report.name, given, Format(wanted))
            deed, now = f"Downloaded {download.filename}.", visit.services.runtime.now()
            await record_operator_action(visit.services.staff, visit.operator.actor, now, report.name, deed)
            headers = {**HEADERS, "Content-Disposition": f'attachment; filename="{download.filename}"'}
            return Stream(download.chunks(), media_type=download.media_type, headers=headers)
    except Invalid as refusal:
        visit.refusal = refusal
    return Template("report.html", report=report, preview=preview)


async def lock_month(visit: RequestContext) -> Done:
    request = build_request(
        LockRequest, month=visit.form.required("month"), despite=visit.form.text("despite")
    )
    lock = await visit.services.month_end.lock(visit.operator.actor, request)
    return Done("/reports", f"The books are locked through {lock.id}.")


ROUTES = [
    action("/month-locks", Role.FINANCE, lock_month, again=show_all),
    page("/reports", Role.SUPPORT, show_all),
    page("/reports/{id}", Role.SUPPORT, show),
]
