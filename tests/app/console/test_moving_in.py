"""The checker of a move-in sees what it books and pays."""

from datetime import timedelta

import pytest

from ekbaar.backoffice.opening_balances import previews
from tests.backoffice.reports.conftest import Books
from tests.market import SELLERS, bearer
from tests.operators import Tab

SHEET = """Ledger account,Balance
bank:main,"50,000.00"

Seller id,Name,Commission %,Account number,IFSC,Balance,State,Paused because
tea,Assam <b>Tea,10,001234567890,HDFC0000001,2500.25,29,
jute,Hooghly Jute,5,,,-300,29,
rice,Burdwan Rice,5,009876543210,HDFC0000001,9000,29,KYC is being renewed
salt,Kutch Salt,5,,,40,29,
"""


async def ask(market, sheet, day):
    maker = bearer(await market.operator("asha", "finance"))
    approval = await market.post(f"/moving-in?day={day}&filename=opening.csv", data=sheet.encode(), **maker)
    ((file_id,),) = await market.sql("SELECT id FROM source_files WHERE owner = 'moving_in'")
    return approval, f"/moving-in/files/{file_id}"


@pytest.mark.parametrize("was_stored_by_the_first_release", [False, True])
async def test_the_checker_sees_each_balance_and_account_and_downloads_the_sheet(
    market, was_stored_by_the_first_release
):
    _, path = await ask(market, SHEET, Books(market).today)
    if was_stored_by_the_first_release:
        await market.sql("DELETE FROM opening_previews")
    tab = await Tab(market).sign_in_as("ravi", "finance")
    page = await tab.get(path)
    assert "Ready to be paid ₹2,500.25" in page.text
    assert "Paused ₹9,000.00" in page.text
    assert "With no bank account ₹40.00" in page.text
    assert "main_books ₹38,759.75" in page.text.replace(": ", ":")
    places = [
        page.text.index(each) for each in ("Burdwan", "KYC is being", "Assam <b>Tea", "Hooghly", "Kutch")
    ]
    assert places == sorted(places)
    assert ("7890" in page.text, "001234567890" in page.html, "<b>" in page.html) == (True, False, False)

    assert (await tab.get(f"{path}/content")).html == SHEET
    assert "Downloaded" in (await tab.get(f"/trail?subject_id={path.rpartition('/')[2]}")).text
    support = await Tab(market).sign_in_as("helper", "support")
    assert [(await support.get(each)).status for each in (path, f"{path}/content")] == [403, 403]


async def test_a_large_sheet_shows_its_largest_sellers_without_being_read_again(market, monkeypatch):
    monkeypatch.setattr(previews, "SELLERS_KEPT", 30)
    sheet = "Seller id,Name,Commission %,Balance,State\n"
    sheet += "".join(f"s{number},Shop {number}.,5,{number},29\n" for number in range(1, 101))
    _, path = await ask(market, sheet, Books(market).today)
    monkeypatch.delattr("ekbaar.backoffice.opening_balances.service.read_sheet")
    tab = await Tab(market).sign_in_as("ravi", "finance")
    first = await tab.get(path)
    assert "The 30 largest of 100" in first.text
    assert "₹5,050.00" in first.text
    (more,) = [link for link in first.links if "cursor=" in link]
    text = first.text + (await tab.get(path + more)).text
    assert [number for number in range(1, 101) if f"Shop {number}." in text] == list(range(71, 101))


async def test_only_a_sheet_for_moving_in_is_shown(market):
    await market.control("bank/lines", amount_paise=100, direction="credit", narration="INTEREST")
    await Books(market).fetch("bank")
    ((file_id,),) = await market.sql("SELECT id FROM source_files WHERE owner = 'bank:main'")
    tab, path = await Tab(market).sign_in_as("ravi", "finance"), f"/moving-in/files/{file_id}"
    assert [(await tab.get(each)).status for each in (path, f"{path}/content")] == [404, 404]


@pytest.mark.parametrize("has_reconciled", [False, True])
async def test_a_penny_drop_before_the_day_is_counted_once_in_the_balances_brought_in(
    open_market, has_reconciled
):
    books = Books(market := await open_market(only="razorpay"))
    await books.begin()
    await market.add_bank_account("silks", "001234567890")
    if has_reconciled:
        await books.morning()
    await books.pass_working_days(2)
    bank_paise, silks = await books.bank_balance(), SELLERS["silks"]
    assert bank_paise == (await market.balances())["bank:main"] < 0
    sheet = (
        f"Ledger account,Balance\nbank:main,{bank_paise / 100:.2f}\n\n"
        "Seller id,Name,Commission %,PAN,GSTIN,Account number,IFSC,Balance\n"
        f"silks,{silks['name']},10,{silks['pan']},{silks['gstin']},001234567890,HDFC0000001,0\n"
    )
    approval, _ = await ask(market, sheet, books.today - timedelta(days=1))
    assert "Penny drops before that day" in approval["summary"]
    checker = bearer(await market.operator("ravi", "finance"))
    await market.post(f"/approvals/{approval['id']}/approve", {}, **checker)
    await market.wait()
    assert await market.balances() == {"bank:main": bank_paise, "main_books": bank_paise}

    await market.add_bank_account("wool")
    await books.pass_working_days(2)
    await books.morning()
    balances = await market.balances()
    assert balances["bank:main"] == await books.bank_balance() == 2 * bank_paise
    assert balances["provider_fees"] + balances.get("gst_input", 0) == -bank_paise
    assert await books.found() == []
    assert (await market.get(f"/reports/bank-reconciliation?day={books.today}"))["ties_out"]
    assert await market.audit_faults() == []
