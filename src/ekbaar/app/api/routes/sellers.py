"""Sellers, their balances and their statements."""

from typing import Annotated

from litestar import get, patch, post, put
from litestar.params import FromPath, JSONBody, PathParameter

from ekbaar.app.api.request import (
    ANY_FILE,
    DEFAULT_LIMIT,
    READ_OWN,
    ApiRequest,
    Cursor,
    FirstDay,
    LastDay,
    Limit,
    needs,
)
from ekbaar.backoffice.queries.seller_statements import SellerStatementLine, statement_page
from ekbaar.backoffice.spreadsheets.cells import MAX_FILE_BYTES
from ekbaar.backoffice.spreadsheets.sellers import ImportedSellers
from ekbaar.core.fields import SELLER_ID
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.ledger.statements import Period
from ekbaar.payouts.bank_accounts import BankAccountRequest
from ekbaar.payouts.records import BankAccountView
from ekbaar.payouts.service import SellerBalance
from ekbaar.sellers.directory import require_seller
from ekbaar.sellers.records import SellerPatch, SellerRequest, SellerView

NewSellerId = Annotated[str, PathParameter(pattern=SELLER_ID.pattern, description=SELLER_ID.description)]


@put("/sellers/{seller_id:str}", opt=needs(Scope.SELLERS))
async def put_seller(
    request: ApiRequest, seller_id: NewSellerId, data: JSONBody[SellerRequest]
) -> SellerView:
    """Add a seller or replace its details. They apply to checkouts opened from now on."""
    return await request.services.sellers.put(request.auth.actor, seller_id, data)


@patch("/sellers/{seller_id:str}", opt=needs(Scope.SELLERS))
async def patch_seller(
    request: ApiRequest, seller_id: FromPath[str], data: JSONBody[SellerPatch]
) -> SellerView:
    """Change only the details or terms that are given."""
    return await request.services.sellers.patch(request.auth.actor, seller_id, data)


@post("/seller-imports", opt=needs(Scope.SELLERS), takes=[ANY_FILE], request_max_body_size=MAX_FILE_BYTES)
async def import_sellers(request: ApiRequest) -> ImportedSellers:
    """Add or update every seller in a CSV or XLSX file, or none. The body is the file itself."""
    async with request.body_on_disk() as path:
        return await request.services.seller_imports.import_file(request.auth.actor, path)


@get("/sellers", opt=READ_OWN)
async def list_sellers(
    request: ApiRequest, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[SellerView]:
    """In falling order of id."""
    if request.auth.seller_id:
        return Page([await request.services.sellers.get(request.auth.seller_id)], None)
    async with request.reading() as connection:
        return await request.services.sellers.page(connection, cursor, limit)


@get("/sellers/{seller_id:str}", opt=READ_OWN)
async def get_seller(request: ApiRequest, seller_id: FromPath[str]) -> SellerView:
    """The seller, with its PAN masked."""
    return await request.services.sellers.get(seller_id)


@get("/sellers/{seller_id:str}/balance", opt=READ_OWN)
async def get_seller_balance(request: ApiRequest, seller_id: FromPath[str]) -> SellerBalance:
    """What we owe the seller, at each stage."""
    await request.services.sellers.require(seller_id)
    return await request.services.payouts.balance(seller_id)


@get("/sellers/{seller_id:str}/statement", opt=READ_OWN)
async def get_seller_statement(
    request: ApiRequest,
    seller_id: FromPath[str],
    first: FirstDay = None,
    last: LastDay = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[SellerStatementLine]:
    """Its sales, refunds, fees, tax and payouts, oldest first, each with all that it is owed afterwards."""
    async with request.services.reads.snapshot_by_key() as connection:
        await require_seller(connection, seller_id)
        return await statement_page(connection, seller_id, Period(first, last), cursor, limit)


@put("/sellers/{seller_id:str}/bank-account", opt=needs(Scope.SELLERS))
async def put_bank_account(
    request: ApiRequest, seller_id: FromPath[str], data: JSONBody[BankAccountRequest]
) -> BankAccountView:
    """Give the account to pay. It is verified by penny drop, and a change holds payouts for 24 hours."""
    return await request.services.bank_accounts.put(request.auth.actor, seller_id, data)


@get("/sellers/{seller_id:str}/bank-account", opt=READ_OWN)
async def get_bank_account(request: ApiRequest, seller_id: FromPath[str]) -> BankAccountView:
    """The seller's present account, masked."""
    return await request.services.bank_accounts.get(seller_id)
