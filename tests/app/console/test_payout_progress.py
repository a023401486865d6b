"""A seller, a payout, a run and a bank file each say what has happened, and what comes next."""

import pytest

from ekbaar.payouts.runs import left_out, planning, size_limit
from tests.market import DAY
from tests.operators import Tab


@pytest.fixture
async def shop(open_market):
    shop = await open_market(return_window_days=0)
    await shop.start_in_may()
    await shop.add_bank_account("silks")
    await shop.earn("silks", 100_00)
    await shop.wait()
    shop.tab = await Tab(shop).sign_in_as("first", "finance")
    return shop


async def text_of(shop, path):
    return (await shop.tab.get(path)).text


@pytest.mark.parametrize("whose", ["/sellers/silks", ""])
async def test_a_paused_seller_is_not_promised_a_payout(shop, whose):
    async def promises():
        text = await text_of(shop, "/sellers/silks")
        return "In the next run" in text, "Pay now" in text

    assert await promises() == (True, True)
    await shop.tab.post(f"{whose}/pause", {"reason": "KYC"})
    assert await promises() == (False, False)
    await shop.tab.post(f"{whose}/resume")
    assert await promises() == (True, True)


async def test_a_seller_that_the_next_run_would_leave_out_says_why(shop):
    await shop.earn("wool", 50_00)
    await shop.set_terms("silks", minimum_paise=500_00)
    await shop.wait()
    wool, silks = await text_of(shop, "/sellers/wool"), await text_of(shop, "/sellers/silks")
    assert ("Not in the next run: no bank account" in wool, "Pay now" in wool) == (True, False)
    assert ("Not in the next run: under its minimum" in silks, "Pay now" in silks) == (True, True)


async def test_what_a_reserve_leaves_payable_is_in_the_next_run(shop):
    await shop.earn("silks", 900_00)
    await shop.set_terms("silks", reserve_bps=5000, reserve_days=30)
    await shop.wait()
    assert "Payable ₹500.00 In the next run" in await text_of(shop, "/sellers/silks")


async def test_a_mistyped_seller_leaves_the_reports_form_to_correct(shop):
    page = await shop.tab.get("/reports/seller-statement?seller=slks&format=page")
    assert ("There is no seller slks" in page.text, 'value="slks"' in page.html) == (True, True)


async def test_a_pause_says_which_payouts_it_could_not_stop(shop):
    await shop.control("payouts/mode", provider=shop.provider, outcome="pending")
    (payout,) = await shop.run_payouts()
    page = await shop.tab.post("/sellers/silks/pause", {"reason": "Fraud"})
    assert "The pause could not stop ₹100.00" in page.text
    assert f"/console/payouts/{payout['id']}" in page.links
    assert "The pause could not stop ₹100.00" in (await shop.tab.post("/pause", {"reason": "Fraud"})).text
    assert "Waiting for the bank" in await text_of(shop, f"/payouts/{payout['id']}")
    assert "Payouts with no result yet: 1" in await text_of(shop, f"/runs/{payout['run_id']}")


async def test_a_payout_that_a_pause_stopped_says_so(shop):
    await shop.fault("payout", "http_429")
    (payout,) = await shop.run_payouts()
    assert "A worker tries again" in await text_of(shop, f"/payouts/{payout['id']}")
    await shop.tab.post("/sellers/silks/pause", {"reason": "Fraud"})
    await shop.wait(600)
    assert "A pause holds it" in await text_of(shop, f"/payouts/{payout['id']}")
    assert "could not stop" not in await text_of(shop, "/sellers/silks")


async def test_a_failed_payout_shows_on_its_page_and_on_its_run(shop):
    await shop.control("payouts/mode", provider=shop.provider, outcome="failure")
    (payout,) = await shop.run_payouts()
    assert "It was not paid" in await text_of(shop, f"/payouts/{payout['id']}")
    assert "Payouts that failed or came back: 1" in await text_of(shop, f"/runs/{payout['run_id']}")


async def test_a_payout_made_by_hand_names_who_asked_and_who_approved(shop):
    approval = await shop.approved("payout", seller_id="silks", amount_paise=60_00)
    assert "Asked by maker, approved by checker" in await text_of(shop, f"/payouts/{approval['result_id']}")


async def test_a_large_run_names_who_asked_and_who_approved(shop, monkeypatch):
    monkeypatch.setattr(size_limit, "_FIRST_DAYS", 1)
    await shop.run_payouts()
    await shop.skip(DAY)
    await shop.earn("silks", 40_000_00)
    run = await shop.post("/payout-runs")
    await shop.wait()
    await shop.approved("large_run", run_id=run["id"])
    text = await text_of(shop, f"/runs/{run['id']}")
    assert ("Asked by maker, approved by checker" in text, "has paid every payout" in text) == (True, True)


async def test_a_run_names_the_largest_that_it_left_out_for_each_reason(shop, monkeypatch):
    monkeypatch.setattr(left_out, "KEPT_FOR_EACH_REASON", 2)
    monkeypatch.setattr(planning, "_SELLERS_AT_ONCE", 2)
    await shop.post("/payouts/pause", {"seller_id": "silks", "reason": "KYC"})
    for seller_id, paise in {"a": 300_00, "b": 200_00, "c": 150_00, "d": 400_00}.items():
        await shop.add_seller(seller_id)
        await shop.earn(seller_id, paise)
    await shop.wait()
    run = await shop.post("/payout-runs")
    await shop.wait()
    page = await shop.tab.get(f"/runs/{run['id']}")
    assert [link.rpartition("/")[2] for link in page.links if "/sellers/" in link] == ["d", "a", "silks"]
    assert "Mysuru Silks Pvt Ltd Paused ₹100.00" in page.text
    assert "These are 3 of 5" in page.text


async def test_a_run_that_will_not_try_again_says_to_make_another(shop):
    await shop.post("/payouts/pause", {"reason": "KYC"})
    run = await shop.post("/payout-runs")
    await shop.wait()
    assert "It does not try again" in await text_of(shop, f"/runs/{run['id']}")
