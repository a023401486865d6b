"""An order that is paid twice at Cashfree, which returns the second payment by itself."""

import asyncpg
import pytest

from tests.market import DAY, HOUR, MINUTE

PICKS = pytest.mark.parametrize("refund_picks", ["latest", "earliest"])
SALE = {"provider_receivable:cashfree": 100_00, "seller_held:silks": 90_00, "commission": 10_00}
ACCOUNT = {"holder_name": "Asha Rao", "account_number": "001122334455", "ifsc": "HDFC0000001"}


@pytest.fixture
async def market(open_market):
    return await open_market(only="cashfree")


async def paid_twice(market, **quirks):
    await market.control("quirks", provider="cashfree", **quirks)
    good = await market.finish(await market.paid(), again=True)
    return good, (await market.checkout_of(good))["payments"][1]


@PICKS
@pytest.mark.parametrize("hours", [0, 100])
async def test_a_second_payment_is_returned_once_and_not_by_us(market, hours, refund_picks):
    good, second = await paid_twice(market, auto_refund_hours=hours, refund_picks=refund_picks)
    await market.wait(6 * DAY)
    assert (await market.provider_amounts("refunds"), await market.calls("refund")) == ([100_00], [])
    assert [(await market.reload(each))["refunded_paise"] for each in (good, second)] == [0, 100_00]
    assert await market.events(good) == ["payment.succeeded", "refund.started", "refund.succeeded"]
    assert await market.cases() + await market.cases("closed") == []


async def test_its_return_is_found_though_every_webhook_of_it_is_lost(market):
    _, second = await paid_twice(market, auto_refund_hours=2)
    market.stack.sandbox.webhook_url += "/nowhere"
    await market.wait(DAY)
    assert (await market.reload(second))["refunded_paise"] == 100_00


@pytest.mark.parametrize("hours", [0, 30])
async def test_the_sale_stands_when_cashfree_returns_the_payment_that_reached_us_first(market, hours):
    await market.control("quirks", provider="cashfree", auto_refund_hours=hours)
    payment = await market.pay()
    await market.finish(payment, webhooks=False)
    await market.finish(payment, again=True)
    await market.control("webhooks/replay", reference=payment["id"])
    await market.wait(31 * HOUR)
    assert (await market.balances(), await market.provider_amounts("refunds")) == (SALE, [100_00])

    await market.control("disputes", reference=payment["id"], status="lost")
    assert (await market.reload(payment))["disputed_paise"] == 100_00
    assert await market.cases() == []


@PICKS
@pytest.mark.parametrize("paise", [30_00, 100_00])
async def test_a_refund_of_the_good_payment_waits_until_the_second_has_gone_back(market, paise, refund_picks):
    good, _ = await paid_twice(market, auto_refund_hours=30, refund_picks=refund_picks)
    refund = await market.reload(await market.refund(good, paise))
    assert (refund["pending_reason"], await market.calls("refund")) == ("awaiting_second_payment_refund", [])
    await market.wait(31 * HOUR)
    assert (await market.reload(refund))["status"] == "SUCCEEDED"
    assert (await market.provider_amounts("refunds"), await market.cases()) == ([100_00, paise], [])


async def overdue(market):
    good, second = await paid_twice(market, auto_refund_hours=None)
    await market.skip(5 * DAY - HOUR)
    assert await market.cases() == []
    await market.wait(2 * HOUR)
    (case,) = await market.cases()
    assert (case["kind"], case["subject"]) == ("refund_stuck", second["refunds"][0]["id"])
    assert second["provider_payment_id"] in case["summary"]
    return good, second


@pytest.mark.parametrize("which", [0, 1])
async def test_after_five_days_a_dashboard_refund_of_either_payment_ends_the_case(market, which):
    good, second = payments = await overdue(market)
    await market.control("refunds", reference=good["id"], payment_id=payments[which]["provider_payment_id"])
    assert (await market.reload(second))["refunded_paise"] == 100_00
    balances = await market.balances()
    assert (balances["seller_held:silks"], "buyer_payable" in balances) == (90_00, False)
    assert (await market.cases(), await market.calls("refund")) == ([], [])


async def test_after_five_days_and_no_sooner_it_can_be_paid_by_transfer(market):
    _, second = await paid_twice(market, auto_refund_hours=None)
    transfer = {"refund_id": second["refunds"][0]["id"], **ACCOUNT}
    assert (await market.approval_refused("refund_by_transfer", **transfer))["status"] == 409
    await market.skip(5 * DAY + HOUR)
    await market.approved("refund_by_transfer", **transfer)
    assert (await market.reload(second))["refunded_paise"] == 100_00
    assert (await market.provider_amounts("payouts"), await market.cases()) == ([100_00], [])


@pytest.mark.one_shard
async def test_nobody_can_have_it_sent_and_the_database_refuses_too(market):
    good, second = await overdue(market)
    (refund,) = second["refunds"]
    for action in ("retry", "cancel"):
        assert (await market.refused("POST", f"/refunds/{refund['id']}/{action}"))["status"] == 409
    with pytest.raises(asyncpg.CheckViolationError, match="left to the aggregator"):
        await market.sql(
            """
            INSERT INTO refund_attempts (reference, checkout_id, refund_id, number, provider, charge_id, state,
                                      amount_paise, body, journals, changed_at)
            VALUES ($1, $2, $1, 1, 'cashfree', '1', 'PENDING', 10000, '{}', 0, now())
            """,
            refund["id"],
            good["checkout_id"],
        )


async def test_what_is_left_after_a_part_refund_of_it_is_still_awaited(market):
    good, second = await paid_twice(market, auto_refund_hours=2)
    part = {"payment_id": second["provider_payment_id"], "amount_paise": 30_00}
    await market.control("refunds", reference=good["id"], **part)
    await market.wait(3 * HOUR)
    assert (await market.provider_amounts("refunds"), await market.calls("refund")) == ([30_00, 70_00], [])
    assert (await market.balances(), await market.cases()) == (SALE, [])


async def test_a_chargeback_of_it_takes_the_place_of_its_refund(market):
    good, second = await paid_twice(market, auto_refund_hours=None)
    await market.control(
        "disputes", reference=good["id"], payment_id=second["provider_payment_id"], status="lost"
    )
    await market.wait()
    assert await market.balances() == SALE
    await market.skip(6 * DAY)
    assert await market.cases() == []


async def test_of_two_late_payments_on_one_order_we_return_only_the_one_that_cashfree_keeps(market):
    await market.control("quirks", provider="cashfree", auto_refund_hours=3)
    payment = await market.pay()
    await market.wait(16 * MINUTE)
    await market.finish(payment)
    await market.finish(payment, again=True)
    await market.wait(4 * HOUR)
    assert (await market.provider_amounts("refunds"), len(await market.calls("refund"))) == ([100_00] * 2, 1)
    assert (await market.balances(), await market.cases()) == ({}, [])


async def test_if_cashfree_returns_it_after_a_person_has_that_is_a_case_and_no_sellers_loss(market):
    good, _ = await paid_twice(market, auto_refund_hours=7 * 24)
    await market.skip(6 * DAY)
    await market.control("refunds", reference=good["id"])
    await market.wait(2 * DAY)
    assert await market.case_kinds() == ["returned_too_much"]
    assert (await market.balances())["seller_held:silks"] == 90_00
