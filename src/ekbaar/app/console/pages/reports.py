"""Previewing and downloading reports. Each report sets the role that may read it."""

from typing import Any

from litestar import Response
from litestar.response import Stream

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template, attachment_headers
from ekbaar.app.console.report_tables import report_table
from ekbaar.app.console.routing import page
from ekbaar.backoffice.reports.catalogue import get_report, report_view
from ekbaar.backoffice.reports.writers import Format
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Conflict, Invalid, NotFound
from ekbaar.infra.access.operators import Role

_ROWS_SHOWN = 100
# The list behind each section of a summary.
_LISTS = {
    "morning": {
        "Files": "/recon/files",
        "Not yet settled": "/reports/unsettled?format=page",
        "Due at the bank": "/recon/batches",
        "Open cases": "/cases",
        "Payouts": "/payouts",
        "Cover": "/reports/cover?format=page",
    }
}


@page("/reports", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    return Template("reports.html", reports=ctx.services.reports.catalogue(ctx.operator.role))


@page("/reports/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template | Response[Any]:
    """A report may read a year of rows, so it is generated only when the query has a `format`."""
    reports, role = ctx.services.reports, ctx.operator.role
    report = report_view(get_report(ctx.id), day_of(ctx.now()))
    ctx.operator.require(report.role)
    supplied = {each.name: ctx.query.get(each.name, "") for each in report.parameters}
    preview = None
    try:
        if (wanted := ctx.query.choice("format", ["page", *Format])) == "page":
            preview = await reports.preview(role, report.name, supplied, _ROWS_SHOWN)
        elif wanted:
            download = await reports.download(role, report.name, supplied, Format(wanted))
            await ctx.record_action(ctx.operator.actor, report.name, f"Downloaded {download.filename}.")
            headers = attachment_headers(download.filename)
            return Stream(download.chunks(), media_type=download.media_type, headers=headers)
    except (Invalid, NotFound, Conflict) as error:
        ctx.error = error
    return Template(
        "report.html",
        report=report,
        preview=preview,
        report_table=report_table,
        lists=_LISTS.get(report.name, {}),
    )
