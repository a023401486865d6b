"""UPI on an ordinary account, at which the aggregator refuses to start a payment for a server."""

import asyncio

from tests.market import HOUR


async def disable_upi(market, **more):
    for provider in market.stack.services.settings.providers:
        await market.control("quirks", provider=provider, upi_disabled=True, **more)


async def test_the_same_request_goes_on_through_the_aggregators_checkout(solo):
    await disable_upi(solo)
    for method in ("upi_intent", "upi_qr"):
        checkout = await solo.checkout()
        payment = await solo.pay(checkout, method)
        assert (payment["status"], payment["method"]) == ("PENDING", method)
        assert payment["next_action"] == {
            "type": "redirect",
            "uri": f"{checkout['pay_url']}/go/{payment['id']}",
        }
        assert (await solo.finish(payment))["status"] == "SUCCEEDED"
        assert len((await solo.reload(checkout))["payments"]) == 1
    assert await solo.provider_amounts("charges") == [100_00] * 2
    assert await solo.cases() == []


async def test_a_refusal_by_status_alone_is_not_taken_for_a_bad_key(solo):
    await solo.fault("payment", "http_401")
    assert (await solo.pay())["next_action"]["type"] == "redirect"
    assert await solo.cases() == []


async def test_cashfree_may_refuse_with_a_403(open_market):
    market = await open_market(only="cashfree")
    await disable_upi(market, upi_refusal_status=403)
    assert (await market.pay())["next_action"]["type"] == "redirect"
    assert await market.cases() == []


async def test_the_refusal_is_cached_and_is_no_outage(market):
    await disable_upi(market)
    first = await asyncio.gather(*(market.pay() for _ in range(25)))
    refusals = len(await market.calls("payment"))
    later = [await market.pay(method=method) for method in ("upi_intent", "upi_qr")]

    assert len(await market.calls("payment")) == refusals
    assert {(each["provider"], each["next_action"]["type"]) for each in first + later} == {
        ("razorpay", "redirect")
    }
    routes = [each for each in (await market.get("/routes"))["items"] if each["method"] == "upi_intent"]
    assert [(each["breaker"], each["is_hosted"]) for each in routes] == [("closed", True), ("closed", False)]


async def test_an_account_that_has_since_been_enabled_is_noticed_within_the_hour(solo):
    await disable_upi(solo)
    await solo.pay()
    await solo.control("quirks", provider=solo.provider, upi_disabled=False)
    await solo.wait(HOUR)
    assert (await solo.pay())["next_action"]["type"] == "upi_intent"


async def test_the_limit_on_starting_payments_is_not_spent_on_calls_that_are_not_made(open_market):
    market = await open_market(only="cashfree", each_provider={"calls_per_minute": {"payment": 10}})
    await disable_upi(market)
    for _ in range(5):
        assert (await market.pay())["next_action"]["type"] == "redirect"


async def test_a_failure_is_not_final_while_the_buyer_is_trying_again_on_that_page(solo):
    await disable_upi(solo)
    payment = await solo.pay()
    await solo.control("pay", reference=payment["id"], outcome="failure", webhooks=False)
    await solo.control("pay", reference=payment["id"], outcome="pending", again=True)
    await solo.control("pay", reference=payment["id"], outcome="failure", again=True)
    assert (await solo.reload(payment))["status"] == "PENDING"
