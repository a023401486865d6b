import asyncio
from collections import Counter

from tests.market import MINUTE
from tests.payments.test_failover import new_buyer


async def test_with_half_the_first_aggregators_calls_timing_out_buyers_hardly_notice(open_market):
    market = await open_market()
    await market.fault("order", "timeout", rate=0.25)
    await market.fault(
        "payment", "hold_reply", rate=0.34
    )  # so that half of its attempts meet one or the other
    at_once = asyncio.Semaphore(250)

    async def buy(number):
        async with at_once:
            payment = await new_buyer(market, number)
            if payment["next_action"]:
                await market.control("pay", reference=payment["id"], outcome="success")
            return payment

    payments = await asyncio.gather(*map(buy, range(1000)))
    served = [payment for payment in payments if payment["next_action"]]
    assert len(served) >= 990
    assert sum(call["fault"] is not None for call in await market.calls()) >= 50

    await market.clear_faults()
    await market.wait(MINUTE)
    checkout_of = dict(await market.sql("SELECT id, checkout_id FROM payments"))
    charges = Counter(
        checkout_of[each["reference"]] for each in (await market.control("books", "GET"))["charges"]
    )
    assert charges == {payment["checkout_id"]: 1 for payment in served}
    assert await market.sql("SELECT id FROM checkouts WHERE status = 'PAID' ORDER BY id") == sorted(
        zip(charges)
    )
    assert await market.cases() == []
