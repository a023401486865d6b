import pytest

from ekbaar.payouts.pauses import stop_for_audit
from ekbaar.payouts.runs import size_limit
from tests.app.console.test_actions import approve
from tests.market import DAY
from tests.operators import Tab


@pytest.fixture
async def shop(open_market):
    shop = await open_market(return_window_days=0)
    await shop.start_in_may()
    await shop.add_bank_account("silks")
    await shop.earn("silks", 100_00)
    return shop


async def ask(tab, page, kind, **fields):
    (link,) = [each for each in page.links if f"/ask/{kind}" in each]
    form = await tab.get(link.removeprefix("/console"))
    return await tab.post(f"/ask/{kind}", {"reason": "We have checked it.", **fields}, form_page=form)


async def test_a_large_run_shows_whom_it_would_pay_and_is_approved_from_its_page(shop, monkeypatch):
    monkeypatch.setattr(size_limit, "_FIRST_DAYS", 1)
    await shop.run_payouts()
    await shop.skip(DAY)
    await shop.earn("silks", 40_000_00)
    run = await shop.post("/payout-runs")
    await shop.wait()
    tab = await Tab(shop).sign_in_as("first", "finance")
    page = await tab.get(f"/runs/{run['id']}")
    assert "It comes to ₹40,000.00, and recent runs allow ₹25,000.00" in page.text
    await approve(shop, await ask(tab, page, "large_run", run_id=run["id"]))
    await shop.wait()
    assert await shop.provider_amounts("payouts") == [100_00, 40_000_00]


async def test_payouts_that_an_audit_stopped_are_resumed_only_by_an_approval(shop):
    async with shop.database.connection() as connection:
        await stop_for_audit(connection, shop.now())
    tab = await Tab(shop).sign_in_as("first", "finance")
    page = await tab.get("/runs")
    assert "It takes two people" in page.text
    assert "the audit failed" in (await tab.post("/resume")).text
    await approve(shop, await ask(tab, page, "resume_payouts"))
    assert [each["status"] for each in await shop.run_payouts()] == ["PAID"]
