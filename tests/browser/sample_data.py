"""A few days of trade that leave something on every page of the console, with markup wherever a user's text goes."""

import re
from dataclasses import dataclass

from tests.backoffice.recon.conftest import Finance
from tests.market import order

MARKUP = '<img src=x onerror="alert(1)"><b>&amp;'


@dataclass
class Trade:
    finance: Finance
    payment: dict  # settled, at the bank, and paid out
    subscriber: dict


async def trade(open_market, open_receiver):
    market = await open_market(only="razorpay", taxed=True, return_window_days=1)
    finance = Finance(market)
    await finance.begin()
    subscriber = await market.post("/subscribers", {"name": MARKUP, "url": (await open_receiver()).url})
    await market.add_seller("odd", name=MARKUP)
    await market.add_bank_account("silks")
    payment = await market.delivered(order("silks", 1_23_456_00), order("odd", 544_00))
    disputed = await market.paid(order("wool", 900_00), order_id=MARKUP)
    await market.refund(disputed, 100_00, reason=MARKUP)
    await market.control("disputes", reference=disputed["id"], status="open", amount_paise=50_00)
    await market.finish(await market.pay(), "returned")
    await market.post("/payouts/pause", {"seller_id": "odd", "reason": MARKUP})
    await finance.plant("razorpay", "unknown_payment", amount_paise=77_00)
    await finance.pass_working_days(3)
    await market.control("bank/lines", amount_paise=4321_00, direction="credit", narration=MARKUP)
    await market.skip(86400)
    return market, Trade(finance, await market.reload(payment), subscriber)


def link_pattern(link):
    """A link without its ids, so that links to the same kind of page with the same filters are equal."""
    path, _, query = link.partition("?")
    path = re.sub(r"_[0-9A-Za-z]{12,}|[0-9]+", "", path)
    return path, tuple(re.findall(r"(?:^|&)(\w+)=(?:([A-Za-z_]+)(?=&|$))?", query))
