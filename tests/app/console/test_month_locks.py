"""The Month end page lists the locks, and a deposit counts for the month that it paid for."""

from datetime import date

from tests.backoffice.reports.conftest import Books, goods
from tests.operators import Tab


async def test_locks_are_listed_and_a_challan_of_january_is_in_decembers_quarter(open_market):
    books = Books(market := await open_market(taxed=True, only="razorpay"))
    year = books.today.year + 1
    await books.noon_of(date(year, 12, 10))
    await market.paid(goods("silks", 10_000))
    await books.noon_of(date(year + 1, 1, 6))
    tab, month = await Tab(market).sign_in_as("maker", "finance"), f"{year}-12"
    assert "Locked months None yet" in (await tab.get("/month-end")).text

    refusal = (await tab.post("/month-locks", {"month": month})).text
    assert "To lock it anyway, say why" in refusal
    page = await tab.post("/month-locks", {"month": month, "despite": "The bank is <late>"})
    assert f"December {year} 6 Jan {year + 1}" in page.text.partition("Locked months")[2]
    assert "Locked anyway: The bank is <late>" in page.text

    (paise,) = [paise for account, paise in (await market.balances()).items() if account == "tds_payable"]
    challan = {"bsr_code": "0510308", "challan_number": "70012", "utr": "CIN12345678"}
    await market.approved("tax_deposit", account="tds_payable", amount_paise=paise, **challan)
    assert "0510308 / 70012" in (await tab.get(f"/month-end?month={month}")).text
    quarter = f"{year}-{(year + 1) % 100}-Q3"
    assert "70012" in (await tab.get(f"/reports/tds-deductees?quarter={quarter}&format=page")).text
    assert "CIN12345678" in (await tab.get(f"/reports/tds?quarter={quarter}&format=page")).text
