"""Locking a month. Afterwards, whatever happened in it is posted to the first open month, under its own date."""

from datetime import date, datetime

from ekbaar.core.clock import next_month, start_of_day
from ekbaar.core.errors import Invalid
from ekbaar.db.pool import Connection, take_turn


async def lock_month(connection: Connection, month: date, now: datetime) -> None:
    """It locks every earlier month too, and cannot be undone."""
    ends_at = start_of_day(next_month(month))
    if ends_at > now:
        raise Invalid("month", f"{month:%Y-%m} has not ended")
    await take_turn(connection, "months")
    await connection.execute(
        "INSERT INTO month_locks VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", f"{month:%Y-%m}", ends_at, now
    )


async def keep_months_open(connection: Connection) -> None:
    """For a transaction that posts into the past: no month is locked until it ends."""
    await connection.execute("SELECT pg_advisory_xact_lock_shared(hashtext('ekbaar.months'))")


async def locked_until(connection: Connection) -> datetime | None:
    ends_at: datetime | None = await connection.fetchval("SELECT max(ends_at) FROM month_locks")
    return ends_at
