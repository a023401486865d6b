"""Keyset pagination for the console's lists. A page costs the same however large its table is."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec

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


class PartialPage(Page[T], frozen=True):
    """A page that is not full because the scan reached its limit. Older rows may still match."""

    is_cut_short: bool = True


async def fetch_records(connection: Connection, record: type[T], query: str, *arguments: object) -> list[T]:
    """The query's columns are named as the record's fields."""
    rows = await connection.fetch(f"SELECT to_json(found) FROM ({query}) AS found", *arguments)
    return [msgspec.json.decode(row[0], type=record) for row in rows]


def numeric_bound(cursor: str | None) -> int:
    """The exclusive upper bound of a page, for a table with a numeric key."""
    number = parse_cursor(cursor)
    return 2**63 - 1 if number is None else number


async def filtered_page(
    connection: Connection,
    record: type[T],
    table: str,
    upper_bound: str | int,
    *,
    key: str = "id",
    columns: str = "*",
    condition: str = "true",
    arguments: Sequence[object] = (),
    filters: Mapping[str, object] | None = None,
) -> Page[T]:
    """A page in descending order of `key`.

    An index must serve `condition` in that order. Its `arguments` start at $2. `filters` maps SQL expressions to
    required values. They need no index, and one whose value is None is ignored.
    """
    active = {expression: value for expression, value in (filters or {}).items() if value is not None}
    comparisons = [
        f"{expression} = ${number}" for number, expression in enumerate(active, start=len(arguments) + 2)
    ]
    bound = "$1::bigint" if isinstance(upper_bound, int) else "$1"
    in_order = f"FROM {table} WHERE {key} < {bound} AND {condition} ORDER BY {key} DESC"
    items = await fetch_records(
        connection,
        record,
        f"""
        SELECT {columns} FROM (SELECT * {in_order} LIMIT {MAX_SCAN_ROWS}) AS {table}
        WHERE {" AND ".join(comparisons) or "true"} ORDER BY {key} DESC LIMIT {PAGE_ROWS + 1}
        """,
        upper_bound,
        *arguments,
        *active.values(),
    )
    if active and len(items) <= PAGE_ROWS:
        edge = await connection.fetch(
            f"SELECT {key} {in_order} OFFSET {MAX_SCAN_ROWS - 1} LIMIT 2", upper_bound, *arguments
        )
        if len(edge) > 1:
            return PartialPage(items, str(edge[0][0]))
    return to_page(items, PAGE_ROWS, lambda item: getattr(item, key))
