"""Month locks. A journal dated in a locked month is posted to the first open one, and keeps its `occurred_at`."""

from collections.abc import Sequence
from datetime import date, datetime

from msgspec import Struct

from ekbaar.core.clock import next_month, start_of_day
from ekbaar.infra.db.pool import Connection, advisory_lock
from ekbaar.infra.db.rows import Table


class MonthLock(Struct, frozen=True, kw_only=True):
    id: str  # the month, as 2027-03
    ends_at: datetime
    locked_at: datetime
    loose_ends: list[str]  # statements and settlements that were still missing
    despite: str | None  # the reason for locking it anyway


_LOCKS = Table("month_locks", MonthLock)


async def lock_month(
    connection: Connection, month: date, now: datetime, loose_ends: Sequence[str], despite: str | None
) -> MonthLock:
    """It locks every earlier month too, and cannot be undone."""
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
