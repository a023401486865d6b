"""The console and the reports share their read models, so they give the same answers."""

from tests.backoffice.reports.conftest import Books
from tests.market import BUYER, order
from tests.operators import Tab


async def test_today_and_the_cover_report_agree_when_a_seller_is_in_debt(market):
    tab = await Tab(market).sign_in_as("helper", "support")
    await market.earn("silks", 500_00)
    # Silks' debt is within its held money. Wool has none to set its debt against.
    lines = [
        {"account": "seller_payable:silks", "debit_paise": 200_00},
        {"account": "seller_payable:wool", "debit_paise": 30_00},
        {"account": "other_income", "credit_paise": 230_00},
    ]
    await market.approved("adjustment", lines=lines)
    await market.wait()
    assert ["Cover", "Covered, with this to spare", None, 200_00] in await Books(market).rows("cover")
    assert "Owed to sellers ₹300.00 Owed to others ₹0.00 To spare ₹200.00" in (await tab.get("/")).text


async def test_an_order_is_traced_to_a_payout_that_was_recovered_after_a_restore(open_market):
    market = await open_market(return_window_days=0)
    await market.start_in_may()
    await market.add_bank_account("silks")
    payment = await market.earn("silks", 500_00)
    (payout,) = await market.run_payouts()
    async with market.database.transaction() as connection:
        await connection.execute("SET LOCAL session_replication_role = replica")
        await connection.execute("UPDATE payouts SET is_recovered = true, run_id = NULL, body = NULL")
    market.expected_faults = await market.audit_faults()  # Its run is left one payout short.

    tab = await Tab(market).sign_in_as("helper", "support")
    assert f"/console/payouts/{payout['id']}" in (await tab.get(f"/payments/{payment['id']}")).links
    *_, share, paid = await Books(market).rows("where-is", find=payment["id"])
    assert (share[3], paid[3:]) == ("Released, and in the payout below", ["Paid", payout["utr"]])


async def test_a_refund_after_the_payout_is_traced_to_the_seller_who_owes_it(open_market):
    market = await open_market(return_window_days=0)
    await market.start_in_may()
    await market.add_bank_account("silks")
    payment = await market.earn("silks", 500_00)
    await market.refund(payment, 50_00)
    await market.run_payouts()
    await market.reload(await market.refund(payment, 100_00))
    rows = await Books(market).rows("where-is", find=payment["id"])
    assert [(row[0], row[2]) for row in rows[-3:]] == [
        ("Share of silks", 350_00),
        ("Payout to silks", 450_00),
        ("Taken back from silks", -100_00),
    ]


async def test_the_report_and_the_search_box_know_the_same_references(open_market):
    market = await open_market(only="razorpay")
    books, tab = Books(market), await Tab(market).sign_in_as("helper", "support")
    payment = await market.paid()
    refund = await market.reload(await market.refund(payment, 10_00))
    await market.control("disputes", reference=payment["id"], status="open", amount_paise=5_00)
    (dispute,) = (await market.reload(payment))["disputes"]
    trace = await books.rows("where-is", find=payment["id"])
    for reference in (
        payment["provider_order_id"],
        f"{payment['utr'][:4]} {payment['utr'][4:]}",
        refund["provider_refund_id"],
        refund["arn"],
        dispute["id"],
        dispute["provider_dispute_id"],
    ):
        assert await books.rows("where-is", find=reference) == trace, reference

    await market.approved("withdrawal", amount_paise=1, utr="HDFC12345678")
    assert (await tab.search("hdfc12345678")).url.startswith("/console/journals/")


async def test_the_report_takes_no_phone_or_name_since_its_argument_goes_into_urls_and_file_names(market):
    await market.paid(buyer=BUYER | {"phone": "9876543210"})
    for text in ("9876543210", "mysuru"):
        assert (await market.call("GET", f"/reports/where-is?find={text}")).status == 404


async def test_an_order_whose_fees_exceed_its_price_is_traced_to_the_sellers_debt(open_market):
    market = await open_market(taxed=True, return_window_days=0)
    payment = await market.delivered(order("silks", 100_00, commission_paise=100_00))
    *_, share = await Books(market).rows("where-is", find=payment["id"])
    assert share[2] == (await market.seller_balance("silks"))[1] < 0
