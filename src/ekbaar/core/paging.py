"""One page of a list, and its cursor."""

import re
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

from ekbaar.core.errors import Invalid

T = TypeVar("T")

_NUMBER = re.compile("[0-9]{1,19}")


class Page(Struct, Generic[T], frozen=True):
    items: list[T]
    next_cursor: str | None  # None on the last page


class InvalidCursor(Invalid):
    def __init__(self) -> None:
        super().__init__("cursor", "is not one that this list gave out")


def to_page(rows: list[T], limit: int, cursor_of: Callable[[T], object]) -> Page[T]:
    """`rows` were read with a limit of one more, which shows whether there is a next page."""
    return Page(rows[:limit], str(cursor_of(rows[limit - 1])) if len(rows) > limit else None)


def parse_cursor(cursor: str | None, *, bits: int = 63) -> int | None:
    """Parse a numeric cursor. It must fit its column: 63 bits for a `bigint`, and 31 for an `integer`."""
    if not cursor:
        return None
    if not _NUMBER.fullmatch(cursor) or int(cursor) >= 2**bits:
        raise InvalidCursor
    return int(cursor)
