"""Reading and writing records in a table whose columns are named after the record's fields.

A batch is sent as one JSON array, so any number of rows is one statement with one plan.
"""

from collections.abc import AsyncIterator, Collection, Iterable
from typing import Any, Generic, TypeVar

import asyncpg
import msgspec

from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page, to_page
from ekbaar.infra.db.pool import Connection, Source

Record = TypeVar("Record", bound=msgspec.Struct)

_ROWS_AT_ONCE = 5000


# $1, for `= ANY(...)`. It hides the array's length, which would make PostgreSQL plan each execution afresh.
KEYS_PARAM = "ARRAY(SELECT unnest($1::text[]))"


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def as_dict(rows: Iterable[asyncpg.Record]) -> dict[Any, Any]:
    """The second column, by the first."""
    return {row[0]: row[1] for row in rows}


async def in_batches(connection: Connection, query: str, *arguments: object) -> AsyncIterator[list[Any]]:
    """Call it in a transaction, which may write between batches. The query does not see those writes."""
    rows = await connection.cursor(query, *arguments)
    while batch := await rows.fetch(_ROWS_AT_ONCE):
        yield batch


class Table(Generic[Record]):
    def __init__(self, name: str, record: type[Record], *, key: tuple[str, ...] = ("id",)) -> None:
        self.name = name
        self.key = key
        self._alias = name.rpartition(".")[2]
        self._decoder = msgspec.json.Decoder(record)
        fields = record.__struct_encode_fields__  # so `field(name=...)` maps a field to a column
        self._columns = ", ".join(fields)
        self._insert = self.insert_sql("$1")
        changes = ", ".join(f"{field} = excluded.{field}" for field in fields if field not in key)
        self.overwrite_sql = f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
        self._save = f"{self._insert} {self.overwrite_sql}"

    def insert_sql(self, parameter: str) -> str:
        """Inserts the records in a JSON parameter. A WHERE clause on `given` may follow, and then `overwrite_sql`."""
        source = f"json_populate_recordset(NULL::{self.name}, {parameter}) AS given"
        return f"INSERT INTO {self.name} ({self._columns}) SELECT {self._columns} FROM {source}"

    async def insert(self, connection: Source, records: Collection[Record], on_conflict: str = "") -> None:
        if records:
            await connection.execute(f"{self._insert} {on_conflict}", as_json(list(records)))

    async def save(self, connection: Connection, records: Collection[Record]) -> None:
        """Insert each record, or overwrite the row that has its key."""
        if records:
            await connection.execute(self._save, as_json(list(records)))

    async def select(self, source: Source, clauses: str, *arguments: object) -> list[Record]:
        rows = await source.fetch(f"SELECT to_json({self._alias}) FROM {self.name} {clauses}", *arguments)
        return [self._decoder.decode(row[0]) for row in rows]

    def decode(self, row_as_json: str) -> Record:
        return self._decoder.decode(row_as_json)

    async def first(self, source: Source, clauses: str, *arguments: object) -> Record | None:
        return next(iter(await self.select(source, clauses, *arguments)), None)

    async def get(self, source: Source, what: str, record_id: str, locking: str = "") -> Record:
        """Raises `NotFound`, which calls the record a `what`."""
        if record := await self.first(source, f"WHERE id = $1 {locking}", record_id):
            return record
        raise NotFound(what, record_id)

    async def page(
        self,
        source: Source,
        cursor: str | int | None,
        limit: int,
        *,
        where: str = "true",
        order_by: str | None = None,
        within: str | None = None,
        **equal: object,
    ) -> Page[Record]:
        """Newest first: by key, or by `order_by` if keys do not sort by time. The cursor is the last key seen.

        A filter whose value is None is left out. `within` names a filter that an index has before the order's column.
        It is written as a range, or the planner would walk the whole table in order for a value that many rows have.
        """
        key = self.key[-1]
        bound = f"(SELECT {order_by} FROM {self.name} WHERE {key} = {{}})" if order_by else "{}"
        filters = {
            f"{column} BETWEEN {{0}} AND {{0}}" if column == within else f"{column} = {{}}": value
            for column, value in equal.items()
        }
        order = f"{within} DESC, " * (equal.get(within or "") is not None) + f"{order_by or key} DESC"
        filters[f"{order_by or key} < {bound}"] = cursor or None
        given = {test: value for test, value in filters.items() if value is not None}
        conditions = [where, *(test.format(f"${number}") for number, test in enumerate(given, start=2))]
        clauses = f"WHERE {' AND '.join(conditions)} ORDER BY {order} LIMIT $1"
        records = await self.select(source, clauses, limit + 1, *given.values())
        return to_page(records, limit, lambda record: getattr(record, key))
