"""Fast reading of machine-written tables with fixed labels, such as settlement reports. No data row is skipped."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path

from ekbaar.infra.files import headers
from ekbaar.infra.files.dates import DateOrder, assume_day_first, find_date_order
from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.ids import are_rounded
from ekbaar.infra.files.rows import Row, read_rows

_SAMPLE_ROWS = 300
_SAMPLE_IDS = 20
_TOTALS = ("total", "totals", "grand total")
_NOT_IDS = frozenset(spell(word) for word in ("", *_TOTALS) for spell in (str.lower, str.upper, str.title))
_DIGIT = re.compile(r"[0-9]")


@dataclass(frozen=True, slots=True)
class TableFormat:
    """A kind of table, defined by the labels of the columns to read."""

    required: tuple[str, ...]  # an id first, and an amount second
    optional: tuple[str, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return *self.required, *self.optional


def read_records(path: Path, *formats: TableFormat) -> Iterator[tuple[TableFormat, int, Sequence[str]]]:
    """Yields each record's format, row number, and cells in the order of the format's `labels`.

    The tables may follow each other in any order. Titles and totals are skipped.
    """
    with closing(read_rows(path)) as rows:
        table = None
        for index, row in enumerate(rows):
            cells = row.cells
            if table and len(cells) == table.width and table.is_record(cells):
                if table.is_sampling:
                    table.sample(row)
                cells.append("")
                yield table.format, row.number, table.pick(cells)
            elif found := _table_headed_by(row, formats):
                table = found
            elif table is None:
                if index >= headers.MAX_ROWS_ABOVE_HEADER:
                    break
            elif record := table.parse_irregular(row):
                yield table.format, row.number, record
        if table is None:
            headers.find_header(read_rows(path), formats[0].required)  # raises, naming the column


def detect_format(path: Path, labels: Mapping[str, Sequence[str]]) -> str | None:
    """The name of the first set of labels that appears on one of the file's first rows."""
    with closing(read_rows(path)) as rows:
        for row in islice(rows, headers.MAX_ROWS_ABOVE_HEADER):
            for name, required in labels.items():
                if not headers.missing_labels(row, required):
                    return name
    return None


def detect_date_order(path: Path, formats: Sequence[TableFormat], labels: Collection[str]) -> DateOrder:
    """For formats that are written day first or year first, and may have been re-saved month first."""

    def dates(limit: int | None) -> Iterator[tuple[int, str]]:
        for table_format, row, cells in islice(read_records(path, *formats), limit):
            yield from (
                (row, cell) for label, cell in zip(table_format.labels, cells, strict=True) if label in labels
            )

    sample = list(dates(_SAMPLE_ROWS))
    if order := find_date_order(sample):
        return order
    try:
        assume_day_first(sample, "Use the file as it was downloaded.")
    except BadFile:
        if order := find_date_order(dates(None)):
            return order
        raise
    return DateOrder.DAY_FIRST


class _Table:
    def __init__(self, table_format: TableFormat, header: headers.Header) -> None:
        self.format = table_format
        self.width = len(header.row.cells)
        self._key, self._amount = (header.columns[label] for label in table_format.required[:2])
        self._least_width = max(header.columns[label] for label in table_format.required) + 1
        # A column that the file lacks is read from a blank cell, put after the last.
        columns = [header.columns.get(label, self.width) for label in table_format.labels]
        self.pick: Callable[[list[str]], Sequence[str]] = itemgetter(*columns)
        self.is_sampling = True
        self._first_ids: list[str] = []

    def sample(self, row: Row) -> None:
        """An id that Excel has rounded looks new, so a record that we already have would be imported twice."""
        self._first_ids.append(row.cells[self._key])
        self.is_sampling = len(self._first_ids) < _SAMPLE_IDS
        if are_rounded(self._first_ids):
            raise BadFile(
                f"Excel has turned the last digits of each {self.format.required[0]} into zeros, as in "
                f"{self._first_ids[-1]}. Use the file as it was downloaded.",
                row.number,
            )

    def is_record(self, cells: list[str]) -> bool:
        """The fast check: a header or a title has no amount, and a total has no id."""
        key = cells[self._key]
        return key not in _NOT_IDS and _DIGIT.search(cells[self._amount]) is not None

    def parse_irregular(self, row: Row) -> Sequence[str] | None:
        """The record on a row that failed the fast check, or None for a title or a total."""
        filled = [text for cell in row.cells if (text := cell.strip())]
        is_title = len(filled) == 1 and not re.search(r"([,;|\t].*){4}", filled[0], re.S)
        if is_title or filled[0].lower().strip(" :") in _TOTALS:
            return None
        if len(row.cells) < self._least_width:
            raise BadFile("The row stops short. The file may be cut off, or a quote left open.", row.number)
        if any(map(str.strip, row.cells[self.width :])):
            raise BadFile("The row has more cells than the header. A cell may lack its quotes.", row.number)
        cells = row.cells[: self.width]
        return self.pick(cells + [""] * (self.width + 1 - len(cells)))


def _table_headed_by(row: Row, formats: Sequence[TableFormat]) -> _Table | None:
    for table_format in formats:
        if header := headers.match_header(row, table_format.required, table_format.optional):
            return _Table(table_format, header)
    for table_format in formats:
        if headers.match_header(row, table_format.required[:2]):
            headers.find_header(iter([row]), table_format.required)  # raises, naming the column
    return None
