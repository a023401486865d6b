"""Lists that cost the same however large their table is."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec

from ekbaar.core.paging import Page, parse_cursor, to_page
from ekbaar.infra.db.pool import Connection

T = TypeVar("T")

PAGE_ROWS = 25
# A filter with no index of its own looks through this many rows for one page, which takes tens of milliseconds.
# An index for each would be paid for by every payment.
REACH = 50_000
# Past this, a count is shown as "1,000+".
COUNT_CAP = 1000

AFTER_ALL_IDS = "~"


class PartialPage(Page[T], frozen=True):
    """A page that is not full because the scan reached its limit. Older rows may still match."""

    is_cut_short: bool = True


async def fetch(connection: Connection, record: type[T], query: str, *arguments: object) -> list[T]:
    """The query's columns are named as the record's fields."""
    rows = await connection.fetch(f"SELECT to_json(found) FROM ({query}) AS found", *arguments)
    return [msgspec.json.decode(row[0], type=record) for row in rows]


def below_number(cursor: str | None) -> int:
    """The exclusive upper bound of a page, for a table with a numeric key."""
    number = parse_cursor(cursor)
    return 2**63 - 1 if number is None else number


async def sift(
    connection: Connection,
    record: type[T],
    table: str,
    below: str | int,
    *,
    key: str = "id",
    columns: str = "*",
    among: str = "true",
    arguments: Sequence[object] = (),
    equal: Mapping[str, object] | None = None,
) -> Page[T]:
    """A page in falling order of `key`.

    `among` is a condition that an index serves in that order, with its `arguments` from $2. `equal` gives
    expressions and their wanted values, which need no index, and a value of None is left out.
    """
    wanted = {test: value for test, value in (equal or {}).items() if value is not None}
    tests = [f"{test} = ${number}" for number, test in enumerate(wanted, start=len(arguments) + 2)]
    bound = "$1::bigint" if isinstance(below, int) else "$1"
    in_order = f"FROM {table} WHERE {key} < {bound} AND {among} ORDER BY {key} DESC"
    items = await fetch(
        connection,
        record,
        f"""
        SELECT {columns} FROM (SELECT * {in_order} LIMIT {REACH}) AS {table}
        WHERE {" AND ".join(tests) or "true"} ORDER BY {key} DESC LIMIT {PAGE_ROWS + 1}
        """,
        below,
        *arguments,
        *wanted.values(),
    )
    if wanted and len(items) <= PAGE_ROWS:
        edge = await connection.fetch(
            f"SELECT {key} {in_order} OFFSET {REACH - 1} LIMIT 2", below, *arguments
        )
        if len(edge) > 1:
            return PartialPage(items, str(edge[0][0]))
    return to_page(items, PAGE_ROWS, lambda item: getattr(item, key))
