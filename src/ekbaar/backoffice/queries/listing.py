"""Keyset pagination for the console's lists. A page costs the same however large its table is."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, Literal, TypeVar

import msgspec

from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page, parse_cursor, to_page
from ekbaar.infra.db.pool import Source
from ekbaar.infra.db.shards.queries import each_shard, merge_descending

T = TypeVar("T")
Where = str | tuple[str, ...]  # a condition, or alternatives that no row meets more than one of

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


async def fetch_records(source: Source, record: type[T], query: str, *arguments: object) -> list[T]:
    """The query's columns are named as the record's fields."""
    rows = await source.fetch(f"SELECT to_json(found) FROM ({query}) AS found", *arguments)
    return [msgspec.json.decode(row[0], type=record) for row in rows]


async def fetch_records_from_shards(home: Source, record: type[T], query: str, *arguments: object) -> list[T]:
    return [
        each
        for shard in await each_shard(home)
        for each in await fetch_records(shard, record, query, *arguments)
    ]


@dataclass(frozen=True, slots=True)
class Listing(Generic[T]):
    """A table's rows as records, in descending order of `key`."""

    record: type[T]
    table: str
    name: str = ""  # of one row, for `NotFound`
    key: str = "id"
    key_type: Literal["text", "bigint"] = "text"
    columns: str = "*"

    async def get(self, connection: Source, key: str | int) -> T:
        query = f"SELECT {self.columns} FROM {self.table} WHERE {self.key} = $1::{self.key_type}"
        for found in await fetch_records(connection, self.record, query, key):
            return found
        raise NotFound(self.name, str(key))

    async def page(
        self,
        connection: Source,
        cursor: str | None,
        where: Where = "true",
        *values: object,
        **filters: object,
    ) -> Page[T]:
        """An index must serve `where` in key order, or each of its alternatives. Its `values` start at $2.

        `filters` need no index. Each maps a column or an SQL expression to the value that it must have, or a condition
        with `{}` to the value that goes there. None means any value.
        """
        key, bound = self.key, self._bound(cursor)
        matching, arguments = self._matching(where, values, filters)
        query = f"SELECT {self.columns} {matching} ORDER BY {key} DESC LIMIT {PAGE_ROWS + 1}"
        items = await fetch_records(connection, self.record, query, bound, *arguments)
        if len(arguments) > len(values) and len(items) <= PAGE_ROWS:
            scanned = self._in_order(key, where, MAX_SCAN_ROWS + 1)
            query = f"SELECT {key} FROM ({scanned}) AS scanned OFFSET {MAX_SCAN_ROWS - 1}"
            if len(edge := await connection.fetch(query, bound, *values)) > 1:
                return PartialPage(items, str(edge[0][0]))
        return to_page(items, PAGE_ROWS, lambda item: getattr(item, key))

    async def count(
        self, connection: Source, cursor: str | None, where: Where, *values: object, **filters: object
    ) -> int:
        """How many rows `page` would list before it has to look further back, up to `MAX_COUNT`."""
        matching, arguments = self._matching(where, values, filters)
        query = f"SELECT count(*) FROM (SELECT {matching} LIMIT {MAX_COUNT}) AS capped"
        return int(await connection.fetchval(query, self._bound(cursor), *arguments))

    def _bound(self, cursor: str | None) -> str | int | None:
        if self.key_type == "text":
            return cursor or AFTER_ALL_IDS
        return parse_cursor(cursor or _AFTER_ALL_NUMBERS)

    def _in_order(self, columns: str, where: Where, limit: int) -> str:
        # The planner is not shown the limit, or it would read and sort a whole range that it takes to be short.
        first = f"ORDER BY {self.key} DESC LIMIT (SELECT {limit})"
        parts = [
            f"SELECT {columns} FROM {self.table} WHERE {self.key} < $1::{self.key_type} AND {each} {first}"
            for each in ((where,) if isinstance(where, str) else where)
        ]
        return parts[0] if len(parts) == 1 else f"({') UNION ALL ('.join(parts)}) {first}"

    def _matching(
        self, where: Where, values: tuple[object, ...], filters: dict[str, object]
    ) -> tuple[str, list[object]]:
        """A query from its FROM on, and its arguments after the first."""
        given = {name: value for name, value in filters.items() if value is not None}
        conditions = [
            name.replace("{}", f"${n}") if "{}" in name else f"{name} = ${n}"
            for n, name in enumerate(given, start=len(values) + 2)
        ]
        scanned = self._in_order("*", where, MAX_SCAN_ROWS)
        query = f"FROM ({scanned}) AS {self.table.removeprefix('shard.')} WHERE {' AND '.join(conditions) or 'true'}"
        return query, [*values, *given.values()]


@dataclass(frozen=True, slots=True)
class ShardedListing(Generic[T]):
    """The same for a table that each shard has, in descending order of id."""

    of_one_shard: Listing[T]

    async def page(
        self, home: Source, cursor: str | None, where: Where = "true", *values: object, **filters: object
    ) -> Page[T]:
        listing = self.of_one_shard
        pages = [
            await listing.page(each, cursor, where, *values, **filters) for each in await each_shard(home)
        ]
        items, end = merge_descending(
            [(each.items, each.next_cursor) for each in pages], PAGE_ROWS, attrgetter("id")
        )
        return PartialPage(items, end) if end and len(items) < PAGE_ROWS else Page(items, end)

    async def count(
        self, home: Source, cursor: str | None, where: Where, *values: object, **filters: object
    ) -> int:
        listing = self.of_one_shard
        counts = [
            await listing.count(each, cursor, where, *values, **filters) for each in await each_shard(home)
        ]
        return min(sum(counts), MAX_COUNT)
