"""Rows as a file to download."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice

from ekbaar.sandbox.wire import BadField

# Only an amount is a number. A spreadsheet would round a long id.
Row = Sequence[str | Decimal | None]

XLSX_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

_ROWS_IN_A_CHUNK = 1000
_MAX_XLSX_ROWS = 1_048_576


def csv_chunks(rows: Iterable[Row]) -> Iterator[bytes]:
    rows = iter(rows)
    while some := list(islice(rows, _ROWS_IN_A_CHUNK)):
        text = io.StringIO()
        csv.writer(text).writerows(some)
        yield text.getvalue().encode()


def xlsx(rows: Iterable[Row]) -> bytes:
    import xlsxwriter  # type: ignore[import-untyped, unused-ignore]  # slow to import, and seldom wanted

    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate(rows):
            if number == _MAX_XLSX_ROWS:
                raise BadField("format", "there are too many rows for a workbook; ask for csv or one date")
            for column, cell in enumerate(row):
                if isinstance(cell, Decimal):
                    sheet.write_number(number, column, cell)
                elif cell:
                    sheet.write_string(number, column, cell)
    return file.getvalue()
