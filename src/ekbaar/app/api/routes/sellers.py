"""Sellers and their balances."""

from typing import Annotated

from litestar import get, put
from litestar.params import FromPath, JSONBody, PathParameter

from ekbaar.app.api.request import DEFAULT_LIMIT, ApiRequest, Cursor, Limit, needs
from ekbaar.core.fields import SELLER_ID
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.payouts.bank_accounts import BankAccountRequest
from ekbaar.payouts.records import BankAccountView
from ekbaar.payouts.service import SellerBalance
from ekbaar.sellers.records import SellerRequest, SellerView

NewSellerId = Annotated[str, PathParameter(pattern=SELLER_ID.pattern, description=SELLER_ID.description)]


@put("/sellers/{seller_id:str}", opt=needs(Scope.SELLERS))
async def put_seller(
    request: ApiRequest, seller_id: NewSellerId, data: JSONBody[SellerRequest]
) -> SellerView:
    """Add a seller or replace its details. They apply to checkouts opened from now on."""
    return await request.services.sellers.put(request.auth.actor, seller_id, data)


@get("/sellers", opt=needs(Scope.READ))
async def list_sellers(
    request: ApiRequest, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[SellerView]:
    """In falling order of id."""
    async with request.reading() as connection:
        return await request.services.sellers.page(connection, cursor, limit)


@get("/sellers/{seller_id:str}", opt=needs(Scope.READ))
async def get_seller(request: ApiRequest, seller_id: FromPath[str]) -> SellerView:
    """The seller, with its PAN masked."""
    return await request.services.sellers.get(seller_id)


@get("/sellers/{seller_id:str}/balance", opt=needs(Scope.READ))
async def get_seller_balance(request: ApiRequest, seller_id: FromPath[str]) -> SellerBalance:
    """What we owe the seller, at each stage."""
    await request.services.sellers.require(seller_id)
    return await request.services.payouts.balance(seller_id)


@put("/sellers/{seller_id:str}/bank-account", opt=needs(Scope.SELLERS))
async def put_bank_account(
    request: ApiRequest, seller_id: FromPath[str], data: JSONBody[BankAccountRequest]
) -> BankAccountView:
    """Give the account to pay. It is verified by penny drop, and a change holds payouts for 24 hours."""
    return await request.services.bank_accounts.put(request.auth.actor, seller_id, data)


@get("/sellers/{seller_id:str}/bank-account", opt=needs(Scope.READ))
async def get_bank_account(request: ApiRequest, seller_id: FromPath[str]) -> BankAccountView:
    """The seller's present account, masked."""
    return await request.services.bank_accounts.get(seller_id)
