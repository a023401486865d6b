"""Opening balances, which the API calls moving in."""

from datetime import date
from typing import Annotated, Literal

from litestar import Response, get, post
from litestar.params import FromQuery, QueryParameter

from ekbaar.app.api.request import ANY_FILE, ApiRequest, IdempotencyKey, created, needs
from ekbaar.backoffice.approvals.records import ApprovalView
from ekbaar.backoffice.approvals.requests import Opening
from ekbaar.backoffice.opening_balances.service import opening_accounts
from ekbaar.backoffice.opening_balances.template import csv_template, xlsx_template
from ekbaar.backoffice.spreadsheets.cells import MAX_FILE_BYTES
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import Role


@post("/moving-in", opt=needs(None, Role.FINANCE), takes=[ANY_FILE], request_max_body_size=MAX_FILE_BYTES)
async def move_in(
    request: ApiRequest,
    idempotency_key: IdempotencyKey,
    day: Annotated[date, QueryParameter(description="The balances are as of the start of this day, in IST.")],
    filename: FromQuery[str] = "upload",
    reason: Annotated[str, QueryParameter(min_length=1, max_length=1000)] = "Moving in.",
) -> Response[ApprovalView]:
    """Ask to open the books from a spreadsheet. The body is the file itself, as CSV or XLSX."""
    maker = await request.operator()
    async with request.body_on_disk() as path:
        source_file = await request.services.opening_balances.store(maker, path, filename, day)
    action = Opening(file_id=source_file.id, day=day, reason=reason)
    approval, is_replay = await request.services.approvals.ask(maker, idempotency_key, action)
    return created(approval, is_replay=is_replay)


@get("/moving-in/template", opt=needs(Scope.READ), media_type=ANY_FILE)
async def get_moving_in_template(
    request: ApiRequest, form: Annotated[Literal["csv", "xlsx"], QueryParameter(name="format")] = "xlsx"
) -> Response[bytes]:
    """An empty spreadsheet, with a row for each of this installation's accounts."""
    content = (csv_template if form == "csv" else xlsx_template)(opening_accounts(request.services.settings))
    headers = {"Content-Disposition": f'attachment; filename="moving-in.{form}"'}
    return Response(content, media_type=ANY_FILE, headers=headers)
