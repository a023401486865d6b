"""A payout's fee is booked once, against whatever will pay it."""

import pytest

from tests.market import HOUR, MINUTE


async def paid_out(payout_market, seller_id="silks"):
    await payout_market.earn(seller_id, 100_00)
    (payout,) = await payout_market.run_payouts()
    return payout


@pytest.fixture
async def current(payout_market):
    await payout_market.control("quirks", provider="razorpay", current_account=True)
    return payout_market


async def fees_and_bank(payout_market, before):
    after = await payout_market.balances()
    return [after.get(each, 0) - before.get(each, 0) for each in ("provider_payable:razorpay", "bank:main")]


async def test_on_lite_a_fee_leaves_with_its_payout(payout_market):
    before = await payout_market.balances()
    await paid_out(payout_market)
    assert await fees_and_bank(payout_market, before) == [0, -102_36]


async def test_on_a_current_account_a_fee_is_owed_and_one_given_back_is_owed_no_more(current):
    before = await current.balances()
    payout = await paid_out(current)
    assert await fees_and_bank(current, before) == [2_36, -100_00]
    await current.control("payouts/return", reference=payout["id"])
    assert (await current.reload(payout))["status"] == "RETURNED"
    assert await fees_and_bank(current, before) == [0, 0]


async def test_a_fee_waits_until_the_accounts_type_is_known_and_its_payout_does_not(current):
    before = await current.balances()
    await current.fault("balance", "http_500")
    await current.earn("silks", 100_00)
    assert await current.run_payouts() == []
    for _ in range(4):  # The run asks four more times, and then goes ahead without the balance.
        await current.skip(10 * MINUTE)
    (payout,) = await current.payouts()
    assert (payout["status"], await fees_and_bank(current, before)) == ("PAID", [0, -100_00])
    await current.clear_faults()
    await current.skip(HOUR)
    assert (await fees_and_bank(current, before), await current.cases()) == ([2_36, -100_00], [])


async def test_a_webhook_that_leaves_the_charges_out_does_not_take_the_fee_back(open_payout_market):
    payout_market = await open_payout_market(only="cashfree")
    await payout_market.control("quirks", provider="cashfree", success_without_charges=True)
    payout = await paid_out(payout_market)
    assert (payout["fee_paise"], payout["fee_gst_paise"]) == (2_00, 36)
    assert len(await payout_market.sql("SELECT FROM journals WHERE kind = 'payout_fee'")) == 1
