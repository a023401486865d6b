"""Writing a report as CSV or XLSX, where amounts are in rupees and text never becomes a formula, or as its own text."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from enum import StrEnum
from io import StringIO
from tempfile import TemporaryDirectory
from typing import IO, Any

from ekbaar.backoffice.reports.model import Cell, Column, Kind, ReportSummary, Row, amounts
from ekbaar.core.clock import IST
from ekbaar.core.money import rupees_from_paise

SHEET_ROWS = 1_048_576  # Excel's limit

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # and their full-width forms
TIE_COLUMNS = [Column("Tie-out"), *amounts("Report", "Ledger", "Difference"), Column("Result")]
_NUMBER_FORMATS = {Kind.TEXT: "@", Kind.PAISE: "#,##0.00", Kind.COUNT: "#,##0", Kind.DAY: "yyyy-mm-dd"}
_WIDTHS = range(14, 70)


class Format(StrEnum):
    CSV = "csv"
    XLSX = "xlsx"


# By the end of a file's name.
MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "json": "application/json",
    "xml": "application/xml",
}


@contextmanager
def open_writer(
    extension: str, file: IO[bytes], columns: Sequence[Column]
) -> "Iterator[_Text | _Csv | _Workbook]":
    if extension != Format.XLSX:
        yield _Csv(file, columns) if columns else _Text(file)
        return
    with TemporaryDirectory(prefix="ekbaar-") as folder:
        yield _Workbook(file, columns, folder)


def tie_rows(summary: ReportSummary) -> Iterator[Row]:
    for tie in summary.ties:
        result = "Ties" if tie.holds else "DOES NOT TIE"
        yield tie.claim, tie.report_paise, tie.ledger_paise, tie.report_paise - tie.ledger_paise, result
        for working in tie.workings:
            yield f"    {working.label}", None, working.paise, None, None


class _Text:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def add(self, rows: Sequence[Row]) -> None:
        self._file.writelines(str(piece).encode() for (piece,) in rows)

    def finish(self, summary: ReportSummary) -> None:
        self._file.flush()


class _Csv:
    """One table and nothing else, so that any program can read it."""

    def __init__(self, file: IO[bytes], columns: Sequence[Column]) -> None:
        self._file = file
        self._columns = columns
        file.write("".encode("utf-8-sig"))  # Without the BOM, Excel garbles a name in Hindi.
        self.add([tuple(column.label for column in columns)])

    def add(self, rows: Sequence[Row]) -> None:
        text = StringIO()
        csv.writer(text).writerows(
            [_escape_formula(value) for value in _values(self._columns, row)] for row in rows
        )
        self._file.write(text.getvalue().encode())

    def finish(self, summary: ReportSummary) -> None:
        self._file.flush()


class _Workbook:
    """The rows, on as many sheets as they need, and then a sheet for the tie-out."""

    def __init__(self, file: IO[bytes], columns: Sequence[Column], folder: str) -> None:
        import xlsxwriter  # type: ignore[import-untyped, unused-ignore]  # slow to import, and seldom wanted

        self._columns = columns
        self._book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        self._formats = {
            kind: self._book.add_format({"num_format": code}) for kind, code in _NUMBER_FORMATS.items()
        }
        self._sheet: Any = None
        self._next_row = SHEET_ROWS

    def add(self, rows: Sequence[Row]) -> None:
        if self._sheet is None:
            self._start("Report", self._columns, rows)
        for row in rows:
            if self._next_row == SHEET_ROWS:
                self._start(f"Report {len(self._book.worksheets()) + 1}", self._columns, rows)
            self._write(self._columns, row)

    def finish(self, summary: ReportSummary) -> None:
        self.add([])
        ties = list(tie_rows(summary))
        self._start("Tie-out", TIE_COLUMNS, ties)
        about = [
            summary.title,
            *(f"{name.title()}: {text}" for name, text in summary.arguments.items()),
            f"Made at {summary.made_at.astimezone(IST):%Y-%m-%d %H:%M} IST",
            *summary.remarks,
        ]
        for row in ties:
            self._write(TIE_COLUMNS, row)
        self._next_row += 1
        for line in about:
            self._write(TIE_COLUMNS[:1], (line,))
        if not summary.ties_out:
            self._sheet.activate()
        self._book.close()

    def _start(self, name: str, columns: Sequence[Column], sample: Sequence[Row]) -> None:
        self._sheet, self._next_row = self._book.add_worksheet(name), 1
        self._sheet.freeze_panes(1, 0)
        for index, column in enumerate(columns):
            longest = max([len(column.label), *(len(str(row[index])) for row in sample)]) + 3
            self._sheet.set_column(index, index, min(max(longest, _WIDTHS.start), _WIDTHS.stop))
            heading = {"bold": True, "align": "left" if column.kind is Kind.TEXT else "right"}
            self._sheet.write_string(0, index, column.label, self._book.add_format(heading))

    def _write(self, columns: Sequence[Column], row: Row) -> None:
        for index, value in enumerate(_values(columns, row)):
            style = self._formats[columns[index].kind]
            if isinstance(value, str):
                # XlsxWriter would take <r>...</r> for its own markup, and copy it into the sheet unescaped.
                text = f"{value} " if value.startswith("<r>") else value
                self._sheet.write_string(self._next_row, index, text, style)
            elif isinstance(value, date):
                self._sheet.write_datetime(self._next_row, index, value, style)
            elif value is not None:
                self._sheet.write_number(self._next_row, index, value, style)
        self._next_row += 1


def _values(columns: Sequence[Column], row: Row) -> list[Cell | Decimal]:
    return [
        rupees_from_paise(cell) if column.kind is Kind.PAISE and isinstance(cell, int) else cell
        for column, cell in zip(columns, row, strict=True)
    ]


def _escape_formula(value: Cell | Decimal) -> Cell | Decimal:
    """CSV cannot say that a cell is text, so whatever a spreadsheet would run gets an apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES) else value
