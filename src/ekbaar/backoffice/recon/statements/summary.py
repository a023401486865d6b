"""What a statement prints above and below its lines: the account, the period, balances and totals."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

from ekbaar.backoffice.recon.statements.currencies import require_rupees_in_heading, require_rupees_in_text
from ekbaar.backoffice.recon.statements.labels import suggest_role
from ekbaar.backoffice.recon.statements.mapping import ColumnRole
from ekbaar.infra.files.amounts import DecimalMark, is_amount, read_paise
from ekbaar.infra.files.dates import DATE_PATTERN, is_date
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.ids import is_truncated_by_excel
from ekbaar.infra.files.rows import Row


class SummaryItem(StrEnum):
    OPENING = "opening balance"
    CLOSING = "closing balance"
    DEBITS = "total of debits"
    CREDITS = "total of credits"
    CARRIED = "balance carried"  # from page to page
    TOTALS = "totals"  # a row with the sum of each column
    BALANCE_ON = "balance on a day"


_BALANCE = r"bal(?:[ance]{2,5})?\b"
_TOTAL = r"(?:(?:grand|page|sub|transactions?)\W?)?totals?"
_DEBITS, _CREDITS = r"(?:debit|withdrawa?l)s?", r"(?:credit|deposit)s?"
_CARRIED = r"(?:[bc]/[fd]\b|(?:brought|carried) (?:forward|fwd|down))"
_OF_PERIOD = r"\b(?: of (?:the )?(?:statement )?(?:period|statement|month))?"
_LABELS = {
    SummaryItem.OPENING: rf"(?:opening|op\.?|beginning|start(?:ing)?|initial) ?{_BALANCE}"
    rf"|{_BALANCE} (?:at|on) (?:the )?(?:start|beginning|opening){_OF_PERIOD}",
    SummaryItem.CLOSING: rf"(?:closing|cl\.?|end(?:ing)?|final) ?{_BALANCE}"
    rf"|{_BALANCE} (?:at|on) (?:the )?(?:end|close|closing){_OF_PERIOD}",
    SummaryItem.CARRIED: rf"(?:{_BALANCE}\W*)?{_CARRIED}|balance forward",
    SummaryItem.DEBITS: rf"(?:total (?:of )?)?{_DEBITS}(?: (?:total|amount|amt))?",
    SummaryItem.CREDITS: rf"(?:total (?:of )?)?{_CREDITS}(?: (?:total|amount|amt))?",
    SummaryItem.TOTALS: _TOTAL,
    SummaryItem.BALANCE_ON: rf"{_BALANCE}(?= (?:as )?(?:on|at|of) )",
}
_FILLER = r"(?:[\s:=*.]|-(?![\d.])|\((?:inr|rs\.?|₹)\))*"
_AS_ON = rf"(?:\(?(?:as )?(?:on|at|of)\W{{0,3}}(?P<day>{DATE_PATTERN})\)?)?{_FILLER}"
_LABELLED = re.compile(
    _FILLER
    + f"(?:{'|'.join(f'(?P<{item.name}>{label})' for item, label in _LABELS.items())})"
    + rf"{_FILLER}{_AS_ON}(?P<rest>.*)",
    re.I,
)
_FIGURE = re.compile(rf"{_FILLER}{_AS_ON}(?P<rest>.*)", re.I)

_ACCOUNT = re.compile(
    r"(?<!linked )(?<!loan )\b(?:account|a/c|acct?|खाता)"
    r"(?:[\s_.]*(?:no|nr|nbr|num|number|#|संख्या|क्रमांक|(?P<id>id)))?[\s:.=_'\"-]+"
    r"(?P<number>\d[.,]\d+E\+\d+|[\dX*•]{2,}(?:[ -][\dX*•]{2,}(?![\w/])){0,5})(?![\w/])",
    re.I,
)
_DAY = rf"({DATE_PATTERN})(?:[T ]\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?)?"
_PERIOD = re.compile(rf"(?<![\d/.-]){_DAY}[\s:(]*(?:to|till|through|and|-)(?: date)?[\s:-]*{_DAY}", re.I)
_FIRST_DAY = re.compile(rf"\b(?:start date|from date|date from|from)[\s:-]*{_DAY}", re.I)
_LAST_DAY = re.compile(rf"\b(?:end date|to date|date to|to)[\s:-]*{_DAY}", re.I)

_DASHES = str.maketrans("\u2013\u2014", "--")
_MAX_CELL_LENGTH = 300
_MAX_CELLS = 100
_MAX_FOOTER_LENGTH = 80  # Small print is longer, and may speak of any currency.
_MAX_AMOUNTS = 200_000
_MIN_ACCOUNT_LENGTH = 6


@dataclass(frozen=True, slots=True)
class PrintedAmount:
    row: int
    paise: int
    day: str | None = None


def item_named(cell: str) -> SummaryItem | None:
    """The item that the cell names, if the cell is nothing but a label."""
    match = _LABELLED.fullmatch(_normalize(cell))
    return _item(match) if match and not match["rest"] else None


@dataclass(slots=True)
class Summary:
    decimal_mark: DecimalMark | None = None
    account_number: str | None = None
    account_id: str | None = None  # the number, unless one is printed as well
    first_day: str | None = None  # as written, since the order of day and month is not yet known
    last_day: str | None = None
    amounts: dict[SummaryItem, list[PrintedAmount]] = field(default_factory=lambda: defaultdict(list))
    _labels_above: dict[int, tuple[SummaryItem, str | None]] = field(default_factory=dict)
    _row_above: Row | None = None

    def record(self, item: SummaryItem, printed: PrintedAmount) -> None:
        if len(self.amounts[item]) >= _MAX_AMOUNTS:
            raise BadFile(f"The {item} is printed more than {_MAX_AMOUNTS:,} times.", printed.row)
        self.amounts[item].append(printed)

    def read_heading(self, row: Row) -> None:
        """A row above the table. A value may follow its label, or stand under it."""
        cells = [_normalize(cell) for cell in row.cells[:_MAX_CELLS]]
        above = [_normalize(cell) for cell in self._row_above.cells] if self._row_above else []
        self._row_above = row
        beside = " ".join(filter(None, cells))
        under = " ".join(
            f"{label} {value}" for label, value in zip(above, cells, strict=False) if label and value
        )
        for text in beside, under:
            require_rupees_in_heading(text, row.number)
            self.account_number = self.account_number or _account_in(text, as_id=False)
            self.account_id = self.account_id or _account_in(text, as_id=True)
            if not (self.first_day and self.last_day):
                self._read_period(text)
        self.read_figures(row)

    def read_figures(self, row: Row) -> None:
        """Any row that is not a line. A figure may be in its label's cell, in the next one, or under it."""
        above, self._labels_above = self._labels_above, {}
        for column, (item, day) in above.items():
            self._record_if_figure(item, row.number, row.cell(column), day)
        cells = [
            (column, text) for column, cell in enumerate(row.cells[:_MAX_CELLS]) if (text := _normalize(cell))
        ]
        if len(whole := " ".join(text for _, text in cells)) <= _MAX_FOOTER_LENGTH:
            require_rupees_in_text(whole, row.number)
        for index, (column, text) in enumerate(cells):
            match = _LABELLED.fullmatch(text)
            if match is None or (item := _item(match)) in (SummaryItem.CARRIED, SummaryItem.TOTALS):
                continue
            if match["rest"]:
                self._record_if_figure(item, row.number, match["rest"], match["day"])
                continue
            figure = next(_figures_after([text for _, text in cells[index + 1 : index + 4]]), "")
            if not self._record_if_figure(item, row.number, figure, match["day"]):
                self._labels_above[column] = item, match["day"]
        if any(suggest_role(text) is ColumnRole.DATE for _, text in cells[:1]):
            self._labels_above = {}  # It heads a summary by day, whose first figures are not the statement's.

    def _read_period(self, text: str) -> None:
        if period := _PERIOD.search(text):
            self.first_day, self.last_day = period.groups()
            return
        if first := _FIRST_DAY.search(text):
            self.first_day = first[1]
        if last := _LAST_DAY.search(text):
            self.last_day = last[1]

    def _record_if_figure(self, item: SummaryItem, row: int, text: str, day: str | None) -> bool:
        with suppress(BadValue):
            self.record(item, PrintedAmount(row, read_paise(text, self.decimal_mark), day))
            return True
        return False


def _account_in(text: str, *, as_id: bool) -> str | None:
    numbers = (match["number"] for match in _ACCOUNT.finditer(text) if bool(match["id"]) == as_id)
    return next((n for n in numbers if len(n) >= _MIN_ACCOUNT_LENGTH and not is_truncated_by_excel(n)), None)


def _figures_after(cells: list[str]) -> Iterator[str]:
    for index, cell in enumerate(cells):
        match = _FIGURE.fullmatch(cell)
        rest = match["rest"] if match else cell
        if is_amount(cell) or is_amount(rest):
            side = "".join(cells[index + 1 : index + 2])
            yield (cell if is_amount(cell) else rest) + (side if side.lower() in ("cr", "dr") else "")
        elif rest and rest.lower() not in ("inr", "rs", "rs.", "₹") and not is_date(rest):
            return


def _item(match: re.Match[str]) -> SummaryItem:
    return next(item for item in SummaryItem if match[item.name])


def _normalize(cell: str) -> str:
    return " ".join(cell.split())[:_MAX_CELL_LENGTH].translate(_DASHES)
