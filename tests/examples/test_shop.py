"""The example shop, against a whole stack."""

import asyncio
from dataclasses import dataclass

import aiohttp
import pytest

from examples.shop.client import ApiError, Ekbaar
from examples.shop.orders import Product, Shop, Status
from examples.shop.server import running_shop
from tests.market import MINUTE, NOTIFIER, Market


@dataclass
class Visit:
    """There is one shawl in stock."""

    market: Market
    url: str
    shop: Shop

    async def post(self, path, **options):
        async with self.market.session.post(self.url + path, allow_redirects=False, **options) as reply:
            return reply

    async def buy(self, order_id):
        return await self.post("/buy", data={"order_id": order_id, "sku": "shawl"})

    async def start_paying(self, order_id):
        assert (await self.buy(order_id)).status == 303
        [checkout] = (await self.market.get(f"/checkouts?order_id={order_id}"))["items"]
        return await self.market.pay(checkout)

    async def event(self, event_type):
        [event] = (await self.market.get(f"/events?type={event_type}"))["items"]
        return event

    def status_and_stock(self, order_id):
        return self.shop.orders[order_id].status, self.shop.products["shawl"].in_stock


@pytest.fixture
async def visit(open_market):
    market = await open_market(checkout_lifetime_seconds=MINUTE, notifier=NOTIFIER)
    ekbaar = Ekbaar(market.session, market.addresses.api_url, market.addresses.api_key)
    async with running_shop(ekbaar, market.addresses.sandbox_url, 0) as running:
        yield Visit(market, *running)


async def test_buying_reserves_once_and_only_a_signed_success_confirms(visit):
    taps = await asyncio.gather(visit.buy("OD-1"), visit.buy("OD-1"))
    payment = await visit.start_paying("OD-1")
    assert {tap.headers["Location"] for tap in taps} == {(await visit.market.checkout_of(payment))["pay_url"]}
    assert (await visit.buy("OD-2")).status == 409

    unsigned = {"id": "evt_1", "type": "payment.succeeded", "data": payment}
    assert (await visit.post("/events", json=unsigned)).status == 400
    assert visit.status_and_stock("OD-1") == (Status.RESERVED, 0)
    await visit.market.finish(payment)
    assert visit.status_and_stock("OD-1") == (Status.CONFIRMED, 0)


async def test_expiry_releases_and_a_late_payment_is_accepted_if_stock_is_left(visit):
    payment = await visit.start_paying("OD-1")
    await visit.market.wait(MINUTE)
    assert visit.status_and_stock("OD-1") == (Status.RELEASED, 1)
    assert (await visit.market.finish(payment))["status"] == "SUCCEEDED"
    assert visit.status_and_stock("OD-1") == (Status.CONFIRMED, 0)


async def test_a_late_payment_is_declined_if_stock_is_gone_and_repeats_change_nothing(visit):
    market, payment = visit.market, await visit.start_paying("OD-1")
    await market.wait(MINUTE)
    await visit.buy("OD-2")
    assert (await market.finish(payment))["refunded_paise"] == 2_142_00
    assert visit.status_and_stock("OD-1") == (Status.RELEASED, 0)

    # With stock again, handling `payment.late` afresh would try to accept it.
    visit.shop.products["shawl"].in_stock = 1
    moves = []
    visit.shop.orders["OD-1"].move_to = moves.append
    first = await visit.event("checkout.expired")
    for subscriber in (await market.get("/subscribers"))["items"]:
        replay = await market.post(f"/subscribers/{subscriber['id']}/replay", {"from_event_id": first["id"]})
        assert replay["queued"] > 0
        await market.wait()
        assert (await market.get(f"/subscribers/{subscriber['id']}/deliveries?waiting=true"))["items"] == []
    assert moves == []
    (text,) = await market.texts()
    assert text.startswith("We have refunded Rs 2,142.00 for your order OD-1.")


async def test_an_sms_outage_delays_nothing_else(visit):
    await visit.post("/sms", data={"state": "down"})
    await visit.market.finish(await visit.start_paying("OD-1"))
    assert (visit.status_and_stock("OD-1"), await visit.market.texts()) == ((Status.CONFIRMED, 0), [])

    await visit.post("/sms", data={"state": "up"})
    await visit.market.wait(MINUTE)
    async with visit.market.session.get(visit.url) as page:
        assert "We have received Rs 2,142.00 for your order OD-1." in await page.text()


async def test_the_carts_lines_and_the_buyers_language_reach_ekbaar(visit):
    bought = await visit.post("/buy?lang=hi", data={"order_id": "OD-1", "sku": "shawl"})
    async with visit.market.session.get(bought.headers["Location"]) as page:
        assert "भुगतान का तरीका चुनें" in await page.text()
    payment = await visit.market.finish(await visit.start_paying("OD-1"))
    assert [line["description"] for line in payment["seller_orders"]] == ["Handwoven shawl", "Shipping"]
    assert (await visit.market.texts())[0].startswith("हमें Rs 2,142.00 मिल गए हैं।")


class Flaky:
    """An Ekbaar whose every other call does its work and loses its reply."""

    def __init__(self):
        self.paths = []

    async def call(self, method, path, body=None):
        self.paths.append(path)
        if len(self.paths) % 2:
            raise aiohttp.ServerDisconnectedError
        if path.endswith("/accept"):
            raise ApiError({"code": "checkout_paid", "detail": "The checkout is already paid."})
        return {"pay_url": "http://127.0.0.1/pay"}


async def test_stock_stays_right_through_lost_replies_and_events_out_of_order():
    shawl = Product("Shawl", "looms", 100_00, 100_00, in_stock=1)
    shop = Shop(Flaky(), {"shawl": shawl}, "http://127.0.0.1/")
    with pytest.raises(aiohttp.ClientError):
        await shop.buy("OD-1", "shawl", "en")
    assert shawl.in_stock == 1
    await shop.buy("OD-1", "shawl", "en")

    def handle(event_type):
        data = {"id": "pmt_1", "order_id": "OD-1", "decide_by": "2026-01-01T00:00:00Z"}
        return shop.handle({"id": event_type, "type": event_type, "data": data})

    with pytest.raises(aiohttp.ClientError):
        await handle("payment.late")
    for event_type in ("checkout.expired", "payment.late", "payment.succeeded"):
        await handle(event_type)
        assert shawl.in_stock == 0
    assert shop.orders["OD-1"].status is Status.CONFIRMED
