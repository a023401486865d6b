from datetime import timedelta

from ekbaar.backoffice.opening_balances.service import opening_accounts
from ekbaar.backoffice.opening_balances.template import csv_template
from ekbaar.core.clock import day_of, start_of_day, start_of_financial_year
from ekbaar.tax.true_up import true_up
from tests.market import order

SHEET = """Ledger account,Balance
bank:main,"50,000.00"
opening_receivable:razorpay,7000
tds_payable,120.50
main_books,{own}

Seller id,Name,Commission %,PAN,Account number,IFSC,Balance,Sales this year,TDS this year,State,Paused because
tea,Assam Tea,10,ZZZPZ1111Z,001234567890,HDFC0000001,2500.25,"4,99,000",0,29,
jute,Hooghly Jute Ltd,5,ZZZCZ2222Z,,,-300,"9,00,000",880,29,KYC is being renewed
"""


async def test_opening_balances_are_booked_once_atomically_and_with_a_checker(open_market):
    market = await open_market(taxed=True, only="razorpay")
    services = market.stack.services
    # Noon, in the middle of a financial year.
    day = start_of_financial_year(day_of(services.runtime.now()) + timedelta(days=366)) + timedelta(days=45)
    await market.wait((start_of_day(day) + timedelta(hours=12) - services.runtime.now()).total_seconds())
    maker, checker = [
        {"Authorization": f"Bearer {await market.operator(name, 'finance')}"} for name in ("asha", "ravi")
    ]
    path, sheet = f"/moving-in?day={day}&filename=opening.csv", SHEET.format(own="54679.25").encode()

    problem = await market.refused("POST", path, data=sheet.replace(b"ZZZCZ2222Z", b"oops"), headers=maker)
    assert (problem["code"], problem["row"]) == ("bad_file", 9)
    unfilled = csv_template(opening_accounts(services.settings))
    assert "no sellers" in (await market.refused("POST", path, data=unfilled, headers=maker))["detail"]
    problem = (await market.call("POST", path, data=SHEET.format(own="1").encode(), headers=maker)).body
    assert problem["detail"] == "Row 5: The other rows leave ₹54,679.25 for main_books."

    approval = await market.post(path, data=sheet, headers=maker, key="once")
    rival = await market.post(path, data=sheet, headers=checker)
    assert {line["account"]: line["amount_paise"] for line in approval["lines"]} == {
        "bank:main": 50_000_00,
        "opening_receivable:razorpay": 7000_00,
        "seller_payable": -2200_25,
        "tds_payable": -120_50,
        "main_books": -54_679_25,
    }
    assert (await market.balances(), (await market.call("GET", "/sellers/tea")).status) == ({}, 404)
    assert (
        await market.call("POST", f"/approvals/{approval['id']}/approve", {}, headers=maker)
    ).status == 403

    await market.post(f"/approvals/{approval['id']}/approve", {}, headers=checker)
    await market.wait()
    balances = await market.balances()
    assert (balances["seller_payable:tea"], balances["seller_payable:jute"]) == (2500_25, -300_00)
    assert (await market.get("/sellers/tea/bank-account"))["status"] == "VERIFIED"
    assert [row["id"] for row in await market.sql("TABLE payout_pauses")] == ["jute"]
    posted = await market.sql("SELECT DISTINCT posted_at FROM journals WHERE kind = 'opening'")
    assert [row[0] for row in posted] == [start_of_day(day) - timedelta(seconds=1)]

    assert (await market.post(path, data=sheet, headers=maker, key="once"))["id"] == approval["id"]
    again = await market.call("POST", f"/approvals/{rival['id']}/approve", {}, headers=maker)
    assert again.body["code"] == "already_moved_in"

    # The year to date counts towards the threshold, and what the old books deducted is left as it is.
    await market.paid(order("tea", 2000_00, supply="service"))
    async with services.bulk.transaction() as connection:
        await true_up(connection, services.runtime)
    assert (await market.balances())["tds_payable"] == 120_50 + 501_00


async def test_the_books_cannot_be_opened_as_of_a_day_after_their_first_journal(market):
    await market.paid()
    await market.wait(2 * 86400)
    maker = {"Authorization": f"Bearer {await market.operator('asha', 'finance')}"}
    path = f"/moving-in?day={day_of(market.stack.services.runtime.now())}"
    problem = await market.refused("POST", path, data=SHEET.format(own="").encode(), headers=maker)
    assert "the day of the first journal" in problem["detail"]
