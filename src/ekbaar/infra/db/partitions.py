"""Time partitions: making them ahead, pruning by them, and moving a closed year to another tablespace.

The migration `0003_storage/10_partitions.sql` has the functions that do the work, and the rules that they keep.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from ekbaar.core.clock import day_of
from ekbaar.core.errors import SetupError
from ekbaar.infra.db.pool import Connection, Database

# A row's week ends within seven days of it. One more day is allowed for getting the table's lock.
DROPPED_WITHIN = timedelta(days=8)
# A tenth of a second's work, so that no lock is held for long.
_DELETED_AT_ONCE = 5000
# Partitions are made seven days ahead, so a table with fewer left than this has been missed for days.
_FEWEST_DAYS_AHEAD = 4

# Each partition that lies within the year and is closed, and then its indexes. TOAST data moves with its table.
_NOT_YET_MOVED = """
    SELECT CASE relkind WHEN 'r' THEN 'TABLE' ELSE 'INDEX' END, pg_class.oid::regclass::text
    FROM partitions JOIN partitioned_tables USING (parent), pg_class
    WHERE period = 'year' AND ends_on = $1
        AND pg_class.oid IN (SELECT partition UNION ALL SELECT indexrelid FROM pg_index WHERE indrelid = partition)
        AND coalesce(
            nullif(reltablespace, 0), (SELECT dattablespace FROM pg_database WHERE datname = current_database())
        ) <> $2
    ORDER BY partition::text, 1 DESC, 2
"""


@dataclass(frozen=True, slots=True)
class Partition:
    table: str
    name: str
    starts_on: date | None  # None for a table's first
    ends_on: date | None  # exclusive; None for its last
    size_bytes: int
    tablespace: str | None  # None for the database's own


async def list_partitions(database: Database) -> list[Partition]:
    rows = await database.fetch(
        """
        SELECT parent::text, partition::text, nullif(starts_on, '-infinity'), nullif(ends_on, 'infinity'),
               pg_total_relation_size(partition), (SELECT spcname FROM pg_tablespace WHERE oid = reltablespace)
        FROM partitions JOIN pg_class ON pg_class.oid = partition ORDER BY 1, starts_on
        """
    )
    return [Partition(*row) for row in rows]


async def make_partitions(database: Database, now: datetime, *, largest_bytes: int | None) -> int:
    """Each table has a transaction of its own, so that no lock is held while another is awaited."""
    made = 0
    for (table,) in await database.fetch("SELECT parent::text FROM partitioned_tables ORDER BY 1"):
        made += await database.fetchval(
            "SELECT make_partitions($1::text::regclass, $2, $3)", table, now, largest_bytes
        )
    return made


async def tables_short_of_partitions(database: Database, now: datetime) -> list[str]:
    rows = await database.fetch(
        """
        SELECT parent::text FROM partitions GROUP BY parent
        HAVING max(starts_on) < ist_day(least($1, clock_timestamp())) + $2::int ORDER BY 1
        """,
        now,
        _FEWEST_DAYS_AHEAD,
    )
    return [table for (table,) in rows]


async def drop_expired_partitions(connection: Connection, table: str, before: datetime) -> date | None:
    """Returns the day before which rows have gone, if any partition went. Writers then wait until the commit."""
    dropped_until: date | None = await connection.fetchval(
        "SELECT drop_expired_partitions($1::text::regclass, $2)", table, before
    )
    return dropped_until


async def prune(database: Database, table: str, before: datetime) -> int:
    """Remove a weekly table's rows that are older than `before`, within about eight days. Returns 0 when it is done.

    Nearly all go with their partitions. A row is deleted if its partition spans more than a week, or if it had to be
    kept for a time. That comes first, so that a table whose lock cannot be had is still pruned.
    """
    async with database.connection() as connection:
        deleted: int = await connection.fetchval(
            "SELECT delete_expired_rows($1::text::regclass, $2, $3)",
            table,
            before - DROPPED_WITHIN,
            _DELETED_AT_ONCE,
        )
        return deleted or int(await drop_expired_partitions(connection, table, before) is not None)


async def move_year(owner: Database, year: int, tablespace: str, now: datetime) -> AsyncIterator[str]:
    """Move the financial year that begins in April of `year`, and yield each table or index once it has moved.

    Each is a transaction of its own, so a move that was interrupted can be run again.
    """
    ends_on = date(year + 1, 4, 1)
    if day_of(now) < ends_on:
        raise SetupError(f"The financial year that begins in April {year} has not ended.")
    async with owner.connection() as connection:
        found = await connection.fetchrow(
            "SELECT oid, quote_ident(spcname) FROM pg_tablespace WHERE spcname = $1", tablespace
        )
        if found is None:
            raise SetupError(f"There is no tablespace named {tablespace}.")
        for kind, name in await connection.fetch(_NOT_YET_MOVED, ends_on, found[0]):
            await connection.execute(f"ALTER {kind} {name} SET TABLESPACE {found[1]}")
            yield name
