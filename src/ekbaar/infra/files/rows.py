"""The rows of a table in any supported format. The content decides the format, because banks misname their files."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from ekbaar.infra.files.delimited import read_delimited
from ekbaar.infra.files.markup import read_markup
from ekbaar.infra.files.text import HEAD_BYTES, open_text
from ekbaar.infra.files.workbooks import is_workbook, read_workbook

_MARKUP = re.compile(r"\s*<.*?<(\w+:)?(table|tr|workbook)\b", re.I | re.S)


class Row(Struct, frozen=True, gc=False):
    """A workbook's numbers come as text of 15 significant digits, as Excel shows them, and dates as ISO."""

    number: int  # as a spreadsheet shows it, from 1 on each sheet
    cells: list[str]
    sheet: int = 1

    def cell(self, column: int | None) -> str:
        """Without the spaces round it. Empty if there is no such column, or the row stops short of it."""
        return self.cells[column].strip() if column is not None and column < len(self.cells) else ""


def read_rows(path: Path) -> Generator[Row, None, None]:
    """Each row that is not blank, from every visible sheet in turn, in bounded memory. Raises `BadFile`."""
    if is_workbook(path):
        with closing(read_workbook(path)) as records:
            for number, cells, sheet in records:
                yield Row(number, cells, sheet)
        return
    with open_text(path) as file:
        sample = file.read(HEAD_BYTES)
        file.seek(0)
        table: Iterator[list[str]] = (
            read_markup(file) if _MARKUP.match(sample) else read_delimited(file, sample)
        )
        for number, cells in enumerate(table, 1):
            if any(map(str.strip, cells)):
                yield Row(number, cells)
