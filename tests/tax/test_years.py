"""Tax over real months and years, at the rates that Ekbaar comes with."""

from datetime import datetime

import pytest

from ekbaar.core.clock import IST
from tests.market import DAY, cart, order

SAREE = order("silks", 1180_00, taxable_paise=1000_00)


@pytest.fixture
async def market(open_market):
    market = await open_market(taxed=True)
    await market.start_in_may()
    return market


async def tds_paise(market):
    """After a run's true-up."""
    await market.run_payouts()
    return (await market.balances()).get("tds_payable", 0)


async def set_rate(market, name, value, day=None):
    body = {
        "name": name,
        "value": value,
        "rule": "A notification",
        "effective_from": str(day or market.now().date()),
    }
    return await market.call("POST", "/tax/rates", body)


async def test_a_sale_of_1180_leaves_the_seller_1034_76_and_three_refunds_undo_it(market):
    payment = await market.paid(SAREE)
    assert await market.seller_balance("silks") == (1034_76, 0, 0, 0)
    postings = await market.sql("SELECT head, base_paise, rate_bps, rule, paise FROM tax_postings")
    assert [tuple(each) for each in postings] == [
        ("commission", 1180_00, None, "agreed with the seller", 118_00),
        ("cgst", 118_00, 1800, "GST on services", 10_62),
        ("sgst", 118_00, 1800, "GST on services", 10_62),
        ("tcs_cgst", 1000_00, 50, "CGST s.52, 15/2024-CT", 2_50),
        ("tcs_sgst", 1000_00, 50, "CGST s.52, 15/2024-CT", 2_50),
        ("tds", 1000_00, 10, "ITA 2025 s.393(1) 8(v)", 1_00),
    ]
    for paise in (400_00, 379_99, 400_01):
        await market.reload(await market.refund(payment, paise))
    assert await market.balances() == {}

    # Commission and tax may come to more than the price.
    payment = await market.paid(order("silks", 100_00, commission_paise=100_00))
    for paise in (33_33, 66_67):
        await market.reload(await market.refund(payment, paise))
    assert await market.balances() == {}

    untaxed = cart({"seller_id": "silks", "amount_paise": 1180_00})
    assert (await market.refused("POST", "/checkouts", untaxed))["field"] == "seller_orders[0].taxable_paise"
    nowhere = {name: value for name, value in cart().items() if name != "ship_to_state"}
    assert (await market.refused("POST", "/checkouts", nowhere))["field"] == "ship_to_state"


async def test_a_cart_of_999_and_799_once_paid_out_leaves_the_marketplace_181_60(market):
    for name in ("gst_bps", "tcs_bps"):
        assert (await set_rate(market, name, 0)).status == 201
    await market.control("fees", provider="razorpay", payout_paise=0)
    await market.add_seller("shoes", commission_bps=1000, pan="ZZZFZ9999Z")
    for seller_id in ("silks", "shoes"):
        await market.add_bank_account(seller_id)
    before = await market.balances()
    await market.delivered(order("silks", 999_00), order("shoes", 799_00))
    await market.skip(8 * DAY)
    await market.run_payouts()

    assert [await market.seller_balance("silks"), await market.seller_balance("shoes")] == [
        (0, 0, 0, 898_10),
        (0, 0, 0, 718_30),
    ]
    after = await market.balances()
    assert after["provider_receivable:razorpay"] + after["bank:main"] - before["bank:main"] == 181_60
    assert (after["commission"], after["tds_payable"]) == (179_80, 1_80)


async def test_past_five_lakh_by_pan_the_years_tds_is_caught_up_once_and_april_starts_afresh(market):
    await market.add_seller("stall", pan="ZZZPZ9999Z", state="29")  # The same person owns wool.
    await market.paid(order("wool", 4_00_000_00))
    await market.skip(31 * DAY)
    await market.paid(order("stall", 1_00_000_00))
    assert await tds_paise(market) == 0

    await market.paid(order("stall", 1000_00))
    assert [await tds_paise(market), await tds_paise(market)] == [501_00, 501_00]
    assert [(await market.seller_balance(each))[1] for each in ("wool", "stall")] == [-400_00, -101_00]

    year = market.now().year + 1
    await market.skip_to(datetime(year, 3, 31, 23, 50, tzinfo=IST))
    await market.paid(order("wool", 2000_00))
    await market.skip_to(datetime(year, 4, 1, 0, 0, 1, tzinfo=IST))
    await market.paid(order("wool", 7000_00))
    await market.skip(120)
    assert (await market.balances())["tds_payable"] == 503_00  # by the month's end alone
    march = await market.get(f"/ledger/accounts/tds_payable/statement?from={year}-03-31&to={year}-03-31")
    assert [line["credit_paise"] for line in march["items"]] == [2_00]
    assert await tds_paise(market) == 503_00


async def test_deposited_tds_is_set_off_within_its_year_and_a_negative_month_of_tcs_is_ignored(market):
    async def taxes():
        return await tds_paise(market), (await market.balances()).get("tcs_payable:cgst", 0)

    returned, late = await market.paid(order("silks", 10_000_00)), await market.paid(order("silks", 1000_00))
    await market.skip(31 * DAY)
    await market.reload(await market.refund(returned, 10_000_00))
    await market.skip(31 * DAY)
    assert await taxes() == (11_00, 27_50)  # May's, which have been deposited

    await market.paid(order("silks", 4000_00))
    assert await taxes() == (11_00, 37_50)  # ₹4 of the ₹10 is set off; no TCS is

    await market.skip_to(datetime(market.now().year + 1, 4, 2, 12, tzinfo=IST))
    await market.paid(order("silks", 3000_00))
    await market.refund(late, 1000_00)
    assert await taxes() == (14_00, 42_50)  # The other ₹6 has lapsed, and last year's sale gives none


async def test_our_fee_counts_towards_the_sellers_tds_until_it_is_refunded(market):
    payment = await market.paid(
        SAREE, fees=[{"kind": "delivery", "amount_paise": 118_00}], discount_paise=50_00
    )
    assert await tds_paise(market) == 1_10
    await market.reload(await market.refund(payment, 1248_00))
    assert (await tds_paise(market), await market.balances()) == (0, {})


async def test_a_new_rate_applies_from_its_day_and_a_refund_keeps_the_old_one(market):
    year = market.now().year
    assert (await set_rate(market, "tds_bps", 200, f"{year}-05-01")).body["field"] == "effective_from"
    assert (await set_rate(market, "tds_bps", 20_000)).body["field"] == "value"
    assert (await set_rate(market, "tds_bps", 200, f"{year}-05-03")).status == 201
    earlier = await market.paid(SAREE)
    await market.skip(DAY)
    await market.paid(SAREE)
    assert await tds_paise(market) == 21_00
    await market.refund(earlier, 1180_00)
    assert await tds_paise(market) == 20_00
    assert (await market.get("/tax/rates"))["items"][-1]["value"] == 200
