"""Parsing dates as banks, people and Excel write them, and detecting whether 02/12/2026 is day or month first."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from enum import StrEnum
from functools import lru_cache

from ekbaar.core.clock import IST
from ekbaar.infra.files.errors import BadFile, BadValue


class DateOrder(StrEnum):
    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"
    YEAR_FIRST = "ymd"  # needed only for a year of two digits, as in 26-12-02


USUAL_ORDERS = (DateOrder.DAY_FIRST, DateOrder.MONTH_FIRST)

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:\d{4}|'?\d\d)"
_GAP = r"[-/.,\s]{0,3}"
# A date within other text. It has no groups, so that it can be part of another pattern.
DATE_PATTERN = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|\d\d \d\d \d{4}"
    rf"|{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}|{_MONTH}{_GAP}{_DAY}[-/.,\s]{{1,3}}{_YEAR}"
    rf"|\d{{4}}{_GAP}{_MONTH}{_GAP}\d\d?)(?!\d)"
)
_CELL = re.compile(
    rf"[\s'=\"]*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}}\.?,? )?(?P<day>{DATE_PATTERN})"
    r"(?:(?:[\s,]{1,4}|T|:| at | - )(?P<time>\d\d?[:.]\d\d(?:[:.]\d\d(?:[.,]\d{1,9})?)?)"
    r" ?(?P<half>[ap]\.?m\.?)? ?(?P<zone>Z|UTC|GMT|[-+]\d\d:?\d\d|IST)?)?[\s\"]*",
    re.I | re.A,
)
_COMPACT = re.compile(r"(20[0-9]{2})([01][0-9])([0-3][0-9])")
# Excel's serial date, in a cell that lost its format.
_SERIAL = re.compile(r"([3-6][0-9]{4})(?:[.,][0-9]+)?")
_SERIAL_ZERO = date(1899, 12, 30)
_YEARS = range(1970, 2100)


def is_date(cell: str) -> bool:
    """Whether the cell is spelled as a date. A bare number is not, though `read_date` takes some."""
    return _match(cell) is not None


def read_date(cell: str, order: DateOrder | None = None) -> date:
    """The day in IST. With no order, `02/12/2026` is refused and `14/12/2026` is not."""
    if len(cell) == 19 and cell[13] == cell[16] == ":":  # The time of day would only defeat the cache.
        cell = cell[:10]
    return _read_date(cell, order)


@lru_cache(maxsize=4096)
def _read_date(cell: str, order: DateOrder | None) -> date:
    match = _match(cell)
    readings = _readings(match["day"]) if match else _readings_of_number(cell.strip())
    days = {readings.get(order)} if order else {readings.get(each) for each in USUAL_ORDERS}
    days.discard(None)
    if len(days) > 1:
        raise BadValue(cell, "could have the day or the month first. Write it as YYYY-MM-DD.")
    day = days.pop() if days else None
    if day is None:
        raise BadValue(cell, "is not a date, as this file writes them." if readings else "is not a date.")
    return _in_ist(day, match) if match and match["zone"] else day


def find_date_order(cells: Iterable[tuple[int, str]]) -> DateOrder | None:
    """The order shown by the first unambiguous date, such as 14/12/2026. Each cell comes with its row number."""
    for _, cell in cells:
        if match := _match(cell):
            orders = [order for order in USUAL_ORDERS if order in _readings(match["day"])]
            if len(orders) == 1:
                return orders[0]
    return None


def assume_day_first(cells: Iterable[tuple[int, str]], fix: str) -> str | None:
    """For a file whose dates are all ambiguous. Returns a date that depends on the assumption, if any does.

    Indian banks and aggregators write the day first, in two digits. A file is refused if it looks re-saved in
    another locale: `12/2/2026`, as an American Excel writes, or dates that lie closer together month first.
    """
    ambiguous: dict[str, tuple[int, date, date]] = {}
    for row, cell in cells:
        if (match := _match(cell)) and match["day"] not in ambiguous:
            day_first, month_first = map(_readings(match["day"]).get, USUAL_ORDERS)
            if day_first and month_first and day_first != month_first:
                ambiguous[match["day"]] = row, day_first, month_first
    if not ambiguous:
        return None
    _, by_day, by_month = zip(*ambiguous.values(), strict=True)
    is_closer_month_first = max(by_month) - min(by_month) < max(by_day) - min(by_day)
    for text, (row, _, _) in ambiguous.items():
        if is_closer_month_first or not re.match(r"\d\d\D\d\d", text):
            raise BadFile(
                f"{text!r} could have the day or the month first, and no other date tells. {fix}", row
            )
    return next(iter(ambiguous))


def _match(cell: str) -> re.Match[str] | None:
    if not 6 <= len(cell) <= 80:
        return None
    return _CELL.fullmatch(cell if cell.isascii() else " ".join(cell.split()))


@lru_cache(maxsize=4096)
def _readings(text: str) -> dict[DateOrder, date]:
    """The day that the text means under each order that it fits."""
    first, second, third = re.findall(rf"\d+|{'|'.join(_MONTHS)}", text.lower())
    if len(first) == 4:
        parts = dict.fromkeys(DateOrder, (first, second, third))
    elif first in _MONTHS:
        parts = dict.fromkeys(DateOrder, (third, first, second))
    else:
        day_first = third, second, first
        parts = {
            DateOrder.DAY_FIRST: day_first,
            DateOrder.MONTH_FIRST: day_first if second in _MONTHS else (third, first, second),
            DateOrder.YEAR_FIRST: (first, second, third),
        }
    return {order: day for order, each in parts.items() if (day := _day(*each))}


def _readings_of_number(text: str) -> dict[DateOrder, date]:
    day = None
    if compact := _COMPACT.fullmatch(text):
        day = _day(*compact.groups())
    elif serial := _SERIAL.fullmatch(text):
        day = _SERIAL_ZERO + timedelta(days=int(serial[1]))
    return dict.fromkeys(DateOrder, day) if day else {}


def _day(year: str, month: str, day: str) -> date | None:
    full_year = int(year) + (2000 if len(year) == 2 else 0)
    with suppress(ValueError):
        if full_year in _YEARS:
            return date(full_year, _MONTHS.index(month) + 1 if month in _MONTHS else int(month), int(day))
    return None


def _in_ist(day: date, match: re.Match[str]) -> date:
    zone = match["zone"].upper().replace(":", "")
    if zone in ("IST", "+0530"):
        return day
    hours, minutes = map(int, re.split(r"[:.]", match["time"])[:2])
    if match["half"]:
        hours = hours % 12 + (12 if match["half"][0] in "pP" else 0)
    offset = timedelta()
    if zone[0] in "+-":
        offset = int(zone[0] + "1") * timedelta(hours=int(zone[1:3]), minutes=int(zone[3:]))
    since_midnight = timedelta(hours=hours, minutes=minutes) - offset + IST.utcoffset(None)
    return (datetime.combine(day, datetime.min.time()) + since_midnight).date()
