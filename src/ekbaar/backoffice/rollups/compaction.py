"""Folding the changes that triggers have added into their totals."""

from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.definitions import PeriodicTask

# Several seconds of the sale peak, and few enough to take milliseconds.
_AT_ONCE = 20_000

# One folder at a time: two would only wait for each other on the latest totals.
_FOLD = """
    WITH turn AS (
        SELECT CASE WHEN pg_try_advisory_xact_lock(hashtext('ekbaar.tallies')) THEN $1 ELSE 0 END AS at_most
    ), attempts AS (
        DELETE FROM attempt_changes
        WHERE ctid = ANY(ARRAY(SELECT ctid FROM attempt_changes LIMIT (SELECT at_most FROM turn))) RETURNING *
    ), money AS (
        DELETE FROM money_changes
        WHERE ctid = ANY(ARRAY(SELECT ctid FROM money_changes LIMIT (SELECT at_most FROM turn))) RETURNING *
    ), attempts_added AS (
        INSERT INTO attempt_tallies AS total
        SELECT slot, provider, method, sum(pending), sum(paid), sum(failed) FROM attempts GROUP BY 1, 2, 3
        ON CONFLICT (slot, provider, method) DO UPDATE
        SET pending = total.pending + excluded.pending, paid = total.paid + excluded.paid,
            failed = total.failed + excluded.failed
    ), money_added AS (
        INSERT INTO money_tallies AS total SELECT day, kind, sum(amount_paise) FROM money GROUP BY 1, 2
        ON CONFLICT (day, kind) DO UPDATE SET amount_paise = total.amount_paise + excluded.amount_paise
    )
    SELECT greatest((SELECT count(*) FROM attempts), (SELECT count(*) FROM money))
"""


def compact_rollups_task(database: Database) -> PeriodicTask:
    async def fold() -> int:
        async with database.connection() as connection:
            folded: int = await connection.fetchval(_FOLD, _AT_ONCE)
        return folded if folded == _AT_ONCE else 0

    return PeriodicTask("fold tallies", fold, interval_seconds=1)
