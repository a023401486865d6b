"""The pay page over plain HTTP. `tests/browser/test_paying.py` takes it through a browser."""

import asyncio
import html
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

from ekbaar.app.api.admission import LoadShedder
from ekbaar.app.api.server import listen, serving
from ekbaar.infra.db.pool import DatabaseBusy, DatabaseUnavailable
from tests.market import BUYER, MINUTE, eventually, order


@dataclass
class Page:
    status: int
    headers: Any
    text: str

    @property
    def heading(self):
        return self.find(r"<h1[^>]*>(.*?)</h1>")

    @property
    def methods(self):
        return re.findall(r'<button name="method" value="(\w+)"', self.text)

    def find(self, pattern):
        return html.unescape(re.search(pattern, self.text)[1])


async def visit(market, url, method="GET", **options):
    url = urljoin(market.addresses.api_url, url)
    async with market.session.request(method, url, allow_redirects=False, **options) as response:
        return Page(response.status, response.headers, await response.text())


async def tap(market, checkout, method, *, seen):
    """The page that the buyer lands on."""
    reply = await visit(market, checkout["pay_url"], "POST", data={"method": method, "seen": seen})
    return await visit(market, reply.headers["Location"])


async def attempts(market, checkout):
    return (await market.reload(checkout))["payments"]


async def test_a_pay_url_shows_its_own_checkout_as_text_and_is_kept_private(market):
    mine = await market.checkout(order("silks", 1_23_456_00), order_id="<b>OD</b>")
    other = await market.pay(method="card")
    page = await visit(market, mine["pay_url"])
    assert "₹1,23,456.00" in page.text
    assert "&lt;b&gt;OD" in page.text
    assert BUYER["phone"] not in page.text
    assert (page.headers["Cache-Control"], page.headers["Referrer-Policy"]) == ("no-store", "no-referrer")
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")

    for url in (
        mine["pay_url"].replace(mine["id"], other["checkout_id"]),
        f"{mine['pay_url']}/go/{other['id']}",
    ):
        refused = await visit(market, url)
        assert (refused.status, refused.heading) == (404, "This link does not work")
    for form in ({}, {"method": "cash", "seen": 0}, {"method": "card", "seen": "x"}):
        assert (await visit(market, mine["pay_url"], "POST", data=form)).status == 400
    assert await attempts(market, mine) == []

    hindi = {"Accept-Language": "ta-IN, hi;q=0.9, en;q=0.8"}
    assert (await visit(market, mine["pay_url"], headers=hindi)).heading == "भुगतान का तरीका चुनें"
    assert (await visit(market, f"{mine['pay_url']}?lang=en", headers=hindi)).heading == "Choose how to pay"


async def test_double_taps_and_a_stale_tab_start_one_payment(market):
    checkout = await market.checkout()
    pages = await asyncio.gather(*(tap(market, checkout, "upi_qr", seen=0) for _ in range(3)))
    pages.append(await tap(market, checkout, "card", seen=0))
    assert [page.heading for page in pages] == ["Scan to pay"] * 4
    [upi] = await attempts(market, checkout)

    # Going back to a method gives its old attempt, until that fails.
    await tap(market, checkout, "card", seen=1)
    assert (await tap(market, checkout, "upi_qr", seen=2)).heading == "Scan to pay"
    assert len(await attempts(market, checkout)) == 2
    await market.finish(upi, "failure")
    assert (await tap(market, checkout, "upi_qr", seen=2)).heading == "Scan to pay"
    assert len(await attempts(market, checkout)) == 3


async def test_a_second_tap_waits_for_a_slow_aggregator_and_reaches_the_hosted_page_too(market, monkeypatch):
    checkout, paying = await market.checkout(), market.stack.services.attempts
    await market.fault("order", "hold_reply", times=1)
    first = asyncio.create_task(tap(market, checkout, "card", seen=0))
    await eventually(lambda: market.calls("order"))
    assert (await tap(market, checkout, "wallet", seen=1)).heading == "Starting your payment"

    async def pay_as_the_reply_comes(*arguments, pay=paying.pay):
        await market.control("faults/release")
        return await pay(*arguments)

    monkeypatch.setattr(paying, "pay", pay_as_the_reply_comes)
    second = await tap(market, checkout, "card", seen=0)
    assert second.heading == (await first).heading == "Opening the secure payment page"
    assert len(await attempts(market, checkout)) == 1


async def test_a_debited_buyer_is_given_no_way_to_pay_again(market):
    checkout = await market.checkout()
    card = await market.pay(checkout, "card")
    poll_link = (await visit(market, checkout["pay_url"])).find(r'data-news="(.*?)"')
    assert (await visit(market, poll_link)).status == 204

    await market.finish(card, "authorized")
    for page in (await visit(market, poll_link), await tap(market, checkout, "upi_intent", seen=1)):
        assert (page.heading, page.methods) == ("Payment processing", [])
        assert "Please do not pay again" in page.text
    assert (await visit(market, card["next_action"]["uri"])).status == 303
    assert len(await attempts(market, checkout)) == 1

    await market.finish(card)
    paid = await visit(market, poll_link)
    assert (paid.heading, paid.find(r'data-news="(.*?)"')) == ("Payment successful", "")


async def test_only_methods_that_work_now_are_offered(open_market):
    market = await open_market(
        only="razorpay", routes={"wallet": []}, each_provider={"calls_per_minute": {"payment": 1}}
    )
    checkout = await market.checkout()
    assert (await visit(market, checkout["pay_url"])).methods == [
        "upi_intent",
        "upi_qr",
        "card",
        "netbanking",
    ]
    await market.pay()  # uses up the calls that UPI needs
    page = await tap(market, checkout, "upi_intent", seen=0)
    assert page.methods == ["card", "netbanking"]
    assert "We could not start that payment. Please choose another way to pay." in page.text

    await market.fault("order", "http_500")
    page = await tap(market, checkout, "card", seen=0)
    assert (page.heading, "card" in page.methods) == ("Payment not completed", True)


async def test_a_forged_return_changes_nothing(market):
    checkout = await market.checkout(return_url="https://shop.example/orders/1")
    await market.pay(checkout, "card")
    await market.wait()
    before = await market.table_hashes()
    forged = {
        "razorpay_payment_id": "pay_forged",
        "status": "success",
        "return_url": "https://forger.example",
    }
    posted = await visit(market, f"{checkout['pay_url']}/back", "POST", data=forged)
    back = await visit(market, posted.headers["Location"], params=forged)
    assert back.headers["Location"] == "https://shop.example/orders/1"
    assert (await visit(market, checkout["pay_url"], params=forged)).heading == "Waiting for your payment"
    assert await market.table_hashes() == before


async def test_a_closed_checkout_says_what_became_of_the_money(market):
    cancelled, expired = await market.checkout(), await market.checkout()
    await market.post(f"/checkouts/{cancelled['id']}/cancel")
    assert (await tap(market, cancelled, "card", seen=0)).heading == "This order was cancelled"

    payment = await market.pay(expired)
    await market.wait(16 * MINUTE)
    page = await tap(market, expired, "card", seen=1)
    assert (page.heading, page.methods) == ("This order has expired", [])
    assert "do not pay again" in page.text
    await market.finish(payment)
    assert (await visit(market, expired["pay_url"])).heading == "Waiting for the shop"
    await market.post(f"/payments/{payment['id']}/decline")
    await market.wait()
    assert "₹100.00 was refunded on" in (await visit(market, expired["pay_url"])).text
    assert "को ₹100.00 लौटा दिए गए।" in (await visit(market, f"{expired['pay_url']}?lang=hi")).text


async def test_only_a_dev_stack_links_to_the_sandbox(market):
    url = (await market.checkout_of(await market.pay()))["pay_url"]
    assert market.addresses.sandbox_url in (await visit(market, url)).text
    with listen("127.0.0.1", 0) as listener:
        served = url.replace(market.addresses.api_url, f"http://127.0.0.1:{listener.getsockname()[1]}")
        async with serving(market.stack.services, listener):
            page = await visit(market, served)
    assert page.heading == "Pay in your UPI app"
    assert market.addresses.sandbox_url not in page.text


async def test_in_an_outage_the_buyer_is_told_not_to_pay_again(market, monkeypatch):
    async def unavailable(*_):
        raise DatabaseUnavailable

    checkout = await market.checkout()
    monkeypatch.setattr(market.stack.services.checkouts, "get_for_buyer", unavailable)
    page = await visit(market, checkout["pay_url"])
    assert (page.status, "do not pay again" in page.text) == (503, True)


async def test_under_overload_the_buyer_gets_a_page_that_says_to_wait(market, monkeypatch):
    checkout, services = await market.checkout(), market.stack.services

    async def busy(*arguments):
        raise DatabaseBusy

    monkeypatch.setattr(services.attempts, "pay", busy)
    page = await tap(market, checkout, "card", seen=0)
    assert "We could not start that payment. Please wait a minute, and try again." in page.text

    monkeypatch.setattr(services.checkouts, "get_for_buyer", busy)
    pages = [await visit(market, f"{checkout['pay_url']}?lang=hi")]
    monkeypatch.setattr(LoadShedder, "_cause_to_shed", lambda *_: "too many requests are in progress")
    pages += [await visit(market, f"{checkout['pay_url']}?lang=hi", method) for method in ("GET", "POST")]
    for page in pages:
        assert (page.status, page.heading) == (503, "अभी हम आपका भुगतान नहीं दिखा पा रहे हैं")
        assert page.headers["Content-Type"].startswith("text/html")
        assert (int(page.headers["Retry-After"]) >= 2, page.headers["Cache-Control"]) == (True, "no-store")


async def test_an_iphone_is_offered_each_upi_app_by_its_own_link(solo):
    checkout = await solo.checkout()
    query = (await solo.pay(checkout))["next_action"]["uri"].partition("?")[2]

    async def upi_links(user_agent):
        page = await visit(solo, checkout["pay_url"], headers={"User-Agent": user_agent})
        return [html.unescape(link) for link in re.findall(r'href="([^"]*pay\?pa=[^"]*)"', page.text)]

    paytm = "paytmmp://pay" if solo.provider == "cashfree" else "paytmmp://upi/pay"
    assert await upi_links("Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X)") == [
        f"{app}?{query}" for app in ("tez://upi/pay", "phonepe://pay", paytm, "bhim://upi/pay", "upi://pay")
    ]
    assert await upi_links("Mozilla/5.0 (Linux; Android 15)") == [f"upi://pay?{query}"]
