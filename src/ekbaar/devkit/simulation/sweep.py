"""The end of a run: one last sale and payout for each seller, so that all that it has earned or owed is on a payout."""

import asyncio
from collections.abc import Sequence

from ekbaar.core.money import MAX_AMOUNT_PAISE
from ekbaar.devkit.oracle.observations import Item, Seller
from ekbaar.devkit.simulation.carts import plain_item
from ekbaar.devkit.simulation.environment import HOUR, UnexpectedReply
from ekbaar.devkit.simulation.marketplace import Marketplace

_LINES_IN_A_CART = 20
# Above any seller's minimum, after commission, tax and the year's TDS.
_SALE_PAISE = 20_000_00
# Than any run so far, even after a month with no payout, so that the last run waits for a checker.
_FAR_LARGER = 50
_EVERY_DAY = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


async def sweep(marketplace: Marketplace, sellers: Sequence[Seller]) -> None:
    client = marketplace.client

    async def last_sale(seller: Seller) -> Item:
        if seller.terms.weekdays:
            seller.terms.weekdays_until = client.now()
            terms = {"weekdays": _EVERY_DAY}
            await marketplace.approvers.approve("payout_terms", seller_id=seller.id, payout_terms=terms)
        debt_paise = max(-(await client.get(f"/sellers/{seller.id}/balance"))["payable_paise"], 0)
        return plain_item(seller, _SALE_PAISE + 2 * debt_paise, return_window_days=0)

    async def sell(items: list[Item]) -> None:
        if (order := await marketplace.shop.sell(items)) is None:
            raise UnexpectedReply("With no fault in force, an order could not be paid for.")
        await marketplace.shop.deliver(order)

    items = [await last_sale(each) for each in sellers]
    largest_paise = max(each["amount_paise"] for each in await client.list_all("/payout-runs?"))
    items.append(
        plain_item(sellers[0], min(_SALE_PAISE + _FAR_LARGER * largest_paise, MAX_AMOUNT_PAISE // 2), 0)
    )
    await asyncio.gather(
        *(sell(items[start : start + _LINES_IN_A_CART]) for start in range(0, len(items), _LINES_IN_A_CART))
    )
    for _ in range(
        2
    ):  # A provider may have been told to fail its next few transfers, however long they are in coming.
        await marketplace.run_payouts()
        await client.wait(HOUR)
        await marketplace.channel.work()
        await marketplace.channel.finish_pending()
        await client.wait(HOUR)
