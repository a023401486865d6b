"""A buyer with a browser, who pays through the pay page and the sandbox's page."""

import re

import pytest
from playwright.async_api import expect

from ekbaar.infra.db.rows import as_json
from ekbaar.payments.contacts import encrypt_next_action, next_action_of
from ekbaar.payments.records import Payment
from tests.market import BUYER, order

SHOP_PAGE = '<link rel="icon" href="data:,"><h1>The shop</h1>'


async def press(page, name):
    name = re.compile(f"^{name}")
    await page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).click()


async def expect_heading(page, heading):
    await expect(page.get_by_role("heading", name=heading)).to_be_visible()


async def attempts(market, checkout):
    return (await market.reload(checkout))["payments"]


async def test_every_method_can_be_paid_by_hand_and_the_pay_url_is_never_a_referrer(solo, browser):
    page, requests, shop_url = await browser.open(), [], f"{solo.addresses.api_url}/shop"
    await page.route(shop_url, lambda route: route.fulfill(content_type="text/html", body=SHOP_PAGE))
    page.on("request", lambda request: requests.append(request))
    for method in ("UPI app", "UPI QR code", "Card", "Netbanking", "Wallet"):
        checkout = await solo.checkout(return_url=shop_url)
        await page.goto(checkout["pay_url"])
        await press(page, method)
        if "UPI" in method:
            await expect(page.get_by_role("img", name="QR code for paying ₹100.00")).to_be_visible()
            await press(page, "Sandbox")
        await press(page, "Approve")
        await expect_heading(page, "Payment successful")

    await press(page, "Back to Sample Marketplace")
    await expect_heading(page, "The shop")
    assert await solo.provider_amounts("charges") == [100_00] * 5
    assert [each.url for each in requests if "/pay/" in each.headers.get("referer", "")] == []


async def test_a_declined_buyer_tries_again_in_hindi(solo, browser):
    checkout = await solo.checkout()
    page = await browser.open(checkout["pay_url"], phone=True)
    await press(page, "हिन्दी")
    await press(page, "कार्ड")
    await press(page, "Decline")
    await expect_heading(page, "भुगतान नहीं हो पाया")
    await press(page, "UPI ऐप")
    await expect_heading(page, "अपने UPI ऐप से भुगतान करें")

    _, upi = await attempts(solo, checkout)
    await expect(page.get_by_role("link", name="UPI ऐप खोलें")).to_have_attribute(
        "href", upi["next_action"]["uri"]
    )
    await solo.finish(upi)
    await expect(page.get_by_role("status").first).to_contain_text("आपका भुगतान मिल गया है।")
    await expect(page.locator("html")).to_have_attribute("lang", "hi")


async def test_a_payment_that_hangs_and_succeeds_late_shows_the_buyer_each_state(solo, browser):
    checkout = await solo.checkout()
    page = await browser.open(checkout["pay_url"], phone=True)
    await press(page, "Netbanking")
    await press(page, "Hang")
    await expect_heading(page, "Waiting for your payment")
    await expect(page.get_by_role("status").first).to_contain_text("please do not pay again")
    await expect(page.get_by_role("button")).to_have_count(0)

    await press(page, "Sandbox")
    await press(page, "Succeed late")
    await expect_heading(page, "Waiting for the shop")
    [payment] = await attempts(solo, checkout)
    await solo.post(f"/payments/{payment['id']}/accept")
    await expect_heading(page, "Payment successful")


async def test_double_taps_reload_back_and_a_second_tab_make_one_payment(solo, browser):
    checkout = await solo.checkout()
    page = await browser.open(checkout["pay_url"])
    other_tab = await page.context.new_page()
    await other_tab.goto(checkout["pay_url"])

    await page.get_by_role("button", name="Card").dblclick()
    await expect_heading(page, "Pay ₹100.00")
    await page.go_back(wait_until="commit")
    await expect_heading(page, "Waiting for your payment")
    await page.reload()
    await expect_heading(other_tab, "Waiting for your payment")

    await other_tab.get_by_text("Not paid yet?").click()
    await press(other_tab, "Card")
    await press(other_tab, "Approve")
    await expect_heading(other_tab, "Payment successful")
    await expect_heading(page, "Payment successful")
    assert [each["status"] for each in await attempts(solo, checkout)] == ["SUCCEEDED"]


async def test_a_return_posted_from_another_site_lands_on_the_pay_page_and_proves_nothing(market, browser):
    checkout = await market.checkout(return_url=f"{market.addresses.api_url}/shop")
    page = await browser.open(checkout["pay_url"])
    await press(page, "Card")
    await expect_heading(page, "Pay ₹100.00")

    other_site = market.addresses.sandbox_url.replace("127.0.0.1", "localhost") + "/return"
    form = (
        f'<form method="post" action="{checkout["pay_url"]}/back"><button name="status" value="paid">Return'
    )
    await page.route(other_site, lambda route: route.fulfill(content_type="text/html", body=SHOP_PAGE + form))
    await page.goto(other_site)
    await press(page, "Return")
    await expect_heading(page, "Waiting for your payment")


async def test_it_works_without_javascript(market, browser):
    checkout = await market.checkout()
    page = await browser.open(checkout["pay_url"], phone=True, java_script_enabled=False)
    await press(page, "UPI QR code")
    await expect(page.get_by_role("img", name="QR code")).to_be_visible()
    await page.get_by_text("Not paid yet?").click()
    await press(page, "Card")
    await press(page, "Continue")
    await press(page, "Hang")
    await market.finish((await attempts(market, checkout))[-1])
    await press(page, "Check now")
    await expect_heading(page, "Payment successful")


async def test_it_works_by_keyboard_and_focus_outlives_an_update(market, browser):
    checkout = await market.checkout()
    page = await browser.open(checkout["pay_url"])
    for key in ("Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect_heading(page, "Pay in your UPI app")
    for key in ("Tab", "Tab"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("link", name="Open UPI app")).to_be_focused()

    live_region = await page.get_by_role("status").first.element_handle()
    await market.finish((await attempts(market, checkout))[0], "failure")
    await expect(page.get_by_role("heading", name="Payment not completed")).to_be_focused()
    assert "you can try again" in await live_region.inner_text()


async def test_the_page_shows_a_lost_connection_and_recovers_from_it(market, browser):
    browser.allow("ERR_INTERNET_DISCONNECTED")
    payment = await market.pay()
    page = await browser.open((await market.checkout_of(payment))["pay_url"], phone=True)
    await page.context.set_offline(True)
    await expect(page.get_by_text("We cannot reach the server")).to_be_visible()
    await market.finish(payment)
    await page.context.set_offline(False)
    await expect_heading(page, "Payment successful")
    await expect(page.get_by_text("We cannot reach the server")).to_have_count(0)


async def test_a_buyer_whose_aggregators_script_does_not_load_can_go_back(open_market, browser):
    browser.allow("ERR_FAILED")
    market = await open_market(only="cashfree")
    page = await browser.open((await market.checkout())["pay_url"])
    await page.route("**/checkout.js", lambda route: route.abort())
    await press(page, "Wallet")
    await expect(page.get_by_role("alert")).to_contain_text("did not open")
    await press(page, "Go back")
    await expect_heading(page, "Waiting for your payment")


@pytest.mark.parametrize("language", ["en", "hi"])
async def test_markup_and_long_names_stay_text_that_fits_a_phone(open_market, browser, language):
    markup = "</script><img src=x onerror=alert(1)>{amount}"
    market = await open_market(shop_name=markup)
    checkout = await market.checkout(order("silks", 9_99_99_999_00), order_id=markup + "W" * 100)
    page = await browser.open(f"{checkout['pay_url']}?lang={language}", phone=True)
    await expect(page.locator("header bdi")).to_have_text([markup, checkout["order_id"]])
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await page.locator("button[value=card]").click()
    await expect_heading(page, f"Pay ₹9,99,99,999.00 to {markup}")


async def test_the_queue_counts_down_quietly_and_opens_by_itself_on_admission(market, browser):
    await market.call_ok("PUT", "/waiting-room", {"checkouts_per_minute": 1})
    checkout = [await market.checkout() for _ in range(4)][-1]
    page, asked = await browser.open(phone=True), []
    page.on("request", lambda request: "/news" in request.url and asked.append(request))
    await page.clock.install()
    await page.goto(checkout["pay_url"])
    await expect_heading(page, "You are in the queue")
    live_region = page.get_by_role("status").first
    said = await live_region.inner_text()
    await page.get_by_role("link", name="Check now").focus()
    await page.clock.run_for(12_000)
    await expect(page.get_by_role("timer", name="Time until your turn")).to_have_text(re.compile(r"2:[34]\d"))
    assert (await live_region.inner_text(), asked) == (said, [])

    await market.call_ok("DELETE", "/waiting-room")
    await page.clock.run_for(20_000)
    await expect(page.get_by_role("heading", name="Choose how to pay")).to_be_focused()
    await press(page, "UPI QR code")
    await expect_heading(page, "Scan to pay")


async def test_upi_on_an_ordinary_account_is_paid_on_the_aggregators_page(solo, browser):
    await solo.control("quirks", provider=solo.provider, upi_disabled=True)
    for method in ("UPI app", "UPI QR code"):
        page = await browser.open((await solo.checkout())["pay_url"], phone=True)
        await press(page, method)
        await press(page, "Approve")
        await expect_heading(page, "Payment successful")
    assert await solo.provider_amounts("charges") == [100_00] * 2


async def test_an_aggregators_script_that_returns_an_error_leaves_the_buyer_a_notice(open_market, browser):
    market = await open_market(only="cashfree")
    payment = await market.pay(method="card")
    services = market.stack.services
    aggregate = await services.attempts.unit_of_work.read(Payment, payment["id"])
    action = next_action_of(services.vault, aggregate.get(Payment, payment["id"]))
    action.fields["payment_session_id"] = "x"
    spoilt = encrypt_next_action(services.vault, payment["id"], action)
    await market.sql("UPDATE payments SET handover = $1", as_json(spoilt))
    page = await browser.open(payment["next_action"]["uri"])
    await expect(page.get_by_role("alert")).to_contain_text("did not open")


async def test_a_signed_in_buyer_saves_a_card_and_pays_with_it_next_time(solo, browser):
    buyer = BUYER | {"account_created_at": "2024-03-01T10:00:00+05:30"}
    for choice in ("Save a new card", "Saved Visa ending 1111"):
        checkout = await solo.checkout(buyer=buyer)
        page = await browser.open(checkout["pay_url"], phone=True)
        await press(page, "Card")
        await page.get_by_label(choice).check()
        await press(page, "Approve")
        await expect_heading(page, "Payment successful")

    [card] = (await solo.get(f"/saved-cards?buyer_id={buyer['id']}"))["items"]
    assert (await attempts(solo, checkout))[0]["card"]["token"] == card["id"]


async def test_going_back_from_a_receipt_asks_to_send_nothing_again(solo, browser):
    page = await browser.open((await solo.checkout())["pay_url"])
    await press(page, "Card")
    await press(page, "Approve")
    await expect_heading(page, "Payment successful")
    await page.go_back()  # It raises where a browser would ask.
    await expect(page.get_by_role("heading", level=1)).to_be_visible()
    assert await solo.provider_amounts("charges") == [100_00]


async def test_enter_in_the_sandboxs_minutes_pays_late(market, browser):
    page = await browser.open((await market.checkout())["pay_url"])
    await press(page, "Card")
    await page.get_by_label("Late by").press("Enter")
    await expect_heading(page, "Waiting for the shop")
