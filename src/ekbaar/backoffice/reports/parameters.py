"""Report parameters. Each arrives as text, from a command, a URL or a form."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Generic, Literal, TypeVar

from ekbaar.core.clock import financial_year_name
from ekbaar.core.errors import Invalid
from ekbaar.core.fields import STATE_CODES, parse_month

T = TypeVar("T")

_MONTH = "20[0-9]{2}-[0-9]{2}"


@dataclass(frozen=True, slots=True)
class Parameter(Generic[T]):
    name: str
    input_type: Literal["date", "month", "text"]  # of its HTML input
    about: str
    pattern: str
    convert: Callable[[str], T]
    default: Callable[[date], str] | None = (
        None  # a function of today's date. None makes the parameter required
    )

    def text_or_default(self, supplied: str | None, today: date) -> str:
        if supplied and supplied.strip():
            return supplied.strip()
        if self.default is None:
            raise Invalid(self.name, f"is required: {self.about}")
        return self.default(today)

    def parse(self, text: str) -> T:
        try:
            if re.fullmatch(self.pattern, text):
                return self.convert(text)
        except ValueError:
            pass
        raise Invalid(self.name, f"must be {self.about}")


def _day(name: str, default: Callable[[date], date]) -> Parameter[date]:
    about = "a day in IST, such as 2027-03-31"
    return Parameter(
        name, "date", about, f"{_MONTH}-[0-9]{{2}}", date.fromisoformat, lambda today: str(default(today))
    )


def _end_of_last_month(today: date) -> date:
    return today.replace(day=1) - timedelta(days=1)


def quarter_of(day: date) -> str:
    return f"{financial_year_name(day)}-Q{(day.month - 4) % 12 // 3 + 1}"


def _start_of_quarter(text: str) -> date:
    year, months = int(text[:4]), 3 * int(text[-1])
    start = date(year + months // 12, months % 12 + 1, 1)
    if quarter_of(start) != text.upper():
        raise ValueError(text)
    return start


DAY = _day("day", lambda today: today - timedelta(days=1))
FROM = _day("from", lambda today: today.replace(day=1))
TO = _day("to", lambda today: today)
MONTH = Parameter(
    "month",
    "month",
    "a month, such as 2027-03",
    _MONTH,
    parse_month,
    lambda today: f"{_end_of_last_month(today):%Y-%m}",
)
QUARTER = Parameter(
    "quarter",
    "text",
    "a financial year and quarter, such as 2026-27-Q4 for January to March 2027",
    f"{_MONTH}-[Qq][1-4]",
    _start_of_quarter,
    lambda today: quarter_of(_end_of_last_month(today)),
)
ACCOUNT = Parameter("account", "text", "the name of one of your bank accounts", r"\w+", str, lambda _: "main")
SELLER = Parameter("seller", "text", "a seller's id", r"[A-Za-z0-9_.-]{1,64}", str)
PAYOUT = Parameter("payout", "text", "a payout's id", r"[A-Za-z0-9_-]{1,64}", str)
STATE = Parameter(
    "state", "text", "a state's two-digit GST code, or all", f"all|{STATE_CODES}", str, lambda _: "all"
)
ONE_STATE = Parameter("state", "text", "a state's two-digit GST code", STATE_CODES, str)
FIND = Parameter("find", "text", "a UTR, or the id of an order or a seller", r"[^\x00-\x1f]{1,255}", str)
