"""An account's balance at any position in its history, computed from the nearest stored running balance.

A position is (posted_at, journal_id, line). A new entry can be backdated to before existing ones, so a stored balance
counts only the journals up to a watermark, `counted_through`. A worker advances that, and a read adds those beyond it.
"""

from ekbaar.infra.db.pool import Database, advisory_lock
from ekbaar.infra.jobs.definitions import PeriodicTask

# On average. Summing this many entries takes under a millisecond.
_ENTRIES_PER_BALANCE = 2000
# Several seconds of the sale peak, and a fraction of a second to count.
_BATCH_JOURNALS = 20_000
# Reads add up fewer than this cheaply, so advancing the watermark is not worth a write.
_MIN_JOURNALS = 1000

_POSITION = "posted_at, journal_id, line"
_COUNTED_THROUGH = "(SELECT counted_through FROM running_balances_progress)"


def _stored_before(account: str, position: str) -> str:
    """SQL for exactly one row: the last stored balance before the position, or else zero before all entries."""
    return f"""(
        SELECT * FROM (
            (SELECT {_POSITION}, balance_paise FROM running_balances AS stored
             WHERE stored.account = {account} AND ({_POSITION}) < ({position})
             ORDER BY posted_at DESC, journal_id DESC, line DESC LIMIT 1)
            UNION ALL SELECT '-infinity', 0, 0, 0
        ) AS either ORDER BY posted_at DESC LIMIT 1
    )"""


def _since_stored(account: str, position: str) -> str:
    """SQL for the entries after the stored balance called `earlier`, up to this position."""
    return f"""
        FROM entries AS since WHERE since.account = {account} AND ({_POSITION}) <= ({position})
            AND ({_POSITION}) > (earlier.posted_at, earlier.journal_id, earlier.line)
    """


def balance_at_sql(account: str, position: str) -> str:
    """SQL for the sum of an account's entries up to a time, journal id and line. Both arguments are SQL too."""
    # Without OFFSET 0, the planner would scan all the account's entries for those beyond the watermark.
    return f"""(
        SELECT (balance_paise + (SELECT coalesce(sum(amount_paise), 0) {_since_stored(account, position)}) + (
            SELECT coalesce(sum(amount_paise), 0)
            FROM (
                SELECT * FROM entries WHERE journal_id > {_COUNTED_THROUGH} AND earlier.line > 0
                ORDER BY journal_id, line OFFSET 0
            ) AS uncounted
            WHERE account = {account} AND ({_POSITION}) <= (earlier.posted_at, earlier.journal_id, earlier.line)
        ))::bigint
        FROM {_stored_before(account, position)} AS earlier
    )"""


def _counted_up_to(row: str, through: str) -> str:
    """Joins `earlier` and `since` to a row that has an account and a position."""
    account, position = f"{row}.account", f"{row}.posted_at, {row}.journal_id, {row}.line"
    return f"""
        LATERAL {_stored_before(account, position)} AS earlier, LATERAL (
            SELECT count(*) AS entries, coalesce(sum(amount_paise) FILTER (WHERE journal_id <= {through}), 0) AS paise
            {_since_stored(account, position)}
        ) AS since
    """


# For the audit: each stored balance that is not the previous one plus the entries in between.
FAULTS = f"""
    SELECT format('%s has a wrong running balance at entry %s-%s', own.account, own.journal_id, own.line)
    FROM running_balances AS own, {_counted_up_to("own", _COUNTED_THROUGH)}
    WHERE own.balance_paise <> earlier.balance_paise + since.paise
"""

_NEW_ENTRIES = "new AS MATERIALIZED (SELECT * FROM entries WHERE journal_id > $1 AND journal_id <= $2)"
_ADD_LATE_ENTRIES = f"""
    WITH {_NEW_ENTRIES}, later AS MATERIALIZED (
        SELECT stored.* FROM (SELECT account, min(posted_at) AS first FROM new GROUP BY account) AS touched, LATERAL (
            SELECT ctid AS address, account, {_POSITION} FROM running_balances
            WHERE account = touched.account AND posted_at >= first OFFSET 0
        ) AS stored
    ), summed AS (
        SELECT address, sum(amount_paise) OVER (PARTITION BY account ORDER BY {_POSITION}) AS paise FROM (
            SELECT NULL AS address, account, {_POSITION}, amount_paise FROM new UNION ALL SELECT *, 0 FROM later
        ) AS merged
    )
    UPDATE running_balances SET balance_paise = balance_paise + paise
    FROM summed WHERE running_balances.ctid = address AND paise <> 0
"""
# Entries are picked by a hash, which needs no counter for each account. A small account gets no stored balance.
_STORE_NEW_BALANCES = f"""
    WITH {_NEW_ENTRIES}
    INSERT INTO running_balances
    SELECT own.account, own.posted_at, own.journal_id, own.line, earlier.balance_paise + since.paise
    FROM (SELECT * FROM new WHERE hashint8(journal_id) % $3 = 0) AS own, {_counted_up_to("own", "$2")}
    WHERE since.entries >= $3 / 4
"""


def running_balance_task(database: Database, final_through: str) -> PeriodicTask:
    """`final_through` is SQL for the id up to which no more journals can commit."""
    next_journals = f"""
        SELECT {_COUNTED_THROUGH}, max(id), count(*) FROM (
            SELECT id FROM journals WHERE id > {_COUNTED_THROUGH} AND id <= ({final_through}) ORDER BY id LIMIT $1
        ) AS next
    """

    async def count() -> int:
        ((_, _, waiting),) = await database.fetch(next_journals, _MIN_JOURNALS)
        if waiting < _MIN_JOURNALS:
            return 0
        async with database.transaction() as connection:
            if not await connection.fetchval("SELECT pg_try_advisory_xact_lock(hashtext('ekbaar.running'))"):
                return 0
            ((after, through, journals),) = await connection.fetch(next_journals, _BATCH_JOURNALS)
            if journals:
                await connection.execute(_ADD_LATE_ENTRIES, after, through)
                await connection.execute(_STORE_NEW_BALANCES, after, through, _ENTRIES_PER_BALANCE)
                await connection.execute("UPDATE running_balances_progress SET counted_through = $1", through)
        return _BATCH_JOURNALS if journals == _BATCH_JOURNALS else 0

    return PeriodicTask("running balances", count, interval_seconds=1)


async def reset(database: Database) -> None:
    """Delete the stored balances, which a worker then rebuilds. Meanwhile statements are correct, but slower."""
    async with database.transaction() as connection:
        await advisory_lock(connection, "running")
        await connection.execute(
            "DELETE FROM running_balances; UPDATE running_balances_progress SET counted_through = 0"
        )
