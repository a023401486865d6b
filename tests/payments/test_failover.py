import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from ekbaar.core.methods import Method
from ekbaar.providers.circuit_breaker import CallOutcome
from ekbaar.providers.health import HealthStore
from ekbaar.providers.routing import BreakerSample, Router
from tests.market import BUYER, HOUR, MINUTE


async def breaker(market, provider="razorpay", method="upi_intent"):
    routes = (await market.get("/routes"))["items"]
    return next(
        each["breaker"] for each in routes if (each["provider"], each["method"]) == (provider, method)
    )


def failed_call(market):
    return BreakerSample(
        provider="razorpay",
        method=Method.UPI_INTENT,
        buyer_id="b",
        started_at=market.now(),
        outcome=CallOutcome.FAILED,
    )


async def new_buyer(market, number, method="upi_intent"):
    return await market.pay(await market.checkout(buyer={**BUYER, "id": f"buyer-{number}"}), method)


@pytest.mark.parametrize("call", ["order", "payment"])
async def test_a_request_fails_over_under_a_new_reference_and_its_key_follows(market, call):
    checkout = await market.checkout()
    await market.fault(call, "drop_reply", times=1)
    replies = await asyncio.gather(*(market.pay(checkout, key="k") for _ in range(20)))
    first, second = (await market.reload(checkout))["payments"]
    assert (first["provider"], first["status"], first["next_action"]) == ("razorpay", "PENDING", None)
    assert (second["provider"], first["replaced_by"]) == ("cashfree", second["id"])
    assert {(each["id"], each["next_action"]["uri"]) for each in replies} == {
        (second["id"], second["next_action"]["uri"])
    }


@pytest.mark.parametrize("call", ["order", "payment"])
async def test_a_first_attempt_that_succeeds_after_the_other_aggregator_is_refunded_once(market, call):
    checkout = await market.checkout()
    await market.fault(call, "drop_reply", times=1)
    await market.finish(await market.pay(checkout))
    first = (await market.reload(checkout))["payments"][0]
    await market.finish(first)
    await market.wait(HOUR)
    assert (await market.reload(first))["surplus_reason"] == "duplicate"
    assert (await market.provider_amounts("refunds", first), await market.provider_amounts("charges")) == (
        [100_00],
        [100_00] * 2,
    )
    balances = await market.balances()
    assert (balances["provider_receivable:cashfree"], "provider_receivable:razorpay" in balances) == (
        100_00,
        False,
    )
    assert (await market.events(checkout), await market.cases()) == (
        ["payment.succeeded", "refund.started", "refund.succeeded"],
        [],
    )


async def test_a_buyer_who_holds_a_link_is_not_moved_when_its_aggregator_goes_down(market):
    checkout = await market.checkout()
    payment = await market.pay(checkout)
    await market.fault("any", "http_500")
    for number in range(8):
        await new_buyer(market, number)
    assert await breaker(market) == "open"
    assert (await market.pay(checkout))["id"] == payment["id"]


async def test_a_breaker_opens_for_one_method_then_probes_and_recovers(market):
    await market.fault("payment", "http_500")
    for number in range(12):
        assert (await new_buyer(market, number))["provider"] == "cashfree"
    assert len([call for call in await market.calls("payment") if call["provider"] == "razorpay"]) == 8
    assert (await market.pay(method="card"))["provider"] == "razorpay"

    await market.wait(MINUTE)
    assert [(await market.pay())["provider"] for _ in range(3)] == ["cashfree"] * 3
    assert len([call for call in await market.calls("payment") if call["provider"] == "razorpay"]) == 9
    await market.clear_faults()
    await market.wait(MINUTE)
    assert [(await market.pay())["provider"] for _ in range(5)] == ["razorpay"] * 5
    assert await breaker(market) == "closed"


async def test_one_buyers_declines_are_no_outage_and_everybodys_are(market):
    for _ in range(25):
        await market.finish(await market.pay(), "failure")
    assert await breaker(market) == "closed"
    for number in range(20):
        await market.finish(await new_buyer(market, number), "failure", reason="bank_down")
    assert (await market.pay())["provider"] == "cashfree"

    await market.wait(MINUTE)
    for number in range(3):
        assert (await market.finish(await new_buyer(market, number)))["provider"] == "razorpay"
    assert await breaker(market) == "closed"


async def test_with_no_route_left_the_answer_is_503_and_the_methods_that_work(market):
    for provider in ("razorpay", "cashfree"):
        await market.fault("payment", "drop_request", provider)
    checkout = await market.checkout()
    unsure = await market.pay(checkout, key="k")
    assert (unsure["status"], unsure["next_action"]) == ("PENDING", None)
    for _ in range(7):
        await market.pay()

    calls = len(await market.calls("order"))
    reply = await market.try_to_pay(checkout, key="new")
    assert (reply.status, reply.body["code"]) == (503, "no_route")
    assert 1 <= int(reply.headers["Retry-After"]) <= 33
    assert {"card", "netbanking", "wallet"} <= set(reply.body["working_methods"]) - {"upi_intent"}
    assert len(await market.calls("order")) == calls
    assert (await market.pay(checkout, key="k"))["id"] == unsure["id"]

    await market.clear_faults()
    await market.wait(MINUTE)
    assert (await market.pay(checkout, key="new"))["next_action"] is not None


async def test_routes_go_by_priority_and_share_by_weight(open_market):
    market = await open_market(
        routes={
            "card": [{"provider": "razorpay", "priority": 2}, {"provider": "cashfree"}],
            "upi_intent": [{"provider": "razorpay", "weight": 3}, {"provider": "cashfree"}],
            "wallet": [],
        }
    )
    assert (await market.pay(method="card"))["provider"] == "cashfree"
    router = market.stack.services.router
    chosen = Counter(await asyncio.gather(*(router.choose(Method.UPI_INTENT) for _ in range(4000))))
    assert 2800 < chosen["razorpay"] < 3200  # over seven standard deviations either way
    checkout = await market.checkout()
    problem = await market.refused("POST", f"/checkouts/{checkout['id']}/payments", {"method": "wallet"})
    assert problem["field"] == "method"


async def test_an_exhausted_rate_limit_sends_buyers_elsewhere_and_replays_use_none_of_it(open_market):
    market = await open_market(each_provider={"calls_per_minute": {"order": 20}})
    checkout = await market.checkout()
    for _ in range(5):
        await market.pay(checkout, key="k")
    assert [(await market.pay())["provider"] for _ in range(3)] == ["razorpay", "cashfree", "cashfree"]
    assert (await market.try_to_pay(await market.checkout())).status == 503


async def test_a_429_pauses_that_aggregator_for_as_long_as_it_asks(market):
    await market.fault("order", "http_429", times=1)
    assert [(await market.pay())["provider"] for _ in range(2)] == ["cashfree"] * 2
    assert [call["provider"] for call in await market.calls("order")] == ["razorpay", "cashfree", "cashfree"]
    await market.wait(MINUTE)
    assert (await market.pay())["provider"] == "razorpay"


async def test_a_backlog_of_checks_drains_within_the_rate_limit(open_market):
    market = await open_market(only="razorpay", each_provider={"calls_per_minute": {"status": 20}})
    payments = await asyncio.gather(*(market.pay() for _ in range(40)))
    for payment in payments:
        await market.control("pay", reference=payment["id"], outcome="success", webhooks=False)
    started = market.stack.services.runtime.now()
    await market.wait(90 + MINUTE)
    seconds_of_checking = (market.stack.services.runtime.now() - started).total_seconds() - 80
    assert 10 < len(await market.calls("status")) <= 20 * seconds_of_checking / 60
    await market.wait(2 * MINUTE)
    assert (await market.balances())["provider_receivable:razorpay"] == 40 * 100_00


async def test_a_breaker_that_another_process_opens_is_obeyed_within_a_tenth_of_a_second(market):
    services = market.stack.services
    elsewhere = Router(market.database, services.runtime, services.settings, market.session)
    assert await services.router.choose(Method.UPI_INTENT) == "razorpay"
    await elsewhere.record_samples([failed_call(market)] * 8)
    assert await elsewhere.choose(Method.UPI_INTENT) == "cashfree"
    services.runtime.clock.move_to(market.now() + timedelta(seconds=0.101))
    assert await services.router.choose(Method.UPI_INTENT) == "cashfree"


async def test_a_breaker_that_this_process_opens_is_obeyed_at_once(market):
    router = market.stack.services.router
    assert await router.choose(Method.UPI_INTENT) == "razorpay"
    await router.record_samples([failed_call(market)] * 8)
    assert await router.choose(Method.UPI_INTENT) == "cashfree"


async def test_a_breaker_is_logged_as_opening_once_though_its_update_loses_a_race(market, monkeypatch, logs):
    await market.pay()

    async def stored(self, connection, locking, real=HealthStore._stored):
        found = await real(self, connection, locking)
        return found if locking else {name: f"{condition} " for name, condition in found.items()}

    monkeypatch.setattr(HealthStore, "_stored", stored)
    await market.stack.services.router.record_samples([failed_call(market)] * 8)
    assert [each["event"] for each in logs].count("breaker opened") == 1
