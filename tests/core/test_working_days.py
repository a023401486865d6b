from datetime import date

import pytest

from ekbaar.core.settings import load_settings
from ekbaar.core.working_days import DEFAULT_CALENDAR


@pytest.mark.parametrize(
    ("day", "is_working"),
    [
        *((day, False) for day in ("2026-03-03", "2026-09-14", "2026-11-10", "2027-02-19", "2027-04-07")),
        ("2026-04-01", False),  # the annual closing
        ("2026-01-24", False),  # a fourth Saturday
        *((day, True) for day in ("2026-03-04", "2026-09-04", "2027-08-25", "2026-01-17")),
    ],
)
def test_holidays_are_those_of_mumbais_banks(day, is_working):
    assert DEFAULT_CALENDAR.is_working_day(date.fromisoformat(day)) is is_working


def test_a_user_adds_and_removes_days(monkeypatch):
    monkeypatch.setenv("EKBAAR_BANK_HOLIDAYS__ADD", '["2026-09-15"]')
    monkeypatch.setenv("EKBAAR_BANK_HOLIDAYS__REMOVE", '["2026-09-14"]')
    calendar, friday = load_settings().bank_holidays, date(2026, 9, 11)
    assert [calendar.working_days_after(friday, count).day for count in (1, 2)] == [14, 16]
    assert calendar.last_day_due_by(date(2026, 9, 15), 1) == date(2026, 9, 13)
