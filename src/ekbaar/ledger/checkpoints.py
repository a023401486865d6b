"""A seller's payable balance according to the entries: a checkpoint, plus the entries after it.

The service's role can write the balance cache, so a payout never relies on the cache alone. That role cannot write a
checkpoint: a database function advances it by summing entries. The audit checks each against all of history.
"""

from collections.abc import Collection

from msgspec import Struct

from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import BALANCE_CACHE, cached_balance_sql

# Few enough to take a fraction of a second.
_BATCH_ENTRIES = 10_000
# `proved_payable` sums about this many seconds of one seller's entries, however long its history.
_INTERVAL_SECONDS = 10

_AFTER_LAST_ACCOUNT = accounts.seller_payable("~")

# A page's end is found first. With a LIMIT instead, the planner may sum all later accounts for every page.
# Each table has its own LIMIT, or the planner may sort all later accounts of both.
_NEXT = "(SELECT account FROM {} WHERE account > $1 AND account < $2 ORDER BY account LIMIT $3::bigint + 2)".format
_PAGE_END = f"{_NEXT('balances')} UNION ALL {_NEXT('balance_changes')} ORDER BY account OFFSET $3 LIMIT 2"
# One range of each table, and no look-up for each seller. The last two make the sum that `proved_payable` does.
_OWED = f"""
    SELECT account, -sum(cached_paise)::bigint, -sum(proved_paise)::bigint FROM (
        SELECT account, amount_paise AS cached_paise, 0::bigint AS proved_paise FROM {BALANCE_CACHE} AS cache
        UNION ALL SELECT account, 0::bigint, balance_paise FROM checkpoints
        UNION ALL SELECT account, 0::bigint, (
            SELECT amount_paise FROM entries
            WHERE journal_id = later.journal_id AND posted_at = later.posted_at AND line = later.line
        ) FROM entries_after_checkpoint AS later
    ) AS parts
    WHERE account > $1 AND account <= $2 GROUP BY account HAVING sum(cached_paise) < 0 ORDER BY account
"""


class Payable(Struct, frozen=True):
    """Negative if the seller owes us."""

    cached_paise: int
    proved_paise: int

    @property
    def safe_paise(self) -> int:
        return min(self.cached_paise, self.proved_paise)

    @property
    def is_overstated(self) -> bool:
        return self.cached_paise > self.proved_paise


async def read_payable(connection: Connection, seller_ids: Collection[str]) -> dict[str, Payable]:
    """Both figures come from one statement, so they differ only if one is wrong."""
    if not seller_ids:
        return {}
    rows = await connection.fetch(
        f"""
        SELECT seller_id, -{cached_balance_sql("$2 || seller_id")}, proved_payable(seller_id)
        FROM unnest(ARRAY(SELECT unnest($1::text[]))) AS seller_id
        """,
        list(seller_ids),
        accounts.seller_payable(""),
    )
    return {seller_id: Payable(cached_paise, proved_paise) for seller_id, cached_paise, proved_paise in rows}


async def list_payable(
    connection: Connection, after_seller_id: str, limit: int
) -> tuple[dict[str, Payable], str | None]:
    """Those whom the cache shows as owed, among at most `limit` sellers by id, and the cursor for any others."""
    prefix, after = accounts.seller_payable(""), accounts.seller_payable(after_seller_id)
    ends = await connection.fetch(_PAGE_END, after, _AFTER_LAST_ACCOUNT, limit - 1)
    last: str | None = ends[0]["account"] if len(ends) == 2 else None
    rows = await connection.fetch(_OWED, after, last or _AFTER_LAST_ACCOUNT)
    payable = {account.removeprefix(prefix): Payable(cached, proved) for account, cached, proved in rows}
    return payable, last and last.removeprefix(prefix)


def checkpoint_task(database: Database) -> PeriodicTask:
    async def advance() -> int:
        # One worker at a time: two would only wait for each other.
        query = (
            "SELECT advance_checkpoints($1) WHERE pg_try_advisory_xact_lock(hashtext('ekbaar.checkpoints'))"
        )
        counted = await database.fetchval(query, _BATCH_ENTRIES)
        return _BATCH_ENTRIES if counted == _BATCH_ENTRIES else 0

    return PeriodicTask("advance checkpoints", advance, interval_seconds=_INTERVAL_SECONDS)
