"""Cashfree's own refund may return a second payment or pay a dispute. The buyer has the money once."""

import pytest

from tests.market import DAY, HOUR
from tests.payments.test_second_payments import SALE, paid_twice


@pytest.fixture
async def market(open_market):
    return await open_market(only="cashfree")


async def dispute(market, good, disputed, status):
    await market.control(
        "disputes", reference=good["id"], payment_id=disputed["provider_payment_id"], status=status
    )
    await market.wait()


async def paid_twice_out_of_order(market):
    """Cashfree will return the payment that we hold to be the good one."""
    await market.control("quirks", provider="cashfree", auto_refund_hours=30)
    good = await market.pay()
    await market.finish(good, webhooks=False)
    await market.finish(good, again=True)
    await market.control("webhooks/replay", reference=good["id"])
    return await market.reload(good)


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize("steps", ["open refund won", "open refund lost won", "lost refund won"])
async def test_a_duplicate_that_is_disputed_and_returned_is_not_owed_after_a_win(market, is_swapped, steps):
    if is_swapped:
        good = disputed = await paid_twice_out_of_order(market)
    else:
        good, disputed = await paid_twice(market, auto_refund_hours=30)
    for step in steps.split():
        await (market.wait(31 * HOUR) if step == "refund" else dispute(market, good, disputed, step))
    await market.skip(6 * DAY)
    assert (await market.balances(), await market.cases(), await market.provider_amounts("refunds")) == (
        SALE,
        [],
        [100_00],
    )
    payments = (await market.checkout_of(good))["payments"]
    assert [each["refunded_paise"] for each in payments] == [0, 100_00]


async def test_a_refund_of_a_second_payment_that_pays_no_dispute_was_the_buyers_own_money(market):
    good, second = await paid_twice(market, auto_refund_hours=30)
    await dispute(market, good, second, "lost")
    await market.wait(31 * HOUR)
    (lost,) = (await market.reload(second))["disputes"]
    path = f"/refunds/{lost['refund_id']}/assign"
    assert (await market.refused("POST", path, {"marketplace_paise": 1_00}))["field"] == "seller_orders"
    assert (await market.post(path, {"marketplace_paise": 100_00}))["source"] == "surplus"
    assert await market.case_kinds() == ["returned_too_much"]
    assert (await market.balances())["chargeback_losses"] == 100_00
    await dispute(market, good, second, "won")
    assert (await market.balances(), await market.cases()) == (SALE, [])


async def test_a_dispute_that_is_won_and_was_never_lost_is_paid_by_no_refund(market):
    good = await market.paid()
    await dispute(market, good, good, "open")
    await market.control("refunds", reference=good["id"])
    (refund,) = (payment := await market.reload(good))["refunds"]
    await market.post(f"/refunds/{refund['id']}/assign", {"dispute_id": payment["disputes"][0]["id"]})
    await dispute(market, good, good, "won")
    assert ((await market.reload(good))["refunded_paise"], await market.case_kinds()) == (
        100_00,
        ["refund_unassigned"],
    )
