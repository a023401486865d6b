"""Previewing and downloading reports, and locking a month. Each report sets the role that may read it."""

from typing import Any

from litestar import Response
from litestar.response import Stream

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import HEADERS, Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.reports.catalogue import get_report, report_view
from ekbaar.backoffice.reports.month_end import LockRequest
from ekbaar.backoffice.reports.writers import Format
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid
from ekbaar.infra.access.audit_log import record_operator_action
from ekbaar.infra.access.operators import Role

_ROWS_SHOWN = 100


async def show_all(ctx: RequestContext) -> Template:
    return Template("reports.html", reports=ctx.services.reports.catalogue(ctx.operator.role))


async def show(ctx: RequestContext) -> Template | Response[Any]:
    """A report may read a year of rows, so it is generated only when the query has a `format`."""
    reports, role = ctx.services.reports, ctx.operator.role
    report = report_view(get_report(ctx.id), day_of(ctx.services.runtime.now()))
    ctx.operator.require(report.role)
    supplied = {each.name: ctx.query.get(each.name, "") for each in report.parameters}
    preview = None
    try:
        if (wanted := ctx.query.choice("format", ["page", *Format])) == "page":
            preview = await reports.preview(role, report.name, supplied, _ROWS_SHOWN)
        elif wanted:
            download = await reports.download(role, report.name, supplied, Format(wanted))
            note, now = f"Downloaded {download.filename}.", ctx.services.runtime.now()
            await record_operator_action(ctx.services.staff, ctx.operator.actor, now, report.name, note)
            headers = {**HEADERS, "Content-Disposition": f'attachment; filename="{download.filename}"'}
            return Stream(download.chunks(), media_type=download.media_type, headers=headers)
    except Invalid as error:
        ctx.error = error
    return Template("report.html", report=report, preview=preview)


async def lock_month(ctx: RequestContext) -> ActionResult:
    request = build_request(LockRequest, month=ctx.form.required("month"), despite=ctx.form.text("despite"))
    lock = await ctx.services.month_end.lock(ctx.operator.actor, request)
    return ActionResult("/reports", f"The books are locked through {lock.id}.")


ROUTES = [
    action("/month-locks", Role.FINANCE, lock_month, on_error=show_all),
    page("/reports", Role.SUPPORT, show_all),
    page("/reports/{id}", Role.SUPPORT, show),
]
