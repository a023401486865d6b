"""Closing a month in the console."""

import pytest

from tests.app.console.test_actions import approve
from tests.backoffice.month_end.office import Office
from tests.backoffice.reports.conftest import goods
from tests.market import order
from tests.operators import Tab


@pytest.fixture
async def office(open_market):
    office = Office(await open_market(taxed=True, only="razorpay"))
    office.year = await office.market.start_in_may()
    await office.market.add_seller("potter", commission_bps=1000)
    await office.market.paid(goods("silks", 10_000), order("potter", 500_00))
    await office.go_to(6, day=8)
    return office


async def test_finance_locks_a_month_gives_an_address_and_downloads_every_file(office):
    tab, month = await Tab(office.market).sign_in_as("maker", "finance"), {"month": office.month(5)}
    page = await tab.get("/month-end")
    assert "missing for potter" in page.text
    assert "Deposit TDS Due: ₹35.00. Deposited: ₹0.00. Overdue" in page.text
    assert "is not ready" in (await tab.post("/month-locks", month)).text
    assert "Issued: 1. Waiting: 1." in (await tab.post("/month-locks", month | {"despite": "A test"})).text

    details = {"legal_name": "A Potter", "address.street": "1 Kiln Road", "address.city": "Mysuru"}
    page = await tab.post("/sellers/potter/invoice-details", details | {"address.pin": "400001"})
    assert "Address PIN is not in Karnataka" in page.text
    page = await tab.post("/sellers/potter/invoice-details", details | {"address.pin": "570001"})
    assert "1 Kiln Road, Mysuru 570001" in page.text
    page = await tab.post("/month-locks", month)
    assert "Issued: 2." in page.text

    links = [*page.links, *(await tab.get("/invoices")).links]
    files = [
        await tab.get(link) for link in links if link.startswith(("/console/exports/", "/console/invoices/"))
    ]
    assert sorted(each.headers["Content-Disposition"].rpartition(".")[2][:-1] for each in files) == [
        *["json"] * 4,
        *["pdf"] * 2,
        "xml",
    ]
    assert not await office.to_do(5) & {"gstr8 29", "gstr1"}

    support = await Tab(office.market).sign_in_as("helper", "support")
    for link in "/month-end", "/invoices", *(each.url for each in files):
        assert (await support.get(link)).status == 403


async def test_a_deposit_is_recorded_from_its_step_and_its_challan_is_corrected(office):
    tab = await Tab(office.market).sign_in_as("maker", "finance")
    (link,) = [each for each in (await tab.get("/month-end")).links if "account=tds_payable" in each]
    assert 'value="35.00"' in (await tab.get(link)).html
    fields = {
        "account": "tds_payable",
        "bank_account": "main",
        "amount_paise": "35",
        "utr": "CIN0001",
        "reason": "May",
    }
    asked = await tab.post("/ask/tax_deposit", fields | {"month": office.month(5), "challan_number": "12"})
    assert f"Month: {office.month(5)}. Challan number: 12." in asked.text
    await approve(office.market, asked)
    assert "tds_deposit" not in await office.to_do(5)

    (link,) = [each for each in (await tab.get("/month-end")).links if "/tax-deposits/" in each]
    challan = {"month": office.month(5), "challan_number": "21"}
    assert "BSR code is not valid" in (await tab.post(link, challan | {"bsr_code": "510308"})).text
    await tab.post(link, challan | {"bsr_code": "0510308"})
    assert "0510308 / 21" in (await tab.get("/month-end")).text
