"""No report scrolls sideways, whatever its number of columns."""

from ekbaar.backoffice.reports.catalogue import CATALOGUE
from ekbaar.devkit.stack.logins import make_login
from ekbaar.infra.access.operators import Role
from tests.browser.sample_data import trade
from tests.operators import hash_cheaply

OVERFLOW = (
    "Math.max(...[...document.querySelectorAll('html, .scroll')].map(e => e.scrollWidth - e.clientWidth))"
)


async def test_every_report_fits_a_desktop_and_a_phone(open_market, open_receiver, browser, monkeypatch):
    hash_cheaply(monkeypatch)
    market, traded = await trade(open_market, open_receiver)
    await traded.finance.morning()
    today, (payout, *_) = traded.finance.today, await market.payouts()
    await make_login(market.stack.services, "reader", Role.FINANCE)
    cookie = await market.stack.services.sessions.start("reader")
    page = await browser.open()
    await page.context.add_cookies([{"name": "console", "value": cookie, "url": market.addresses.api_url}])
    quarter = f"{today.year}-{(today.year + 1) % 100}-Q1"
    query = f"format=page&seller=silks&find=silks&payout={payout['id']}&month={today:%Y-%m}&quarter={quarter}"
    overflows, cells = {}, {}
    for name in (each.name for each in CATALOGUE if each.name != "gstr1"):  # That needs a locked month.
        await page.goto(f"{market.addresses.api_url}/console/reports/{name}?{query}")
        cells[name] = await page.locator(".report td").count()
        for width in 1280, 390:
            await page.set_viewport_size({"width": width, "height": 800})
            overflows[name, width] = await page.evaluate(OVERFLOW)
    assert all(cells[name] for name in ("commission-invoices", "seller-statement", "tds-deductees"))
    assert {where: pixels for where, pixels in overflows.items() if pixels} == {}

    await page.goto(f"{market.addresses.api_url}/console/month-end")
    assert (await page.locator(".steps td").first.bounding_box())["width"] > 200
