"""Small files that are easy to misread, or to refuse for the wrong reason."""

import tracemalloc
from datetime import date

import pytest
from typer.testing import CliRunner

from ekbaar.app.cli import bank_statements
from ekbaar.backoffice.recon.statements.utrs import find_utr
from ekbaar.infra.files.errors import BadFile
from tests.backoffice.recon.statements.test_sections import CAMT, entry

UTR = "KOTAN27152000321"
HEADER = "Date,Narration,Debit,Credit,Balance"
ROWS = [f"21/06/2027,NEFT/{UTR}/TEA ESTATE,,800.00,900.00", "22/06/2027,LOCKER RENT,75.00,,825.00"]
LINES = [(800_00, UTR), (-75_00, None)]


def table(above="", header=HEADER, ends=("", ""), below=""):
    return "\n".join([above, header, *(row + end for row, end in zip(ROWS, ends, strict=True)), below])


def mt940(*fields, opening="100,00", closing="900,00"):
    start = [":20:A", ":25:50200000000001", f":60F:C270621INR{opening}"]
    return "\n".join([*start, *fields, f":62F:C270622INR{closing}"])


def amounts_and_utrs(statement):
    return [(line.signed_paise, line.utr) for line in statement.lines]


@pytest.mark.parametrize(
    "above",
    [
        "TEA HOUSE,Account ID: 50200000000001",
        "Acct Nbr,50200000000001",
        "खाता संख्या : 50200000000001",
        "Account ID,77001234\nAccount Number,50200000000001",
    ],
)
def test_the_account_number_is_found_under_its_other_labels(read, above):
    assert read(table(above)).account_number == "50200000000001"


@pytest.mark.parametrize("branch", ["411", "FORT, MUMBAI"])
@pytest.mark.parametrize("payee", ["DAS, ROY AND SONS", "DAS, ROY, SEN", "SHOP, 12"])
@pytest.mark.parametrize("place", range(3))
def test_a_bare_comma_in_any_narration_of_a_short_file_is_part_of_it(read, place, payee, branch):
    names = [payee if each == place else "CASH" for each in range(3)]
    figures = ["40.00, ,960.00", "60.00, ,900.00", " ,5.00,905.00"]
    rows = [f"2{n}-06-2027,,{names[n]},{figures[n]},{branch}" for n in range(3)]
    statement = read("\n".join(["Tran Date,Chq,Particulars,DR,CR,Bal,Branch", *rows]))
    assert [(line.signed_paise, line.narration) for line in statement.lines] == list(
        zip([-40_00, -60_00, 5_00], names, strict=True)
    )


@pytest.mark.parametrize("nothing", ["", "0.00"])
@pytest.mark.parametrize(
    ("labels", "amounts"), [("Amount", ["800.00", "-75.00"]), ("Amount,Dr/Cr", ["800.00,CR", "75.00,DR"])]
)
def test_a_second_amount_column_that_is_empty_is_ignored(read, nothing, labels, amounts):
    rows = [f"21/06/2027,NEFT/{UTR},{amounts[0]},{nothing}", f"22/06/2027,RENT,{amounts[1]},{nothing}"]
    assert amounts_and_utrs(read("\n".join([f"Date,Details,{labels},Foreign Amount", *rows]))) == LINES


@pytest.mark.parametrize("label", ["Remarks", "My remarks", "Details"])
def test_a_users_own_notes_are_not_the_narration(read, label):
    ends = (",agreed with the estate's own ledger by the auditors in July", ",to be disputed at the branch")
    statement = read(table(header=f"{HEADER},{label}", ends=ends))
    assert [line.narration for line in statement.lines] == [f"NEFT/{UTR}/TEA ESTATE", "LOCKER RENT"]


@pytest.mark.parametrize(
    "words",
    [
        ("Balance at the beginning of the period", "Balance at end of period"),
        ("Start balance", "End balance"),
        ("Initial Balance", "Final Balance"),
    ],
)
def test_labelled_opening_and_closing_rows_prove_the_file(read, words):
    rows = [row.rpartition(",")[0] for row in ROWS]
    text = "\n".join(["Date,Narration,Debit,Credit", *rows, f"{words[0]},,,100.00", f"{words[1]},,,825.00"])
    statement = read(text)
    assert (amounts_and_utrs(statement), statement.opening_paise, statement.is_proved) == (
        LINES,
        100_00,
        True,
    )
    with pytest.raises(BadFile, match="closing balance is printed"):
        read(text.replace("825", "826"))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (table("Account currency: OMR"), "OMR"),
        (table("Branch,Ccy\nFort,kwd"), "KWD"),
        (table("Currency : Saudi Riyal"), "SAR"),
        (table("Currency,$"), r"\$"),
        (table("All amounts are in NPR"), "NPR"),
        (table("Account No: 50200000000001 (USD)"), "USD"),
        (table("Account No: 50200000000001 (CAD)"), "CAD"),
        (table("Account No: 50200000000001 USD Current,Branch: Fort"), "USD"),
        (table("EEFC Account (USD)"), "USD"),
        (table("Account Type: EEFC USD"), "USD"),
        (table("Account Type,EEFC - CAD"), "CAD"),
        (table("Statement of USD account 50200000000001"), "USD"),
        (table("Currency Code : 840"), "USD"),
        (table(below="Closing balance: THB 825.00"), "THB"),
        (table(header=f"{HEADER},CCY", ends=(",INR", ",EUR")), "Row 4: .*EUR"),
        (table(header=f"{HEADER},", ends=(",USD", ",USD")), "USD"),
        (table(header="Date,Narration,Debit (GBP),Credit (GBP),Balance (GBP)"), "GBP"),
        (table(header="Date,Narration,Debit,Credit,Balance €"), "€"),
        (f"{HEADER}\n21/06/2027,A,,USD 800.00,USD 900.00\n22/06/2027,B,USD 75.00,,USD 825.00", "USD"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_another_currency_is_refused_by_name(read, text, name):
    with pytest.raises(BadFile, match=f"{name}.* Only rupees are handled"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        table("Currency: Indian Rupee\nBranch: CURRENCY CHEST, MAD ROAD"),
        table(header=f"{HEADER},Currency", ends=(",INR", ",Rs.")),
        table(header=f"{HEADER},Original Currency,Original Amount", ends=(",USD,9.60", ",,")),
        table(header=f"{HEADER} (INR),Currency", ends=(",USD", ",INR")),
        table(below="Card transactions in USD bear a mark-up."),
        table(below="Open a USD account today."),
        table("Account No: 50200000000001 BOB Advantage Current Account"),
        table("Account No: 50200000000001,TOP TEXTILES PVT LTD"),
        table("Account No: 50200000000001 - SRD TRADERS"),
        table("Account No: 50200000000001 (CAD - CURRENT)"),
        table("Account No: 50200000000001,EURO TILES"),
        table("Statement of BOB account 50200000000001\nAccount Type: CAD\nCurrency Code: 356"),
    ],
    ids=range(12),
)
def test_a_rupee_account_may_mention_other_currencies(read, text):
    assert amounts_and_utrs(read(text)) == LINES


@pytest.mark.parametrize(
    ("narration", "reference", "utr"),
    [
        ("QUARTERLY SERVICE CHARGES", "KKBKC27152000321", None),
        ("NEFT CHGS INCL GST", "KKBKC27152000321", None),
        ("SMS ALERT FEE/KKBKC27152000321", None, None),
        ("CGST @9% KKBKC27152000321", None, None),
        (f"CHARGES FOR UTR {UTR}", None, UTR),
        ("NEFT DR-BLUE VANS-COURIER CHARGES", UTR, UTR),
    ],
)
def test_a_reference_on_a_line_of_charges_is_no_utr(narration, reference, utr):
    assert find_utr(narration, reference) == utr


@pytest.mark.parametrize(
    ("narration", "is_a_transfer"),
    [
        ("SMS ALERT", False),
        ("MIN BAL PENALTY", False),
        ("DEBIT CARD AMC", False),
        ("CHRG: NEFT", False),
        ("RTGS FEE INCL GST", False),
        ("TO TRANSFER-COMMISSION", False),
        ("NEFT/FEES ACADEMY PVT LTD", True),
        ("TO TRANSFER BLUE VANS", True),
    ],
)
def test_a_reference_is_a_utr_on_any_credit_and_on_a_debit_that_is_a_transfer(read, narration, is_a_transfer):
    rows = [
        "Date,Narration,Ref No,Debit,Credit,Balance",
        f"21/06/2027,BY TRANSFER RAZORPAY COMMISSION,{UTR},,800.00,900.00",
        f"22/06/2027,{narration},{UTR},75.00,,825.00",
    ]
    fields = f":61:270621C800,NMSC{UTR}", ":86:COMMISSION", f":61:270622D75,NMSC{UTR}", f":86:{narration}"
    for text in "\n".join(rows), mt940(*fields, closing="825,00"):
        assert amounts_and_utrs(read(text)) == [(800_00, UTR), (-75_00, UTR if is_a_transfer else None)]


@pytest.mark.parametrize(
    "text",
    [
        mt940(":61:2706210621C800,NTRFNONREF", ":NS:22TEA", "23ESTATE", f":86:{UTR}"),
        mt940(":61:2706210621C800,NTRFNONREF", ":99A:X", f":86:{UTR}", ":NS:22TEA"),
        mt940(f":61:2706210621C{800:020},00NTRF{UTR}", opening=f"{100:020},00", closing=f"{900:016},"),
        table().replace("800.00", f"{800:018}.00").rpartition("\n22/")[0],
    ],
    ids=range(4),
)
def test_a_banks_own_fields_and_padding_change_nothing(read, text):
    assert amounts_and_utrs(read(text)) == LINES[:1]


@pytest.mark.parametrize(("dates", "day"), [("2702290301", date(2027, 3, 1)), ("270230", date(2027, 2, 28))])
def test_february_has_thirty_days_for_a_value_date(read, dates, day):
    assert [line.date for line in read(mt940(f":61:{dates}C800,NINTNONREF")).lines] == [day]


@pytest.mark.parametrize(
    ("dates", "day"),
    [("2612310101", date(2027, 1, 1)), ("2801011231", date(2027, 12, 31)), ("270621    ", date(2027, 6, 21))],
)
def test_an_entry_date_is_in_the_year_nearest_its_value_date(read, dates, day):
    assert [line.date for line in read(mt940(f":61:{dates}C800,NMSCNONREF")).lines] == [day]


@pytest.mark.parametrize(
    ("days", "amounts"), [((22, 22, 21), [500, 200, 100]), ((22, 21, 20), [100, 200, 500])]
)
def test_one_backdated_entry_does_not_reverse_a_section(read, days, amounts):
    fields = [f":61:2706{day}C{rupees},NMSCNONREF" for day, rupees in zip(days, (500, 200, 100), strict=True)]
    assert [line.amount_paise // 100 for line in read(mt940(*fields)).lines] == amounts


def test_reading_a_settlement_report_says_what_it_is(tmp_path):
    (file := tmp_path / "report.csv").write_text(
        "transaction_entity,entity_id,amount,currency,fee (exclusive tax),tax,debit,credit,"
        "settlement_id,settled_at,settlement_utr\n"
        f"payment,pay_A,100.00,INR,2.00,0.36,0.00,97.64,setl_A,21/06/2027 09:00:00,{UTR}\n"
    )
    error = CliRunner().invoke(bank_statements.app, [str(file)]).exception
    assert "settlement report" in str(error)
    assert "recon import" in str(error)


OPEN = CAMT[: CAMT.index("<Ntry>")]
OVERSIZED = {
    "nested more than 40": OPEN + "<a>" * 400_000,
    "100,000 elements": OPEN + "<a/>" * 400_000,
    "different names": OPEN + "".join(f"<a{n}/>" for n in range(200_000)),
    "over 1 MB": OPEN + "<a " + " ".join(f'b{n}=""' for n in range(400_000)) + "/>",
    "Row 5: .*over 64 kB": mt940(":61:270621C800,NMSCNONREF", ":86:A", *["ab"] * 400_000),
    "narration is over 64 kB": mt940(":61:270621C800,NMSCNONREF", *[":86:abcdefghijklmnop"] * 5000),
}


@pytest.mark.parametrize("cause", OVERSIZED)
def test_a_file_past_a_limit_is_refused_before_it_fills_memory(read, cause):
    read(table())  # chardet loads its models once, whatever the file
    tracemalloc.start()
    try:
        with pytest.raises(BadFile, match=cause):
            read(OVERSIZED[cause])
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_a_bulk_debit_may_list_more_parts_than_the_limit_on_elements(read, monkeypatch):
    monkeypatch.setattr("ekbaar.backoffice.recon.statements.xml_stream.MAX_ELEMENTS", 200)
    parts = f"</TxDtls><TxDtls><Refs><TxId>{UTR}</TxId></Refs>" * 500
    text = OPEN + entry("1200.5", "CRDT", "02", parts) + "</Stmt></BkToCstmrStmt></Document>"
    assert amounts_and_utrs(read(text)) == [(1200_50, None)]


def test_many_sections_newest_first_come_out_in_order(read, monkeypatch):
    monkeypatch.setattr("ekbaar.backoffice.recon.statements.spool._LINES_PER_BLOCK", 3)
    sections = [
        f":20:A\n:25:502\n:60F:C2706{n:02}INR{3 * n},\n:61:2706{n:02}C1,NMSCA\n:61:2706{n:02}C2,NMSCB\n"
        f":62F:C2706{n:02}INR{3 * n + 3},\n"
        for n in range(9, 0, -1)
    ]
    balances = [line.balance_paise // 100 for line in read("".join(sections)).lines]
    assert balances == [3 * n + more for n in range(1, 10) for more in (1, 3)]
