"""An account's balance at any place in its history, found from the nearest one that is stored.

An entry can be posted to an earlier time than others that are there already. So a stored balance counts only the
journals up to some id. A worker moves that id on, and a read adds the few journals beyond it.
"""

from ekbaar.infra.db.pool import Database, advisory_lock
from ekbaar.infra.jobs.definitions import PeriodicTask

# On average. So many entries are added up in under a millisecond.
_ENTRIES_APART = 2000
# Several seconds of the sale peak, and a fraction of a second to count.
_JOURNALS_AT_ONCE = 20_000
# Fewer than this cost a read too little to be worth a write.
_LEAST_JOURNALS = 1000

_PLACE = "posted_at, journal_id, line"
_COUNTED_THROUGH = "(SELECT counted_through FROM running_balances_progress)"


def _stored_before(account: str, place: str) -> str:
    """Exactly one row. With none stored, it stands at zero before all entries."""
    return f"""(
        SELECT * FROM (
            (SELECT {_PLACE}, balance_paise FROM running_balances AS stored
             WHERE stored.account = {account} AND ({_PLACE}) < ({place})
             ORDER BY posted_at DESC, journal_id DESC, line DESC LIMIT 1)
            UNION ALL SELECT '-infinity', 0, 0, 0
        ) AS either ORDER BY posted_at DESC LIMIT 1
    )"""


def _since_stored(account: str, place: str) -> str:
    """The entries after the balance called `earlier`, up to this place."""
    return f"""
        FROM entries AS since WHERE since.account = {account} AND ({_PLACE}) <= ({place})
            AND ({_PLACE}) > (earlier.posted_at, earlier.journal_id, earlier.line)
    """


def balance_at_sql(account: str, place: str) -> str:
    """SQL for the sum of an account's entries up to a time, journal id and line. Both arguments are SQL too."""
    # Without its fence, the journals that are not counted yet would be looked for among all the account's entries.
    return f"""(
        SELECT (balance_paise + (SELECT coalesce(sum(amount_paise), 0) {_since_stored(account, place)}) + (
            SELECT coalesce(sum(amount_paise), 0)
            FROM (
                SELECT * FROM entries WHERE journal_id > {_COUNTED_THROUGH} AND earlier.line > 0
                ORDER BY journal_id, line OFFSET 0
            ) AS uncounted
            WHERE account = {account} AND ({_PLACE}) <= (earlier.posted_at, earlier.journal_id, earlier.line)
        ))::bigint
        FROM {_stored_before(account, place)} AS earlier
    )"""


def _counted_up_to(row: str, through: str) -> str:
    """Joins `earlier` and `since` to a row that has an account and a place."""
    account, place = f"{row}.account", f"{row}.posted_at, {row}.journal_id, {row}.line"
    return f"""
        LATERAL {_stored_before(account, place)} AS earlier, LATERAL (
            SELECT count(*) AS entries, coalesce(sum(amount_paise) FILTER (WHERE journal_id <= {through}), 0) AS paise
            {_since_stored(account, place)}
        ) AS since
    """


# Each that is not the one before it plus the entries in between.
FAULTS = f"""
    SELECT format('%s has a wrong running balance at entry %s-%s', own.account, own.journal_id, own.line)
    FROM running_balances AS own, {_counted_up_to("own", _COUNTED_THROUGH)}
    WHERE own.balance_paise <> earlier.balance_paise + since.paise
"""

_NEW_ENTRIES = "new AS MATERIALIZED (SELECT * FROM entries WHERE journal_id > $1 AND journal_id <= $2)"
_ADD_LATE_ENTRIES = f"""
    WITH {_NEW_ENTRIES}, later AS MATERIALIZED (
        SELECT stored.* FROM (SELECT account, min(posted_at) AS first FROM new GROUP BY account) AS touched, LATERAL (
            SELECT ctid AS address, account, {_PLACE} FROM running_balances
            WHERE account = touched.account AND posted_at >= first OFFSET 0
        ) AS stored
    ), summed AS (
        SELECT address, sum(amount_paise) OVER (PARTITION BY account ORDER BY {_PLACE}) AS paise FROM (
            SELECT NULL AS address, account, {_PLACE}, amount_paise FROM new UNION ALL SELECT *, 0 FROM later
        ) AS merged
    )
    UPDATE running_balances SET balance_paise = balance_paise + paise
    FROM summed WHERE running_balances.ctid = address AND paise <> 0
"""
# Entries are picked by a hash, so that nobody has to count each account's. A small account is given none.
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
        async with database.connection() as connection:
            if (await connection.fetch(next_journals, _LEAST_JOURNALS))[0][2] < _LEAST_JOURNALS:
                return 0
        async with database.transaction() as connection:
            if not await connection.fetchval("SELECT pg_try_advisory_xact_lock(hashtext('ekbaar.running'))"):
                return 0
            ((after, through, journals),) = await connection.fetch(next_journals, _JOURNALS_AT_ONCE)
            if journals:
                await connection.execute(_ADD_LATE_ENTRIES, after, through)
                await connection.execute(_STORE_NEW_BALANCES, after, through, _ENTRIES_APART)
                await connection.execute("UPDATE running_balances_progress SET counted_through = $1", through)
        return _JOURNALS_AT_ONCE if journals == _JOURNALS_AT_ONCE else 0

    return PeriodicTask("running balances", count, interval_seconds=1)


async def reset(database: Database) -> None:
    """A worker then makes them afresh. Meanwhile statements are right, and slower."""
    async with database.transaction() as connection:
        await advisory_lock(connection, "running")
        await connection.execute(
            "DELETE FROM running_balances; UPDATE running_balances_progress SET counted_through = 0"
        )
