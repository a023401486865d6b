"""The days on which banks settle."""

from calendar import SATURDAY, SUNDAY
from datetime import UTC, date, datetime, time, timedelta
from functools import cache

import holidays

from ekbaar.core.clock import IST

_BATCH_TIME = time(9)


def day_of(instant: datetime) -> date:
    return instant.astimezone(IST).date()


def morning_of(day: date) -> datetime:
    """When that day's batch is made."""
    return datetime.combine(day, _BATCH_TIME, IST).astimezone(UTC)


def is_working_day(day: date) -> bool:
    is_closed_saturday = day.weekday() == SATURDAY and (day.day + 6) // 7 in (2, 4)
    return not (day.weekday() == SUNDAY or is_closed_saturday or day in _holidays(day.year))


@cache
def working_days_after(day: date, count: int) -> date:
    while count:
        day += timedelta(days=1)
        count -= is_working_day(day)
    return day


def next_batch_day(now: datetime) -> date:
    today = day_of(now)
    return today if is_working_day(today) and now < morning_of(today) else working_days_after(today, 1)


@cache
def _holidays(year: int) -> frozenset[date]:
    return frozenset(holidays.country_holidays("IN", years=year))
