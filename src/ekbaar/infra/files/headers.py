"""Finding a table's header by its labels, whatever their case, spacing and punctuation."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.rows import Row

MAX_ROWS_ABOVE_HEADER = 200

_MAX_LABEL_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Header:
    row: Row
    columns: Mapping[str, int]  # the caller's label to its column, counting from 0

    def cell(self, row: Row, label: str) -> str:
        """Empty if the file has no such column."""
        return row.cell(self.columns.get(label))


def normalize_label(label: str) -> str:
    """`Chq./Ref.No.` and `chq ref no` give the same result."""
    return _normalize(label[:_MAX_LABEL_LENGTH])


@lru_cache(maxsize=1024)
def _normalize(label: str) -> str:
    return "".join(each for each in label.casefold() if unicodedata.category(each)[0] in "LMN")


def missing_labels(row: Row, required: Collection[str]) -> list[str]:
    labels = set(map(normalize_label, row.cells))
    return [label for label in required if normalize_label(label) not in labels]


def match_header(row: Row, required: Collection[str], optional: Collection[str] = ()) -> Header | None:
    """The row as a header, if it has every required label. A label that it has twice is refused."""
    if missing_labels(row, required):
        return None
    labels = [normalize_label(cell) for cell in row.cells]
    found = [label for label in (*required, *optional) if normalize_label(label) in labels]
    for label in found:
        if labels.count(normalize_label(label)) > 1:
            raise BadFile(f"Two columns are labelled {label!r}. Remove one.", row.number)
    return Header(row, {label: labels.index(normalize_label(label)) for label in found})


def find_header(rows: Iterator[Row], required: Collection[str], optional: Collection[str] = ()) -> Header:
    """Consumes rows up to the header, which leaves the data rows in the iterator."""
    nearest, missing = None, list(required)
    for row in islice(rows, MAX_ROWS_ABOVE_HEADER):
        if header := match_header(row, required, optional):
            return header
        if len(lacks := missing_labels(row, required)) < len(missing):
            nearest, missing = row.number, lacks
    raise BadFile(f"No column is labelled {' or '.join(map(repr, missing))}.", nearest)
