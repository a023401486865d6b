"""Totals that no writer waits for: ledger balances, the attempt and money rollups, and tax totals.

A writer only appends to a table of changes, so no two contend for a total's row. Compaction later moves the changes
into the table of totals. A reader adds the two tables in one statement, and so is exact at any moment.
"""

from dataclasses import dataclass

from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.jobs.definitions import PeriodicTask

# Several seconds of the sale peak, and few enough to take milliseconds.
_CHANGES_AT_ONCE = 20_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    table: str
    changes: str
    key: tuple[str, ...]
    amounts: tuple[str, ...]
    change_amounts: tuple[str, ...] | None = None  # if `changes` has other names for them

    async def compact_all(self, connection: Connection) -> None:
        await connection.execute(self._statement(""))

    async def compact_batch(self, connection: Connection, lock: str) -> int:
        """Does nothing while another holds the advisory lock: two would only wait for each other's busiest rows."""
        limit = "(SELECT CASE WHEN pg_try_advisory_xact_lock(hashtext($1)) THEN $2 ELSE 0 END)"
        where = f"WHERE ctid = ANY(ARRAY(SELECT ctid FROM {self.changes} LIMIT {limit}))"
        return int(await connection.fetchval(self._statement(where), f"ekbaar.{lock}", _CHANGES_AT_ONCE))

    def _statement(self, where: str) -> str:
        key = ", ".join(self.key)
        sums = ", ".join(f"sum({each})" for each in self.change_amounts or self.amounts)
        additions = ", ".join(f"{each} = total.{each} + excluded.{each}" for each in self.amounts)
        return f"""
            WITH taken AS (DELETE FROM {self.changes} {where} RETURNING *), added AS (
                INSERT INTO {self.table} AS total ({key}, {", ".join(self.amounts)})
                SELECT {key}, {sums} FROM taken GROUP BY {key}
                ON CONFLICT ({key}) DO UPDATE SET {additions}
            )
            SELECT count(*) FROM taken
        """


def compaction_task(name: str, database: Database, *totals: Totals, lock: str) -> PeriodicTask:
    async def compact() -> int:
        async with database.connection() as connection:
            counts = [await each.compact_batch(connection, lock) for each in totals]
        return _CHANGES_AT_ONCE if _CHANGES_AT_ONCE in counts else 0

    return PeriodicTask(name, compact, interval_seconds=1)
