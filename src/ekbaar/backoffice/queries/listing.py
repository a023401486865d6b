"""Keyset pagination for the console's lists. A page costs the same however large its table is."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import msgspec

from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page, parse_cursor, to_page
from ekbaar.infra.db.pool import Connection

T = TypeVar("T")

PAGE_ROWS = 25
# An unindexed filter scans at most this many rows for one page, which takes tens of milliseconds.
# An index for each filter would slow every payment.
MAX_SCAN_ROWS = 50_000
# Past this, a count is shown as "1,000+".
MAX_COUNT = 1000

AFTER_ALL_IDS = "~"
_AFTER_ALL_NUMBERS = str(2**63 - 1)


class PartialPage(Page[T], frozen=True):
    """A page that is not full because the scan reached its limit. Older rows may still match."""

    is_cut_short: bool = True


async def fetch_records(connection: Connection, record: type[T], query: str, *arguments: object) -> list[T]:
    """The query's columns are named as the record's fields."""
    rows = await connection.fetch(f"SELECT to_json(found) FROM ({query}) AS found", *arguments)
    return [msgspec.json.decode(row[0], type=record) for row in rows]


@dataclass(frozen=True, slots=True)
class Listing(Generic[T]):
    """A table's rows as records, in descending order of `key`."""

    record: type[T]
    table: str
    name: str = ""  # of one row, for `NotFound`
    key: str = "id"
    key_type: Literal["text", "bigint"] = "text"
    columns: str = "*"

    async def get(self, connection: Connection, key: str | int) -> T:
        query = f"SELECT {self.columns} FROM {self.table} WHERE {self.key} = $1::{self.key_type}"
        for found in await fetch_records(connection, self.record, query, key):
            return found
        raise NotFound(self.name, str(key))

    async def page(
        self,
        connection: Connection,
        cursor: str | None,
        where: str = "true",
        *values: object,
        **filters: object,
    ) -> Page[T]:
        """An index must serve `where` in key order. Its `values` start at $2.

        `filters` maps columns or SQL expressions to required values, and needs no index. None means any value.
        """
        key, table = self.key, self.table
        is_text = self.key_type == "text"
        bound = (cursor or AFTER_ALL_IDS) if is_text else parse_cursor(cursor or _AFTER_ALL_NUMBERS)
        filters = {expression: value for expression, value in filters.items() if value is not None}
        comparisons = [f"{expression} = ${n}" for n, expression in enumerate(filters, start=len(values) + 2)]
        in_order = f"FROM {table} WHERE {key} < $1::{self.key_type} AND {where} ORDER BY {key} DESC"
        query = f"""
            SELECT {self.columns} FROM (SELECT * {in_order} LIMIT {MAX_SCAN_ROWS}) AS {table}
            WHERE {" AND ".join(comparisons) or "true"} ORDER BY {key} DESC LIMIT {PAGE_ROWS + 1}
        """
        items = await fetch_records(connection, self.record, query, bound, *values, *filters.values())
        if filters and len(items) <= PAGE_ROWS:
            query = f"SELECT {key} {in_order} OFFSET {MAX_SCAN_ROWS - 1} LIMIT 2"
            if len(edge := await connection.fetch(query, bound, *values)) > 1:
                return PartialPage(items, str(edge[0][0]))
        return to_page(items, PAGE_ROWS, lambda item: getattr(item, key))
