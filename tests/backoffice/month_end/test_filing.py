"""The month-end steps, the TDS return, Tally, and the commands."""

import asyncio
import json
from datetime import date, datetime
from decimal import Decimal
from xml.etree import ElementTree

import pytest
from pydantic import ValidationError

from ekbaar.core.clock import IST
from ekbaar.core.company import Company
from ekbaar.core.settings import Settings
from ekbaar.devkit.stack.folder import DevFolder, sample_company
from tests.backoffice.month_end import portals
from tests.backoffice.month_end.office import Office, invoice_details
from tests.backoffice.reports.conftest import command, goods
from tests.market import order

COMPANY = sample_company("29").model_dump()


async def test_each_step_of_a_months_end_is_ticked_as_it_is_done(office):
    market = office.market
    await office.go_to(6)
    await market.paid(goods("silks", 10_000))
    assert (await market.refused("GET", f"/months/{office.month(6)}"))["code"] == "month_not_over"
    await office.noon_of(date(office.year, 6, 10))
    await office.noon_of(date(office.year, 7, 2))
    july = office.month(7)
    assert {
        name: step["due_on"] for name, step in (await office.steps(6)).items() if not step["is_done"]
    } == {
        **dict.fromkeys(("statements", "reconciliation", "lock", "tds_deposit"), f"{july}-07"),
        **dict.fromkeys(("gstr8 29", "tcs_deposit 29"), f"{july}-10"),
        **dict.fromkeys(("invoices", "gstr1"), f"{july}-11"),
        "gst_deposit": f"{july}-20",
        "tds_return": f"{july}-31",
    }

    async def ticks(doing):
        before = await office.to_do(6)
        await doing
        return before - await office.to_do(6)

    assert await ticks(office.gstr8(6)) == set()  # It may yet change.
    assert await ticks(office.morning()) == {"statements", "reconciliation"}
    assert await ticks(market.post("/month-locks", {"month": office.month(6)})) == {"lock", "invoices"}
    assert await ticks(office.gstr8(6)) == {"gstr8 29"}
    assert await ticks(office.export("gstr1")) == {"gstr1"}
    assert await ticks(office.export("tds")) == set()
    assert "has no deposit" in (await office.steps(6))["tds_return"]["detail"]
    challan = {"bsr_code": "0510308", "challan_number": "101"}
    assert await ticks(office.deposit("tds_payable", 10_00, **challan)) == {"tds_deposit"}
    assert await ticks(office.export("tds")) == {"tds_return"}
    assert await ticks(office.deposit("tcs_payable:cgst", 25_00)) == set()
    assert await ticks(office.deposit("tcs_payable:sgst", 25_00)) == {"tcs_deposit 29"}
    assert await ticks(office.deposit("gst_payable:cgst", 106_00)) == set()
    credit = {"account": "gst_payable:sgst", "amount_paise": 106_20}
    assert await ticks(market.approved("input_credit", month=office.month(5), **credit)) == set()
    assert await ticks(market.approved("input_credit", **credit)) == {"gst_deposit"}
    assert await office.to_do(6) == set()
    await market.paid(goods("silks", 10_000))
    await office.deposit("gst_payable:cgst", 5_20)
    assert (await office.steps(6))["gst_deposit"]["detail"].endswith("That is ₹5.00 too much.")
    assert b"PAN" in await office.export("tds", quarter="2000-01-Q1")  # Before there was a rate.

    await office.go_to(16)
    march = await office.steps(15)
    assert [march[name]["due_on"][5:] for name in ("tds_deposit", "tds_return")] == ["04-30", "05-31"]


async def test_deductee_rows_show_the_threshold_a_set_off_and_each_challan(office):
    market = office.market
    await office.go_to(7)
    await market.add_seller("nameless")
    returned = await market.paid(order("silks", 30_000_00))
    await market.paid(order("wool", 4_99_000_00), order("nameless", 1000_00))
    await office.go_to(8)
    await market.paid(order("wool", 2000_00))
    await market.refund(returned, 30_000_00)
    await office.deposit("tds_payable", 60_00, bsr_code="0510308", challan_number="101")
    second = await office.deposit("tds_payable", 25_00)
    await office.go_to(9)
    await market.paid(order("silks", 50_000_00))
    await office.go_to(10)

    report = await office.report("tds-deductees")
    assert report["ties_out"]
    assert [(row[0][-2:], row[2], row[5], *row[9:]) for row in report["rows"]] == [
        ("07", "101", "PANNOTAVBL", 1000_00, "5%", 50_00, 50_00, "C", None),
        ("07", "101", "ZZZCZ9999Z", 10_000_00, "0.1%", 10_00, 10_00, None, None),
        ("07", None, "ZZZCZ9999Z", 20_000_00, "0.1%", 20_00, 20_00, None, None),
        ("07", "101", "ZZZPZ9999Z", 4_99_000_00, "0%", 0, 0, "Y", None),
        ("08", None, "ZZZPZ9999Z", 2000_00, "0.1%", 501_00, 0, None, "₹499.00 is for earlier sales"),
        (
            "09",
            None,
            "ZZZCZ9999Z",
            20_000_00,
            "0.1%",
            20_00,
            0,
            None,
            "Lowered by earlier returns, whose ₹30.00 is set off",
        ),
    ]
    assert report["remarks"][:3] == [
        f"₹5.00 of the deposits for July {office.year} is left over.",
        f"The deposit of {office.month(8)}-03, UTR CPIN00000001, lacks its BSR code or challan number.",
        f"₹501.00 for August {office.year} has no deposit.",
    ]
    await market.call_ok("PATCH", f"/tax/deposits/{second}", {"bsr_code": "0510308", "challan_number": "102"})
    assert (await office.rows("tds-deductees"))[2][1:3] == ["0510308", "102"]
    assert len((await market.get(f"/trail?subject_id={second}"))["items"]) == 2


async def test_tally_gets_the_users_own_ledgers_and_the_same_ids_each_time(open_market):
    ledgers = {
        "commission": "Commission & Fees <आय>",
        "gst_payable": "Output GST",
        "gst_payable:cgst": "Output CGST",
    }
    office = Office(await open_market(taxed=True, tally={"company": "Shop Pvt Ltd", "ledgers": ledgers}))
    office.year = await office.market.start_in_may()

    async def export():
        content = await office.export("tally", month=office.month(5))
        assert content.isascii()
        return ElementTree.fromstring(content)

    await office.market.paid(goods("silks", 1000))
    first = await export()
    await office.market.paid(goods("silks", 1000))
    envelope = await export()
    ids = [[each.get("REMOTEID") for each in file.iter("VOUCHER")] for file in (first, envelope)]
    assert ids[0] == ids[1]
    assert len(set(ids[0])) == 2
    assert envelope.findtext(".//SVCURRENTCOMPANY") == "Shop Pvt Ltd"
    fees = next(each for each in envelope.iter("VOUCHER") if each.findtext("VOUCHERNUMBER").endswith("fees"))
    lines = {
        line[0].text: (line[1].text, Decimal(line[2].text)) for line in fees.iter("ALLLEDGERENTRIES.LIST")
    }
    assert fees.findtext("DATE") == f"{office.year}0531"
    assert lines["Ekbaar seller_held"] == ("Yes", Decimal("-290.48"))
    assert [lines[name] for name in ledgers.values()] == [("No", 236), *[("No", Decimal("21.24"))] * 2]
    created = {each.get("NAME"): each.findtext("PARENT") for each in envelope.iter("LEDGER")}
    assert created["Ekbaar tds_payable"] == "Duties & Taxes"
    assert not created.keys() & set(ledgers.values())


async def test_a_mistyped_account_in_tallys_settings_is_named(open_market):
    market = await open_market(tally={"ledgers": {"bank:mian": "HDFC"}})
    assert "bank:mian" in (await market.refused("GET", "/exports/tally"))["detail"]


async def test_a_state_with_no_tcs_registration_is_named_and_earlier_months_can_be_left_uninvoiced(
    open_market,
):
    year = datetime.now(IST).year + 1
    company = Company(**COMPANY | {"tcs_gstins": [], "invoices_from": f"{year}-06"})
    office = Office(await open_market(taxed=True, company=company))
    office.year = year
    await office.go_to(5)
    payment = await office.market.paid(goods("silks", 1000))
    await office.go_to(6)
    await office.market.refund(payment, 1180_00)
    await office.go_to(7)
    await office.lock(6)
    (note,) = await office.invoices()
    assert note["credits"] == [{"month": office.month(5), "number": None, "dated_on": None}]
    assert f"Our invoice for May {year}" in await office.pdf_text(note["number"])
    problem = await office.market.refused("GET", "/exports/gstr8?state=29")
    assert problem["detail"] == "The setting company.tcs_gstins has none for Karnataka (29)."


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"gstin": COMPANY["gstin"][:-1] + "0"}, "check character"),
        ({"gstin": COMPANY["tcs_gstins"][28]}, "one character, Z"),
        ({"tcs_gstins": [COMPANY["gstin"]]}, "one character, C"),
        ({"tcs_gstins": COMPANY["tcs_gstins"][:1] * 2}, "two for one state"),
        ({"legal_name": 'The "Shop"'}, "no double quote"),
        ({"legal_name": "A  "}, "must be 3 to 100"),
        ({"invoices_from": None}, "invoices_from"),
        (invoice_details("27"), "is not in Karnataka"),
        (sample_company("27").model_dump(), "must be in home_state"),
    ],
)
def test_company_details_that_a_portal_would_refuse_are_refused_at_the_start(change, words):
    with pytest.raises(ValidationError, match=words):
        Settings(home_state="29", company=COMPANY | change)


async def test_a_month_is_closed_from_the_command_line(office, tmp_path):
    office.folder, may = DevFolder(tmp_path), office.month(5)
    await office.market.paid(goods("silks", 1000), goods("wool", 1000))
    await office.go_to(6)

    async def run(*arguments):
        return await asyncio.to_thread(command, office, *arguments)

    refused = await run("export", "gstr1")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "has no invoices until it is locked" in refused.stderr
    assert "Issued: 2." in (await run("months", "lock", may, "--despite", "A test")).stderr
    exported = await run("export", "gstr8", "--month", may, "--state", "29")
    assert portals.parse(exported.stdout) == await office.gstr8(5)
    assert "It ties to the ledger" in exported.stderr
    for name in ("gstr1", "e-invoices", "tds", "tally"):
        assert (await run("export", name, "-o", str(tmp_path / name))).returncode == 0
        assert (tmp_path / name).read_bytes() == await office.export(name)
    assert json.loads((await run("months", "status", "--json")).stdout) == await office.market.get(
        f"/months/{may}"
    )

    (invoice,) = await office.invoices(seller_id="wool")
    assert invoice["number"] in (await run("invoices", "list", "--seller", "wool")).stdout
    assert (await run("invoices", "save", str(tmp_path / "pdfs"), "--month", may)).returncode == 0
    saved = (tmp_path / "pdfs" / f"wool_{invoice['number']}.pdf").read_bytes()
    assert saved == (await office.file(f"/invoices/{invoice['number']}/document"))[1]
    assert len(list((tmp_path / "pdfs").iterdir())) == 2
