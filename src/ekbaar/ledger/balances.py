"""Account balances, from a cache that is exact when read and that no posting waits for.

A posting appends to `balance_changes`, and a worker compacts those rows into `balances`. A read adds both tables in
one statement, so it cannot miss or double count a change that is being compacted.
"""

from collections.abc import Sequence

from msgspec import Struct

from ekbaar.core.paging import Page, to_page
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.jobs.compaction import Totals, compaction_task
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.ledger.accounts import CHART, Nature, nature_of, require_account

_TOTALS = Totals(
    table="balances",
    changes="balance_changes",
    key=("account",),
    amounts=("balance_paise",),
    change_amounts=("amount_paise",),
)
_COMPACTION_LOCK = "fold"

BALANCE_CACHE = """(
    SELECT account, balance_paise AS amount_paise FROM balances
    UNION ALL SELECT account, amount_paise FROM balance_changes
)"""
# The account $1 and all under it, as `bank:main` is under `bank`. With a final colon, only those under it.
IS_UNDER = "(account = $1 OR account ^@ (rtrim($1, ':') || ':'))"

# Each account with pending changes corrects its family's totals in `family_balances`.
_TRIAL_BALANCE = """
    SELECT family, sum(debit_paise)::bigint, sum(credit_paise)::bigint FROM (
        TABLE family_balances UNION ALL
        SELECT split_part(account, ':', 1), greatest(stored + change, 0) - greatest(stored, 0),
               greatest(-stored - change, 0) - greatest(-stored, 0)
        FROM (
            SELECT account, sum(amount_paise) AS change,
                   coalesce((SELECT balance_paise FROM balances WHERE account = pending.account), 0) AS stored
            FROM balance_changes AS pending GROUP BY account
        ) AS changed
    ) AS parts GROUP BY family
"""
_RECOUNT_FAMILIES = """
    DELETE FROM family_balances;
    INSERT INTO family_balances
    SELECT split_part(account, ':', 1), sum(greatest(balance_paise, 0)), sum(greatest(-balance_paise, 0))
    FROM balances GROUP BY 1;
    DELETE FROM sellers_in_debit;
    INSERT INTO sellers_in_debit TABLE true_sellers_in_debit
"""


class Balance(Struct, frozen=True):
    account: str
    nature: Nature
    balance_paise: int  # positive on the account's normal side: an asset held, a liability owed


class TrialBalanceRow(Struct, frozen=True):
    account: str
    nature: Nature
    debit_paise: int
    credit_paise: int


class TrialBalance(Struct, frozen=True):
    rows: list[TrialBalanceRow]
    debit_paise: int
    credit_paise: int


def cached_balance_sql(account: str) -> str:
    """SQL for one account's balance, with a debit positive. `account` is SQL too."""
    return f"""(
        coalesce((SELECT balance_paise FROM balances WHERE account = {account}), 0)
        + coalesce((SELECT sum(amount_paise) FROM balance_changes WHERE account = {account}), 0)
    )::bigint"""


async def read_balances(connection: Connection, accounts: Sequence[str]) -> list[Balance]:
    """In the order asked for. An account with no entries has a balance of zero."""
    for account in accounts:
        require_account(account)
    rows = await connection.fetch(
        f"""
        SELECT account, sum(amount_paise)::bigint FROM {BALANCE_CACHE} AS cache
        WHERE account = ANY($1) GROUP BY account
        """,
        accounts,
    )
    debit_paise = {row[0]: row[1] for row in rows}
    return [_balance(account, debit_paise.get(account, 0)) for account in accounts]


async def list_balances(connection: Connection, prefix: str, cursor: str | None, limit: int) -> Page[Balance]:
    rows = await connection.fetch(
        f"""
        SELECT account, sum(amount_paise)::bigint FROM {BALANCE_CACHE} AS cache
        WHERE account > $1 AND account >= $2 AND account < $2 || '~'
        GROUP BY account ORDER BY account LIMIT $3
        """,
        cursor or "",
        prefix,
        limit + 1,
    )
    return to_page([_balance(*row) for row in rows], limit, lambda each: each.account)


async def total_balance(connection: Connection, account: str) -> int:
    """The normal balance of an account and all under it."""
    debit_paise = await connection.fetchval(
        f"SELECT coalesce(sum(amount_paise), 0) FROM {BALANCE_CACHE} AS cache WHERE {IS_UNDER}", account
    )
    return nature_of(account).normal_balance(int(debit_paise))


async def trial_balance(connection: Connection) -> TrialBalance:
    """One row for each family of accounts, since there may be lakhs of sellers."""
    sides = {family: (debit, credit) for family, debit, credit in await connection.fetch(_TRIAL_BALANCE)}
    rows = [
        TrialBalanceRow(family, nature, *sides[family]) for family, nature in CHART.items() if family in sides
    ]
    return TrialBalance(rows, sum(row.debit_paise for row in rows), sum(row.credit_paise for row in rows))


def balance_compaction_task(database: Database) -> PeriodicTask:
    """Triggers on `balances` keep `family_balances` and `sellers_in_debit` in step with it."""
    return compaction_task("compact balances", database, _TOTALS, lock=_COMPACTION_LOCK)


async def rebuild_cache(database: Database) -> int:
    """Make each cached balance equal its entries, and return how many did not. `database` must be a bulk pool.

    Each difference is added as one more change, so postings carry on. Compaction waits only while the family totals
    are recomputed.
    """
    async with database.transaction() as connection:
        await advisory_lock(connection, "rebuild")
        corrected: int = await connection.fetchval(
            f"""
            WITH corrected AS (
                INSERT INTO balance_changes (account, amount_paise)
                SELECT account, sum(paise) FROM (
                    SELECT account, amount_paise AS paise FROM entries
                    UNION ALL SELECT account, -amount_paise FROM {BALANCE_CACHE} AS cache
                ) AS each_side
                GROUP BY account HAVING sum(paise) <> 0
                RETURNING account
            )
            SELECT count(*) FROM corrected
            """
        )
        await advisory_lock(connection, _COMPACTION_LOCK)
        await connection.execute(_RECOUNT_FAMILIES)
    return corrected


def _balance(account: str, debit_paise: int) -> Balance:
    nature = nature_of(account)
    return Balance(account, nature, nature.normal_balance(debit_paise))
