"""Seller orders, which are the lines of carts: listing, delivering and holding them."""

from litestar import delete, get, patch, post
from litestar.params import FromPath, FromQuery, JSONBody

from ekbaar.app.api.request import (
    DEFAULT_LIMIT,
    READ_OWN,
    ApiRequest,
    Cursor,
    FirstDay,
    LastDay,
    Limit,
    needs,
)
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.ledger.statements import Period
from ekbaar.payments.lists import Filters
from ekbaar.payments.requests import DeliveredRequest, HoldRequest, SellerOrderPatch
from ekbaar.payments.views import SellerOrderStatus, SellerOrderView


@get("/seller-orders", opt=READ_OWN)
async def list_seller_orders(
    request: ApiRequest,
    seller_id: FromQuery[str | None] = None,
    order_id: FromQuery[str | None] = None,
    status: FromQuery[SellerOrderStatus | None] = None,
    first: FirstDay = None,
    last: LastDay = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[SellerOrderView]:
    """Newest first. With `status`, a page may be short, or empty, and still have a `next_cursor`."""
    filters = Filters(
        status=status,
        period=Period(first, last),
        seller_id=request.seller_filter(seller_id),
        order_id=order_id,
    )
    async with request.reading() as connection:
        return await request.services.seller_orders.page(connection, filters, cursor, limit)


@get("/seller-orders/{seller_order_id:str}", opt=READ_OWN)
async def get_seller_order(request: ApiRequest, seller_order_id: FromPath[str]) -> SellerOrderView:
    """One line of a cart, with what is left to refund of it."""
    return request.own("seller order", await request.services.seller_orders.get(seller_order_id))


@patch("/seller-orders/{seller_order_id:str}", opt=needs(Scope.PAY))
async def change_seller_order(
    request: ApiRequest, seller_order_id: FromPath[str], data: JSONBody[SellerOrderPatch]
) -> SellerOrderView:
    """Give its date of supply, which decides the month of its TCS. A month that is locked stays as it was."""
    return await request.services.seller_orders.patch(seller_order_id, data)


@post("/seller-orders/{seller_order_id:str}/delivered", opt=needs(Scope.PAY), status_code=200)
async def mark_delivered(
    request: ApiRequest, seller_order_id: FromPath[str], data: JSONBody[DeliveredRequest]
) -> SellerOrderView:
    """Start the return window, at whose end the seller's money is released."""
    return await request.services.seller_orders.deliver(seller_order_id, data)


@delete("/seller-orders/{seller_order_id:str}/delivered", opt=needs(Scope.PAY), status_code=200)
async def undo_delivered(request: ApiRequest, seller_order_id: FromPath[str]) -> SellerOrderView:
    """Take back a delivery, for a mistake or an exchange. The next one starts the return window again."""
    return await request.services.seller_orders.undeliver(seller_order_id)


@post("/seller-orders/{seller_order_id:str}/hold", opt=needs(Scope.PAY), status_code=200)
async def hold_seller_order(
    request: ApiRequest, seller_order_id: FromPath[str], data: JSONBody[HoldRequest]
) -> SellerOrderView:
    """Keep its money from the seller while a return is under way."""
    return await request.services.seller_orders.hold(seller_order_id, data.reason)


@delete("/seller-orders/{seller_order_id:str}/hold", opt=needs(Scope.PAY), status_code=200)
async def end_seller_order_hold(request: ApiRequest, seller_order_id: FromPath[str]) -> SellerOrderView:
    """The return is over. What is left is released once the window has ended."""
    return await request.services.seller_orders.hold(seller_order_id, None)
