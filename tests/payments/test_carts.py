"""Carts as a real shop has them: lines, free items, coupons and store credit, and what can go back."""

import asyncio

import pytest

from tests.market import BUYER, DAY, HOUR, bearer, cart, order
from tests.operators import Tab, hash_cheaply

SAREE = order("silks", 1000_00, reference="SKU-1", description="Saree", metadata={"size": "M", "qty": 2})
SHAWL = order("wool", 500_00, reference="SKU-2")


def share(line, paise=None):
    return {
        "seller_order_id": line["id"],
        "amount_paise": line["refundable_paise"] if paise is None else paise,
    }


async def refund_lines(market, payment, *shares, **more):
    return await market.reload(
        await market.post(f"/payments/{payment['id']}/refunds", {"lines": shares, **more})
    )


async def test_a_lines_own_details_come_back_in_events_statements_and_search(market, monkeypatch):
    payment = await market.paid(SAREE, SHAWL, metadata={"channel": "app"})
    details = {name: SAREE[name] for name in ("reference", "description", "metadata")}
    (event,) = await market.every("/events?type=payment.succeeded")
    assert details.items() <= event["data"]["seller_orders"][0].items()
    assert event["data"]["metadata"] == {"channel": "app"}
    (sale,) = await market.every("/sellers/silks/statement")
    assert [details.items() <= each.items() for each in sale["seller_orders"]] == [True]
    hash_cheaply(monkeypatch)
    found = await (await Tab(market).sign_in_as("helper", "support")).search("SKU-2")
    assert payment["order_id"] in found.text


async def test_shipping_bears_no_commission_and_our_own_goods_share_the_cart(market):
    await market.paid(SAREE, order("silks", 50_00, supply="shipping"), order(None, 200_00))
    assert await market.balances() == {
        "provider_receivable:razorpay": 1250_00,
        "seller_held:silks": 950_00,
        "commission": 100_00,
        "platform_revenue": 200_00,
    }


async def test_a_line_has_its_own_return_window_or_else_its_sellers(market):
    await market.set_terms("wool", return_window_days=3)
    await market.delivered(order("silks", 100_00, return_window_days=1), order("silks", 200_00), SHAWL)
    for days, payable in [(1, (90_00, 0)), (2, (90_00, 475_00)), (4, (270_00, 475_00))]:
        await market.skip(days * DAY + 60)
        assert tuple([(await market.seller_balance(each))[1] for each in ("silks", "wool")]) == payable


async def test_a_free_item_and_a_line_that_a_coupon_covers_are_sold_and_can_go_back(market):
    payment = await market.paid(SAREE, order("wool", 0), order("wool", 300_00, discount_paise=300_00))
    assert (payment["amount_paise"], (await market.balances())["seller_held:wool"]) == (1000_00, 285_00)
    refund = await refund_lines(market, payment, share((await market.lines_of(payment))[2]))
    assert (refund["status"], refund["amount_paise"]) == ("SUCCEEDED", 0)
    assert not {"seller_held:wool", "promotions"} & (await market.balances()).keys()
    assert await market.calls("refund") == []


@pytest.mark.parametrize("paying", [{"discount_paise": 1000_00}, {"store_credit_paise": 1000_00}])
async def test_a_cart_with_nothing_to_pay_succeeds_once_without_an_aggregator(market, paying):
    body = cart(SAREE, **paying)
    opened = await asyncio.gather(*(market.post("/checkouts", body) for _ in range(4)))
    (payment,) = (await market.reload(opened[0]))["payments"]
    assert {each["status"] for each in opened} == {"PAID"}
    assert (payment["status"], payment["amount_paise"], payment["method"]) == ("SUCCEEDED", 0, None)
    assert (await market.try_to_pay(opened[0])).body["id"] == payment["id"]
    assert (await market.events(payment), await market.calls()) == (["payment.succeeded"], [])
    assert (await market.balances())["seller_held:silks"] == 900_00
    async with market.session.get(opened[0]["pay_url"]) as page:
        assert page.status == 200

    refund = await market.reload(
        await market.refund(payment, 1000_00 if "store_credit_paise" in paying else 0)
    )
    assert (refund["status"], refund["store_credit_paise"]) == (
        "SUCCEEDED",
        paying.get("store_credit_paise", 0),
    )
    assert await market.balances() == {}


async def test_store_credit_is_a_liability_and_goes_back_in_proportion(market):
    payment = await market.paid(SAREE, SHAWL, store_credit_paise=300_00)
    balances = await market.balances()
    assert (payment["amount_paise"], balances["store_credit"], "promotions" in balances) == (
        1200_00,
        -300_00,
        False,
    )
    saree, shawl = await market.lines_of(payment)
    refunds = [await refund_lines(market, payment, share(each)) for each in (shawl, saree)]
    assert [(each["amount_paise"], each["store_credit_paise"]) for each in refunds] == [
        (500_00, 100_00),
        (1000_00, 200_00),
    ]
    assert await market.provider_amounts("refunds") == [400_00, 800_00]
    assert await market.balances() == {}


@pytest.mark.parametrize("credit_paise", [1000_01, 999_50])
async def test_store_credit_must_leave_nothing_or_a_payable_sum(market, credit_paise):
    problem = await market.refused("POST", "/checkouts", cart(SAREE, store_credit_paise=credit_paise))
    assert problem["field"] == "store_credit_paise"


async def test_a_buyer_needs_no_email_and_may_have_a_foreign_mobile(solo):
    await solo.paid(buyer={"id": "abroad", "phone": "+44 7400 123456"})
    await solo.paid(buyer={"id": "abroad", "phone": "+44 7400 123456"}, method="card")
    problem = await solo.refused("POST", "/checkouts", cart(buyer=BUYER | {"phone": "+44 12 34567"}))
    assert problem["field"] == "buyer.phone"


async def test_a_return_url_may_have_only_a_listed_scheme(open_market):
    market = await open_market(return_url_schemes=["myshop"])
    await market.checkout(return_url="myshop://orders/1")
    for url in ("other://orders/1", "javascript:/alert(1)"):
        assert (await market.refused("POST", "/checkouts", cart(return_url=url)))["field"] == "return_url"


async def test_a_reopened_checkout_is_paid_once_even_if_its_old_attempt_succeeds_late(solo):
    checkout = await solo.checkout()
    old = await solo.finish(await solo.pay(checkout), "pending")
    await solo.wait(HOUR)
    assert (await solo.reload(checkout))["status"] == "EXPIRED"
    assert (await solo.post(f"/checkouts/{checkout['id']}/reopen"))["status"] == "OPEN"
    new = await solo.finish(await solo.pay(checkout))
    old = await solo.finish(old)
    assert (new["status"], old["status"]) == ("SUCCEEDED", "SURPLUS")
    assert (await solo.events(checkout)).count("payment.succeeded") == 1
    assert await solo.provider_amounts("refunds") == [100_00]
    assert (await solo.refused("POST", f"/checkouts/{checkout['id']}/reopen"))["code"] == "checkout_paid"


async def test_a_checkout_is_not_reopened_while_a_late_payment_waits_and_can_expire_again(market):
    checkout, other = await market.checkout(), await market.checkout()
    late = await market.finish(await market.pay(checkout), "pending")
    await market.wait(HOUR)
    await market.finish(late)
    assert (await market.refused("POST", f"/checkouts/{checkout['id']}/reopen"))[
        "code"
    ] == "late_payment_waits"
    await market.post(f"/checkouts/{other['id']}/reopen")
    await market.wait(HOUR)
    assert await market.events(other) == ["checkout.expired"] * 2


async def test_a_delivery_that_is_taken_back_holds_the_money_until_a_new_window_ends(market):
    (line,) = await market.lines_of(await market.delivered(SAREE))
    await market.skip(8 * DAY)
    assert await market.seller_balance("silks") == (0, 900_00, 0, 0)
    assert (await market.call_ok("DELETE", f"/seller-orders/{line['id']}/delivered"))["status"] == "PAID"
    await market.post(f"/seller-orders/{line['id']}/delivered", {})
    for days, balance in [(6, (900_00, 0, 0, 0)), (2, (0, 900_00, 0, 0))]:
        await market.skip(days * DAY)
        assert await market.seller_balance("silks") == balance


async def test_several_lines_are_one_refund_to_the_buyer(market):
    payment = await market.paid(SAREE, SHAWL)
    saree, shawl = await market.lines_of(payment)
    for lines, field in [
        ([share(saree, 1_00), share(saree, 1_00)], "lines[1].seller_order_id"),
        ([share(saree), share(shawl) | {"seller_order_id": "sor_x"}], "lines[1].seller_order_id"),
    ]:
        assert (await market.refused("POST", f"/payments/{payment['id']}/refunds", {"lines": lines}))[
            "field"
        ] == field
    await refund_lines(market, payment, share(saree, 100_00), share(shawl))
    assert await market.provider_amounts("refunds") == [600_00]
    assert [(each["status"], each["refundable_paise"]) for each in await market.lines_of(payment)] == [
        ("PAID", 900_00),
        ("REFUNDED", 0),
    ]


async def test_goodwill_costs_the_marketplace_and_lessens_what_is_left_to_refund(market):
    payment = await market.paid(SAREE)
    refund = await market.reload(await market.refund(payment, 150_00, borne_by="marketplace"))
    assert (refund["status"], refund["borne_by"], refund["seller_orders"]) == ("SUCCEEDED", "marketplace", [])
    assert await market.seller_balance("silks") == (900_00, 0, 0, 0)
    assert (await market.reload(payment))["refundable_paise"] == 850_00
    problem = await market.refused("POST", f"/payments/{payment['id']}/refunds", {"amount_paise": 900_00})
    assert problem["code"] == "refund_too_large"


async def test_whole_lines_can_come_back_after_goodwill_and_the_buyer_gets_only_what_is_left(market):
    payment = await market.paid(SAREE, SHAWL)
    await market.refund(payment, 100_00, borne_by="marketplace")
    refund = await refund_lines(market, payment, *map(share, await market.lines_of(payment)))
    assert (refund["amount_paise"], await market.balances()) == (1400_00, {})


async def test_store_credit_goes_back_even_if_under_a_rupee_of_the_money_is_left(market):
    payment = await market.paid(SAREE, store_credit_paise=300_00)
    await market.control("refunds", reference=payment["id"], amount_paise=699_50)
    (outside,) = (await market.reload(payment))["refunds"]
    await market.post(f"/refunds/{outside['id']}/assign", {"marketplace_paise": 699_50})
    assert (await market.refund(payment, 300_00))["store_credit_paise"] == 300_00


async def test_a_dashboard_refund_is_not_taken_to_return_a_line_that_a_coupon_covered(market):
    payment = await market.paid(SAREE, order("wool", 300_00, discount_paise=300_00))
    await market.control("refunds", reference=payment["id"], amount_paise=1000_00)
    await market.wait()
    assert (await market.case_kinds(), (await market.seller_balance("wool"))[0]) == (
        ["refund_unassigned"],
        285_00,
    )


async def test_a_fee_that_a_coupon_waives_bears_no_gst(open_market):
    market = await open_market(taxed=True)
    fees = [{"kind": "delivery", "amount_paise": 59_00}]
    checkout = await market.checkout(order(None, 100_00), fees=fees, discount_paise=159_00)
    assert await market.balances() == {"promotions": 159_00, "platform_revenue": 159_00}
    await market.refund(checkout["payments"][0], 0)
    assert await market.balances() == {}


async def test_no_remainder_under_a_rupee_is_stranded(market):
    payment = await market.paid(SAREE, SHAWL)
    saree, shawl = await market.lines_of(payment)
    await refund_lines(market, payment, share(shawl, 499_50))
    await refund_lines(market, payment, share(shawl, 50))
    assert await market.provider_amounts("refunds") == [499_50, 1_00]
    problem = await market.refused("POST", f"/payments/{payment['id']}/refunds", share(saree, 999_00))
    assert "Refund all ₹999.50" in problem["detail"]
    await market.reload(await market.refund(payment, 999_50))
    assert await market.balances() == {}


@pytest.mark.parametrize("is_taken_first", [False, True])
async def test_a_chargeback_falls_on_the_line_that_it_is_put_on(market, is_taken_first):
    payment = await market.paid(SAREE, SHAWL)
    await market.control(
        "disputes", reference=payment["id"], status="lost" if is_taken_first else "open", amount_paise=400_00
    )
    (dispute,) = (await market.reload(payment))["disputes"]
    shawl = (await market.lines_of(payment))[1]
    await market.post(f"/disputes/{dispute['id']}/assign", {"seller_order_ids": [shawl["id"]]})
    if not is_taken_first:
        await market.control("disputes", reference=payment["id"], status="lost", amount_paise=400_00)
    await market.wait()
    assert [(await market.seller_balance(each))[0] for each in ("silks", "wool")] == [900_00, 75_00]
    assert [each["refundable_paise"] for each in await market.lines_of(payment)] == [1000_00, 100_00]
    problem = await market.refused("POST", f"/payments/{payment['id']}/refunds", share(shawl, 500_00))
    assert (problem["code"], problem["refundable_paise"]) == ("payment_disputed", 100_00)
    await market.control("disputes", reference=payment["id"], status="won", amount_paise=400_00)
    await market.wait()
    assert [(await market.seller_balance(each))[0] for each in ("silks", "wool")] == [900_00, 475_00]


async def test_a_buyers_app_polls_only_its_own_checkout_with_its_token(market):
    checkout, other = await market.checkout(), await market.checkout()
    path = f"/checkouts/{checkout['id']}/status"
    await market.finish(await market.pay(checkout))
    seen = await market.call_ok("GET", path, **bearer(checkout["client_token"]))
    assert (seen["status"], seen["payment_status"], "seller_orders" in seen) == ("PAID", "SUCCEEDED", False)
    for token in (other["client_token"], "", "é"):
        assert (await market.call("GET", path, **bearer(token))).status == 404
    assert (
        await market.call("GET", f"/checkouts/{checkout['id']}", **bearer(checkout["client_token"]))
    ).status == 401
