"""An account's balance at any position in its history, computed from the nearest stored running balance.

A new entry can be backdated to before existing ones, so a stored balance counts only the journals up to a watermark,
`counted_through`. A worker advances that, and a read adds those beyond it.
"""

from ekbaar.infra.db.pool import Database, advisory_lock
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.ledger.positions import Position

# On average. A page of a statement adds up about this many entries, and a seller's may each be on a page of its own.
_ENTRIES_PER_BALANCE = 500
# Several seconds of the sale peak, and a fraction of a second to count.
_BATCH_JOURNALS = 20_000
# Reads add up fewer than this cheaply, so advancing the watermark is not worth a write.
_MIN_JOURNALS = 1000

_POSITION = "posted_at, journal_id, line"
_COUNTED_THROUGH = "(SELECT counted_through FROM running_balances_progress)"
_EARLIER = Position.of("earlier")


def _stored_before(account: str, position: Position) -> str:
    """SQL for exactly one row: the last stored balance before the position, or else zero before all entries."""
    return f"""(
        SELECT * FROM (
            (SELECT {_POSITION}, balance_paise FROM running_balances AS stored
             WHERE stored.account = {account} AND ({_POSITION}) < {position}
             ORDER BY posted_at DESC, journal_id DESC, line DESC LIMIT 1)
            UNION ALL SELECT '-infinity', 0, 0, 0
        ) AS either ORDER BY posted_at DESC LIMIT 1
    )"""


def _since_stored(account: str, position: Position) -> str:
    """SQL for the entries after the stored balance called `earlier`, up to this position."""
    return f"""
        FROM entries AS since WHERE since.account = {account} AND {_EARLIER.entries(">")} AND {position.entries("<=")}
    """


def balance_at_sql(account: str, position: Position) -> str:
    """SQL for the sum of an account's entries up to a position. `account` is SQL too."""
    # Without OFFSET 0, the planner would scan all the account's entries for those beyond the watermark.
    return f"""(
        SELECT (balance_paise + (SELECT coalesce(sum(amount_paise), 0) {_since_stored(account, position)}) + (
            SELECT coalesce(sum(amount_paise), 0)
            FROM (
                SELECT * FROM entries WHERE journal_id > {_COUNTED_THROUGH} AND earlier.line > 0
                ORDER BY journal_id OFFSET 0
            ) AS uncounted
            WHERE account = {account} AND ({_POSITION}) <= {_EARLIER}
        ))::bigint
        FROM {_stored_before(account, position)} AS earlier
    )"""


def _counted_up_to(row: str, through: str) -> str:
    """Joins `earlier` and `since` to a row that has an account and a position."""
    account, position = f"{row}.account", Position.of(row)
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

_NEW_JOURNALS = "(SELECT id, posted_at FROM journals WHERE id > $1 AND id <= $2 OFFSET 0) AS new"
# A new journal has a higher id than any stored balance, so it comes before one only if it has an earlier time.
_ADD_LATE_ENTRIES = f"""
    WITH late AS MATERIALIZED (
        SELECT lines.* FROM {_NEW_JOURNALS}, LATERAL (
            SELECT * FROM entries WHERE journal_id = new.id AND posted_at = new.posted_at OFFSET 0
        ) AS lines
        WHERE new.posted_at < (SELECT last_posted_at FROM running_balances_progress)
    ), later AS MATERIALIZED (
        SELECT stored.* FROM (SELECT account, min(posted_at) AS first FROM late GROUP BY account) AS touched, LATERAL (
            SELECT ctid AS address, account, {_POSITION} FROM running_balances
            WHERE account = touched.account AND posted_at > first OFFSET 0
        ) AS stored
    ), summed AS (
        SELECT address, sum(amount_paise) OVER (PARTITION BY account ORDER BY {_POSITION}) AS paise FROM (
            SELECT NULL AS address, account, {_POSITION}, amount_paise FROM late UNION ALL SELECT *, 0 FROM later
        ) AS merged
    )
    UPDATE running_balances SET balance_paise = balance_paise + paise
    FROM summed WHERE running_balances.ctid = address AND paise <> 0
"""
# Journals are picked by a hash, which needs no counter for each account. In this order, each balance is computed from
# the one just stored.
_PICK_JOURNALS = (
    f"SELECT id, posted_at FROM {_NEW_JOURNALS} WHERE hashint8(id) % $3 = 0 ORDER BY posted_at, id"
)
# A small account gets no stored balance.
_STORE_BALANCES = f"""
    INSERT INTO running_balances
    SELECT own.account, own.posted_at, own.journal_id, own.line, earlier.balance_paise + since.paise
    FROM (SELECT * FROM entries WHERE journal_id = $1 AND posted_at = $2 OFFSET 0) AS own, {_counted_up_to("own", "$3")}
    WHERE since.entries >= $4 / 4
"""
_ADVANCE = (
    "UPDATE running_balances_progress SET counted_through = $1, last_posted_at = greatest(last_posted_at, $2)"
)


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
                picked = await connection.fetch(_PICK_JOURNALS, after, through, _ENTRIES_PER_BALANCE)
                await connection.executemany(
                    _STORE_BALANCES, [(*journal, through, _ENTRIES_PER_BALANCE) for journal in picked]
                )
                await connection.execute(_ADVANCE, through, picked[-1]["posted_at"] if picked else None)
        return _BATCH_JOURNALS if journals == _BATCH_JOURNALS else 0

    return PeriodicTask("running balances", count, interval_seconds=1)


async def reset(database: Database) -> None:
    """Delete the stored balances, which a worker then rebuilds. Meanwhile statements are correct, but slower."""
    async with database.transaction() as connection:
        await advisory_lock(connection, "running")
        await connection.execute(
            "DELETE FROM running_balances; "
            "UPDATE running_balances_progress SET counted_through = 0, last_posted_at = DEFAULT"
        )
