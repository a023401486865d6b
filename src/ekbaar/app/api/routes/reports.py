"""Reports, and files for other programs."""

from typing import Annotated, Literal

from litestar import Response, get
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import Stream

from ekbaar.app.api.request import ApiRequest, Cursor, OptionalLimit, needs, page_of
from ekbaar.backoffice.reports.catalogue import ReportView
from ekbaar.backoffice.reports.model import Preview
from ekbaar.backoffice.reports.service import Download, ReportFile
from ekbaar.backoffice.reports.writers import MEDIA_TYPES, Format
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope

_UNCACHED = {"Cache-Control": "no-store"}


@get("/reports", opt=needs(Scope.READ))
async def list_reports(
    request: ApiRequest, cursor: Cursor = None, limit: OptionalLimit = None
) -> Page[ReportView]:
    """Those that this key may read, each with its parameters."""
    return page_of(request.services.reports.catalogue(await request.role()), cursor, limit)


@get(
    "/reports/{name:str}",
    opt=needs(Scope.READ),
    also_gives=[MEDIA_TYPES[each] for each in Format],
    checks_own_query=True,
)
async def get_report(
    request: ApiRequest,
    name: FromPath[str],
    form: Annotated[Literal["json", "csv", "xlsx"], QueryParameter(name="format")] = "json",
) -> Response[Preview]:
    """Give the report's own parameters in the query. JSON has the first 1,000 rows, and a file has them all."""
    reports, role = request.services.reports, await request.role()
    given = {key: value for key, value in request.query_params.multi_items() if key != "format"}
    if form == "json":
        return Response(await reports.preview(role, name, given), headers=_UNCACHED)
    return _as_attachment(await reports.download(role, name, given, Format(form)))  # type: ignore[return-value]


@get("/exports/journal", opt=needs(Scope.READ), media_type="text/plain")
async def export_journal(
    request: ApiRequest, form: Annotated[Literal["hledger"], QueryParameter(name="format")] = "hledger"
) -> Stream:
    """The whole ledger."""
    return _as_attachment(await request.services.reports.download_journal())


@get(
    "/exports/{export:str}",
    opt=needs(Scope.READ),
    media_type=MEDIA_TYPES["csv"],
    also_gives=[MEDIA_TYPES["json"], MEDIA_TYPES["xml"]],
)
async def export_file(
    request: ApiRequest,
    export: FromPath[str],
    month: FromQuery[str | None] = None,
    state_code: Annotated[str | None, QueryParameter(name="state")] = None,
    quarter: FromQuery[str | None] = None,
) -> Stream:
    """`gstr8` takes a month and a state, and `tds` a quarter. `gstr1`, `e-invoices` and `tally` take a month."""
    given = {"month": month, "state": state_code, "quarter": quarter}
    supplied = {name: text for name, text in given.items() if text is not None}
    return _as_attachment(await request.services.exports.download(await request.role(), export, supplied))


def _as_attachment(download: Download) -> Stream:
    headers = {"Content-Disposition": f'attachment; filename="{download.filename}"', **_UNCACHED}
    if isinstance(download, ReportFile):
        headers["Ekbaar-Ties-Out"] = "true" if download.summary.ties_out else "false"
    return Stream(download.chunks(), media_type=download.media_type, headers=headers)
