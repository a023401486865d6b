"""A seller's payable balance according to the entries: a checkpoint, plus the entries after it.

The service's role can write the balance cache, so a payout never relies on the cache alone. That role cannot write a
checkpoint: a database function advances it by summing entries. The audit checks each against all of history.
"""

from collections.abc import Collection

from msgspec import Struct

from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import cached_balance_sql

# Few enough to take a fraction of a second.
_BATCH_ENTRIES = 10_000
# `proved_payable` sums about this many seconds of one seller's entries, however long its history.
_INTERVAL_SECONDS = 10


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


def checkpoint_task(database: Database) -> PeriodicTask:
    async def advance() -> int:
        # One worker at a time: two would only wait for each other.
        query = (
            "SELECT advance_checkpoints($1) WHERE pg_try_advisory_xact_lock(hashtext('ekbaar.checkpoints'))"
        )
        counted = await database.fetchval(query, _BATCH_ENTRIES)
        return _BATCH_ENTRIES if counted == _BATCH_ENTRIES else 0

    return PeriodicTask("advance checkpoints", advance, interval_seconds=_INTERVAL_SECONDS)
