"""The days on which banks settle: not Sundays, second and fourth Saturdays, or Mumbai's bank holidays."""

from calendar import SATURDAY, SUNDAY
from datetime import date, timedelta
from functools import cache

from pydantic import BaseModel, ConfigDict


class BankCalendar(BaseModel):
    """Its fields are the setting `bank_holidays`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    add: frozenset[date] = frozenset()
    """More days on which banks are closed, such as `[2027-01-15]`."""
    remove: frozenset[date] = frozenset()
    """Days that are working days, whatever else would close them."""

    def is_working_day(self, day: date) -> bool:
        is_weekend = day.weekday() == SUNDAY or (day.weekday() == SATURDAY and (day.day + 6) // 7 in (2, 4))
        return day in self.remove or not (is_weekend or day in self.add or day in _holidays(day.year))

    def working_days_after(self, day: date, count: int) -> date:
        while count:
            day += timedelta(days=1)
            count -= self.is_working_day(day)
        return day

    def last_day_due_by(self, day: date, count: int) -> date:
        """The latest day from which that many working days end on `day` or before it."""
        start = day
        while self.working_days_after(start, count) > day:
            start -= timedelta(days=1)
        return start


DEFAULT_CALENDAR = BankCalendar()


@cache
def _holidays(year: int) -> frozenset[date]:
    """Maharashtra's holidays, the stock exchange's, and the banks' annual closing.

    The two lists can put one festival on different days. Both then count, which at worst delays a case by a day.
    """
    import holidays  # Slow to load, and most commands do not need it.

    in_state = holidays.country_holidays("IN", subdiv="MH", years=year, language="en_US")
    # The package adds the central government's holidays to each state's. Mumbai's banks open on this one.
    days = {day for day, name in in_state.items() if name != "Janmashtami (Vaishnava)"}
    return frozenset({*days, *holidays.financial_holidays("XNSE", years=year), date(year, 4, 1)})
