"""Month locks. A journal dated in a locked month is posted to the first open one, and keeps its `occurred_at`."""

from collections.abc import Sequence
from datetime import date, datetime

from msgspec import Struct

from ekbaar.core.clock import next_month, start_of_day
from ekbaar.infra.db.pool import Connection, advisory_lock
from ekbaar.infra.db.rows import Table
from ekbaar.ledger.balances import BALANCE_CACHE


class MonthLock(Struct, frozen=True, kw_only=True):
    id: str  # the month, as 2027-03
    ends_at: datetime
    locked_at: datetime
    loose_ends: list[str]  # statements and settlements that were still missing
    despite: str | None  # the reason for locking it anyway


_LOCKS = Table("month_locks", MonthLock)


def balances_at_sql(instant: str) -> str:
    """A FROM item whose `amount_paise` add up to each `account`'s balance at an instant, which is SQL too.

    It works back from the next locked month's closing balances, or else from the present ones.
    """
    next_lock = f"FROM month_locks WHERE ends_at >= {instant} ORDER BY id LIMIT 1"
    return f"""(
        SELECT account, amount_paise FROM closing_balances WHERE month_id = (SELECT id {next_lock})
        UNION ALL SELECT account, amount_paise FROM {BALANCE_CACHE} AS cache WHERE (SELECT id {next_lock}) IS NULL
        UNION ALL SELECT account, -amount_paise FROM entries
        WHERE posted_at >= {instant} AND posted_at < coalesce((SELECT ends_at {next_lock}), 'infinity')
    )"""


async def lock_month(
    connection: Connection, month: date, now: datetime, loose_ends: Sequence[str], despite: str | None
) -> MonthLock:
    """It locks every earlier month too, and cannot be undone. The trigger `with_closing_balances` stores those."""
    lock = MonthLock(
        id=f"{month:%Y-%m}",
        ends_at=start_of_day(next_month(month)),
        locked_at=now,
        loose_ends=list(loose_ends),
        despite=despite,
    )
    await advisory_lock(connection, "months")
    await _LOCKS.insert(connection, [lock])

    (stored,) = await _LOCKS.select(connection, "WHERE id = $1", lock.id)
    return stored


async def block_month_locks(connection: Connection) -> None:
    """For a transaction that posts a backdated journal. No month can be locked until it ends."""
    await connection.execute("SELECT pg_advisory_xact_lock_shared(hashtext('ekbaar.months'))")


async def find_covering_lock(connection: Connection, day: date) -> MonthLock | None:
    return await _LOCKS.first(connection, "WHERE ends_at > $1 ORDER BY id LIMIT 1", start_of_day(day))


async def list_locks(connection: Connection) -> list[MonthLock]:
    """Newest first."""
    return await _LOCKS.select(connection, "ORDER BY id DESC")
