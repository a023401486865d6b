from playwright.async_api import expect

from examples.shop.client import Ekbaar
from examples.shop.server import running_shop


async def test_a_buyer_goes_from_the_shop_to_the_bank_and_back(market, browser):
    ekbaar = Ekbaar(market.session, market.addresses.api_url, market.addresses.api_key)
    async with running_shop(ekbaar, market.addresses.sandbox_url, 0) as (url, _):
        page = await browser.open(url, phone=True)
        for button in ("Buy Handwoven shawl", "Card", "Approve"):
            await page.get_by_role("button", name=button).click()
        await expect(page.get_by_role("heading", name="Payment successful")).to_be_visible()
        await market.wait()
        await page.get_by_role("link", name="Back to").click()
        await expect(page.get_by_role("link", name="Confirmed")).to_be_visible()
        await expect(page.get_by_role("button", name="Sold out")).to_be_disabled()
