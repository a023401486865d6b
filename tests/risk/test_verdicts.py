import asyncio

import pytest

from ekbaar.core.errors import SetupError
from ekbaar.core.methods import Method
from ekbaar.core.settings import RiskSettings
from ekbaar.risk.engine import RiskEngine
from ekbaar.risk.verdicts import Payer
from tests.market import BUYER, DAY, HOUR, cart, order

MEMBER = {**BUYER, "account_created_at": "2020-01-01T00:00:00Z", "device_id": "device-7f3a"}
ENGINE = "tests.risk.engines:by_order_id"


def direct(order_id, buyer=MEMBER, method="upi_qr"):
    return {"order_id": order_id, "amount_paise": 100_00, "method": method, "buyer": buyer}


async def rule_against(market, buyer, method="upi_qr", amount_paise=100_00):
    """The rule that refuses this buyer's next order, if any does."""
    checkout = await market.checkout(order("silks", amount_paise), buyer=buyer)
    reply = await market.try_to_pay(checkout, method)
    recorded = await market.sql("SELECT rule FROM risk_refusals WHERE checkout_id = $1", checkout["id"])
    assert reply.status == (403 if recorded else 201), reply.body
    return recorded[0]["rule"] if recorded else None


async def test_each_rule_refuses_past_its_limit_and_resets_after_an_hour(open_market, logs):
    market = await open_market(
        risk={
            "buyer_orders_per_hour": 2,
            "device_orders_per_hour": 3,
            "buyers_per_device": 2,
            "new_account_orders_per_hour": 1,
            "new_account_max_paise": 500_00,
        }
    )
    first = await market.checkout(buyer=MEMBER)
    await market.pay(first)
    assert [await rule_against(market, MEMBER) for _ in range(2)] == [None, "buyer_velocity"]
    await market.pay(first, "wallet")  # An order that was allowed can still be paid another way.
    assert await rule_against(market, {**MEMBER, "id": "sister"}) == "device_velocity"
    kiosk = [await rule_against(market, {**BUYER, "id": name, "device_id": "kiosk"}) for name in "abc"]
    assert kiosk == [None, None, "shared_device"]
    new = {**BUYER, "account_created_at": market.now().isoformat()}
    assert await rule_against(market, {**new, "id": "rich"}, amount_paise=500_01) == "new_account"
    assert [await rule_against(market, new) for _ in range(2)] == [None, "new_account"]

    calls = await market.calls("order")
    for _ in range(2):
        problem = await market.refused("POST", "/payments", direct("again"))
    assert problem["detail"] == "This payment cannot be taken. Nothing was started."
    assert problem.keys() == {"type", "title", "status", "code", "detail"}
    assert await market.calls("order") == calls
    assert len(await market.sql("SELECT FROM risk_refusals WHERE order_id = 'again'")) == 1
    assert MEMBER["device_id"] not in str(
        [logs, await market.sql("TABLE risk_history"), await market.sql("TABLE events")]
    )
    for instant in ("0001-01-01T00:00:00+05:30", "1970-01-01T00:00:00Z", "9999-12-31T23:59:59-05:00"):
        reply = await market.call("POST", "/checkouts", cart(buyer={**BUYER, "account_created_at": instant}))
        assert (reply.status, reply.body["field"]) == (400, "buyer.account_created_at")

    await market.skip(HOUR)
    await market.post("/payments", direct("again"))
    await market.skip(3 * HOUR)
    assert await market.sql("TABLE risk_history") == []
    assert await market.sql("TABLE risk_refusals")
    await market.skip(90 * DAY)
    assert await market.sql("TABLE risk_refusals") == []


async def test_declined_cards_stop_cards_alone_and_outages_stop_nothing(open_market):
    market = await open_market(risk={"card_declines_per_hour": 2})

    async def fail(buyer, **why):
        await market.finish(await market.pay(await market.checkout(buyer=buyer), "card"), "failure", **why)

    for _ in range(2):
        await fail(BUYER, reason="bank_down")
    for _ in range(2):
        await fail(BUYER)
    assert await rule_against(market, BUYER, "card") == "card_testing"
    assert await rule_against(market, BUYER, "upi_qr") is None
    assert await rule_against(market, {**BUYER, "phone": "9000000002"}, "card") is None

    for name in "ab":
        await fail({**MEMBER, "id": name})
    assert await rule_against(market, {**MEMBER, "id": "c"}, "card") == "card_testing"


async def test_repeats_outages_and_guests_pass_even_the_tightest_limits(open_market):
    limits = (
        "buyer_tries_per_minute",
        "device_tries_per_minute",
        "buyer_orders_per_hour",
        "buyers_per_device",
    )
    market = await open_market(only="razorpay", risk=dict.fromkeys(limits, 1))
    checkout = await market.checkout(buyer=MEMBER)
    await market.fault("order", "http_502", times=3)
    assert [(await market.pay(checkout))["next_action"] for _ in range(3)] == [None] * 3
    taps = await asyncio.gather(*(market.pay(checkout, key=f"tap-{number % 3}") for number in range(12)))
    assert len({tap["id"] for tap in taps}) == 1
    await market.finish(taps[0], "failure")
    assert (await market.pay(checkout, key="tap-0"))[
        "status"
    ] == "FAILED"  # over the limit, and still replayed

    for method in ("upi_qr", "card", "card"):
        assert await rule_against(market, {**BUYER, "id": "guest"}, method) is None
    assert await market.sql("TABLE risk_refusals") == []


async def test_a_custom_engine_refuses_with_its_reason_and_is_skipped_when_it_gives_no_verdict(
    open_market, logs
):
    market = await open_market(risk={"engine": ENGINE, "engine_deadline_seconds": 0.05})
    assert (await market.refused("POST", "/payments", direct("stolen")))["code"] == "payment_refused"
    assert dict(await market.sql("SELECT rule, reason FROM risk_refusals")) == {
        "engine": "Known <b>thief</b>  with upi_qr"
    }
    for order_id in ("fine", "slow", "broken", "odd"):
        assert (await market.post("/payments", direct(order_id)))["next_action"]
    assert [entry["trouble"] for entry in logs if "trouble" in entry] == [
        "missed its deadline",
        "raised LookupError",
        "returned neither a reason nor None",
    ]
    assert MEMBER["device_id"] not in str(logs)
    await market.post("/payments", direct("fine", {**MEMBER, "device_id": "laptop"}, "card"))


@pytest.mark.parametrize("order_id", ["slow", "broken", "odd"])
async def test_an_engine_that_gives_no_verdict_refuses_if_that_is_the_configured_default(order_id, logs):
    engine = RiskEngine(ENGINE, RiskSettings(engine_default="refuse", engine_deadline_seconds=0.01))
    payer = Payer(**dict.fromkeys(Payer.__struct_fields__) | {"order_id": order_id, "method": Method.CARD})
    assert (await engine.evaluate(payer)).rule == "engine_silent"


@pytest.mark.parametrize(
    "name", ["nowhere:engine", "tests.risk.engines:absent", "tests.risk.engines:blocking"]
)
def test_an_unusable_engine_fails_at_start_up(name):
    with pytest.raises(SetupError, match=name):
        RiskEngine(name, RiskSettings())
