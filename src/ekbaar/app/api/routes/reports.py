"""Reports, the journal's export and month locks."""

from typing import Annotated, Literal

from litestar import Response, get, post
from litestar.params import FromPath, JSONBody, QueryParameter
from litestar.response import Stream

from ekbaar.app.api.request import ApiRequest, Cursor, OptionalLimit, needs, page_of
from ekbaar.backoffice.reports.catalogue import ReportView
from ekbaar.backoffice.reports.model import Preview
from ekbaar.backoffice.reports.month_end import LockRequest
from ekbaar.backoffice.reports.service import Download, ReportFile
from ekbaar.backoffice.reports.writers import Format
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import Role
from ekbaar.ledger.months import MonthLock, list_locks

_UNCACHED = {"Cache-Control": "no-store"}


@get("/reports", opt=needs(Scope.READ))
async def list_reports(
    request: ApiRequest, cursor: Cursor = None, limit: OptionalLimit = None
) -> Page[ReportView]:
    """Those that this key may read, each with its parameters."""
    return page_of(request.services.reports.catalogue(await _role_of(request)), cursor, limit)


@get(
    "/reports/{name:str}",
    opt=needs(Scope.READ),
    also_gives=[each.media_type for each in Format],
    checks_own_query=True,
)
async def get_report(
    request: ApiRequest,
    name: FromPath[str],
    form: Annotated[Literal["json", "csv", "xlsx"], QueryParameter(name="format")] = "json",
) -> Response[Preview]:
    """Give the report's own parameters in the query. JSON has the first 1,000 rows, and a file has them all."""
    reports, role = request.services.reports, await _role_of(request)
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


@get("/month-locks", opt=needs(Scope.READ))
async def list_month_locks(
    request: ApiRequest, cursor: Cursor = None, limit: OptionalLimit = None
) -> Page[MonthLock]:
    """Newest first."""
    async with request.reading() as connection:
        return page_of(await list_locks(connection), cursor, limit)


@post("/month-locks", opt=needs(Scope.ADMIN, Role.FINANCE), status_code=200)
async def lock_month(request: ApiRequest, data: JSONBody[LockRequest]) -> MonthLock:
    """Lock a month and all before it, for good. Late items then post to the first open month."""
    return await request.services.month_end.lock(request.auth.actor, data)


def _as_attachment(download: Download) -> Stream:
    headers = {"Content-Disposition": f'attachment; filename="{download.filename}"', **_UNCACHED}
    if isinstance(download, ReportFile):
        headers["Ekbaar-Ties-Out"] = "true" if download.summary.ties_out else "false"
    return Stream(download.chunks(), media_type=download.media_type, headers=headers)


async def _role_of(request: ApiRequest) -> Role:
    if request.auth.operator_id:
        return (await request.operator()).role
    return Role.ADMIN if Scope.ADMIN in request.auth.scopes else Role.SUPPORT
