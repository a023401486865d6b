"""Time is passed in, so that a rule can be tested at any instant and a dev stack can skip a week."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from enum import StrEnum
from typing import Protocol

IST = timezone(timedelta(hours=5, minutes=30), "IST")


class Weekday(StrEnum):
    MONDAY = "mon"
    TUESDAY = "tue"
    WEDNESDAY = "wed"
    THURSDAY = "thu"
    FRIDAY = "fri"
    SATURDAY = "sat"
    SUNDAY = "sun"

    @staticmethod
    def of(day: date) -> "Weekday":
        return list(Weekday)[day.weekday()]


class Clock(Protocol):
    def now(self) -> datetime:
        """The current instant, in UTC."""


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)


def start_of_day(day: date) -> datetime:
    """Days begin at midnight IST, whatever the server's zone."""
    return datetime.combine(day, time.min, IST)


def end_of_day(day: date) -> datetime:
    """Exclusive: the start of the next day."""
    return start_of_day(day + timedelta(days=1))


def day_of(instant: datetime) -> date:
    return instant.astimezone(IST).date()


def next_month(day: date) -> date:
    """The first day of the next month."""
    return (day.replace(day=1) + timedelta(days=32)).replace(day=1)


def previous_month(day: date) -> date:
    """The first day of the month before."""
    return (day.replace(day=1) - timedelta(days=1)).replace(day=1)


def end_of_month(day: date) -> date:
    """Its last day."""
    return next_month(day) - timedelta(days=1)


def financial_year_name(day: date) -> str:
    """Such as 2026-27."""
    year = start_of_financial_year(day).year
    return f"{year}-{(year + 1) % 100:02}"


def start_of_financial_year(day: date) -> date:
    return date(day.year if day.month >= 4 else day.year - 1, 4, 1)
