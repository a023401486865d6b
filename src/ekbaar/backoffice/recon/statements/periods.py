"""Detecting a statement's date order (day or month first), and the period that it covers."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, timedelta

from ekbaar.backoffice.recon.statements.summary import Summary
from ekbaar.infra.files.dates import (
    USUAL_ORDERS,
    DateOrder,
    assume_day_first,
    find_date_order,
    is_date,
    read_date,
)
from ekbaar.infra.files.errors import BadFile, BadValue

Period = tuple[date, date]

_FIX = "Give the order with --date-order dmy, mdy or ymd."
_TIME = re.compile(r"(?<=\d)[T ]\d\d?:\d\d.*", re.S)
_MAX_SPELLINGS = 20_000
# A bank may pick lines by value date, so a few can be posted just outside the period.
_GRACE = timedelta(days=7)
_SHORTEST_MONTH = timedelta(days=28)


def detect_order(cells: Iterable[tuple[int, str]], summary: Summary) -> tuple[DateOrder, str | None]:
    """From an unambiguous date, or else from the stated period. Also returns a note if the order was assumed."""
    rows_by_date: dict[str, int] = {}
    for row, cell in cells:
        text = _TIME.sub("", cell)
        if text not in rows_by_date and is_date(text) and len(rows_by_date) < _MAX_SPELLINGS:
            rows_by_date[text] = row
            if order := find_date_order([(row, text)]):
                return order, None

    spans = {order: span for order in USUAL_ORDERS if (span := _span(list(rows_by_date), order))}
    within = [order for order, span in spans.items() if _is_within(span, stated_period(summary, order))]
    if len(within) == 1:
        return within[0], None
    if within and (order := _order_of_period(summary)):
        return order, None
    example = assume_day_first(((row, text) for text, row in rows_by_date.items()), _FIX)
    return DateOrder.DAY_FIRST, example and f"Dates such as {example} were read day first. {_FIX}"


def refuse_if_year_may_lead(cells: Sequence[tuple[int, str]], order: DateOrder) -> None:
    """26-12-02 and 26-12-03 are a day apart, and not a year."""
    texts = [cell for _, cell in cells]
    as_read, year_first = _span(texts, order), _span(texts, DateOrder.YEAR_FIRST)
    if as_read and year_first and year_first[1] - year_first[0] < as_read[1] - as_read[0]:
        raise BadFile(f"{texts[0]!r} could have the year first. {_FIX}", cells[0][0])


def stated_period(summary: Summary, order: DateOrder) -> Period | None:
    """Excel reformats date cells but not dates inside a heading's text, so the heading may have its own order."""
    if summary.first_day and summary.last_day:
        with suppress(BadValue):
            if order is not DateOrder.YEAR_FIRST:
                order = _order_of_period(summary) or order
            first, last = read_date(summary.first_day, order), read_date(summary.last_day, order)
            return (first, last) if first <= last else None
    return None


def extend_period(period: Period | None, earliest: tuple[date, int], latest: tuple[date, int]) -> Period:
    """The period, extended to cover the earliest and latest lines, each given as its day and row."""
    first, last = period or (earliest[0], latest[0])
    for day, row in earliest, latest:
        if not first - _GRACE <= day <= last + _GRACE:
            raise BadFile(f"The line is dated {day}, but the statement is for {first} to {last}.", row)
    return min(first, earliest[0]), max(last, latest[0])


def _order_of_period(summary: Summary) -> DateOrder | None:
    return find_date_order((0, day) for day in (summary.first_day, summary.last_day) if day)


def _span(texts: Sequence[str], order: DateOrder) -> Period | None:
    with suppress(BadValue):
        if days := [read_date(text, order) for text in texts]:
            return min(days), max(days)
    return None


def _is_within(span: Period, period: Period | None) -> bool:
    return period is not None and period[0] <= span[0] and span[1] <= period[1]


class SwappedDateDetector:
    """An Excel set to another country turns 02/12/2026 into 12 February, and leaves 14/12/2026 as text."""

    def __init__(self) -> None:
        self._spellings: set[bool] = set()  # whether the year leads, as it does in a date cell
        self._last_day: date | None = None
        self._row_of_jump: int | None = None

    def add(self, row: int, cell: str, day: date) -> None:
        if cell and day != self._last_day:
            self._spellings.add(cell[:4].isdigit())
            if self._last_day and abs(day - self._last_day) >= _SHORTEST_MONTH:
                self._row_of_jump = self._row_of_jump or row
            self._last_day = day

    def check(self) -> None:
        if len(self._spellings) > 1 and self._row_of_jump:
            cause = "Excel seems to have swapped day and month in some dates."
            raise BadFile(f"{cause} Use the file as it was downloaded.", self._row_of_jump)
