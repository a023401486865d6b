"""Delivering, holding and releasing seller orders."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import Journal
from ekbaar.payments import lists
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Cause, SellerOrder
from ekbaar.payments.requests import DeliveredRequest, SellerOrderPatch
from ekbaar.payments.rules import lines, releases
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.payments.views import SellerOrderView, seller_order_views

# As many as the timers work on, so that buyers' calls still find room in a batch.
_ORDERS_AT_ONCE = 256


@dataclass(frozen=True)
class SellerOrders:
    unit_of_work: CheckoutUnitOfWork

    async def deliver(self, order_id: str, request: DeliveredRequest) -> SellerOrderView:
        delivered = await self.unit_of_work.apply(
            SellerOrder, order_id, Cause.REQUEST, releases.deliver, request.delivered_at
        )
        return _view(delivered.aggregate, order_id)

    async def undeliver(self, order_id: str) -> SellerOrderView:
        undone = await self.unit_of_work.apply(SellerOrder, order_id, Cause.REQUEST, releases.undeliver)
        return _view(undone.aggregate, order_id)

    async def patch(self, order_id: str, patch: SellerOrderPatch) -> SellerOrderView:
        changed = await self.unit_of_work.apply(
            SellerOrder, order_id, Cause.REQUEST, lines.set_date_of_supply, patch.supplied_on
        )
        return _view(changed.aggregate, order_id)

    async def get(self, order_id: str) -> SellerOrderView:
        return _view(await self.unit_of_work.read(SellerOrder, order_id), order_id)

    async def page(
        self, connection: Connection, filters: lists.Filters, cursor: str | None, limit: int
    ) -> Page[SellerOrderView]:
        found = await lists.page(connection, SellerOrder, filters, cursor, limit)
        aggregates = {each.checkout.id: each for each, _ in found.items}
        views = {view.id: view for each in aggregates.values() for view in seller_order_views(each)}
        return Page([views[order.id] for _, order in found.items], found.next_cursor)

    async def hold(self, order_id: str, reason: str | None) -> SellerOrderView:
        held = await self.unit_of_work.apply(SellerOrder, order_id, Cause.REQUEST, releases.hold, reason)
        return _view(held.aggregate, order_id)

    async def set_unsettled_cases(self, changes: Sequence[tuple[str, str | None, str | None]]) -> None:
        """Each is an order's id, the `not_settled` case that withholds it, and the one that should."""
        for start in range(0, len(changes), _ORDERS_AT_ONCE):
            applying = [
                self.unit_of_work.apply(
                    SellerOrder, order_id, Cause.TIMER, releases.set_unsettled_case, old, new
                )
                for order_id, old, new in changes[start : start + _ORDERS_AT_ONCE]
            ]
            await asyncio.gather(*applying)

    async def release_early(self, connection: Connection, order_id: str) -> tuple[str | None, list[Journal]]:
        """Returns the `not_settled` case that withheld it, if one did, and the journals."""
        return await self.unit_of_work.apply_within(connection, SellerOrder, order_id, releases.release_early)


def _view(aggregate: CheckoutAggregate, order_id: str) -> SellerOrderView:
    for view in seller_order_views(aggregate):
        if view.id == order_id:
            return view
    raise NotFound("seller order", order_id)
