from datetime import timedelta

from tests.market import DAY, HOUR, order


async def sale(market):
    payment = await market.paid(order("silks", 1000_00))
    return payment, f"/seller-orders/{(await market.checkout_of(payment))['seller_orders'][0]['id']}"


async def test_money_is_released_seven_days_after_delivery_less_refunds_disputes_and_holds(market):
    payment, path = await sale(market)
    await market.post(f"{path}/delivered", {})
    await market.refund(payment, 100_00)
    await market.control("disputes", reference=payment["id"], status="open", amount_paise=200_00)
    await market.skip(7 * DAY - HOUR)
    assert await market.seller_balance("silks") == (810_00, 0, 0, 0)
    await market.skip(HOUR)
    assert await market.seller_balance("silks") == (200_00, 610_00, 0, 0)

    await market.post(f"{path}/hold", {})
    await market.control("disputes", reference=payment["id"], status="won")
    await market.wait()
    assert await market.seller_balance("silks") == (810_00, 0, 0, 0)
    await market.call_ok("DELETE", f"{path}/hold")
    assert await market.seller_balance("silks") == (0, 810_00, 0, 0)


async def test_delivery_is_set_once_between_capture_and_now_and_its_absence_becomes_a_case(market):
    (unpaid,) = (await market.checkout())["seller_orders"]
    problem = await market.refused("POST", f"/seller-orders/{unpaid['id']}/delivered", {})
    assert problem["code"] == "checkout_not_paid"

    _, path = await sale(market)
    await market.skip(30 * DAY - HOUR)
    assert await market.cases() == []
    await market.skip(HOUR)
    assert await market.case_kinds() == ["undelivered"]

    def days_ago(days):
        return {"delivered_at": (market.now() - timedelta(days=days)).isoformat()}

    for days in (31, -1):
        assert (await market.refused("POST", f"{path}/delivered", days_ago(days)))["field"] == "delivered_at"
    delivered = await market.post(f"{path}/delivered", days_ago(8))
    assert (delivered["released_paise"], await market.cases()) == (900_00, [])
    assert await market.post(f"{path}/delivered", {}) == delivered
    assert (await market.refused("POST", f"{path}/delivered", days_ago(1)))["code"] == "already_delivered"


async def test_a_dashboard_refund_is_kept_back_from_every_seller_until_it_is_assigned(market):
    payment = await market.delivered(order("silks", 1000_00), order("wool", 1000_00))
    await market.control("refunds", reference=payment["id"], amount_paise=100_00)
    await market.skip(7 * DAY)
    assert [await market.seller_balance(each) for each in ("silks", "wool")] == [
        (100_00, 800_00, 0, 0),
        (100_00, 850_00, 0, 0),
    ]
    (refund,) = (await market.reload(payment))["refunds"]
    await market.post(f"/refunds/{refund['id']}/assign", {"marketplace_paise": 100_00})
    assert await market.seller_balance("silks") == (0, 900_00, 0, 0)
