"""What a cell means. Each reader raises `BadValue`, and `at_row` turns that into a `BadFile`."""

from collections.abc import Iterator
from contextlib import contextmanager

from ekbaar.infra.files.amounts import (
    DecimalMark,
    find_decimal_mark,
    is_amount,
    is_blank_cell,
    read_paise,
    read_paise_or_zero,
    require_rupees,
)
from ekbaar.infra.files.dates import DateOrder, assume_day_first, find_date_order, is_date, read_date
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.ids import is_truncated_by_excel, read_id, require_id

__all__ = [
    "BadValue",
    "DateOrder",
    "DecimalMark",
    "assume_day_first",
    "at_row",
    "find_date_order",
    "find_decimal_mark",
    "is_amount",
    "is_blank_cell",
    "is_date",
    "is_truncated_by_excel",
    "read_date",
    "read_id",
    "read_paise",
    "read_paise_or_zero",
    "require_id",
    "require_rupees",
]


@contextmanager
def at_row(number: int) -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        raise BadFile(str(error), number) from error
