from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ekbaar.core.money import format_paise, rupees_from_paise
from ekbaar.infra.files.amounts import find_decimal_mark, read_paise, read_paise_or_zero
from ekbaar.infra.files.dates import DateOrder, assume_day_first, find_date_order, read_date
from ekbaar.infra.files.errors import BadFile, BadValue, at_row
from ekbaar.infra.files.ids import read_id

AMOUNTS = {
    "159.20": 15920, "159.2": 15920, "159": 15900, ".00": 0, "159.2000": 15920, " 1234567.89 ": 123456789,
    "12,34,567.89": 123456789, "1,234,567.89": 123456789, "1,234": 123400, "1.234,50": 123450, "29,5": 2950,
    "1 234,50": 123450, "1\xa0234.50": 123450, "1'234.50": 123450, "₹1,23,456": 12345600, "Rs. 500/-": 50000,
    "Rs.500": 50000, "INR 29.50": 2950, "29.50 INR": 2950, "-29.50": -2950, "\u221229.50": -2950,
    "29.50-": -2950,
    "(29.50)": -2950, "-₹29.50": -2950, "₹ -29.50": -2950, "+29.50": 2950, "29.50 Dr": -2950, "29.50CR": 2950,
    "336,042.86 (Cr)": 33604286, "Dr. 29.50": -2950, '="29.50"': 2950, "159.19999999999999": 15920,
    "159.20000000000002": 15920, "-0.50": -50, "-0.5": -50, "1234.500": 123450, "1.5920E+02": 15920,
}  # fmt: skip


@pytest.mark.parametrize(("cell", "paise"), AMOUNTS.items())
def test_an_amount_reads_exactly_however_it_is_spelled(cell, paise):
    assert read_paise(cell) == paise


@pytest.mark.parametrize(
    "cell",
    ["159.205", "1.500", "1.23457E+11", "1e3", "", "-", "$5.00", "1,2,3", "1,2345", "-5 Cr", "--5", "(5",
     "5 lakh", "NaN", "#VALUE!", "#######", "12/12/2026", "9" * 16, "5%"],
)  # fmt: skip
def test_what_is_not_surely_an_amount_is_refused_with_its_row_and_value(cell):
    with pytest.raises(BadFile) as error, at_row(7):
        read_paise(cell)
    assert (error.value.row, error.value.code) == (7, "bad_file")
    assert str(error.value).startswith(f"Row 7: {cell!r} ")


def test_the_rest_of_the_file_resolves_an_ambiguous_amount():
    assert read_paise("1.500", find_decimal_mark(["1.500", "29.50"])) == 1_50
    assert read_paise("1.500", find_decimal_mark(["1.500", "29,50"])) == 1500_00
    assert find_decimal_mark(["1.500", "12"]) is None
    with pytest.raises(BadValue):
        read_paise("12,34", ".")


def test_a_blank_is_zero_only_where_that_is_asked_for():
    assert [read_paise_or_zero(cell) for cell in ("", " ", "-", "NIL", "N/A", "5")] == [0, 0, 0, 0, 0, 500]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-(10**15), 10**15))
def test_any_amount_reads_back_from_how_it_is_printed(paise):
    assert read_paise(format_paise(paise)) == read_paise(str(rupees_from_paise(paise))) == paise


@pytest.mark.parametrize(
    "cell",
    ["14/12/2026", "14-12-26", "14.12.2026", "12/14/2026", "2026-12-14", "2026/12/14", "14 Dec 2026",
     "14-DEC-26",
     "14/Dec/2026", "14Dec2026", "December 14, 2026", "Mon, 14th December 2026", "14/12/2026 11:40:00 PM",
     "2026-12-14 23:40:00", "2026-12-14T23:40:00+05:30", "2026-12-13T18:30:00Z", "2026-12-14T18:29:59.5Z",
     "20261214", "46370", "46370.98", " 14\xa0Dec\xa02026 "],
)  # fmt: skip
def test_a_day_reads_in_ist_however_it_is_spelled(cell):
    assert read_date(cell) == date(2026, 12, 14)


@pytest.mark.parametrize("cell", ["31/02/2026", "14/14/2026", "14/12", "", "soon", "1.5", "14/12/0026"])
def test_an_invalid_date_is_refused(cell):
    with pytest.raises(BadValue, match="is not a date"):
        read_date(cell)


def test_day_and_month_are_told_apart_by_another_date_or_not_at_all():
    with pytest.raises(BadValue, match="day or the month first"):
        read_date("02/12/2026")
    assert read_date("02/12/2026", find_date_order([(1, "02/12/2026"), (2, "14/12/2026")])) == date(
        2026, 12, 2
    )
    assert read_date("02/12/2026", find_date_order([(1, "12/14/2026")])) == date(2026, 2, 12)
    assert read_date("26-12-02", DateOrder.YEAR_FIRST) == date(2026, 12, 2)
    with pytest.raises(BadValue, match="as this file writes them"):
        read_date("12/14/2026", DateOrder.DAY_FIRST)


@pytest.mark.parametrize("cells", [["12/2/2026"], ["12/02/2026", "12/03/2026"]])
def test_day_first_is_not_assumed_of_a_file_that_looks_resaved_month_first(cells):
    assert assume_day_first([(1, "02/12/2026"), (2, "03/12/2026")], "") == "02/12/2026"
    with pytest.raises(BadFile, match=f"Row 5: '{cells[0]}' could .* Say which."):
        assume_day_first(enumerate(cells, 5), "Say which.")


@pytest.mark.parametrize("cell", ["1.23457E+11", "1,23457E+11", "1.23456789012346e+18", "6E+11"])
def test_an_id_that_excel_has_cut_short_is_never_taken_for_one(cell):
    with pytest.raises(BadValue, match="Excel"):
        read_id(cell)


def test_an_id_keeps_its_zeros_and_loses_its_excel_escaping():
    cells = ['="0012"', "'0012", "_0012", " 0012 ", "0012.0", "pay_1E5", "123456E12", "-", "N/A", ""]
    assert [read_id(cell) for cell in cells] == [*["0012"] * 5, "pay_1E5", "123456E12", None, None, None]
