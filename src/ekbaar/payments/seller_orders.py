"""Delivering and holding seller orders."""

from functools import partial

from ekbaar.db.pool import Connection
from ekbaar.ledger.journals import Journal
from ekbaar.payments.desk import Desk, Rule
from ekbaar.payments.records import Cause, SellerOrder
from ekbaar.payments.requests import DeliveredRequest
from ekbaar.payments.rules import releases
from ekbaar.payments.views import SellerOrderView, seller_order_views


class SellerOrders:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    async def deliver(self, order_id: str, request: DeliveredRequest) -> SellerOrderView:
        return await self._change(
            order_id, partial(releases.deliver, order_id=order_id, delivered_at=request.delivered_at)
        )

    async def hold(self, order_id: str, reason: str | None) -> SellerOrderView:
        return await self._change(order_id, partial(releases.hold, order_id=order_id, reason=reason))

    async def release_early(self, connection: Connection, order_id: str) -> list[Journal]:
        rule = partial(releases.release_early, order_id=order_id)
        return (await self._desk.change_within(connection, SellerOrder, order_id, rule))[1]

    async def _change(self, order_id: str, rule: Rule[None]) -> SellerOrderView:
        sale = (await self._desk.change(SellerOrder, order_id, Cause.REQUEST, rule)).sale
        return next(view for view in seller_order_views(sale) if view.id == order_id)
