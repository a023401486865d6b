"""The pay page speaks of the order, and not of one attempt."""

import asyncio

from tests.app.pay_page.test_pay_page import attempts, tap, visit
from tests.market import BUYER, MINUTE, eventually

POLL_LINK = r'data-news="(.*?)"'


async def test_a_declined_payment_is_promised_no_refund_and_its_tab_hears_of_a_late_success(market):
    checkout = await market.checkout()
    payment = await market.finish(await market.pay(checkout), "failure")
    await market.wait(17 * MINUTE)
    page = await visit(market, checkout["pay_url"])
    assert page.heading == "This order has expired"
    assert "do not pay again: your order will be confirmed, or the money returned" in page.text

    await market.finish(payment)
    await market.post(f"/payments/{payment['id']}/accept")
    assert (await visit(market, page.find(POLL_LINK))).heading == "Payment successful"


async def test_a_decline_shows_when_the_buyer_had_gone_back_to_an_older_attempt(market):
    checkout = await market.checkout()
    for seen, method in enumerate(("card", "netbanking", "card")):
        await tap(market, checkout, method, seen=seen)
    card, _ = await attempts(market, checkout)
    await market.finish(card, "failure")
    page = await visit(market, checkout["pay_url"])
    assert (page.heading, "<details>" in page.text, "card" in page.methods) == (
        "Payment not completed",
        False,
        True,
    )
    assert "no result yet for a payment that you began (Netbanking)" in page.text


async def test_the_decline_of_an_attempt_that_was_left_is_not_told_of_the_one_in_use(market):
    checkout = await market.checkout()
    left, _ = await market.pay(checkout), await market.pay(checkout, "upi_qr")
    await market.finish(left, "failure")
    assert (await visit(market, checkout["pay_url"])).heading == "Scan to pay"
    messages = [each["buyer_message"].partition(".")[0] for each in await attempts(market, checkout)]
    assert messages == ["This payment did not go through", "Your payment has started"]


async def test_no_wait_for_the_bank_is_claimed_before_the_buyer_can_have_paid(market):
    checkout = await market.checkout()
    await market.fault("order", "hold_reply", times=1)
    paying = asyncio.create_task(market.pay(checkout, "card"))
    await eventually(lambda: market.calls("order"))
    assert (await visit(market, checkout["pay_url"])).heading == "Starting your payment"
    assert (await market.checkout_of(checkout))["payments"][0]["buyer_message"] == "Your payment is starting."
    await market.control("faults/release")
    assert (await paying)["buyer_message"].startswith("Your payment has started.")


async def test_a_upi_payment_that_hangs_is_not_forgotten_when_a_card_fails_or_succeeds(market):
    checkout = await market.checkout()
    await market.finish(await market.pay(checkout), "pending")
    declined = await market.finish(await market.pay(checkout, "card"), "failure")
    for text in declined["buyer_message"], (await visit(market, checkout["pay_url"])).text:
        assert "no result yet for a payment that you began (UPI app)" in text
        assert "the second payment is refunded" in text

    await market.finish(await market.pay(checkout, "card"))
    page = await visit(market, checkout["pay_url"])
    assert (page.heading, bool(page.find(POLL_LINK))) == ("Payment successful", True)
    assert "If it goes through too, we will refund it." in page.text
    assert market.addresses.sandbox_url in page.text


async def trip_breaker(market, provider, until=lambda route: route["fault"]):
    await market.fault("order", "http_500", provider)
    for number in range(100):
        await market.try_to_pay(
            await market.checkout(buyer={"id": f"b{number}", "phone": f"90000001{number:02}"}), "card"
        )
        routes = (await market.get("/routes"))["items"]
        if any(until(each) for each in routes if (each["provider"], each["method"]) == (provider, "card")):
            return
    raise AssertionError("The breaker did not open.")


async def test_a_buyer_is_not_sent_back_to_the_page_of_an_aggregator_that_is_down(market):
    checkout = await market.checkout()
    for seen in (0, 1):
        await tap(market, checkout, "card", seen=seen)
    (dead,) = await attempts(market, checkout)
    await trip_breaker(market, dead["provider"])
    for seen in (1, 2):
        assert (await tap(market, checkout, "card", seen=seen)).heading == "Opening the secure payment page"
    _, fresh = await attempts(market, checkout)
    assert fresh["provider"] != dead["provider"]


async def test_with_nowhere_to_pay_the_page_says_so_and_clears_by_itself(open_market):
    others = dict.fromkeys(("upi_intent", "upi_qr", "netbanking", "wallet"), ())
    market = await open_market(only="razorpay", routes=others)
    checkout = await market.checkout()
    await market.pay(checkout, "card")
    await trip_breaker(market, "razorpay", until=lambda route: not route["is_usable"])
    page = await visit(market, checkout["pay_url"])
    assert (page.methods, "We cannot take payments just now" in page.text) == ([], True)

    await market.clear_faults()
    await market.wait(5 * MINUTE)
    update = await visit(market, page.find(POLL_LINK))
    assert (update.methods, "cannot take payments" in update.text) == (["card"], False)


async def test_a_chosen_language_is_remembered_for_other_orders_and_beats_the_shops(market):
    first, second = await market.checkout(), await market.checkout(buyer={**BUYER, "language": "en"})
    assert "pay_language" not in str((await visit(market, f"{first['pay_url']}?lang=en")).headers)
    cookies = (await visit(market, f"{first['pay_url']}?lang=hi")).headers.getall("Set-Cookie")
    (cookie,) = (each for each in cookies if each.startswith("pay_language"))
    assert {"Path=/pay", "Max-Age=31536000"} <= set(cookie.split("; "))
    page = await visit(market, second["pay_url"], headers={"Cookie": cookie.partition(";")[0]})
    assert page.heading == "भुगतान का तरीका चुनें"


async def test_a_link_that_is_cut_short_gets_a_page_and_no_buyer_sees_the_name_ekbaar(market):
    url = (await market.checkout())["pay_url"]
    for cut in url[:-5], url.rpartition("/")[0], url.partition("/pay/")[0] + "/pay", f"{url}/x":
        page = await visit(market, cut)
        assert (page.status, page.heading) == (404, "This link does not work")
    page = await visit(market, url)
    assert ("Sample Marketplace" in page.text, "Ekbaar" in page.text) == (True, False)
