"""The child process of `workbooks`: a workbook on standard input, and a line of JSON out for each row.

A line that is a string is the reason for refusing the workbook. Nothing of ours is imported, to start fast.
"""

import json
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import cast

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

MAX_CELLS = 5_000_000  # rows times columns, on one sheet
TOO_MANY_CELLS = f"A sheet spans more than the limit of {MAX_CELLS:,} cells. Save it as CSV."

_MAX_MEMORY_BYTES = 400 * 2**20
_MAX_CPU_SECONDS = 120


def _records() -> Iterator[tuple[int, list[str], int] | str]:
    try:
        workbook = CalamineWorkbook.from_filelike(sys.stdin.buffer)
        for index, about in enumerate(workbook.sheets_metadata):
            if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet:
                yield from _rows(workbook, index)
    except PasswordError:
        yield "The workbook has a password. Open it and save a copy without one."
    except CalamineError:
        yield "This is not a workbook that can be read. If it is a ZIP archive, unpack it first."


def _rows(workbook: CalamineWorkbook, index: int) -> Iterator[tuple[int, list[str], int] | str]:
    sheet = workbook.get_sheet_by_index(index, load_merged_cells=False)
    if sheet.start is None:
        return
    if sheet.height * sheet.width > MAX_CELLS:
        yield TOO_MANY_CELLS
        return
    rows = cast(Iterator[list[object]], sheet.iter_rows(preserve_errors=True))
    margin = [""] * sheet.start[1]  # The library keeps the blank rows above a table, but not the columns.
    for number, values in enumerate(rows, 1):
        cells = [_text(value) for value in values]
        if any(map(str.strip, cells)):
            yield number, margin + cells, index + 1


def _text(value: object) -> str:
    if isinstance(value, str):
        return value.replace("\0", "")
    if isinstance(value, int | float) and not isinstance(value, bool):
        # Excel keeps 15 digits. Past them lies a float's noise, or the lost end of a long id, which this
        # leaves in E notation for all to see. Seven places hide the noise of a column of subtractions.
        return f"{round(value, 7):.15g}"
    if isinstance(value, date):
        return value.isoformat()
    return value.value if isinstance(value, CellError) else str(value)


if __name__ == "__main__":
    for kind, limit in (resource.RLIMIT_AS, _MAX_MEMORY_BYTES), (resource.RLIMIT_CPU, _MAX_CPU_SECONDS):
        with suppress(ValueError):  # A lower limit is in force, or this is macOS, which has none on memory.
            resource.setrlimit(kind, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout.writelines(json.dumps(record) + "\n" for record in _records())
