"""Balances: a cache of the entries that no posting waits for, and that is exact when read.

Each read adds the changes that are not folded in yet, in the same statement, so it cannot miss or double
one that a worker is folding at that moment.
"""

from collections.abc import Sequence

from msgspec import Struct

from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.jobs.compaction import Totals, compaction_task
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.ledger.accounts import CHART, Nature, family_of, nature_of

_TOTALS = Totals(
    table="balances",
    changes="balance_changes",
    key=("account",),
    amounts=("balance_paise",),
    change_amounts=("amount_paise",),
    change_id="id",
)
_COMPACTION_LOCK = "fold"

_CACHE = """(
    SELECT account, balance_paise AS paise FROM balances
    UNION ALL SELECT account, amount_paise FROM balance_changes
) AS cache"""
_RECOUNT_FAMILIES = """
    DELETE FROM family_balances;
    INSERT INTO family_balances
    SELECT split_part(account, ':', 1), sum(greatest(balance_paise, 0)), sum(greatest(-balance_paise, 0))
    FROM balances GROUP BY 1
"""


class Balance(Struct, frozen=True):
    account: str
    nature: Nature
    balance_paise: int  # positive on the account's usual side: an asset held, a liability owed


class TrialBalanceRow(Struct, frozen=True):
    account: str
    nature: Nature
    debit_paise: int
    credit_paise: int


class TrialBalance(Struct, frozen=True):
    rows: list[TrialBalanceRow]
    debit_paise: int
    credit_paise: int


async def read_balances(connection: Connection, accounts: Sequence[str]) -> list[Balance]:
    """In the order asked for. An account with no entries stands at zero."""
    for account in accounts:
        if family_of(account) not in CHART:
            raise NotFound("account", account)
    rows = await connection.fetch(
        f"SELECT account, sum(paise)::bigint FROM {_CACHE} WHERE account = ANY($1) GROUP BY account", accounts
    )
    debit_paise = {row[0]: row[1] for row in rows}
    return [_balance(account, debit_paise.get(account, 0)) for account in accounts]


async def list_balances(connection: Connection, prefix: str, cursor: str | None, limit: int) -> Page[Balance]:
    rows = await connection.fetch(
        f"""
        SELECT account, sum(paise)::bigint FROM {_CACHE}
        WHERE account > $1 AND account >= $2 AND account < $2 || '~'
        GROUP BY account ORDER BY account LIMIT $3
        """,
        cursor or "",
        prefix,
        limit + 1,
    )
    balances = [_balance(*row) for row in rows[:limit]]
    return Page(balances, balances[-1].account if rows[limit:] else None)


async def trial_balance(connection: Connection) -> TrialBalance:
    """One row for each family of accounts, since there may be lakhs of sellers."""
    found = await connection.fetch(
        f"""
        SELECT split_part(account, ':', 1), sum(greatest(paise, 0))::bigint, sum(greatest(-paise, 0))::bigint
        FROM (SELECT account, sum(paise) AS paise FROM {_CACHE} GROUP BY account) AS each_account
        GROUP BY 1
        """
    )
    sides = {family: (debit_paise, credit_paise) for family, debit_paise, credit_paise in found}
    rows = [
        TrialBalanceRow(family, nature, *sides[family]) for family, nature in CHART.items() if family in sides
    ]
    return TrialBalance(rows, sum(row.debit_paise for row in rows), sum(row.credit_paise for row in rows))


def balance_compaction_task(database: Database) -> PeriodicTask:
    """Triggers on `balances`, defined in `13_tallies.sql`, keep `family_balances` in step with it."""
    return compaction_task("compact balances", database, _TOTALS, lock=_COMPACTION_LOCK)


async def rebuild_cache(database: Database) -> int:
    """Make each cached balance equal its entries. Returns how many did not. `database` must be a patient one.

    It adds each difference as one more change, so postings carry on meanwhile. Folding waits only while the
    families' totals are counted afresh.
    """
    async with database.transaction() as connection:
        await advisory_lock(connection, "rebuild")
        mended: int = await connection.fetchval(
            f"""
            WITH mended AS (
                INSERT INTO balance_changes (account, amount_paise)
                SELECT account, sum(paise) FROM (
                    SELECT account, amount_paise AS paise FROM entries UNION ALL SELECT account, -paise FROM {_CACHE}
                ) AS each_side
                GROUP BY account HAVING sum(paise) <> 0
                RETURNING account
            )
            SELECT count(*) FROM mended
            """
        )
        await advisory_lock(connection, _COMPACTION_LOCK)
        await connection.execute(_RECOUNT_FAMILIES)
    return mended


def _balance(account: str, debit_paise: int) -> Balance:
    nature = nature_of(account)
    return Balance(account, nature, nature.normal_balance(debit_paise))
