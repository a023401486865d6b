"""What the console offers for a refund that an aggregator makes, or should make, by itself."""

from tests.app.console.test_actions import approve
from tests.market import DAY
from tests.operators import Tab


async def test_a_second_payment_is_never_offered_for_sending_and_later_for_a_transfer(open_market):
    market = await open_market(only="cashfree")
    await market.control("quirks", provider="cashfree", auto_refund_hours=None)
    payment = await market.finish(await market.paid(), again=True)
    (refund,) = (await market.checkout_of(payment))["payments"][1]["refunds"]
    await market.skip(6 * DAY)
    page = await (await Tab(market).sign_in_as("boss", "finance")).get(f"/refunds/{refund['id']}")
    assert "Never sent by us" in page.text
    assert "Send it again" not in page.text
    assert f"/console/ask/refund_by_transfer?refund_id={refund['id']}" in page.links


async def test_two_operators_link_a_refund_to_the_dispute_that_it_pays(market):
    tab, payment = await Tab(market).sign_in_as("boss", "finance"), await market.paid()
    await market.control("disputes", reference=payment["id"], status="lost", amount_paise=40_00)
    await market.control("refunds", reference=payment["id"], amount_paise=39_00)
    payment = await market.reload(payment)
    path, dispute_id = f"/refunds/{payment['refunds'][0]['id']}", payment["disputes"][0]["id"]
    page = await tab.get(path)
    assert "Does it pay a dispute?" in page.text

    asked = await tab.post(
        f"{path}/assign", {"dispute_id": dispute_id, "reason": "One debit"}, form_page=page
    )
    await approve(market, asked)
    assert ("suspense" in await market.balances(), await market.cases()) == (False, [])
    assert payment["refunds"][0]["id"] in (await tab.get(f"/disputes/{dispute_id}")).text
    assert "booked as the chargeback" in (await tab.get(path)).text
