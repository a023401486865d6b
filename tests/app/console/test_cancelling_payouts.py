from tests.market import HOUR
from tests.operators import Tab
from tests.payouts.held_up import held_up, state


async def test_finance_cancels_a_payout_from_its_page_and_is_told_why_when_it_cannot(open_market):
    market = await open_market(return_window_days=0)
    await market.start_in_may()
    await market.add_bank_account("silks")
    _, payout = await held_up(market, "drop_request")
    path = f"/payouts/{payout['id']}"
    helper = await Tab(market).sign_in_as("helper", "support")
    assert "Cancel this payout" not in (await helper.get(path)).text

    boss = await Tab(market).sign_in_as("boss", "finance")
    too_soon = await boss.post(f"{path}/cancel", form_page=await boss.get(path))
    assert (too_soon.status, "may yet reach" in too_soon.text) == (409, True)

    await market.skip(HOUR)
    boss = await Tab(market).sign_in_as("another", "finance")
    done = await boss.post(f"{path}/cancel", form_page=await boss.get(path))
    assert "Cancel this payout" not in done.text
    assert await state(market, payout) == ("FAILED", "cancelled")
