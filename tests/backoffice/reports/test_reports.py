"""Each figure here was worked out from the trade in conftest.py and the rates in docs/tax.md."""

import csv
import io
import subprocess
from collections import Counter
from decimal import Decimal
from urllib.parse import urlencode

import pytest

from ekbaar.backoffice.reports.catalogue import CATALOGUE
from ekbaar.infra.access.keys import Scope
from ekbaar.ledger.accounts import nature_of
from tests.backoffice.reports.conftest import command, sheets_of
from tests.market import bearer

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.xdist_group("reports")]

SILKS, WOOL, CRAFTS = "Mysuru Silks Pvt Ltd", "Leh Wool Works", "=1+1 हस्तकला"
SILKS_GSTIN, WOOL_GSTIN = "29ZZZCZ9999Z1ZF", "38ZZZPZ9999Z1ZP"


def all_of_june(books):
    return {"from": f"{books.june}-01", "to": f"{books.june}-30"}


async def report_arguments(books):
    """Arguments for each report that give it rows."""
    special = {
        "where-is": {"find": "OD-2"},
        "payout-advice": {"payout": (await books.market.payouts(seller_id="silks"))[0]["id"]},
        "seller-statement": {"seller": "silks", **all_of_june(books)},
        "seller-balances": all_of_june(books),
    }
    return {report.name: special.get(report.name, {}) for report in CATALOGUE}


def hledger(journal, *arguments):
    return subprocess.run(["hledger", "-f-", *arguments], input=journal, capture_output=True, text=True)


async def test_the_morning_summary_separates_timing_differences_from_what_needs_a_person(books):
    items = {(section, label): rest for section, label, *rest in await books.rows("morning")}
    assert items["Trade", "Payments"] == [1, 5900_00, None, None]
    assert items["Not yet settled", "razorpay"][:2] == [3, 5900_00 - 2360_00 - 100_00]
    assert {key for key, rest in items.items() if rest[-1]} == {
        ("Open cases", "undelivered"),
        ("Open cases", "bank_line_unknown"),
        ("Open cases", "journal_not_at_bank"),
    }
    assert items["Open cases", "bank_line_unknown"][:2] == [1, 77_00]

    (batch,) = await books.market.sql("SELECT settled_on FROM batches WHERE provider = 'cashfree'")
    rows = await books.rows("morning", day=batch["settled_on"])
    assert [row[3] for row in rows if row[0] == "Settled by cashfree"] == [2360_00, -47_20, -8_50, 2304_30]


async def test_cover_sets_a_sellers_debt_against_that_seller_alone_and_shows_a_shortfall(books):
    rows = await books.rows("cover")
    owed = {account: paise for section, _, account, paise in rows if section == "We owe"}
    # The outlet owes 10 paise of TDS on our delivery fee, which comes out of its own held money.
    assert (owed["seller_held"], owed["seller_payable"]) == (1552_14 + 5173_80 + 1034_66, 375_00 + 5_00)
    assert owed["suspense"] == 77_00
    # Commission and our fee, less providers' fees and their GST, rounding, the write-off and the withdrawal.
    spare = 1003_00 + 100_00 - 158_96 - 28_44 - 40 - 5_00 - 100_00
    assert ["Cover", "Covered, with this to spare", None, spare] in rows

    async def lend(debtor, creditor):
        lines = [{"account": debtor, "debit_paise": 1000_00}, {"account": creditor, "credit_paise": 1000_00}]
        await books.market.approved("adjustment", lines=lines)

    await lend("seller_payable:wool", "seller_payable:crafts")
    rows = await books.rows("cover")
    await lend("seller_payable:crafts", "seller_payable:wool")
    assert ["Cover", "SHORT", None, spare - 1000_00] in rows
    assert ["Not counted", "Sellers who owe us", "seller_payable", 1000_00] in rows


async def test_the_bank_reconciliation_goes_from_the_ledger_to_the_banks_own_balance(books):
    at_bank = await books.bank_balance()
    assert [(row[0], *row[3:]) for row in await books.rows("bank-reconciliation")] == [
        ("Balance in the ledger", None, at_bank - 100_00),
        ("Not yet at the bank", "SBIN326337000002", 100_00),
        ("Balance at the bank", None, at_bank),
    ]
    for day in range(books.first_day.day + 2, 31, 7):
        assert len(await books.rows("bank-reconciliation", day=f"{books.june}-{day:02}")) == 2


async def test_a_sellers_statement_runs_from_opening_to_closing(books):
    rows = await books.rows("seller-statement", seller="silks", **all_of_june(books))
    assert [(row[1], row[2], *row[4:-1]) for row in rows[1:-1]] == [
        ("Sale", "OD-1", 1180_00, -118_00, -21_24, -5_00, -1_00, 1034_76, 1034_76),
        ("Sale", "OD-2", 2360_00, -236_00, -42_48, -10_00, -2_00, 2069_52, 3104_28),
        ("Refund", "OD-2", -590_00, 59_00, 10_62, 2_50, 50, -517_38, 2586_90),
        ("Refund", "OD-1", -118_00, 11_80, 2_12, 50, 10, -103_48, 2483_42),
        ("Refund cancelled", "OD-1", 118_00, -11_80, -2_12, -50, -10, 103_48, 2586_90),
        ("Payout", None, -1034_76, 0, 0, 0, 0, -1034_76, 1552_14),
    ]
    opening, late, *_ = await books.rows("seller-statement", seller="silks")
    assert (opening[1], opening[-2]) == ("Opening balance", 1552_14)
    assert late[:2] == [f"{books.july}-01", f"Adjustment, dated {books.june}-25"]
    *_, true_up, _ = await books.rows("seller-statement", seller="silks-outlet", **all_of_june(books))
    assert true_up[4:-1] == [0, 0, 0, 0, -10, -10, 1034_66]


async def test_each_sellers_balances_carry_from_one_month_to_the_next(books):
    june = {row[0]: row[2:] for row in await books.rows("seller-balances", **all_of_june(books))}
    assert june["silks"] == [0, 3540_00, -590_00, 0, -295_00, -53_10, -12_50, -2_50, -1034_76, 0, 1552_14]
    assert june["crafts"] == [0, 500_00, 0, -100_00, 0, 0, 0, -25_00, 0, 0, 375_00]
    july = {row[0]: row[2] for row in await books.rows("seller-balances")}
    assert july == {seller_id: figures[-1] for seller_id, figures in june.items()}


async def test_tds_is_by_pan_and_shows_the_deposit_against_it(books):
    assert await books.rows("tds") == [
        ["PANNOTAVBL", CRAFTS, "crafts", "5%", 500_00, 0, 0, 0, 25_00, 25_00],
        ["ZZZCZ9999Z", SILKS, "silks silks-outlet", "0.1%", 4100_00, 500_00, 0, 0, 3_60, 3_60],
        ["ZZZPZ9999Z", WOOL, "wool", "0.1%", 2000_00, 0, 0, 0, 0, 0],
    ]
    report = await books.report("tds", quarter=f"{books.year}-{(books.year + 1) % 100}-Q2")
    assert report["ties_out"]
    assert [(each["label"], each["paise"]) for each in report["ties"][0]["workings"]] == [
        ("Closing balance of tds_payable", 5_00),
        ("Less its opening balance", -28_60),
        (f"Add the deposit of {books.july}-05, UTR SBIN326337000001", 28_60),
    ]


async def test_gstr8_has_a_row_for_each_gstin_and_place_of_supply(books):
    rows = await books.rows("gstr8")
    assert [(*row[:3], *row[5:-1]) for row in rows] == [
        ("29", "3", SILKS_GSTIN, "27", 2000_00, 500_00, 1500_00, 7_50, 0, 0),
        ("29", "3", SILKS_GSTIN, "29", 2000_00, 0, 2000_00, 0, 5_00, 5_00),
        ("29", "3.1", "291234567890123", "29", 500_00, 0, 500_00, 0, 0, 0),
        ("38", "3", WOOL_GSTIN, "38", 2000_00, 0, 2000_00, 0, 5_00, 5_00),
    ]
    assert await books.rows("gstr8", state="38") == rows[-1:]
    assert (await books.report("gstr8"))["remarks"] == []
    assert "is not locked" in (await books.report("gstr8", month=books.july))["remarks"][0]


async def test_commission_is_invoiced_and_what_refunds_gave_back_is_credited(books):
    assert [(row[0], row[2], *row[4:]) for row in await books.rows("commission-invoices")] == [
        ("Invoice", "silks", SILKS_GSTIN, "29", "18%", 365_80, 0, 32_92, 32_92, 431_64),
        ("Credit note", "silks", SILKS_GSTIN, "29", "18%", 70_80, 0, 6_37, 6_37, 83_54),
        ("Invoice", "silks-outlet", SILKS_GSTIN, "29", "18%", 118_00, 0, 10_62, 10_62, 139_24),
        ("Invoice", "wool", WOOL_GSTIN, "38", "18%", 118_00, 21_24, 0, 0, 139_24),
        ("Invoice", None, None, "29", "18%", 100_00, 0, 9_00, 9_00, 118_00),
    ]


async def test_summary_vouchers_balance_and_add_up_to_the_ledger(books):
    vouchers, totals, balances = Counter(), Counter(), Counter()
    for month in books.june, books.july:
        for _, voucher, account, _, debit, credit in await books.rows("summary-journal", month=month):
            vouchers[voucher] += (debit or 0) - (credit or 0)
            totals[account] += nature_of(account).normal_balance((debit or 0) - (credit or 0))
    for account, paise in (await books.market.balances()).items():
        balances[account.partition(":")[0] if account.startswith("seller_") else account] += paise
    assert set(vouchers.values()) == {0}
    assert totals == balances


async def test_money_is_found_by_order_utr_or_seller(books):
    (payout,) = await books.market.payouts()
    trace = await books.rows("where-is", find="OD-1")
    assert [
        (row[0].split()[0], row[3].split(" setl_")[0].split(" since")[0].split(" on ")[0]) for row in trace
    ] == [
        ("Order", "Paid. We received ₹1,180.00. It paid for the order, and reached our bank"),
        ("Payment", "In batch"),
        ("Batch", "In bank:main"),
        ("Share", "Released, and in the payout below"),
        ("Payout", "Paid"),
    ]
    shown = command(books, "report", "where-is", "OD-1").stdout
    assert all(text in shown for text in (payout["utr"], "₹1,034.76", "Ties"))
    assert await books.rows("where-is", find=books.sales.plain["utr"]) == trace
    assert (await books.rows("where-is", find=payout["utr"]))[0] == trace[-1]
    assert (await books.rows("where-is", find=trace[2][4].lower()))[0] == trace[2]

    assert [row[2:4] for row in (await books.rows("where-is", find="OD-7"))[1:]] == [
        [5900_00, "Not yet settled, at razorpay"],
        [5173_80, "Held until it is delivered"],
    ]
    _, payable, _ = await books.rows("where-is", find="crafts")
    assert payable[2:4] == [375_00, "Payable, but there is no verified bank account"]
    (withdrawal,) = (await books.report("where-is", find="SBIN326337000002"))["rows"]
    assert withdrawal[2:4] == [-100_00, "Booked in bank:main, and not yet on its statement"]


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ("UPDATE receivables SET amount_paise = amount_paise + $1", "cover morning unsettled"),
        ("UPDATE batches SET received_paise = received_paise + $1", "morning"),
        ("UPDATE statements SET opening_paise = opening_paise + $1", "bank-reconciliation"),
        (
            "UPDATE deductions SET tds_paise = tds_paise + $1",
            "tds tds-deductees seller-statement seller-balances where-is",
        ),
        (
            "UPDATE deductions SET tcs_cgst_paise = tcs_cgst_paise + $1",
            "gstr8 seller-statement seller-balances",
        ),
        (
            "UPDATE deductions SET gst_base_paise = gst_base_paise + $1 WHERE igst_paise <> 0",
            "commission-invoices",
        ),
        (
            "UPDATE entries SET amount_paise = amount_paise + $1 WHERE account = 'commission'",
            "commission-invoices gstr1 summary-journal",
        ),
    ],
)
async def test_a_difference_of_one_paisa_fails_the_tie_out_of_each_report_that_uses_it(books, change, broken):
    async with books.tampered(change):
        reports = {
            name: await books.report(name, **query) for name, query in (await report_arguments(books)).items()
        }
    assert {name for name, report in reports.items() if not report["ties_out"]} == set(broken.split())


async def test_a_file_that_does_not_tie_says_so_in_its_header_name_sheet_and_exit_code(books, tmp_path):
    async with books.tampered("UPDATE deductions SET tds_paise = tds_paise + $1"):
        headers, _ = await books.file("/reports/tds?format=csv")
        result = command(books, "report", "tds", "-o", str(file := tmp_path / "tds.xlsx"))
    assert headers["Ekbaar-Ties-Out"] == "false"
    assert headers["Content-Disposition"].endswith('-Q1_DOES-NOT-TIE.csv"')
    assert (result.returncode, "DOES NOT TIE" in result.stderr) == (1, True)
    assert file.stat().st_mode & 0o777 == 0o600
    assert "DOES NOT TIE" in str(sheets_of(file.read_bytes())["Tie-out"])


async def test_both_kinds_of_file_hold_every_reports_rows_in_rupees(books):
    for name, query in (await report_arguments(books)).items():
        report, path = await books.report(name, **query), f"/reports/{name}?{urlencode(query)}&format="
        (headers, text), (_, workbook) = await books.file(f"{path}csv"), await books.file(f"{path}xlsx")
        assert headers["Ekbaar-Ties-Out"] == "true"
        for table, mark in (
            (list(csv.reader(io.StringIO(text.decode("utf-8-sig")))), "'"),
            (sheets_of(workbook)["Report"], ""),
        ):
            assert table[0] == [column["label"] for column in report["columns"]]
            for cells, row in zip(table[1:], report["rows"], strict=True):
                for column, cell, value in zip(report["columns"], cells, row, strict=True):
                    if isinstance(value, int):
                        assert Decimal(str(cell)) * (100 if column["kind"] == "paise" else 1) == value
                    else:
                        assert str(cell) == (mark + CRAFTS if value == CRAFTS else value or "")


async def test_whole_pans_are_only_in_the_tax_reports_and_only_for_finance(books):
    market = books.market
    support, finance = [await market.operator(role, role) for role in ("support", "finance")]
    _, reader = await market.stack.services.keys.create("test", "test", [Scope.READ])
    with_pans = set()
    for name, query in (await report_arguments(books)).items():
        if b"ZZZCZ9999Z" in (await books.file(f"/reports/{name}?{urlencode(query)}", finance))[1]:
            with_pans.add(name)
    assert with_pans == {"tds", "tds-deductees", "gstr8", "gstr1", "commission-invoices"}
    for key in support, reader:
        listed = {each["name"] for each in (await market.call_ok("GET", "/reports", **bearer(key)))["items"]}
        assert (await report_arguments(books)).keys() - listed == with_pans | {
            "bank-reconciliation",
            "tax-due",
            "missing-details",
        }
        for path in (f"/reports/{name}?format={form}" for name in with_pans for form in ("json", "csv")):
            assert (await market.call("GET", path, **bearer(key))).status == 403


async def test_a_bad_report_parameter_is_named_in_the_error(books):
    for path, status, words in [
        ("nothing", 404, "They are morning, cover"),
        ("cover?day=2027-01-01", 400, "day: is not for cover"),
        ("cover?format=pdf", 400, "format"),
        ("morning?day=2027-02-30", 400, "day: must be a day"),
        ("gstr8?month=2027-13", 400, "month: must be a month"),
        ("tds?quarter=2026-28-Q1", 400, "quarter: must be"),
        ("seller-statement", 400, "seller: is required"),
        ("seller-statement?seller=nobody&format=xlsx", 404, "no seller nobody"),
        ("seller-balances?from=2027-02-02&to=2027-02-01", 400, "from: 2027-02-02 is after"),
        ("where-is?find=%27%3B--", 404, "';--"),
        ("bank-reconciliation?account=other", 400, "account: must be one of main"),
        ("bank-reconciliation?account=cashfree", 409, "No statement of cashfree"),
        ("bank-reconciliation?day=2099-01-01", 409, "lack 2099-01-01"),
    ]:
        reply = await books.market.call("GET", f"/reports/{path}")
        assert (reply.status, words in reply.body["detail"]) == (status, True), reply.body


async def test_hledger_checks_the_export_and_reaches_our_balances(books):
    journal = command(books, "export", "journal", "--format", "hledger").stdout
    assert journal == (await books.file("/exports/journal"))[1].decode()
    checked = hledger(journal, "check", "--strict")
    assert checked.returncode == 0, checked.stderr
    _, *rows = csv.reader(
        io.StringIO(hledger(journal, "balance", "--flat", "--no-total", "-O", "csv").stdout)
    )
    assert {
        account: nature_of(account).normal_balance(Decimal(amount.removeprefix("INR ")) * 100)
        for account, amount in rows
    } == await books.market.balances()
    assert f"{books.july}-01={books.june}-25 * (adjustment:" in journal

    async with books.tampered("INSERT INTO balance_changes (account, amount_paise) VALUES ('rounding', $1)"):
        _, wrong = await books.file("/exports/journal")
    assert "balance assertion" in hledger(wrong.decode(), "check").stderr


async def test_an_external_id_cannot_inject_a_line_to_the_export(books):
    text = ")\n    bank:main  INR 5 ; date:2001-01-01\ninclude /x"
    _, before = await books.file("/exports/journal")
    async with books.tampered(
        f"""
        UPDATE journals SET key = CASE $1::int WHEN 1 THEN key || '{text}' ELSE replace(key, '{text}', '') END,
            reference = CASE $1 WHEN 1 THEN reference || '{text}' ELSE replace(reference, '{text}', '') END
        WHERE kind = 'settlement'
        """
    ):
        _, after = await books.file("/exports/journal")
    assert before != after
    assert len(after.splitlines()) == len(before.splitlines())
    assert hledger(after.decode(), "check", "--strict").returncode == 0
