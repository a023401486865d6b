import json

import pytest

from tests.market import HOUR


@pytest.mark.parametrize("method", ["upi_intent", "card"])
async def test_no_event_gives_away_a_link_that_can_take_a_payment(solo, method):
    abandoned = await solo.checkout()
    await solo.finish(await solo.pay(abandoned, method), "failure")
    await solo.pay(abandoned, "netbanking")
    await solo.refund(await solo.paid(method=method), 1_00)
    await solo.wait(HOUR)
    events = (await solo.get("/events"))["items"]
    assert {"payment.failed", "payment.succeeded", "refund.succeeded"} < {each["type"] for each in events}
    with_links = [each["type"] for each in events if "://" in json.dumps(each)]
    assert with_links == ["checkout.expired"]
    assert (await solo.try_to_pay(abandoned)).status == 409
