"""When batches are made."""

from datetime import UTC, date, datetime, time
from functools import lru_cache

from ekbaar.core.clock import IST, day_of
from ekbaar.core.working_days import DEFAULT_CALENDAR

_BATCH_TIME = time(9)


@lru_cache  # Every call asks when the next one is.
def morning_of(day: date) -> datetime:
    """When that day's batch is made."""
    return datetime.combine(day, _BATCH_TIME, IST).astimezone(UTC)


def next_batch_day(now: datetime) -> date:
    today = day_of(now)
    return (
        today
        if DEFAULT_CALENDAR.is_working_day(today) and now < morning_of(today)
        else DEFAULT_CALENDAR.working_days_after(today, 1)
    )
