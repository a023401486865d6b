"""The support desk's forms, in a real browser."""

from datetime import timedelta

import pyotp
from playwright.async_api import expect

from ekbaar.devkit.stack.logins import make_login
from ekbaar.infra.access.operators import Role
from tests.browser.test_console import follow, press, sign_in


async def test_a_double_click_on_sign_in_lands_on_today(market, browser):
    services = market.stack.services
    login = await make_login(services, "asha", Role.SUPPORT)
    page = await browser.open(f"{market.addresses.api_url}/console")
    await page.get_by_label("Name").fill("asha")
    await page.get_by_label("Password").fill(login.password)
    code = pyotp.TOTP(login.totp_secret).at(services.real_time.now() + timedelta(seconds=30))
    await page.get_by_label("Authenticator code").fill(code)
    posts = []

    async def lose_the_first_reply(route):
        posts.append(route.request.post_data)
        if len(posts) > 1:
            await route.continue_()
            return
        headers = await route.request.all_headers()
        async with market.session.post(
            route.request.url, data=posts[0], headers=headers, allow_redirects=False
        ):
            await route.fulfill(status=204)

    await page.route("**/console/sign-in*", lose_the_first_reply)
    async with page.expect_response("**/console/sign-in*"):
        await page.get_by_role("button", name="Sign in").click(no_wait_after=True)
    await press(page, "Sign in")
    await expect(page.get_by_role("heading", name="Today")).to_be_visible()
    assert (len(posts), len(await market.sql("SELECT FROM sessions"))) == (2, 1)


async def test_a_contest_is_written_refused_and_sent_again_on_a_phone(open_market, browser):
    market = await open_market(only="razorpay")
    for status in ("won", "lost", "open"):
        payment = await market.paid(order_id=f"OD-{len(status)}{status[0]}")
        await market.control("disputes", reference=payment["id"], status=status)
    await market.wait()
    page = await sign_in(market, browser, "asha", "support", phone=True)
    await page.goto(f"{market.addresses.api_url}/console/disputes?status=ALL")
    await expect(page.locator("td .badge:visible")).to_have_text(["Open", "Lost", "Won"])

    await follow(page, payment["order_id"])
    await page.get_by_label("Our side").fill("Delivered.\nSigned for.")
    for name in ("wrong.pdf", "रसीद.pdf"):
        file = {"name": name, "mimeType": "application/pdf", "buffer": b"%PDF-1.4"}
        await page.locator("[type=file]").set_input_files(file)
        await press(page, "Add evidence")
        await expect(page.get_by_label(f"Send {name}")).to_be_checked()
    await page.get_by_role("button", name="Remove").first.click()
    await expect(page.get_by_role("status")).to_contain_text("removed")
    async with page.expect_download() as download:
        await follow(page, "रसीद.pdf")
    assert (await download.value).suggested_filename == "रसीद.pdf"

    await market.fault("dispute", "http_400", times=1)
    for badges in (["Open", "Refused", "Not sent"], ["Under review", "Sent", "Sent"]):
        await expect(page.get_by_label("Our side")).to_have_value("Delivered.\nSigned for.")
        await press(page, "Contest")
        await expect(page.get_by_role("status")).to_contain_text("queued")
        await market.wait()
        await page.reload()
        await expect(page.locator("main .badge")).to_have_text(badges)
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
