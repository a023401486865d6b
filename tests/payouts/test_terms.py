"""Each seller's own days, minimum and reserve."""

from ekbaar.core.clock import Weekday, day_of
from tests.market import DAY


async def amounts(market, seller_id="silks"):
    return [each["amount_paise"] for each in await market.payouts(seller_id=seller_id)]


async def pass_days(market, days):
    for _ in range(days):
        await market.skip(DAY)


async def test_a_patch_changes_only_what_it_names_and_null_restores_the_default(open_market):
    market = await open_market(payout_terms={"reserve_bps": 200})
    before = await market.get("/sellers/silks")
    await market.set_terms("silks", weekdays=["fri", "mon"], reserve_bps=500)
    await market.call_ok("PATCH", "/sellers/silks", {"commission_bps": 750})
    after = await market.set_terms("silks", reserve_bps=None)
    terms = before["payout_terms"] | {"weekdays": ["mon", "fri"]}
    assert after == before | {"commission_bps": 750, "payout_terms": terms, "updated_at": after["updated_at"]}
    assert terms["reserve_bps"] == 200
    assert (await market.refused("PATCH", "/sellers/nobody", {"name": "N"}))["code"] == "not_found"
    problem = await market.refused("PATCH", "/sellers/silks", {"payout_terms": {"weekdays": ["someday"]}})
    assert "must be one of mon, tue" in problem["detail"]


async def test_a_weekly_seller_is_paid_on_its_day_alone(payout_market):
    market = payout_market
    await market.set_terms("silks", weekdays=[list(Weekday)[(day_of(market.now()).weekday() + 3) % 7]])
    for seller_id in ("silks", "wool"):
        await market.earn(seller_id, 100_00)
    await pass_days(market, 2)
    assert (await amounts(market), await amounts(market, "wool")) == ([], [100_00])
    assert (await market.get("/payout-runs"))["items"][0]["left_out"] == {"not_its_day": 1}
    await pass_days(market, 1)
    assert await amounts(market) == [100_00]


async def test_a_weekly_seller_is_paid_by_the_next_run_if_that_of_its_day_never_finished(payout_market):
    market = payout_market
    await market.set_terms("silks", weekdays=[list(Weekday)[(day_of(market.now()).weekday() + 1) % 7]])
    await market.earn("silks", 100_00)
    await market.post("/payouts/pause", {"reason": "A doubt"})
    await pass_days(market, 3)
    await market.post("/payouts/resume", {})
    await pass_days(market, 1)
    assert await amounts(market) == [100_00]


async def test_a_reserve_counts_from_the_release_however_late_that_is(payout_market):
    market = payout_market
    await market.set_terms("silks", reserve_bps=1000, reserve_days=10)
    (line,) = await market.lines_of(await market.earn("silks", 1000_00))
    await market.post(f"/seller-orders/{line['id']}/hold", {})
    await market.skip(11 * DAY)
    await market.call_ok("DELETE", f"/seller-orders/{line['id']}/hold")
    assert [each["amount_paise"] for each in await market.run_payouts()] == [900_00]


async def test_a_debt_that_was_cleared_in_between_is_no_case(open_payout_market):
    market = await open_payout_market(payout_terms={})
    await market.charge_fee("silks", 10_00, "penalty")
    await market.skip(5 * DAY)
    await market.earn("silks", 30_00)
    await market.skip(8 * DAY)
    await market.charge_fee("silks", 25_00, "penalty")
    await market.skip(3 * DAY)
    assert await market.cases() == []


async def test_by_default_a_small_balance_waits_for_more_but_goes_within_a_month(open_payout_market):
    market = await open_payout_market(payout_terms={})
    for seller_id in ("silks", "wool"):
        await market.earn(seller_id, 1_82)
    await market.skip(20 * DAY)
    assert await market.payouts() == []
    await market.earn("wool", 49_00)
    await market.earn("silks", 1_00)
    await market.skip(DAY)
    assert (await amounts(market), await amounts(market, "wool")) == ([], [50_82])
    await market.skip(3 * DAY)
    assert await amounts(market) == [2_82]


async def test_a_reserve_covers_a_later_refund_and_the_rest_is_paid_when_its_days_end(payout_market):
    market = payout_market
    await market.set_terms("silks", reserve_bps=1000, reserve_days=10)
    payment = await market.earn("silks", 1000_00)
    await market.run_payouts()
    balance = await market.get("/sellers/silks/balance")
    assert (balance["paid_paise"], balance["reserved_paise"], balance["payable_paise"]) == (900_00, 100_00, 0)
    await market.refund(payment, 60_00)
    await market.skip(9 * DAY)
    balance = await market.get("/sellers/silks/balance")
    assert (await amounts(market), balance["reserved_paise"], balance["payable_paise"]) == (
        [900_00],
        40_00,
        0,
    )
    await market.skip(2 * DAY)
    assert await amounts(market) == [900_00, 40_00]


async def test_a_seller_who_stays_in_debt_is_a_case_until_it_has_earned_it_back(payout_market):
    market = payout_market
    await market.charge_fee("silks", 300_00, "penalty")
    await market.skip(10 * DAY)
    assert await market.cases() == []
    await market.skip(5 * DAY)
    (case,) = await market.cases()
    assert (case["kind"], case["subject"], case["amount_paise"]) == ("seller_in_debt", "silks", 300_00)
    await market.earn("silks", 300_00)
    await market.skip(DAY)
    assert await market.cases() == []


async def test_the_shop_hears_what_became_of_each_bank_account(market):
    await market.add_seller("third")
    await market.add_bank_account("silks")
    await market.add_bank_account("third", name_at_bank="SOMEBODY ELSE")
    await market.add_bank_account("wool", name_at_bank="LEH WOOL HOUSE")
    heard = [await market.events_of_seller(each) for each in ("silks", "third", "wool")]
    assert heard == [[f"seller.bank_account_{each}"] for each in ("verified", "rejected", "doubtful")]
