"""One page of a list."""

from typing import Generic, TypeVar

from msgspec import Struct

from ekbaar.core.errors import Invalid

T = TypeVar("T")


class Page(Struct, Generic[T], frozen=True):
    items: list[T]
    next_cursor: str | None  # None on the last page


def parse_cursor(cursor: str | None) -> int | None:
    """The cursor of a list whose rows are known by a number."""
    if cursor and not (cursor.isascii() and cursor.isdecimal() and int(cursor[:11]) < 2**31):
        raise Invalid("cursor", "is not one that this list gave out")
    return int(cursor) if cursor else None
