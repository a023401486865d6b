"""The days on which banks settle: not Sundays, second and fourth Saturdays, or national holidays."""

from calendar import SATURDAY, SUNDAY
from datetime import date, timedelta
from functools import cache


def is_working_day(day: date) -> bool:
    is_closed_saturday = day.weekday() == SATURDAY and (day.day + 6) // 7 in (2, 4)
    return not (day.weekday() == SUNDAY or is_closed_saturday or day in _holidays(day.year))


@cache
def working_days_after(day: date, count: int) -> date:
    while count:
        day += timedelta(days=1)
        count -= is_working_day(day)
    return day


def last_day_due_by(day: date, count: int) -> date:
    """The latest day from which that many working days end on `day` or before it."""
    start = day
    while working_days_after(start, count) > day:
        start -= timedelta(days=1)
    return start


@cache
def _holidays(year: int) -> frozenset[date]:
    import holidays  # Slow to load, and most commands do not need it.

    return frozenset(holidays.country_holidays("IN", years=year))
