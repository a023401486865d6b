"""Reading a spreadsheet's rows by their columns' labels, and reporting every bad row at once."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from ekbaar.core.errors import ApiError, Invalid
from ekbaar.infra.files.amounts import is_amount, is_blank_cell, read_paise, read_paise_and_side
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.headers import Header, match_header, normalize_label
from ekbaar.infra.files.rows import Row, read_rows

T = TypeVar("T")

MAX_FILE_BYTES = 200 * 2**20
_ROWS_AT_ONCE = 2000
# Past this many, the cause is the same on every row.
_MAX_BAD_ROWS = 200
_TOTALS = ("total", "totals", "grandtotal", "subtotal")
_YES_OR_NO = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
_MAX_PAISE = 10**13
_WHOLE_PERCENT_BPS = 100


class Layout(NamedTuple):
    labels: Mapping[str, str]  # by the field name that validation errors use. The first tells the table apart
    required: int  # how many of the first columns a file must have


@dataclass(frozen=True, slots=True)
class Cells:
    layout: Layout
    header: Header
    row: Row

    def text(self, name: str) -> str:
        return self.header.cell(self.row, self.layout.labels[name]) if name in self.layout.labels else ""

    def read(self, name: str, reader: Callable[[str], T]) -> T:
        try:
            return reader(self.text(name))
        except BadValue as error:
            raise Invalid(name, str(error)) from None

    def given(self, readers: Mapping[str, Callable[[str], object]]) -> dict[str, object]:
        """The cells that are not blank."""
        return {
            name: self.read(name, each)
            for name, each in readers.items()
            if not is_blank_cell(self.text(name))
        }


@dataclass(slots=True)
class BadRows:
    causes: dict[int, str] = field(default_factory=dict)

    def add(self, row: int, cause: str) -> None:
        self.causes.setdefault(row, cause)
        if len(self.causes) >= _MAX_BAD_ROWS:
            self.refuse()

    def add_error(self, row: int, error: ApiError, layout: Layout) -> None:
        name, found, problem = str(error).partition(": ")
        label = layout.labels.get(name.rpartition(".")[2].partition("[")[0])
        self.add(row, f"{label}: {problem.rstrip('.')}." if found and label else str(error))

    @contextmanager
    def collecting(self, cells: Cells) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            self.add_error(cells.row.number, error, cells.layout)

    def refuse(self) -> None:
        """Does nothing if no row is bad."""
        if not self.causes:
            return
        (first, cause), *others = rows = sorted(self.causes.items())
        more = [f"Row {row}: {each}" for row, each in others]
        if len(rows) >= _MAX_BAD_ROWS:
            more.append("The rest of the file was not checked.")
        error = BadFile("\n".join([cause, *more]), first)
        error.facts["rows"] = [{"row": row, "detail": each} for row, each in rows]
        raise error


def read_cells(path: Path, layouts: Sequence[Layout], bad: BadRows) -> Generator[Cells, None, None]:
    """Titles and totals are skipped, but never a row that could hold a record."""
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise BadFile(f"The file is over the limit of {MAX_FILE_BYTES // 2**20} MB.")
    table: tuple[Layout, Header] | None = None
    lone: Cells | None = None  # One word is a title if a header follows it, and otherwise a record.
    with closing(read_rows(path)) as rows:
        for row in rows:
            if found := _find_header(row, layouts):
                table, lone = found, None
                continue
            if lone:
                yield lone
            lone, filled = None, [text for cell in row.cells if (text := cell.strip())]
            if table is None or table[1].row.sheet != row.sheet:
                if len(filled) > 2 or any(map(is_amount, filled[1:])):
                    firsts = " or ".join(repr(next(iter(each.labels.values()))) for each in layouts)
                    raise BadFile(f"No header with {firsts} is above this row.", row.number)
                continue
            cells = Cells(*table, row)
            is_named = cells.text("seller_id") and (cells.text("name") or cells.text("kind"))
            is_total = normalize_label(filled[0]) in _TOTALS and not is_named
            is_remark = (
                len(filled) == 1 and " " in filled[0] and not any(mark in filled[0] for mark in ";\t|")
            )
            if is_total or (is_remark and filled[0].count(",") < 2):
                continue
            if len(filled) > sum(bool(row.cell(column)) for column in cells.header.columns.values()):
                bad.add(row.number, "A cell is under no label. An amount with commas may lack its quotes.")
            elif len(filled) == 1:
                lone = cells
            else:
                yield cells
    if lone:
        yield lone


async def in_chunks(rows: Generator[T, None, None]) -> AsyncGenerator[list[T], None]:
    """It reads in a thread, so that a large file holds up no request."""
    with closing(rows):
        while chunk := await asyncio.to_thread(lambda: list(islice(rows, _ROWS_AT_ONCE))):
            yield chunk


def _find_header(row: Row, layouts: Sequence[Layout]) -> tuple[Layout, Header] | None:
    """A misspelt label is rejected, because skipping its column would lose every value in it."""
    found = set(map(normalize_label, row.cells))
    for layout in layouts:
        labels = list(layout.labels.values())
        if normalize_label(labels[0]) not in found:
            continue
        for cell in row.cells:
            if normalize_label(cell) not in ("", *map(normalize_label, labels)):
                raise BadFile(f"{cell[:60]!r} is not a column. They are: {', '.join(labels)}.", row.number)
        for label in labels[: layout.required]:
            if normalize_label(label) not in found:
                raise BadFile(f"No column is labelled {label!r}.", row.number)
        if header := match_header(row, labels[: layout.required], labels[layout.required :]):
            return layout, header
    return None


def read_text(cell: str) -> str | None:
    """Without the apostrophe by which our own CSV files keep a spreadsheet from taking it for a formula."""
    return None if is_blank_cell(cell) else re.sub("^'(?=[=+@-])", "", " ".join(cell.split()))


def read_word(cell: str) -> str | None:
    return (read_text(cell) or "").lower() or None


def read_yes_or_no(cell: str) -> bool:
    if (answer := _YES_OR_NO.get(normalize_label(cell))) is None:
        raise BadValue(cell, "must be yes or no.")
    return answer


def read_amount(cell: str) -> tuple[int, bool]:
    """And whether the cell says Cr or Dr. A blank is 0."""
    paise, is_sided = (0, False) if is_blank_cell(cell) else read_paise_and_side(cell)
    if abs(paise) > _MAX_PAISE:
        raise BadValue(cell, "is too large. Are the columns in the right places?")
    return paise, is_sided


def read_total(cell: str) -> int:
    if (paise := read_amount(cell)[0]) < 0:
        raise BadValue(cell, "cannot be negative.")
    return paise


def read_bps(cell: str) -> int:
    try:
        bps = read_paise(cell.removesuffix("%"))  # Hundredths of a percent read as hundredths of a rupee do.
    except BadValue:
        raise BadValue(cell, "is not a percentage with at most two decimals.") from None
    # A workbook holds a cell that shows 10% as 0.1.
    if 0 < bps < _WHOLE_PERCENT_BPS and not cell.endswith("%"):
        raise BadValue(cell, "could be a fraction or a percentage. Write 10 for 10%, or '0.5% as text.")
    if not 0 <= bps <= 100 * _WHOLE_PERCENT_BPS:
        raise BadValue(cell, "is not between 0 and 100.")
    return bps
