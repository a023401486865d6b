"""A marketplace whose old system took payments through the same aggregator, into the same bank account."""

from base64 import b64encode
from datetime import timedelta

import pytest

from ekbaar.sandbox import SAMPLE_ACCOUNTS
from tests.backoffice.reports.conftest import Books
from tests.market import bearer, order

SHEET = """Ledger account,Balance
bank:main,{bank}
opening_receivable:{provider},{receivable}
tds_payable,40

Seller id,Name,Commission %,PAN,Balance,Sales this year,TDS this year,State
tea,Assam Tea,0,ZZZPZ1111Z,3000,"3,00,000",0,29
tea-gifts,Assam Tea Gifts,0,ZZZPZ1111Z,0,"1,99,000",0,29
jute,Hooghly Jute Ltd,0,ZZZCZ2222Z,2000,"9,00,000",900,29
"""


async def old_sale(market, rupees):
    """The aggregator has it, and Ekbaar gets no webhook. It costs 2%, with GST on that above ₹2,000."""
    account, reference = SAMPLE_ACCOUNTS[market.provider], f"OLD{rupees}"
    if market.provider == "razorpay":
        credentials = b64encode(f"{account.key_id}:{account.key_secret}".encode()).decode()
        path, headers = "razorpay/v1/orders", {"Authorization": f"Basic {credentials}"}
        body = {"amount": rupees * 100, "currency": "INR", "receipt": reference}
    else:
        path = "cashfree/pg/orders"
        headers = {"x-client-id": account.key_id, "x-client-secret": account.key_secret}
        headers["x-api-version"] = "2025-01-01"
        body = {"order_id": reference, "order_amount": rupees, "order_currency": "INR"}
        body["customer_details"] = {"customer_id": "old", "customer_phone": "9000000001"}
    url = f"{market.addresses.sandbox_url}/{path}"
    async with market.session.post(url, json=body, headers=headers) as response:
        assert response.status == 200, await response.text()
    await market.control("pay", reference=reference, outcome="success", webhooks=False)
    return {"id": reference}


async def move_in(market, day, **balances):
    maker, checker = [bearer(await market.operator(name, "finance")) for name in ("asha", "ravi")]
    sheet = SHEET.format(provider=market.provider, **balances).encode()
    asked = await market.post(f"/moving-in?day={day}", data=sheet, **maker)
    await market.post(f"/approvals/{asked['id']}/approve", {}, **checker)


async def trade_the_old_way(open_market, provider):
    """On the day, ₹1,000 is in the bank, ₹2,000 is on its way and ₹3,000 is not yet settled."""
    market = await open_market(taxed=True, only=provider)
    books = Books(market)
    await books.begin()
    await old_sale(market, 1000)
    await books.pass_working_days(1)
    await books.plant(provider, "batch_late", await old_sale(market, 2000))
    await books.pass_working_days(2)
    await books.plant(provider, "line_late", await old_sale(market, 3000), working_days=1)
    await books.pass_working_days(1)
    return books, market


@pytest.mark.parametrize(("provider", "has_reconciled"), [("razorpay", False), ("cashfree", True)])
async def test_what_was_due_on_the_day_clears_the_opening_receivable(open_market, provider, has_reconciled):
    books, market = await trade_the_old_way(open_market, provider)
    if has_reconciled:  # as a worker does when it first starts
        await books.run()
    day = books.today
    await move_in(market, day, bank="980", receivable="4960")
    await market.paid(order("tea", 2000_00, supply="service"))

    for _ in range(4):
        await books.morning()  # The statement begins before the day.
        assert await books.found() == []
        await books.pass_working_days(1)
        for name in "morning", "cover":
            await books.rows(name)
    assert [
        (batch["status"], batch["gross_paise"])
        for batch in (await market.get("/recon/batches"))["items"][::-1]
    ] == [("BEFORE_MOVING_IN", 1000_00), ("BEFORE_MOVING_IN", 2000_00), ("RECEIVED", 5000_00)]
    balances = await market.balances()
    assert [account for account in balances if "receivable" in account or account == "suspense"] == []
    assert balances["bank:main"] == await books.bank_balance() == 7822_00
    assert balances["provider_fees"] == 100_00  # only of what was settled from the day on
    assert [row[4] for row in await books.rows("bank-reconciliation", day=day)] == [980_00, 980_00]

    # The two shops' year comes to ₹5,01,000 on one PAN, so all of its TDS falls due. The old books file their own.
    await market.run_payouts()
    assert (await market.balances())["tds_payable"] == 40_00 + 501_00
    quarter = f"{day.year}-{(day.year + 1) % 100}-Q1"
    assert [(row[0], row[4], row[-1]) for row in await books.rows("tds", quarter=quarter)] == [
        ("ZZZPZ1111Z", 2000_00, 501_00)
    ]
    rows = await books.rows("seller-statement", seller="tea", **{"from": day - timedelta(days=1)})
    assert [(row[1], row[-2]) for row in rows] == [
        ("Opening balance", 0),
        ("Brought in", 3000_00),
        ("Sale", 5000_00),
        ("Tax for the month or year", 4698_00),
        ("Closing balance", 4698_00),
    ]

    # An old sale that is refunded after the day was in no opening balance, so a person must say who bears it.
    await market.control("refunds", reference="OLD1000", amount_paise=100_00)
    await market.paid(order("tea", 500_00, supply="service"))
    await books.pass_working_days(3)
    await books.morning()
    assert await books.found() == [("settlement_line_unknown", 100_00)]


async def test_opening_weeks_late_fetches_from_the_day_and_wrong_balances_get_cases(open_market):
    books, market = await trade_the_old_way(open_market, "razorpay")
    day = books.today
    await books.pass_working_days(15)
    await books.run()
    await move_in(market, day, bank="1000", receivable="5000")
    await books.morning()
    assert await books.found() == [("opening_balance_differs", 20_00), ("opening_receivable_left", 40_00)]
    report = await books.report("bank-reconciliation")
    assert (report["ties_out"], report["rows"][1][0], report["rows"][1][4]) == (
        False,
        "NOT EXPLAINED",
        -20_00,
    )


async def test_a_settlement_that_reached_the_bank_before_the_checker_approved_still_clears(open_market):
    books, market = await trade_the_old_way(open_market, "razorpay")
    day = books.today
    await books.pass_working_days(3)
    for number in range((books.today - day).days + 1):
        await books.fetch("bank", date=day + timedelta(days=number))
    await books.run()
    assert (await market.get("/recon/batches"))["items"][1]["status"] == "RECEIVED"
    await move_in(market, day, bank="980", receivable="4960")
    await books.run()
    assert await books.found() == []
    assert await market.balances() == {
        "bank:main": await books.bank_balance(),
        "provider_fees": 60_00,
        "gst_input": 10_80,
        "seller_payable:tea": 3000_00,
        "seller_payable:jute": 2000_00,
        "tds_payable": 40_00,
        "main_books": 900_00,
    }
