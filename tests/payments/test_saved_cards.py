"""Cards that a signed-in buyer saves on the aggregator's page."""

import asyncio
from urllib.parse import urlencode

from ekbaar.backoffice.retention.erasures import ErasureRequest
from ekbaar.core.settings import Route
from ekbaar.payments.contacts import next_action_of
from ekbaar.payments.records import Payment
from tests.market import BUYER, DAY, HOUR

ASHA = BUYER | {"id": "asha/1", "account_created_at": "2024-03-01T10:00:00+05:30"}


async def open_page(market, buyer):
    """A card attempt, whose page the buyer has opened as their browser would."""
    payment = await market.pay(await market.checkout(buyer=buyer), "card")
    services = market.stack.services
    aggregate = await services.attempts.unit_of_work.read(Payment, payment["id"])
    fields = next_action_of(services.vault, aggregate.get(Payment, payment["id"])).fields
    if "customer_id" in fields:
        url = f"{market.addresses.sandbox_url}/razorpay/v1/checkout/public"
        async with market.session.post(url, data=fields | {"remember_customer": "true"}) as response:
            assert response.status == 200
    return payment


async def save_card(market, buyer=ASHA):
    payment = await market.finish(await open_page(market, buyer), save_card=True)
    assert payment["status"] == "SUCCEEDED"
    return payment


async def cards(market, buyer=ASHA):
    return (await market.get(f"/saved-cards?{urlencode({'buyer_id': buyer['id']})}"))["items"]


async def delete(market, card, buyer=ASHA):
    return await market.call("DELETE", f"/saved-cards/{card['id']}?{urlencode({'buyer_id': buyer['id']})}")


def cards_on_page(market, payment):
    """The cards that the aggregator's page for this attempt shows, as things stand."""
    return [
        card.id for card in market.stack.sandbox.fakes[payment["provider"]].saved_cards(payment["id"]) or ()
    ]


async def erase(market, **who):
    erasure = await market.post("/erasures", who)
    await market.wait()
    return await market.get(f"/erasures/{erasure['id']}")


async def test_a_card_is_saved_listed_paid_with_and_deleted(solo):
    assert await cards(solo) == []
    await save_card(solo)
    [card] = await cards(solo)
    assert card | {"id": "", "issuer": card["issuer"][:4]} == {
        "id": "",
        "provider": solo.provider,
        "is_usable": True,
        "network": "visa",
        "last4": "1111",
        "issuer": "HDFC",
        "type": "credit",
    }

    again = await solo.finish(await open_page(solo, ASHA), saved_card=card["id"])
    assert (again["status"], again["card"]["token"]) == ("SUCCEEDED", card["id"])
    assert [(await delete(solo, card)).status for _ in range(2)] == [204, 404]
    assert await cards(solo) == cards_on_page(solo, again) == []


async def test_buyers_who_give_the_same_contacts_or_were_given_one_id_share_no_card(solo):
    await save_card(solo)
    [card] = await cards(solo)
    ravi = ASHA | {"id": "asha1"}
    assert cards_on_page(solo, await open_page(solo, ravi)) == []
    assert (await delete(solo, card, ravi)).status == 404
    assert cards_on_page(
        solo, await open_page(solo, ASHA | {"account_created_at": "2024-03-01T04:30:00Z"})
    ) == [card["id"]]

    assert (
        cards_on_page(solo, await open_page(solo, ASHA | {"account_created_at": "2025-01-01T00:00:00Z"}))
        == []
    )
    assert await cards(solo) == []


async def test_a_guest_has_no_customer_whatever_id_they_come_with(solo):
    await save_card(solo)
    guest = BUYER | {"id": ASHA["id"]}
    first, second = await open_page(solo, guest), await open_page(solo, guest)
    if solo.provider == "cashfree":  # Its page may save a card under any order's customer.
        await solo.finish(first, save_card=True)
    assert cards_on_page(solo, second) == []
    assert len(await solo.sql("SELECT id FROM customers")) == len(await cards(solo)) == 1


async def test_a_customer_that_the_aggregator_has_given_to_another_buyer_is_not_used(solo):
    await save_card(solo)
    ((taken,),) = await solo.sql("SELECT provider_customer_id FROM customers")

    async def the_same_again(reference):
        return taken

    solo.stack.services.router.connectors[solo.provider].cards.create_customer = the_same_again
    assert cards_on_page(solo, await open_page(solo, ASHA | {"id": "ravi"})) == []


async def test_two_tabs_make_one_customer(solo):
    await asyncio.gather(*(save_card(solo) for _ in range(4)))
    assert len(await cards(solo)) == 4


async def test_a_buyer_pays_as_a_guest_when_no_customer_can_be_made(market):
    await market.fault("card", "http_500")
    payment = await open_page(market, ASHA)
    assert (payment["provider"], (await market.finish(payment))["status"]) == ("razorpay", "SUCCEEDED")


async def test_an_account_without_saved_cards_takes_cards_all_the_same(solo):
    await solo.control("quirks", provider=solo.provider, saved_cards_disabled=True)
    assert (await solo.finish(await open_page(solo, ASHA)))["status"] == "SUCCEEDED"
    assert await cards(solo) == []
    assert (await erase(solo, buyer_id=ASHA["id"]))["status"] == "DONE"


async def test_a_buyer_goes_back_to_the_aggregator_that_has_their_card(open_market):
    market = await open_market(routes={"card": [Route(provider="razorpay"), Route(provider="cashfree")]})
    first = await save_card(market)
    assert {(await open_page(market, ASHA))["provider"] for _ in range(12)} == {first["provider"]}


async def test_an_aggregator_that_is_down_is_not_taken_for_one_with_no_cards(market):
    await save_card(market)
    await market.fault("order", "http_500", times=1)
    await save_card(market)
    at_cashfree, at_razorpay = await cards(market)

    await market.fault("card", "http_500")
    reply = await market.call("GET", f"/saved-cards?{urlencode({'buyer_id': ASHA['id']})}")
    assert (reply.status, reply.body["provider"]) == (503, "razorpay")
    assert (await delete(market, at_cashfree)).status == 204
    await market.clear_faults()
    await market.fault("card", "http_500", "cashfree")
    assert (await delete(market, at_razorpay)).status == 204


async def test_erasing_a_buyer_deletes_their_cards_and_nobody_elses(solo):
    ravi = ASHA | {"id": "ravi", "phone": "9000000002"}
    others = await save_card(solo, ravi)
    for who in ({"phone": ASHA["phone"]}, {"buyer_id": ASHA["id"]}):
        payment = await save_card(solo)
        assert (await erase(solo, **who))["status"] == "DONE"
        assert cards_on_page(solo, payment) == []
        known = await solo.sql("SELECT buyer_id FROM customers WHERE account_created_at IS NOT NULL")
        assert [row["buyer_id"] for row in known] == ["ravi"]
    assert len(cards_on_page(solo, others)) == 1


async def test_erasing_one_order_leaves_the_cards_until_the_buyer_is_erased(solo):
    payment = await save_card(solo)
    assert (await erase(solo, order_id=payment["order_id"]))["status"] == "DONE"
    assert len(await cards(solo)) == 1
    erasures = solo.stack.services.erasures
    erasure = await erasures.run_until_blocked(
        (await erasures.create("test", ErasureRequest(buyer_id=ASHA["id"]))).id
    )
    await solo.wait()
    assert ((await erasures.get(erasure.id)).status, cards_on_page(solo, payment)) == ("DONE", [])


async def test_a_card_that_a_guest_saved_on_cashfrees_page_is_erased_too(open_market):
    market = await open_market(only="cashfree")
    payment = await save_card(market, BUYER)
    assert len(cards_on_page(market, payment)) == 1
    assert (await erase(market, phone=BUYER["phone"]))["status"] == "DONE"
    assert cards_on_page(market, payment) == []


async def test_a_card_saved_while_the_erasure_waits_for_an_open_checkout_is_deleted(solo):
    payment = await open_page(solo, ASHA)
    erasure = await erase(solo, phone=ASHA["phone"])
    await solo.finish(payment, save_card=True)
    await solo.wait(HOUR)
    assert ((await solo.get(f"/erasures/{erasure['id']}"))["status"], cards_on_page(solo, payment)) == (
        "DONE",
        [],
    )


async def test_an_erasure_is_not_done_until_the_aggregator_has_deleted_the_cards(solo):
    payment = await save_card(solo)
    await solo.fault("card", "http_400")
    erasure = await erase(solo, phone=ASHA["phone"])
    assert (erasure["status"], set(await solo.case_kinds())) == ("ERASING", {"calls_failing"})

    await solo.clear_faults()
    await solo.skip(2 * DAY)
    assert (await solo.get(f"/erasures/{erasure['id']}"))["status"] == "DONE"
    assert cards_on_page(solo, payment) == await solo.cases() == []


async def test_cards_that_could_not_be_listed_at_an_erasure_are_deleted_once_they_can(solo):
    payment = await save_card(solo)
    await solo.control("quirks", provider=solo.provider, saved_cards_disabled=True)
    await erase(solo, buyer_id=ASHA["id"])
    await solo.control("quirks", provider=solo.provider, saved_cards_disabled=False)
    assert cards_on_page(solo, await open_page(solo, ASHA)) == []
    await solo.skip(31 * DAY)
    assert cards_on_page(solo, payment) == []


async def test_a_card_saved_on_a_page_that_outlived_the_erasure_is_deleted(open_market):
    market = await open_market(only="razorpay")
    payment = await open_page(market, ASHA)
    await market.post(f"/checkouts/{payment['checkout_id']}/cancel")
    assert (await erase(market, phone=ASHA["phone"]))["status"] == "DONE"
    await market.finish(payment, save_card=True)
    await market.skip(8 * DAY)
    assert cards_on_page(market, payment) == await market.sql("SELECT id FROM customers") == []
