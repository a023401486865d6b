"""An empty spreadsheet to fill in."""

import csv
from collections.abc import Sequence
from io import BytesIO, StringIO

from ekbaar.backoffice.opening_balances.sheet import BALANCE_COLUMNS, SELLER_COLUMNS


def csv_template(accounts: Sequence[str]) -> bytes:
    """The sellers come last, so that there is room for them."""
    text = StringIO()
    csv.writer(text).writerows(
        [BALANCE_COLUMNS.values(), *([each, "", ""] for each in accounts), [], SELLER_COLUMNS.values()]
    )
    return text.getvalue().encode("utf-8-sig")


def xlsx_template(accounts: Sequence[str]) -> bytes:
    """Every cell is text, so that Excel keeps an account number's zeros and all of its digits."""
    import xlsxwriter  # type: ignore[import-untyped, unused-ignore]  # slow to import, and seldom wanted

    content = BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        text, bold = book.add_format({"num_format": "@"}), book.add_format({"bold": True})
        for name, columns, first in ("Sellers", SELLER_COLUMNS, []), ("Balances", BALANCE_COLUMNS, accounts):
            sheet = book.add_worksheet(name)
            sheet.set_column(0, len(columns) - 1, 30 if first else 20, text)
            sheet.write_row(0, 0, list(columns.values()), bold)
            sheet.write_column(1, 0, first)
            sheet.freeze_panes(1, 1)
    return content.getvalue()
