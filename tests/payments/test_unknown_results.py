import asyncio
import json

import pytest

from tests.market import DAY, HOUR, MINUTE, eventually, order


@pytest.mark.parametrize("call", ["order", "payment"])
async def test_a_lost_reply_repeated_twenty_times_is_one_attempt_and_no_link(solo, call):
    checkout = await solo.checkout()
    await solo.fault(call, "drop_reply", times=1)
    payments = await asyncio.gather(*(solo.pay(checkout, key="k") for _ in range(20)))
    assert {(each["id"], each["status"], each["next_action"]) for each in payments} == {
        (payments[0]["id"], "PENDING", None)
    }
    assert len(await solo.calls(call)) == 1
    assert "do not pay again" in payments[0]["buyer_message"]


async def test_a_create_call_that_never_arrived_fails_only_once_a_status_check_says_so(solo):
    await solo.fault("order", "drop_request", times=1)
    payment = await solo.pay()
    for fault in ("http_401", "http_429", "http_500", "drop_reply", "http_400"):
        await solo.fault("status", fault)
        asked = len(await solo.calls("status"))
        await solo.wait(HOUR)
        assert len(await solo.calls("status")) > asked
        assert (await solo.reload(payment))["status"] == "PENDING"
        await solo.clear_faults()

    await solo.wait(2 * DAY)
    payment = await solo.reload(payment)
    assert (payment["status"], payment["failure_reason"]) == ("FAILED", "never_started")
    assert await solo.events(payment) == ["checkout.expired"]
    assert await solo.cases() == []


async def test_a_refused_key_becomes_one_case_for_the_aggregator(market):
    await market.fault("any", "http_401")
    for _ in range(3):
        assert (await market.pay())["provider"] == "cashfree"
    await market.wait(MINUTE)
    assert [(case["kind"], case["subject"]) for case in await market.cases()] == [
        ("bad_credentials", "razorpay")
    ]


async def test_an_html_502_after_the_aggregator_acted_is_pending_until_a_check_resolves_it(solo):
    await solo.fault("payment", "http_502", times=1)
    payment = await solo.pay()
    assert (payment["status"], payment["pending_reason"]) == ("PENDING", "provider_error")
    assert payment["next_action"] is None
    await solo.wait(MINUTE)
    assert (await solo.reload(payment))["status"] == "PENDING"

    await solo.control("pay", reference=payment["id"], outcome="success", webhooks=False)
    await solo.wait(MINUTE)
    payment = await solo.reload(payment)
    assert (payment["status"], payment["history"][-1]["cause"]) == ("SUCCEEDED", "status_check")
    assert (len(await solo.calls("payment")), await solo.provider_amounts("charges")) == (1, [100_00])


async def test_a_terminal_refusal_fails_the_attempt_and_is_never_retried(solo):
    await solo.fault("order", "http_400", times=1)
    payment = await solo.pay()
    await solo.wait(DAY)
    assert (payment["status"], len(await solo.calls())) == ("FAILED", 1)
    assert await solo.events(payment) == ["checkout.expired"]


async def checks_by(market, *moments):
    """How many times the aggregator has been asked for the order's payments, at each of these moments."""
    counts, now = [], 0
    for moment in moments:
        await market.wait(moment - now)
        now = moment
        counts.append(sum(call["path"].endswith("/payments") for call in await market.calls("status")))
    return counts


async def test_a_pending_payment_is_checked_at_90_s_10_min_before_expiry_an_hour_and_daily_for_5_days(market):
    await market.pay()
    moments = (
        80,
        100,
        9 * MINUTE,
        11 * MINUTE,
        59 * MINUTE,
        66 * MINUTE,
        23 * HOUR,
        25 * HOUR,
        6 * DAY,
        30 * DAY,
    )
    assert await checks_by(market, *moments) == [0, 1, 1, 2, 3, 4, 4, 5, 9, 9]


async def test_an_unknown_reply_is_checked_at_5_10_20_and_40_seconds(open_market):
    market = await open_market(only="razorpay")
    await market.fault("payment", "drop_reply", times=1)
    await market.pay()
    assert await checks_by(market, 6, 11, 22, 43, 60) == [1, 2, 3, 4, 4]


async def test_failed_then_captured_two_days_later_with_no_webhook_is_refunded_once(market):
    payment = await market.pay()
    await market.control("pay", reference=payment["id"], outcome="failure", webhooks=False)
    await market.wait(2 * DAY)
    assert (await market.reload(payment))["status"] == "FAILED"

    await market.control("pay", reference=payment["id"], outcome="success", webhooks=False)
    await market.wait(DAY + HOUR)
    payment = await market.reload(payment)
    assert (payment["status"], payment["surplus_reason"], payment["refunded_paise"]) == (
        "SURPLUS",
        "late",
        100_00,
    )
    assert await market.provider_amounts("refunds") == [100_00]
    assert await market.balances() == {}
    (case,) = await market.cases("all")
    assert (case["kind"], case["status"], case["amount_paise"]) == ("success_after_failure", "closed", 100_00)


async def test_a_success_after_a_failure_is_applied_only_once_a_check_confirms_it(solo):
    payment = await solo.finish(await solo.pay(), "failure")
    await solo.fault("status", "http_500")
    payment = await solo.finish(payment)
    assert payment["status"] == "FAILED"
    assert "do not pay again" in payment["buyer_message"]

    await solo.clear_faults()
    await solo.wait(10)
    assert (await solo.reload(payment))["history"][-1] | {"at": None} == {
        "status": "SUCCEEDED",
        "cause": "status_check",
        "detail": None,
        "at": None,
    }


async def test_a_large_success_is_confirmed_by_a_check(market):
    causes = [
        (await market.paid(order("silks", paise)))["history"][-1]["cause"] for paise in (50_000_00, 50_000_01)
    ]
    assert causes == ["webhook", "status_check"]


async def test_a_large_success_that_checks_do_not_confirm_is_not_booked_and_becomes_a_case(market):
    payment = await market.pay(await market.checkout(order("silks", 60_000_00)))
    event = await market.razorpay_event(payment, status="captured", captured=True)
    await market.webhook("razorpay", json.dumps(event).encode())
    await market.wait(MINUTE)
    assert ((await market.reload(payment))["status"], await market.balances()) == ("PENDING", {})
    assert await market.case_kinds() == ["unconfirmed_success"]

    assert (await market.finish(payment))["status"] == "SUCCEEDED"
    assert await market.cases() == []


async def test_a_buyer_who_paid_in_time_keeps_the_order_while_we_confirm(market):
    payment = await market.pay(await market.checkout(order("silks", 60_000_00)))
    await market.wait(14 * MINUTE + 50)
    await market.fault("status", "http_500")
    await market.finish(payment)
    await market.wait(15)
    await market.clear_faults()
    await market.wait(40)
    assert await market.events(payment) == ["payment.succeeded"]


async def test_an_attempt_whose_request_overruns_its_time_gets_no_next_action(market):
    checkout = await market.checkout()
    await market.fault("payment", "hold_reply", times=1)
    paying = asyncio.create_task(market.pay(checkout, key="k"))
    await eventually(lambda: market.calls("payment"))
    await market.wait(20)
    replayed = await market.pay(checkout, key="k")
    await market.clear_faults()
    assert (replayed["status"], replayed["pending_reason"]) == ("PENDING", "interrupted")
    assert ((await paying)["id"], (await paying)["next_action"]) == (replayed["id"], None)


async def test_an_unknown_status_is_neither_success_nor_failure(solo):
    payment = await solo.pay()
    await solo.control("pay", reference=payment["id"], raw_status="on_hold")
    await solo.wait(2 * MINUTE)
    assert (await solo.reload(payment))["status"] == "PENDING"
    assert "unknown_status" in await solo.case_kinds()
    assert (await solo.finish(payment))["status"] == "SUCCEEDED"
