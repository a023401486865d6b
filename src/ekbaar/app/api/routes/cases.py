"""Cases: problems that need a person."""

from typing import Literal

from litestar import get, post
from litestar.params import FromPath, FromQuery, JSONBody

from ekbaar.app.api.request import DEFAULT_LIMIT, ApiRequest, Cursor, Limit, needs
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import Role
from ekbaar.infra.cases import queue
from ekbaar.infra.cases.queue import CaseView, CloseRequest


@get("/cases", opt=needs(Scope.READ))
async def list_cases(
    request: ApiRequest,
    status: FromQuery[Literal["open", "closed", "all"]] = "open",
    kind: FromQuery[str | None] = None,
    checkout_id: FromQuery[str | None] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[CaseView]:
    """Newest first."""
    async with request.reading() as connection:
        page = await queue.list_cases(
            connection, status=status, kind=kind, checkout_id=checkout_id, cursor=cursor, limit=limit
        )
    now = request.services.runtime.now()
    return Page([queue.case_view(case, now) for case in page.items], page.next_cursor)


@get("/cases/{case_id:str}", opt=needs(Scope.READ))
async def get_case(request: ApiRequest, case_id: FromPath[str]) -> CaseView:
    """The case, with both sides' facts."""
    async with request.services.database.connection() as connection:
        return queue.case_view(await queue.get_case(connection, case_id), request.services.runtime.now())


@post("/cases/{case_id:str}/close", opt=needs(Scope.ADMIN, Role.FINANCE), status_code=200)
async def close_case(request: ApiRequest, case_id: FromPath[str], data: JSONBody[CloseRequest]) -> CaseView:
    """Take a case off the queue. This moves no money."""
    now = request.services.runtime.now()
    async with request.services.database.transaction() as connection:
        return queue.case_view(await queue.close_by_hand(connection, case_id, data.note, now), now)
