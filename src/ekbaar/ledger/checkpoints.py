"""What the entries say is payable to a seller: a checkpoint, and the entries that followed it.

The service's role can write the cache of balances, so no money leaves on the cache's word. It cannot write a
checkpoint: only the database moves one, by adding up entries. The audit proves each against all of history.
"""

from collections.abc import Collection

from msgspec import Struct

from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import cached_balance_sql

# Few enough to take a fraction of a second.
_ENTRIES_AT_ONCE = 10_000
# A proof adds up about this many seconds of one seller's entries, however long its history.
_REST_SECONDS = 10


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
    """In one statement, so the two differ only if one of them is wrong."""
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
        async with database.connection() as connection:
            # One at a time: two would only wait for each other.
            counted: int | None = await connection.fetchval(
                "SELECT advance_checkpoints($1) WHERE pg_try_advisory_xact_lock(hashtext('ekbaar.checkpoints'))",
                _ENTRIES_AT_ONCE,
            )
        return _ENTRIES_AT_ONCE if counted == _ENTRIES_AT_ONCE else 0

    return PeriodicTask("advance checkpoints", advance, interval_seconds=_REST_SECONDS)
