import asyncio
from dataclasses import replace
from decimal import Decimal

import asyncpg
import pytest

from ekbaar.backoffice.invoices import issuing
from ekbaar.backoffice.month_end.locking import LockRequest
from ekbaar.devkit.stack.folder import sample_company
from ekbaar.infra.access.keys import Scope
from tests.backoffice.month_end import portals
from tests.backoffice.month_end.office import gstin, invoice_details, priced
from tests.market import SELLERS, bearer, cart, order

SAREE = order("silks", 1180_00, taxable_paise=1000_00)


async def e_invoice(office, number):
    return portals.parse((await office.file(f"/invoices/{number}/document?format=e-invoice"))[1])


async def test_a_thousand_sales_at_one_price_bear_the_rate_on_their_total(office):
    market = office.market
    await market.call_ok("PATCH", "/sellers/silks", {"commission_bps": 1250})
    for _ in range(2):
        await market.paid(*[priced("silks", 299)] * 500)
    each_sales_paise = await office.credited(5, "gst_payable:cgst")
    await office.go_to(6)
    await office.lock(5)

    (invoice,) = await office.invoices()
    assert (invoice["taxable_paise"], invoice["cgst_paise"], each_sales_paise) == (
        37_380_00,
        3364_20,
        3360_00,
    )
    assert await office.credited(5, "gst_payable:cgst") == 3364_20
    document = await e_invoice(office, invoice["number"])
    assert portals.e_invoice_faults(document) == []
    document["ItemList"][0] |= dict.fromkeys(("CgstAmt", "SgstAmt"), Decimal(each_sales_paise) / 100)
    assert "tax is not the rate on the value" in portals.e_invoice_faults(document)


async def test_an_invoice_has_the_fields_of_rule_46_and_keeps_its_parties_as_they_were(office):
    market, street = office.market, "Unit 4, <b>Second</b> Floor & Terrace, " * 4 + "Fort Road"
    details = {
        "legal_name": "Leh Wool & <i>Sons</i>",
        "address": {"street": street, "city": "Leh", "pin": "194101"},
    }
    await market.call_ok("PATCH", "/sellers/wool", details)
    payment = await market.paid(order("wool", 2000_00))
    await market.refund(payment, 500_00)
    await market.charge_fee("wool", 300_00, "advertising")
    await market.charge_fee("wool", 900_00, "penalty")
    await office.go_to(6)
    await office.lock(5)

    invoice, note = issued = await office.invoices()
    series = f"{office.year % 100}{office.year % 100 + 1}-0000001"
    assert (invoice["number"], note["number"]) == (f"CI{series}", f"CN{series}")
    assert [
        (each["service"], each["service_code"], each["taxable_paise"], each["igst_paise"])
        for each in invoice["items"]
    ] == [
        ("commission", "998599", 100_00, 18_00),
        ("advertising", "998365", 300_00, 54_00),
    ]
    assert invoice["recipient"]["gstin"] == "38XXXXXX999Z1ZP"
    text = await office.pdf_text(invoice["number"])
    for shown in (
        *("Tax Invoice", invoice["number"], f"31 May {office.year}", "Sample Marketplace Private Limited"),
        *(
            invoice["supplier"]["gstin"],
            details["legal_name"],
            street,
            SELLERS["wool"]["gstin"],
            "Ladakh (38)",
        ),
        *("998365", "IGST", "18%", "472.00", "Reverse charge No", "Authorised signatory"),
    ):
        assert shown in text
    assert f"Invoice {invoice['number']}, dated 31 May" in await office.pdf_text(note["number"])
    document = await e_invoice(office, note["number"])
    assert portals.e_invoice_faults(document) == []
    assert f"{document['BuyerDtls']['Addr1']} {document['BuyerDtls']['Addr2']}" == street

    _, before = await office.file(f"/invoices/{invoice['number']}/document")
    await market.call_ok("PATCH", "/sellers/wool", invoice_details("38", "A New Name"))
    await office.lock(5)
    assert await office.invoices() == issued
    assert (await office.file(f"/invoices/{invoice['number']}/document"))[1] == before


async def test_a_missing_address_is_reported_before_the_lock_and_its_invoice_waits(office, tmp_path):
    market = office.market
    for seller_id, pan in ("early", "ZZZCZ0001Z"), ("late", "ZZZCZ0002Z"):
        await market.add_seller(seller_id, commission_bps=1000, gstin=gstin("29", pan))
        await market.refund(await market.paid(order(seller_id, 1000_00)), 100_00)
    await market.paid(SAREE)
    await office.go_to(6)
    missing = "The legal name or address is missing for early, late: see the report missing-details."
    assert (await office.steps(5))["details"]["detail"] == missing
    assert missing in (await market.refused("POST", "/month-locks", {"month": office.month(5)}))["loose_ends"]
    assert missing in (await office.lock(5))["loose_ends"]
    assert [each["seller_id"] for each in await office.invoices()] == ["silks"]
    assert (await office.steps(5))["invoices"]["detail"] == "Issued: 1. Waiting: 4."

    # The report is a spreadsheet of sellers.
    _, sheet = await office.file("/reports/missing-details?format=csv")
    filled = sheet.replace(
        b"early,,,,", b'early,Early Traders LLP,"2 Bull Temple Road\nBasavanagudi",Bengaluru,560 004'
    )
    await market.post("/seller-imports", data=filled)
    await office.export("gstr1", month=office.month(5))
    *_, invoice, note = await office.invoices()
    assert invoice["recipient"]["address"]["street"] == "2 Bull Temple Road, Basavanagudi"
    assert (invoice["dated_on"], note["credits"][0]["number"]) == (f"{office.month(5)}-31", invoice["number"])

    # May's return has been taken, so the last invoice goes into June's. A worker issues it.
    may = await office.export("gstr1", month=office.month(5))
    await market.call_ok("PATCH", "/sellers/late", invoice_details("29"))
    await market.wait()
    assert [(each["month"], each["dated_on"]) for each in await office.invoices(seller_id="late")] == [
        (office.month(5), f"{office.month(6)}-03")
    ] * 2
    assert await office.export("gstr1", month=office.month(5)) == may
    assert len(portals.parse(await office.export("e-invoices", month=office.month(5)))) == 5
    assert not await office.to_do(5) & {"details", "invoices"}
    await office.go_to(7)
    await office.lock(6)
    assert [row[3] for row in await office.rows("gstr1")] == ["late", "late"]


async def test_a_credit_note_is_never_dated_before_its_invoice(office):
    market = office.market
    await market.add_seller("late", commission_bps=1000, gstin=gstin("29", "ZZZCZ0002Z"))
    payment = await market.paid(order("late", 1000_00))
    await office.go_to(6)
    await office.lock(5)
    assert "a later month's" in (await office.steps(5))["gstr1"]["detail"]
    await office.export("gstr1")
    await market.refund(payment, 1000_00)
    await office.go_to(7)
    await market.call_ok("PATCH", "/sellers/late", invoice_details("29"))
    await office.lock(6)
    assert [each["dated_on"] for each in await office.invoices()] == [f"{office.month(7)}-03"] * 2


async def test_details_can_be_given_for_a_registration_that_has_ended_without_them(office):
    market = office.market
    await market.add_seller("grown", commission_bps=1000, gstin=gstin("29", "ZZZPZ0002Z"))
    await market.paid(order("grown", 1000_00))
    present = invoice_details("27", "New Company Pvt Ltd")
    await market.call_ok("PATCH", "/sellers/grown", {"gstin": gstin("27", "ZZZCZ0002Z"), **present})
    await office.go_to(6)
    await office.lock(5)

    _, sheet = await office.file("/reports/missing-details?format=csv")
    assert b"as it was before its PAN or state changed" in sheet
    wrong = await market.refused(
        "POST", "/seller-imports", data=sheet.replace(b"grown,,,,", b"grown,Old Shop,1 Road,Pune,411001")
    )
    assert "PIN: is not in Karnataka" in wrong["detail"]
    for _ in range(2):
        filled = sheet.replace(b"grown,,,,", b"grown,'@Home Decor,1 Old Road,Mysuru,570001")
        await market.post("/seller-imports", data=filled)
        await office.lock(5)
    (invoice,) = await office.invoices()
    assert (invoice["recipient"]["legal_name"], invoice["recipient"]["state"]) == ("@Home Decor", "29")
    assert present.items() <= (await market.get("/sellers/grown")).items()


async def test_a_place_of_supply_is_never_guessed(office):
    market = office.market
    stateless = {"name": "A Tutor", "commission_bps": 1000, **invoice_details("27")}
    assert (await market.refused("PUT", "/sellers/tutor", stateless))["field"] == "state"

    await market.paid(SAREE)
    await office.go_to(6)
    moved = market.stack.services.settings.model_copy(update={"company": sample_company("27")})
    locker = market.stack.services.month_locker
    locker = replace(locker, settings=moved, invoices=replace(locker.invoices, settings=moved))
    lock = await locker.lock("test", LockRequest(month=office.month(5), despite="A test"))
    assert "another `home_state`" in " ".join(lock.loose_ends)
    assert await office.invoices() == []


async def test_a_seller_that_moves_is_invoiced_at_each_address_and_credited_for_each_year(office):
    market = office.market
    await office.go_to(15)
    march = await market.paid(SAREE)
    await office.go_to(16)
    april = await market.paid(SAREE)
    moved = await market.call_ok("PATCH", "/sellers/silks", {"gstin": gstin("27", "ZZZCZ9999Z")})
    assert (moved["legal_name"], moved["address"]) == (SELLERS["silks"]["legal_name"], None)
    wrong = await market.refused("PATCH", "/sellers/silks", {"address": SELLERS["silks"]["address"]})
    assert wrong["detail"] == "address.pin: is not in Maharashtra, which is the seller's state"
    await market.call_ok("PATCH", "/sellers/silks", {"address": invoice_details("27")["address"]})
    await market.paid(SAREE)
    for payment in march, april:
        await market.refund(payment, 1180_00)
    await office.go_to(17)
    await office.lock(16)

    last, this = (f"{year % 100}{year % 100 + 1}-000000" for year in (office.year, office.year + 1))
    assert [
        (
            each["number"],
            each["recipient"]["address"]["pin"],
            [original["number"] for original in each["credits"]],
        )
        for each in await office.invoices()
    ] == [
        (f"CI{last}1", "570001", []),
        (f"CI{this}1", "400001", []),
        (f"CI{this}2", "570001", []),
        (f"CN{this}1", "570001", [f"CI{this}2"]),
        (f"CN{this}2", "570001", [f"CI{last}1"]),
    ]


async def test_issuing_that_is_cut_off_or_run_twice_at_once_skips_and_repeats_no_number(office, monkeypatch):
    market, sellers = office.market, [f"s{number:02}" for number in range(12)]
    for seller_id in sellers:
        await market.add_seller(seller_id, commission_bps=1000, **invoice_details("29"))
    await market.paid(*(order(seller_id, 100_00) for seller_id in sellers))
    await office.go_to(6)
    monkeypatch.setattr(issuing, "_AT_ONCE", 2)
    insert, batches = issuing.INVOICES.insert, iter(range(100))

    async def die_in_the_third(connection, invoices):
        await insert(connection, invoices)
        if next(batches) == 2:
            raise RuntimeError("killed")

    locker = market.stack.services.month_locker
    monkeypatch.setattr(issuing.INVOICES, "insert", die_in_the_third)
    with pytest.raises(RuntimeError, match="killed"):
        await locker.lock("test", LockRequest(month=office.month(5), despite="A test"))
    assert len(await office.invoices()) == 4
    await asyncio.gather(office.lock(5), office.lock(5), locker.invoices.issue())
    assert [(each["seller_id"], int(each["number"][-7:])) for each in await office.invoices()] == [
        (seller_id, serial) for serial, seller_id in enumerate(sellers, start=1)
    ]

    columns = (
        "series, kind, month, dated_on, issued_at, supplier, seller_id, legal_name, address, place_of_supply"
    )
    skipping = f"""
        INSERT INTO invoices (position, number, serial, items, credits, {columns})
        SELECT 99, series || '-0000014', 14, items, credits, {columns} FROM invoices LIMIT 1
    """
    for statement, error in [
        ("UPDATE invoices SET legal_name = 'x'", asyncpg.RestrictViolationError),
        ("DELETE FROM invoices", asyncpg.RestrictViolationError),
        (skipping, asyncpg.ForeignKeyViolationError),
    ]:
        with pytest.raises(error):
            await market.sql(statement)


async def test_a_sellers_key_gets_only_its_own_invoices_and_a_reading_key_no_whole_gstin(office):
    market, keys = office.market, office.market.stack.services.keys
    await market.add_seller("potter", commission_bps=1000, **invoice_details("29"))
    await market.paid(SAREE, order("wool", 1000_00), order("potter", 100_00))
    await office.go_to(6)
    for path in f"/exports/gstr1?month={office.month(5)}", "/reports/gstr1":
        assert (await market.refused("GET", path))["code"] == "month_not_locked"
    await office.lock(5)
    potters, silks, wools = [each["number"] for each in await office.invoices()]
    _, own = await keys.create("test", "silks", [Scope.READ], seller_id="silks")
    _, reader = await keys.create("test", "reader", [Scope.READ])

    assert [
        each["number"] for each in (await market.call_ok("GET", "/invoices", **bearer(own)))["items"]
    ] == [silks]
    assert (await office.file(f"/invoices/{silks}/document", own))[1].startswith(b"%PDF")
    for key, path, status in [
        (own, f"/invoices/{wools}", 404),
        (own, f"/invoices/{wools}/document", 404),
        (own, "/invoices?seller_id=wool", 404),
        (reader, f"/invoices/{silks}/document", 403),
        *((reader, f"/exports/{name}", 403) for name in ("gstr8?state=29", "gstr1", "e-invoices", "tds")),
    ]:
        assert (await market.call("GET", path, **bearer(key))).status == status
    assert "ZZZCZ9999Z" not in str(await market.call_ok("GET", "/invoices", **bearer(reader)))
    problem = await market.refused("GET", f"/invoices/{potters}/document?format=e-invoice")
    assert problem["code"] == "recipient_not_registered"


async def test_the_marketplace_owes_the_gst_on_a_restaurants_order_and_collects_no_tcs(office):
    market = office.market
    await market.add_seller("dhaba", pan="ZZZCZ0001Z", enrolment_number=None)
    meal = priced("dhaba", 1050, supply="operator_taxed")
    for taxable, exempt in (0, None), (1050_00, None), (500_00, 525_00):
        line = meal | {"taxable_paise": taxable, "exempt_paise": exempt}
        assert (await market.refused("POST", "/checkouts", cart(line)))["code"] == "invalid_field"
    await market.post("/checkouts", cart(meal | {"taxable_paise": 0, "exempt_paise": 1050_00}))
    await market.paid(meal)
    await market.refund(await market.paid(meal, ship_to_state="27"), 210_00)
    balances = await market.balances()
    assert {
        account: paise for account, paise in balances.items() if "_payable" in account or "held" in account
    } == {
        "seller_held:dhaba": 1800_00 - 1_80,
        "gst_payable:cgst": 25_00,
        "gst_payable:sgst": 25_00,
        "gst_payable:igst": 40_00,
        "tds_payable": 1_80,
    } | {account: paise for account, paise in balances.items() if account == "buyer_payable"}
    await office.go_to(6)
    await office.lock(5)
    assert set(await office.gstr8(5)) == {"gstin", "fp"}
    assert await office.invoices() == []
    rows = portals.parse(await office.export("gstr1"))["ecom"]["urp2c"]
    assert [(row["pos"], row["rt"], row["txval"]) for row in rows] == [("27", 5, 800), ("29", 5, 1000)]
