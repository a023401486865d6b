from datetime import date

import pytest

from ekbaar.infra.files.dates import DateOrder
from ekbaar.infra.files.errors import BadFile

HEADER = "Date,Narration,Debit,Credit,Balance\n"
ROWS = [
    "13/12/2026,first,,500.00,1500.00\n",
    "14/12/2026,second,200.00,,1300.00\n",
    "14/12/2026,third,70.00,,1230.00\n",
    "15/12/2026,fourth,,5.00,1235.00\n",
]
BODY = "".join(ROWS)


def amounts(statement):
    return [line.signed_paise for line in statement.lines]


@pytest.mark.parametrize(
    ("text", "row", "cause"),
    [
        (HEADER + ROWS[0] + ROWS[1] + ROWS[3], 4, "is ₹1,235.00, but the lines up to here make it ₹1,305.00"),
        (HEADER + ROWS[3] + ROWS[2] + ROWS[0], 4, "is ₹1,500.00, but the lines up to here make it ₹1,300.00"),
        (HEADER + BODY + ROWS[3], 6, "missing, repeated"),
        (HEADER + BODY.replace("500.00,", "500.005,", 1), 2, "'500.005' has a fraction of a paisa"),
        (HEADER + BODY.replace("500.00,", ",", 1), 2, "has no amount"),
        (HEADER + BODY.replace("15/12", "35/12"), 5, "'35/12/2026' is not a date"),
        (HEADER + BODY.replace("15/12/2026", "########"), 5, "'########' is not a date"),
        (HEADER + BODY.replace("13/12/2026", ""), 2, "is not a date"),
        (HEADER + BODY.replace("third,70.00,", "third,70.00,1.00"), 4, "another amount too"),
        (HEADER + BODY.replace("third", '"third'), 4, "quote left open"),
        (HEADER + BODY[:-16], 5, "cut short"),
        (HEADER + BODY[:-8], 5, "cut short"),
        (HEADER + BODY[:-5], 5, "The balance is ₹123.00"),
        (HEADER + BODY + ROWS[3].replace(",", ";"), 6, "One cell holds a whole line"),
        (HEADER + BODY + "Closing balance,1240.00\n", 6, "closing balance is printed as ₹1,240.00"),
        ("Opening balance: 900.00\n" + HEADER + BODY, 1, "opening balance is printed as ₹900.00"),
        (HEADER + BODY + ",Total,270.00,605.00,\n", 6, "total of credits is printed as ₹605.00"),
        ("Period 01/10/2026 to 31/10/2026\n" + HEADER + BODY, 3, "dated 2026-12-13"),
        ("Currency: USD\n" + HEADER + BODY, 1, "Only rupees"),
        ("Date,Narration,Credit,Debit,Balance\n" + BODY, 1, "rises with what is labelled a debit"),
        (HEADER + "2026-02-12,a,,5.00,15.00\n14/12/2026,b,,6.00,21.00\n", 3, "swapped day and month"),
        (HEADER + "26-12-02,a,,5.00,15.00\n26-12-03,b,,6.00,21.00\n", 2, "could have the year first"),
        (HEADER + "12/2/2026,a,,5.00,15.00\n", 2, "--date-order"),
        ("Date,Side,Amount,Balance\n13/12/2026,?,5,15\n14/12/2026,DR,1,14\n", 2, "Dr or Cr"),
        (
            "Date,Side,Amount,Balance\n13/12/2026,CR,5,15\n14/12/2026,DR,1,14\n15/12/2026,?,2,12\n",
            4,
            "Dr or Cr",
        ),
        ("Date,Amount,Balance\n13/12/2026,5.00,15.00\n14/12/2026,1.00,14.00\n", 1, "--column debit="),
        (HEADER + BODY.replace("15/12/2026,", "15/12\n"), 6, "not under their headings"),
        (HEADER + BODY.replace("13/12/2026,", "13/12\n"), 3, "not under their headings"),
        (HEADER + ROWS[0] + ',Carried forward,,,"1500.00\n' + ROWS[1], 3, "quote left open"),
        ("Date,Narration,Amount\n13/12/2026,a,5.00\n", 1, "--column debit="),
        ("A,B,C,D,E\n13/12/2026,a,,5.00,15.00\n", 1, "--column debit="),
        ("Name,Phone,City\nAsha,9000000001,Pune\n", 1, "No table of dated lines"),
        ("", None, "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_file_that_cannot_be_trusted_is_refused_with_its_row_and_cause(read, text, row, cause):
    with pytest.raises(BadFile) as error:
        read(text)
    assert cause in str(error.value)
    assert error.value.row == row


BY_DAY = "Date,Count,Debits,Credits,Closing Balance\n13/12/2026,1,0,500,1500\n14/12/2026,2,270,0,1230\n"


@pytest.mark.parametrize(
    "text",
    [
        BY_DAY + HEADER + BODY,
        HEADER + BODY + BY_DAY,
        HEADER + BODY + "Totals for the period,,270.00,505.00,1235.00\nLien,10.00,Uncleared,20.00\n",
        HEADER + ROWS[0] + HEADER.replace("Narration", "Narration (contd)") + "".join(ROWS[1:]),
    ],
    ids=["summary above", "summary below", "footers", "second page"],
)
def test_other_tables_and_footers_neither_add_lines_nor_hide_them(read, text):
    assert amounts(read(text)) == [500_00, -200_00, -70_00, 5_00]


@pytest.mark.parametrize("filler", ["", "No transactions in this period\n"])
def test_a_statement_with_no_lines_reads_cleanly(read, filler):
    statement = read(f"From 13/12/2026 to 14/12/2026\nOpening Balance,10.00\n{HEADER}{filler}")
    assert (amounts(statement), statement.opening_paise, statement.closing_paise) == ([], 10_00, 10_00)
    assert (statement.first_day, statement.last_day) == (date(2026, 12, 13), date(2026, 12, 14))


def test_lines_with_nothing_to_check_them_by_are_read_but_not_called_proved(read):
    lone = read(HEADER + ROWS[0])
    assert (amounts(lone), lone.opening_paise, lone.is_proved) == ([500_00], 1000_00, False)
    bare = read("Date,Narration,Debit,Credit\n13/12/2026,a,5.00,\n14/12/2026,b,,6.00\n")
    assert (amounts(bare), bare.opening_paise, bare.is_proved) == ([-5_00, 6_00], None, False)
    assert read("Opening balance,1000.00\n" + HEADER + ROWS[0]).is_proved


def test_two_identical_payments_are_two_lines(read):
    assert amounts(read(HEADER + "13/12/2026,a,5.00,,10.00\n13/12/2026,a,5.00,,15.00\n")) == [-5_00, -5_00]


def test_a_payout_and_its_return_on_one_day_are_ordered_by_the_printed_balance(read):
    table = HEADER + "13/12/2026,return,,5.00,15.00\n13/12/2026,payout,5.00,,10.00\n"
    assert amounts(read("Opening balance,15.00\n" + table)) == [-5_00, 5_00]
    assert not read(table).is_proved


def test_a_line_whose_narration_is_a_label_is_still_a_line(read):
    body = BODY.replace("first", "DEPOSIT").replace("third", "TOTAL").replace("fourth", "Total Gas Ltd")
    assert amounts(read(HEADER + body)) == [
        500_00,
        -200_00,
        -70_00,
        5_00,
    ]


def test_dates_that_fit_both_orders_are_resolved_by_the_period_or_the_user_or_else_noted(read):
    table = HEADER + "02/12/2026,a,,5.00,15.00\n"
    cases = [read("From 01/02/2026 to 28/02/2026\n" + table), read(table, DateOrder.MONTH_FIRST), read(table)]
    assert [next(iter(each.lines)).date.month for each in cases] == [2, 2, 12]
    assert [len(each.notes) for each in cases] == [0, 0, 1]


def test_an_unambiguous_date_counts_however_far_down_it_is(read):
    rows = [f"12/{2 if n < 700 else 14}/2026,a,,1.00,{n}.00\n" for n in range(1, 701)]
    assert read(HEADER + "".join(rows)).first_day == date(2026, 12, 2)


def test_a_mapping_names_what_the_file_does_not_show(read):
    statement = read("A,B,C,D,E\n13/12/2026,a,,5.00,15.00\n", debit="c", credit=4, balance="E")
    assert (amounts(statement), statement.closing_paise) == ([5_00], 15_00)


def test_an_overdraft_with_no_sign_reads_once_the_user_names_the_debit_column(read):
    statement = read("Date,Narration,Credit,Debit,Balance\n" + BODY, debit="Debit", credit="Credit")
    assert (amounts(statement)[0], statement.closing_paise) == (-500_00, -1235_00)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"debit": "Out"}, "no column 'Out'"),
        ({"debit": 9}, "no column 9"),
        ({"debit": 3, "credit": 3}, "two roles"),
    ],
)
def test_a_mapping_that_does_not_fit_is_refused(read, columns, cause):
    with pytest.raises(BadFile, match=cause):
        read(HEADER + BODY, **columns)


def test_a_long_statement_that_is_newest_first_comes_out_oldest_first_on_every_iteration(read):
    rows = [f"13/12/2026,line {n},,{n}.00,{n * (n + 1) // 2}.00\n" for n in range(4500, 0, -1)]
    lines = read(HEADER + "".join(rows)).lines
    assert [(a.amount_paise, b.row) for a, b in zip(lines, lines, strict=True)] == [
        (100 * n, 4502 - n) for n in range(1, 4501)
    ]
