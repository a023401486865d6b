"""Filtered lists, and keys that see one seller."""

import re
from itertools import product

from ekbaar.infra.access.keys import Scope
from ekbaar.payments import lists
from ekbaar.payments.views import SellerOrderStatus
from tests.app.api.test_unknown_input import HANDLERS
from tests.market import DAY, bearer, order

BOTH = (order("silks", 100_00), order("wool", 200_00))


async def trade(market):
    """Two days apart, and with a seller order in every status."""
    await market.start_in_may()
    await market.delivered(*BOTH, order("silks", 50_00, return_window_days=0))
    await market.finish(await market.pay(await market.checkout(BOTH[1])), "failure")
    await market.skip(2 * DAY)
    payment = await market.paid(*BOTH, order("wool", 0), fees=[{"kind": "delivery", "amount_paise": 10_00}])
    silks, wool, _ = await market.lines_of(payment)
    await market.refund(payment, 100_00, seller_order_id=silks["id"])
    await market.refund(payment, 20_00, seller_order_id=wool["id"])
    await market.post(f"/seller-orders/{wool['id']}/hold", {})
    await market.pay(await market.checkout(BOTH[0]))
    await market.wait()
    return payment


async def test_every_mix_of_filters_gives_what_filtering_the_whole_list_would(market, monkeypatch):
    payment = await trade(market)
    monkeypatch.setattr(lists, "_MAX_SCAN_ROWS", 2)
    checkouts = {each["id"]: each for each in await market.every("/checkouts?limit=2")}
    today = f"{market.now():%Y-%m-%d}"

    def matches(name, item, seller_id, status, order_id, since):
        lines = {
            "seller-orders": [item],
            "payments": checkouts[item.get("checkout_id", item["id"])]["seller_orders"],
        }
        sellers = {each["seller_id"] for each in lines.get(name) or item["seller_orders"]}
        is_its = seller_id in (None, *sellers) and status in (None, item["status"])
        return is_its and order_id in (None, item["order_id"]) and item["created_at"] >= (since or "")

    for name, count in [("checkouts", 4), ("payments", 4), ("refunds", 2), ("seller-orders", 8)]:
        every = await market.every(f"/{name}?limit=2")
        statuses = {each["status"] for each in every}
        assert (len(every), name != "seller-orders" or statuses == set(SellerOrderStatus)) == (count, True), (
            name
        )
        for values in product((None, "silks"), (None, *statuses), (None, payment["order_id"]), (None, today)):
            given = zip(("seller_id", "status", "order_id", "from"), values, strict=True)
            query = "".join(f"&{key}={value}" for key, value in given if value)
            found = await market.every(f"/{name}?limit=1{query}")
            assert found == [each for each in every if matches(name, each, *values)], (name, query)


async def test_a_sellers_key_sees_its_own_and_nothing_of_any_other(open_market):
    market = await open_market(return_window_days=0)
    ids = {}
    for seller_id in ("silks", "wool"):
        await market.add_bank_account(seller_id)
    lines = await market.lines_of(payment := await market.delivered(*BOTH))
    shares = [{"seller_order_id": each["id"], "amount_paise": 1_00} for each in lines]
    await market.refund(payment, None, lines=shares, reason="The shawl from wool is torn")
    for line in lines:
        fee = await market.charge_fee(line["seller_id"], 1_00)
        ids[line["seller_id"]] = {
            "seller_id": line["seller_id"],
            "seller_order_id": line["id"],
            "fee_id": fee["id"],
        }
    for payout in await market.run_payouts():
        ids[payout["seller_id"]]["payout_id"] = payout["id"]
    _, secret = await market.stack.services.keys.create("test", "portal", [Scope.READ], seller_id="silks")

    async def call(method, path, whose):
        address = re.sub(r"{(\w+)[^}]*}", lambda name: ids[whose].get(name[1], "x"), path.removeprefix("/v1"))
        return await market.call(method, address, **bearer(secret))

    allowed = 0
    for method, path, handler in HANDLERS:
        # Invoices need a locked month, and are tested with one.
        if not (handler.opt["scope"] or handler.opt["role"]) or path.startswith("/v1/invoices"):
            continue
        own = await call(method, path, "silks")
        if not handler.opt.get("for_sellers"):
            assert own.status == 403, path
            continue
        allowed += 1
        assert (method, own.status) == ("GET", 200), path
        assert own.body.get("items", True), path
        assert not [each for each in ids["wool"].values() if each in str(own.body)], path
        other = await call(method, path if "{" in path else f"{path}?seller_id=wool", "wool")
        assert other.status == (400 if path == "/v1/sellers" else 404), path
    assert allowed >= 12
