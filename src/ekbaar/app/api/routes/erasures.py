"""Erasing a buyer's contacts on request."""

from litestar import get, post
from litestar.params import FromPath, JSONBody

from ekbaar.app.api.request import DEFAULT_LIMIT, ApiRequest, Cursor, Limit, needs
from ekbaar.backoffice.retention.erasures import ErasureRequest, ErasureView
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import Role


@post("/erasures", opt=needs(Scope.ADMIN, Role.ADMIN), status_code=202)
async def erase_buyer(request: ApiRequest, data: JSONBody[ErasureRequest]) -> ErasureView:
    """A worker does it, and it cannot be undone. Asking twice does no harm."""
    return await request.services.erasures.create(request.auth.actor, data)


@get("/erasures", opt=needs(Scope.READ))
async def list_erasures(
    request: ApiRequest, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[ErasureView]:
    """Newest first. None says whom it was for."""
    async with request.reading() as connection:
        return await request.services.erasures.page(connection, cursor, limit)


@get("/erasures/{erasure_id:str}", opt=needs(Scope.READ))
async def get_erasure(request: ApiRequest, erasure_id: FromPath[str]) -> ErasureView:
    """How far it has got."""
    return await request.services.erasures.get(erasure_id)
