"""Fees that the marketplace charges its sellers."""

from litestar import Response, get, post
from litestar.params import FromPath, JSONBody

from ekbaar.app.api.request import (
    ANY_FILE,
    DEFAULT_LIMIT,
    READ_OWN,
    ApiRequest,
    Cursor,
    IdempotencyKey,
    Limit,
    created,
    needs,
)
from ekbaar.backoffice.spreadsheets.cells import MAX_FILE_BYTES
from ekbaar.backoffice.spreadsheets.fees import ImportedFees
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import Role
from ekbaar.payouts import fees
from ekbaar.payouts.fees import NewFee, SellerFeeRequest, SellerFeeView
from ekbaar.sellers.directory import require_seller

_CHARGES = needs(Scope.SELLERS, Role.FINANCE)


@post("/sellers/{seller_id:str}/fees", opt=_CHARGES)
async def charge_fee(
    request: ApiRequest,
    seller_id: FromPath[str],
    idempotency_key: IdempotencyKey,
    data: JSONBody[SellerFeeRequest],
) -> Response[SellerFeeView]:
    """Charge a fee, with GST unless it is a penalty. The next payout takes it."""
    fee, is_replay = await request.services.seller_fees.charge(
        request.auth.actor, request.auth.application, NewFee(idempotency_key, seller_id, data)
    )
    return created(fee, is_replay=is_replay)


@get("/sellers/{seller_id:str}/fees", opt=READ_OWN)
async def list_fees(
    request: ApiRequest, seller_id: FromPath[str], cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[SellerFeeView]:
    """Newest first."""
    async with request.reading() as connection:
        await require_seller(connection, seller_id)
        return await fees.list_fees(connection, seller_id, cursor, limit)


@get("/fees/{fee_id:str}", opt=READ_OWN)
async def get_fee(request: ApiRequest, fee_id: FromPath[str]) -> SellerFeeView:
    """The fee as it now stands."""
    return request.own("fee", await request.services.seller_fees.get(fee_id))


@post("/fees/{fee_id:str}/reverse", opt=_CHARGES, status_code=200)
async def reverse_fee(request: ApiRequest, fee_id: FromPath[str]) -> SellerFeeView:
    """Give the fee back, with its GST. Reversing it again changes nothing."""
    return await request.services.seller_fees.reverse(request.auth.actor, fee_id)


@post("/fee-imports", opt=_CHARGES, takes=[ANY_FILE], request_max_body_size=MAX_FILE_BYTES)
async def import_fees(request: ApiRequest) -> ImportedFees:
    """Charge every fee in a CSV or XLSX file, or none. The body is the file itself."""
    async with request.body_on_disk() as path:
        return await request.services.fee_imports.import_file(request.auth.actor, path)
