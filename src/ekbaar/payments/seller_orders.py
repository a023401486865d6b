"""Delivering and holding seller orders."""

import asyncio
from collections.abc import Sequence
from functools import partial

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import Journal
from ekbaar.payments.records import Cause, SellerOrder
from ekbaar.payments.requests import DeliveredRequest
from ekbaar.payments.rules import releases
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork, Rule
from ekbaar.payments.views import SellerOrderView, seller_order_views

# As many as the timers work on, so that buyers' calls still find room in a batch.
_ORDERS_AT_ONCE = 256


class SellerOrders:
    def __init__(self, unit_of_work: CheckoutUnitOfWork) -> None:
        self._unit_of_work = unit_of_work

    async def deliver(self, order_id: str, request: DeliveredRequest) -> SellerOrderView:
        return await self._change(
            order_id, partial(releases.deliver, order_id=order_id, delivered_at=request.delivered_at)
        )

    async def hold(self, order_id: str, reason: str | None) -> SellerOrderView:
        return await self._change(order_id, partial(releases.hold, order_id=order_id, reason=reason))

    async def set_unsettled_cases(self, changes: Sequence[tuple[str, str | None, str | None]]) -> None:
        """Each is an order's id, the `not_settled` case that withholds it, and the one that should."""

        async def change(order_id: str, old_id: str | None, new_id: str | None) -> None:
            rule = partial(releases.set_unsettled_case, order_id=order_id, old_id=old_id, new_id=new_id)
            await self._unit_of_work.change(SellerOrder, order_id, Cause.TIMER, rule)

        for start in range(0, len(changes), _ORDERS_AT_ONCE):
            await asyncio.gather(*(change(*each) for each in changes[start : start + _ORDERS_AT_ONCE]))

    async def release_early(self, connection: Connection, order_id: str) -> tuple[str | None, list[Journal]]:
        """With the `not_settled` case that withheld it, if one did."""
        rule = partial(releases.release_early, order_id=order_id)
        return await self._unit_of_work.change_within(connection, SellerOrder, order_id, rule)

    async def _change(self, order_id: str, rule: Rule[None]) -> SellerOrderView:
        aggregate = (await self._unit_of_work.change(SellerOrder, order_id, Cause.REQUEST, rule)).aggregate
        return next(view for view in seller_order_views(aggregate) if view.id == order_id)
