"""Each fault does exactly what its name says: whether the aggregator acted is the whole question."""

import asyncio

import aiohttp
import pytest


@pytest.mark.parametrize(
    ("fault", "status", "acts"),
    [
        ("drop_request", None, False),
        ("drop_reply", None, True),
        ("http_400", 400, False),
        ("http_401", 401, False),
        ("http_429", 429, False),
        ("http_500", 500, False),
        ("http_502", 502, True),
    ],
)
async def test_fault_is_injected_once_and_acts_only_if_it_should(rig, merchant, fault, status, acts):
    await rig.control("faults", provider=merchant.name, call="order", fault=fault, times=1)
    try:
        answered = (await merchant.order("ref_1")).status
    except aiohttp.ClientConnectionError:
        answered = None
    assert (answered, await merchant.has_order("ref_1")) == (status, acts)
    assert (await merchant.order("ref_2")).status == 200


async def test_fault_keeps_to_its_provider_and_call_until_cleared(rig, razorpay, cashfree):
    await rig.control("faults", provider="cashfree", call="status", fault="http_429")
    assert (await cashfree.order("ref_1")).status == 200
    assert (await razorpay.call("GET", "/orders")).status == 200
    for path in ("/orders/ref_1", "/orders/ref_1/refunds"):
        assert "x-ratelimit-retry" in (await cashfree.call("GET", path)).headers

    await rig.send("DELETE", "/control/faults")

    assert await cashfree.has_order("ref_1")


@pytest.mark.parametrize("fault", ["drop_request", "drop_reply", "http_502", "http_429"])
@pytest.mark.parametrize("call", ["order", "payment", "status", "refund", "payout", "any"])
async def test_fault_hits_every_call_of_its_kind_and_no_other(rig, merchant, call, fault):
    await rig.control("faults", provider=merchant.name, call=call, fault=fault)
    start, refund = {
        "razorpay": ("/payments/create/upi", "/payments/pay_1/refund"),
        "cashfree": ("/orders/sessions", "/orders/ref_1/refunds"),
    }[merchant.name]
    routes = {
        "order": ("POST", "/orders"),
        "payment": ("POST", start),
        "status": ("GET", "/orders/ref_1/payments"),
        "refund": ("POST", refund),
    }
    hit = []
    for kind, route in [*routes.items()] * 2:
        try:
            if f"http_{(await merchant.call(*route)).status}" == fault:
                hit.append(kind)
        except aiohttp.ClientConnectionError:
            hit.append(kind)
    assert hit == [kind for kind in routes if call in (kind, "any")] * 2


async def test_rate_hits_a_share_of_calls(rig, razorpay):
    await rig.control("faults", provider="razorpay", call="any", fault="http_500", rate=0.5)
    statuses = [(await razorpay.call("GET", "/orders")).status for _ in range(100)]
    assert 35 < statuses.count(500) < 65


async def test_timeout_never_answers_and_does_not_delay_a_stop(rig, razorpay):
    await rig.control("faults", provider="razorpay", call="order", fault="timeout")
    hanging = asyncio.create_task(razorpay.order("ref_1"))
    async with asyncio.timeout(5):
        while not (await rig.calls())["total"]:
            assert not hanging.done()
        assert not await razorpay.has_order("ref_1")
        await rig.sandbox.stop()
        with pytest.raises(aiohttp.ClientConnectionError):
            await hanging


async def test_held_reply_is_beaten_by_its_webhook(rig, merchant, sale):
    await rig.control("faults", provider=merchant.name, call="refund", fault="hold_reply", times=1)
    refunding = asyncio.create_task(merchant.refund(sale, 100))
    await rig.inbox.has(1)
    assert await rig.provider_amounts("refunds") == [(sale, 10000)]
    assert not refunding.done()

    assert await rig.control("faults/release") == {"released": 1}

    assert (await refunding).status == 200


async def test_calls_show_what_was_sent_even_when_it_was_dropped(rig, merchant, sale):
    await rig.control("faults", provider=merchant.name, call="refund", fault="drop_reply", times=1)
    with pytest.raises(aiohttp.ClientConnectionError):
        await merchant.refund(sale, 100)
    await merchant.refund(sale, 100)

    calls = await rig.calls()

    first, second = (call for call in calls["items"] if call["call"] == "refund")
    assert first == second | {"fault": "drop_reply"}
    assert "refund_0001" in (first["idempotency_key"] or first["body"])
    assert calls["total"] == len(calls["items"])
    assert await rig.provider_amounts("refunds") == [(sale, 10000)]
