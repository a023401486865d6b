"""Lines, terms, fees and payouts' lines, in the console."""

from tests.app.console.test_actions import approve
from tests.market import DAY, order
from tests.operators import Tab

MIXED = order("silks", 2180_00, taxable_paise=1000_00, exempt_paise=1000_00, description="Book <and> lamp")


async def finance(market):
    return await Tab(market).sign_in_as("maker", "finance")


async def test_support_refunds_several_lines_at_once_and_gives_goodwill(open_market):
    market = await open_market(taxed=True, approve_refunds_above_paise=5000_00)
    tab, payment = (
        await Tab(market).sign_in_as("helper", "support"),
        await market.paid(MIXED, order("wool", 300_00)),
    )
    mixed, wool = [each["id"] for each in await market.lines_of(payment)]
    assert "silks, Book <and> lamp (₹)" in (await tab.get(f"/ask/refund?payment_id={payment['id']}")).text
    fields = {"payment_id": payment["id"], "reason": "Returned"}
    lines = {"several": "yes", f"share.{mixed}": "1,000", f"share.{wool}": "100"}
    assert "is needed for part of a line" in (await tab.post("/ask/refund", fields | lines)).text
    await tab.post("/ask/refund", fields | lines | {f"taxable.{mixed}": "0"})
    await tab.post("/ask/refund", fields | {"amount_paise": "50", "borne_by": "marketplace"})
    refunds = (await market.reload(payment))["refunds"]
    assert [(each["amount_paise"], each["borne_by"]) for each in refunds] == [
        (1100_00, "seller"),
        (50_00, "marketplace"),
    ]


async def test_an_order_with_nothing_to_pay_shows_on_every_page(market):
    tab, checkout = await finance(market), await market.checkout(MIXED, store_credit_paise=2180_00)
    refund = await market.refund(checkout["payments"][0], 2180_00)
    assert "no debit is expected" in (await tab.get(f"/payments/{checkout['id']}")).text
    assert "As store credit ₹2,180" in (await tab.get(f"/refunds/{refund['id']}")).text
    for path in ("/", "/payments", "/refunds", f"/reports/where-is?find={checkout['order_id']}"):
        assert (await tab.get(path)).status == 200


async def test_two_people_change_a_sellers_terms_and_put_a_dispute_on_its_line(market):
    tab = await finance(market)
    terms = {"weekdays": "Friday, mon", "reserve_bps": "10", "reserve_days": "45", "minimum_paise": "0"}
    fields = {f"payout_terms.{name}": value for name, value in terms.items()}
    await approve(
        market, await tab.post("/ask/payout_terms", fields | {"seller_id": "silks", "reason": "New"})
    )
    assert "Paid On Mon, Fri Minimum ₹0.00 Reserve 10% for 45 days" in (await tab.get("/sellers/silks")).text

    payment = await market.paid(order("silks", 100_00), order("wool", 300_00))
    await market.control("disputes", reference=payment["id"], status="lost", amount_paise=200_00)
    (dispute,), wool = (await market.reload(payment))["disputes"], (await market.lines_of(payment))[1]
    await approve(
        market,
        await tab.post(f"/disputes/{dispute['id']}/assign", {f"line.{wool['id']}": "on", "reason": "Shawl"}),
    )
    assert "Borne by wool ₹200" in (await tab.get(f"/disputes/{dispute['id']}")).text


async def test_finance_charges_and_reverses_fees_and_sees_them_in_the_payout(market):
    tab = await finance(market)
    await market.add_bank_account("silks")
    await market.earn("silks", 1000_00)
    fee = {"kind": "advertising", "amount_paise": "120", "description": "Banner <b>"}
    assert "The next payout takes ₹120" in (await tab.post("/sellers/silks/fees", fee)).text
    sheet = b"Seller id,Reference,Kind,Amount,Description\nsilks,A1,penalty,30,Late\n"
    assert "Fees charged: 1" in (await tab.post("/spreadsheets/fees", file=("f.csv", sheet, "text/csv"))).text
    penalty, _ = await market.every("/sellers/silks/fees")
    assert "Reversed" in (await tab.post("/sellers/silks/reverse-fee", {"fee_id": penalty["id"]})).text
    await market.skip(9 * DAY)
    (payout,) = await market.run_payouts() or await market.payouts()
    page = await (await finance(market)).get(f"/payouts/{payout['id']}")
    assert (payout["amount_paise"], "Banner <b>" in page.text) == (880_00, True)
    assert f"/console/reports/payout-advice?payout={payout['id']}" in page.links


async def test_a_sheet_of_sellers_waits_for_a_checker_and_a_bad_one_shows_each_row(market):
    tab, header = await finance(market), "Seller id,Name,Commission %,Account number,IFSC\n"

    async def upload(rows):
        return await tab.post(
            "/spreadsheets/sellers", {"reason": "New"}, file=("s.csv", (header + rows).encode(), "text/csv")
        )

    refused = await upload("a,A Traders,x\nb,B Traders,y\n")
    assert (refused.status, "Row 2" in refused.text, "Row 3" in refused.text) == (400, True, True)
    asked = await upload("tea,Assam Tea,8,009876543210,SBIN0000001\n")
    assert "3210 at SBIN0000001" in asked.text
    (link,) = [each for each in asked.links if each.startswith("/console/spreadsheets/")]
    assert "tea,Assam Tea,8" in (await tab.get(link)).html
    assert (await (await Tab(market).sign_in_as("helper", "support")).get(link)).status == 403
    assert (await market.call("GET", "/sellers/tea")).status == 404
    await approve(market, asked)
    assert (await market.get("/sellers/tea"))["commission_bps"] == 800
