from collections import Counter

import pytest
import xlsxwriter

from ekbaar.backoffice.opening_balances.sheet import BalanceRow, read_sheet
from ekbaar.backoffice.opening_balances.template import csv_template
from ekbaar.infra.files.errors import BadFile
from tests.fuzzing import mutate_csv, mutations

ACCOUNTS = ["bank:main", "tds_payable", "main_books"]
HEADER = (
    "Seller id,Name,Commission %,PAN,GSTIN,Account number,IFSC,Balance,Sales this year,TDS this year,State\n"
)
GOOD = "tea,Assam Tea,12.5,ZZZPZ1111Z,,001234567890,HDFC0000001,1234.50,400000,0,07\n"


def read(tmp_path, content):
    path = tmp_path / "sheet"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_sheet(path, ACCOUNTS))


def test_a_file_saved_by_excel_reads_as_the_plain_one_does(tmp_path):
    (plain,) = read(tmp_path, HEADER + GOOD)
    saved = (
        "Opening position\r\n\r\nLEDGER ACCOUNT;balance\r\nBank: Main;₹ 1.000,00\r\ntds_payable;5,00 Cr\r\n"
        f"Sellers\r\n{HEADER.replace(',', ';').upper()}"
        "tea; Assam  Tea ;12,5%;ZZZPZ1111Z;NA;'001234567890;HDFC0000001;1.234,50;400.000,00;-;7\r\n"
        "Total;;;;;;;1.234,50;;;\r\n"
    )
    bank, tds, seller = read(tmp_path, saved.encode("utf-16"))
    assert (bank, tds) == (BalanceRow(4, "bank:main", 1000_00), BalanceRow(5, "tds_payable", -5_00))
    assert (seller.request, seller.bank_account) == (plain.request, plain.bank_account)
    assert (seller.request.commission_bps, seller.owed_paise, seller.sales_paise) == (
        1250,
        1234_50,
        400000_00,
    )


def test_a_workbook_is_read_from_every_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sellers, balances = book.add_worksheet(), book.add_worksheet()
        sellers.write_row(0, 0, ["Seller id", "Name", "Commission %", "Balance"])
        sellers.write_row(1, 0, [1042, "Assam Tea", 10, -159.2])
        balances.write_row(2, 1, ["Ledger account", "Balance"])
        balances.write_row(3, 1, ["bank:main", 0.1 + 0.2])
    seller, bank = read_sheet(tmp_path / "book.xlsx", ACCOUNTS)
    assert (seller.seller_id, seller.owed_paise, bank.debit_paise) == ("1042", -159_20, 30)


def test_the_template_reads_once_a_seller_is_added(tmp_path):
    *balances, seller = read(tmp_path, csv_template(ACCOUNTS) + b"tea,Assam Tea,10\r\n")
    assert ({row.debit_paise for row in balances}, seller.seller_id) == ({0}, "tea")


@pytest.mark.parametrize(
    ("content", "row", "cause"),
    [
        (HEADER + GOOD + GOOD, 3, "also on row 2"),
        (HEADER + GOOD.replace("ZZZPZ1111Z", "ZZZ1111"), 2, "PAN: is not a PAN"),
        (HEADER + GOOD.replace("001234567890", "1.23457E+15"), 2, "Excel has cut short"),
        (HEADER + GOOD.replace("HDFC0000001", ""), 2, "IFSC"),
        (HEADER + GOOD.replace("12.5", "0.1"), 2, "fraction or a percentage"),
        (HEADER + GOOD.replace("1234.50", "1234.505"), 2, "fraction of a paisa"),
        (HEADER + GOOD.replace("1234.50", "1,234.50"), 2, "under no label"),
        (HEADER + GOOD.replace("400000,0", "1,2"), 2, "more than the year's sales"),
        (HEADER + GOOD.replace("tea,", "a:b,"), 2, "Seller id"),
        (HEADER + "tea\n" + GOOD, 2, "Name: is required"),
        (HEADER.replace("Balance", "Balanse") + GOOD, 1, "'Balanse' is not a column"),
        (HEADER.replace("Seller id", "Code") + GOOD, 1, "No header"),
        ("Ledger account,Balance\nbank:petty,5\n", 2, "must be one of bank:main"),
        ("Ledger account,Balance\nbank:main,5.00 Cr\n", 2, "opposite things"),
        (HEADER, None, "no sellers and no balances"),
    ],
)
def test_a_bad_row_is_refused_with_its_number_and_cause(tmp_path, content, row, cause):
    with pytest.raises(BadFile, match=cause) as raised:
        read(tmp_path, content)
    assert raised.value.row == row


def test_any_sheet_is_refused_or_gives_each_seller_once_in_whole_paise(tmp_path):
    sheet = (
        f"Ledger account,Balance\nbank:main,900\ntds_payable,5 Cr\n{HEADER}{GOOD}jute,Jute Co,5,,,,,-20,,,\n"
    )
    outcomes = Counter()
    for content in mutations([sheet.encode()], mutate_csv, 200):
        try:
            rows = read(tmp_path, content)
        except BadFile:
            outcomes["refused"] += 1
            continue
        balances = [row for row in rows if isinstance(row, BalanceRow)]
        sellers = [row for row in rows if row not in balances]
        assert len({row.seller_id for row in sellers}) == len(sellers)
        assert {row.account for row in balances} <= set(ACCOUNTS)
        amounts = [row.debit_paise for row in balances] + [row.owed_paise for row in sellers]
        assert all(type(paise) is int and abs(paise) < 2**63 for paise in amounts)
        outcomes["read"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 20
