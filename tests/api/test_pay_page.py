import html
import re


async def page(market, url, method="GET", **options):
    async with market.session.request(method, url, allow_redirects=False, **options) as response:
        return response, await response.text()


async def test_a_card_payment_is_handed_to_the_aggregators_own_page(market):
    payment = await market.pay(method="card")
    _, handover = await page(market, payment["next_action"]["uri"])
    fields = {
        name: html.unescape(value) for name, value in re.findall(r'name="([^"]+)" value="([^"]*)"', handover)
    }
    theirs, text = await page(market, re.search(r'action="([^"]+)"', handover)[1], "POST", data=fields)
    assert (theirs.status, payment["id"] in text) == (200, True)

    back, _ = await page(market, fields["callback_url"], "POST", data={"razorpay_payment_id": "pay_forged"})
    assert back.headers["Location"] == (await market.checkout_of(payment))["pay_url"]
    assert (await market.fresh(payment))["status"] == "PENDING"

    await market.finish(payment)
    assert (await page(market, payment["next_action"]["uri"]))[0].status == 303
    assert "has been received" in (await page(market, back.headers["Location"]))[1]


async def test_a_script_handover_carries_only_the_orders_session(open_market):
    market = await open_market(only="cashfree")
    response, handover = await page(market, (await market.pay(method="wallet"))["next_action"]["uri"])
    nonce = re.search(r"'nonce-(\w+)'", response.headers["Content-Security-Policy"])[1]
    assert handover.count(f'<script nonce="{nonce}"') == handover.count("<script") == 2
    assert '"payment_session_id": "session_' in handover
    assert "secret" not in handover


async def test_a_pay_url_cannot_be_guessed_from_its_checkouts_id(market):
    mine, other = await market.checkout(), await market.checkout()
    assert (await page(market, mine["pay_url"]))[0].status == 200
    assert (await page(market, mine["pay_url"].replace(mine["id"], other["id"])))[0].status == 404
