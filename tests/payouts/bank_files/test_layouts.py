from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import Settings
from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.rows import read_rows
from ekbaar.payouts.bank_files.layouts import Instruction, load_layout, values_of_file
from ekbaar.payouts.bank_files.reading import Result, read_response, read_sent_lines
from ekbaar.payouts.bank_files.writing import write
from ekbaar.providers.interface.payouts import PayoutFault, Rail

REFERENCE = "P1A2B3C4D5E6F7"
ESSENTIALS = ["{reference}", "{account}", "{ifsc}", "{amount}"]


def settings_of(**section):
    return Settings(payout_providers={"bank_file": section}, bank_accounts={"main": "9100 2000 3000"})


def written(name="Leh Wool & Co.", ifsc="SBIN0000001", rail=Rail.NEFT, **section):
    """The file's name and its bytes."""
    settings = settings_of(client_code="ABCD", **section)
    layout, of_file = load_layout(settings), values_of_file(settings, "main", "F9", date(2027, 3, 4), 2)
    line = Instruction(
        reference=REFERENCE,
        name=name,
        account_number="000123456789012345",
        ifsc=ifsc,
        amount_paise=1234_50,
        rail=rail,
        payee_code="A7",
    )
    return layout.name(of_file), write(layout, [layout.cells(of_file, line)])


def filled(content, separator):
    """How many fields the line has, and those that are not empty, by their places from 1."""
    cells = content.decode().removesuffix("\r\n").split(separator)
    return len(cells), {place: cell for place, cell in enumerate(cells, 1) if cell}


def response(tmp_path, text, **section):
    (path := tmp_path / "response").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_response(path, load_layout(settings_of(client_code="ABCD", **section))).results


def test_hdfc_has_28_fields_and_a_name_with_the_day_and_a_serial():
    name, content = written(layout="hdfc")
    assert name == "ABCD0403.002"
    start = {1: "N", 2: "A7", 3: "000123456789012345", 4: "1234.50", 5: "Leh Wool and Co"}
    end = {13: REFERENCE, 14: REFERENCE, 15: "Ekbaar", 23: "04/03/2027", 25: "SBIN0000001"}
    assert filled(content, ",") == (28, start | end)
    assert written(layout="hdfc", rail=Rail.RTGS)[1].startswith(b"R,")
    assert written(layout="hdfc", ifsc="HDFC0000001")[1].startswith(b"I,")


def test_axis_has_45_fields_between_carets():
    name, content = written(layout="axis")
    assert name == "ABCD_H2H_04032027_F9.txt"
    ours = {
        1: "P",
        2: "NE",
        3: "ABCD",
        4: REFERENCE,
        5: "910020003000",
        6: "2027-03-04",
        7: "INR",
        8: "1234.50",
    }
    theirs = {
        9: "Leh Wool and Co",
        10: "A7",
        11: "000123456789012345",
        12: "11",
        19: "SBIN0000001",
        20: "SBIN",
    }
    assert filled(content, "^") == (45, ours | theirs | {37: "VEND"})


def test_icici_is_a_workbook_whose_accounts_stay_text(tmp_path):
    name, content = written(layout="icici")
    (tmp_path / name).write_bytes(content)
    headings, line = read_rows(tmp_path / name)
    cells = dict(zip(headings.cells, line.cells, strict=True))
    assert (cells["BENE_ACC_NO"], cells["AMOUNT"], cells["REF_NO"]) == (
        "000123456789012345",
        "1234.5",
        REFERENCE,
    )


def test_a_layout_of_ones_own_is_written_and_its_response_read(tmp_path):
    section = {
        "file_name": "pay{date:%y%m%d}{serial}.txt",
        "separator": "|",
        "columns": [*ESSENTIALS, "{name:.7}", "{date:%Y%m%d}"],
        "response_columns": {"reference": "Your Ref", "status": "Flag", "utr": "RBI Ref"},
        "response_statuses": {"OK": "paid"},
    }
    line = f"{REFERENCE}|000123456789012345|SBIN0000001|1234.50|Leh Woo|20270304\r\n"
    assert written(**section) == ("pay2703042.txt", line.encode())
    (result,) = response(tmp_path, f"RBI REF|flag|your ref.\nn12345678|ok|{REFERENCE}", **section)
    assert (result.verdict, result.utr) == ("paid", "N12345678")


@pytest.mark.parametrize("layout", ["plain", "hdfc", "icici", "axis"])
def test_a_file_can_be_read_back(tmp_path, layout):
    (path := tmp_path / "copy").write_bytes(written(layout=layout)[1])
    (line,) = read_sent_lines(path, load_layout(settings_of(layout=layout, client_code="ABCD")))
    assert (line.reference, line.account_number, line.amount_paise) == (
        REFERENCE,
        "000123456789012345",
        1234_50,
    )


@given(st.text() | st.text(alphabet='ab=+-@,^|;"\r\n\t{}\u2028\uff1d'))
def test_no_name_breaks_a_line_or_becomes_a_formula(name):
    _, line = written(name)[1].decode("ascii").splitlines()
    reference, shown, account, *rest = line.split(",")
    assert (reference, account, len(rest)) == (REFERENCE, "000123456789012345", 4)
    assert shown[0].isalnum()
    assert shown.replace(" ", "").isalnum()


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"layout": "sbi"}, "layout must be one of plain, hdfc, icici, axis"),
        ({"layout": "hdfc"}, "client_code is missing"),
        ({"bank_account": "escrow"}, "not among bank_accounts"),
        ({"columns": ESSENTIALS[1:]}, "needs a column that is just {reference}"),
        ({"columns": [*ESSENTIALS, "{nam}"]}, "there is no value {nam}"),
        ({"columns": [*ESSENTIALS, "{name.__class__}"]}, "there is no value"),
        ({"columns": [*ESSENTIALS, "{account:.4}"]}, "cannot be given that format"),
        ({"columns": [*ESSENTIALS, "{name"]}, "cannot be filled in"),
        ({"columns": [*ESSENTIALS, "a,b"]}, "no separator"),
        ({"columns": [*ESSENTIALS, "={name}"]}, "formula"),
        ({"headings": ["One"]}, "1 headings for 7 columns"),
        ({"file_name": "../{serial}"}, "file_name may have"),
        ({"file_name": "pay.csv"}, "to tell files apart"),
        ({"response_columns": {"reference": 1}}, "places with those of reference and status"),
    ],
)
def test_a_layout_that_cannot_be_written_is_refused_at_the_start(section, cause):
    with pytest.raises(SetupError) as refusal:
        load_layout(settings_of(**section))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        f"Reference,Amount,Status,UTR\n{REFERENCE},1234.50,Paid,N12345678",
        f"Bulk report\n\nUTR No.;STATUS;Amount (INR);Customer Ref No\n N12345678 ;SUCCESS;1.234,50;{REFERENCE}\n;;;\n",
        f'ref_no\tutr\tstatus\tamount\r\n="{REFERENCE.lower()}"\tn12345678\tprocessed\t₹1,234.5\r\nTotal\t\t\t1234.5',
        f"Reference,Amount,Status,UTR\n{REFERENCE},1234.50,Paid,N12345678".encode("utf-16"),
    ],
)
def test_a_response_reads_the_same_however_it_was_saved(tmp_path, text):
    (result,) = response(tmp_path, text)
    assert (result.reference, result.verdict, result.utr) == (REFERENCE, "paid", "N12345678")
    assert result.amount_paise == 1234_50


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (f"{REFERENCE},1,234.50,Paid,N12345678", "more cells than the header"),
        (f"1,{REFERENCE},Paid,N12345678", "not in column 1"),
        (f"{REFERENCE},1234.50,Pa", "'Pa' is not a status"),
        ("RENT0001,1234.50,Paid,N12345678", "No row has the reference"),
    ],
)
def test_a_damaged_response_is_refused(tmp_path, rows, cause):
    with pytest.raises(BadFile, match=cause):
        response(tmp_path, f"Reference,Amount,Status,UTR\n{rows}")


def test_a_reason_gives_away_no_account_number(tmp_path):
    (result,) = response(tmp_path, f"Reference,Status,Reason\n{REFERENCE},Failed,A/c 001234567890 closed")
    assert result.reason == "A/c XXXXXX7890 closed"


@pytest.mark.parametrize(
    ("reason", "fault"),
    [
        ("ACCOUNT DOES NOT EXIST", PayoutFault.ACCOUNT),
        ("Invalid IFSC code", PayoutFault.ACCOUNT),
        ("AC04", PayoutFault.ACCOUNT),
        ("Invalid debit account", PayoutFault.OTHER),
        ("Insufficient funds in account", PayoutFault.BALANCE),
        ("Invalid value date", PayoutFault.OTHER),
    ],
)
def test_only_a_reason_about_the_payees_account_rejects_it(reason, fault):
    assert Result(row=1, reference=REFERENCE, verdict="rejected", reason=reason).fault is fault
