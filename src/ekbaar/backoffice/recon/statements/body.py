"""Parsing the rows under a statement's header. A row is skipped only if it is shown not to be a transaction line."""

import re
from contextlib import suppress
from datetime import date
from itertools import permutations
from typing import NamedTuple

from ekbaar.backoffice.recon.statements.builder import StatementBuilder
from ekbaar.backoffice.recon.statements.currencies import require_rupees_in_columns
from ekbaar.backoffice.recon.statements.labels import is_statement_header, suggest_role
from ekbaar.backoffice.recon.statements.layout import ENDS_IN_PAISE, Layout, rejoin_narration
from ekbaar.backoffice.recon.statements.layout_detection import is_labels
from ekbaar.backoffice.recon.statements.mapping import DATE_ROLES, MONEY_ROLES
from ekbaar.backoffice.recon.statements.model import BankStatementLine, Statement, direction_of
from ekbaar.backoffice.recon.statements.periods import SwappedDateDetector
from ekbaar.backoffice.recon.statements.summary import PrintedAmount, Summary, SummaryItem, item_named
from ekbaar.backoffice.recon.statements.utrs import find_utr, unwrap
from ekbaar.infra.files.amounts import is_amount, is_blank_cell, read_paise
from ekbaar.infra.files.dates import DATE_PATTERN, DateOrder, is_date, read_date
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.ids import read_id
from ekbaar.infra.files.rows import Row

_MAX_WRAPPED_ROWS = 20
_MAX_CELLS_SEARCHED = 30
_MAX_LABEL_LENGTH = 60

# "Deposit" labels a total, but can be a line's narration or side too.
_SIDES = (SummaryItem.DEBITS, SummaryItem.CREDITS)
_PAGE_FOOTER = re.compile(r"\W*(page\b|continue|contd|end of|this is a|\W*$)", re.I)
_ABOUT_THE_BALANCE = re.compile(
    r"\bbal|\b[bc]/[fd]\b|forward|opening|closing|no (transaction|record)|^$", re.I
)
# A line that has ended up inside one cell, because of an unclosed quote or a different separator.
_LINE_IN_A_CELL = re.compile(
    rf"^(?:\w*\W{{1,3}}){{0,2}}(?:{DATE_PATTERN}|20\d{{6}}\b)(?:[^,;|\t\n]*[,;|\t]){{3}}.*\d", re.I | re.M
)
_TOTAL = re.compile(r"\W*(grand )?totals?\b", re.I)
_MISPLACED = "The row looks like a line, or part of one, but its cells are not under their headings."


class _PendingLine(NamedTuple):
    """The latest line, whose narration may go on in the rows below."""

    row: Row
    day: date
    paise: int
    balance_paise: int | None
    narration: list[str]


class BodyParser:
    def __init__(self, layout: Layout, order: DateOrder, summary: Summary, currency_columns: list[int]):
        self._currency_columns = currency_columns
        self._layout = layout
        self._order = order
        self._summary = summary
        self._builder = StatementBuilder(summary, order)
        self._pending: _PendingLine | None = None
        self._last_day: date | None = None
        self._other_header: Row | None = None  # set while the rows belong to another table, such as a summary
        self._last_row = 0
        self._misplaced_row: int | None = None  # one with figures, between the header and the first line
        self._rows_with_no_balance: list[int] = []  # the first two
        self._swapped_dates = SwappedDateDetector()

    def add_row(self, row: Row) -> None:
        if "\n" in "".join(row.cells):
            self._refuse_line_in_a_cell(row)
        if self._parse_wrapped(row):
            return
        self._finish_line()
        if self._other_header and self._is_of_other_table(row, self._other_header):
            self._summary.read_figures(row)
        elif day := self._day_of(row):
            self._parse_dated(self._realigned(row), day)
        else:
            self._parse_undated(row)

    def finish(self, notes: list[str]) -> Statement:
        self._finish_line()
        self._swapped_dates.check()
        if self._layout.money.balance and self._rows_with_no_balance == [self._last_row]:
            raise BadFile("The last line has no balance. The file may be cut short.", self._last_row)
        return self._builder.finish(notes)

    def _day_of(self, row: Row) -> date | None:
        cell = row.cell(self._layout.date)
        try:
            return read_date(cell, self._order)
        except BadValue:
            if is_date(cell) and any(self._figures(row)):
                raise
            return None

    def _parse_dated(self, row: Row, day: date) -> None:
        narration = row.cell(self._layout.narration)
        item = item_named(narration) if len(narration) < _MAX_LABEL_LENGTH else None
        if item and item not in _SIDES and not (item is SummaryItem.TOTALS and self._continues(row)):
            self._parse_summary(row, item)
            return
        paise, balance_paise = self._layout.money.read(row)
        if paise:
            self._start_line(row, day, paise, balance_paise)
        elif paise is None and not _ABOUT_THE_BALANCE.search(narration):
            raise BadFile(
                "The line has no amount. The file may be cut short, or a quote left open.", row.number
            )
        elif balance_paise is not None:
            self._builder.add_balance(row.number, balance_paise)
        else:
            self._refuse_if_line(row)
            self._summary.read_figures(row)

    def _parse_undated(self, row: Row) -> None:
        layout = self._layout
        items = [item for cell in row.cells if (item := item_named(cell))]
        lacks_only_its_date = row.cell(layout.narration) and not row.cell(layout.date)
        if is_labels(row):
            self._parse_labels(row)
        elif self._last_day and lacks_only_its_date and set(items) <= set(_SIDES) and self._continues(row):
            # Some banks print the date on the first line of each day only.
            paise, balance_paise = layout.money.read(row)
            self._start_line(row, self._last_day, paise or 0, balance_paise)
        elif len(items) == 1:
            self._parse_summary(row, items[0])
        else:
            if not items:
                self._refuse_if_line(row)
            self._summary.read_figures(row)

    def _parse_labels(self, row: Row) -> None:
        header = self._layout.header
        is_repeated = header and [*filter(None, row.cells)] == [*filter(None, header.cells)]
        if is_repeated or is_statement_header(row.cells):
            self._other_header = None
        else:
            self._other_header = row
            self._summary.read_figures(row)

    def _parse_summary(self, row: Row, item: SummaryItem) -> None:
        """A labelled row whose figures may stand in the table's own columns."""
        money = self._layout.money
        balance_paise = None
        with suppress(BadValue):
            balance_paise = money.balance.read(row, money.decimal_mark) if money.balance else None
        if item is SummaryItem.TOTALS:
            if len(money.amounts) == 2:
                for total, figure in zip(_SIDES, money.amounts, strict=True):
                    with suppress(BadValue):
                        if (paise := figure.read(row, money.decimal_mark)) is not None:
                            self._summary.record(total, PrintedAmount(row.number, paise))
        elif balance_paise is not None and item is SummaryItem.CARRIED:
            self._builder.add_balance(row.number, balance_paise)
        elif balance_paise is not None and item in (SummaryItem.OPENING, SummaryItem.CLOSING):
            self._summary.record(item, PrintedAmount(row.number, balance_paise))
        elif item in _SIDES and self._figures(row) == (True, True):
            self._refuse_if_line(row)  # "Debit" or "Credit" was the line's side, not a total's label.
        else:
            self._summary.read_figures(row)

    def _parse_wrapped(self, row: Row) -> bool:
        line, layout = self._pending, self._layout
        if line is None or row.cell(layout.date) or row.number != line.row.number + len(line.narration):
            return False
        text = row.cell(layout.narration)
        filled = {column for column, cell in enumerate(row.cells) if cell.strip()}
        if not filled <= {layout.narration, layout.reference} or _PAGE_FOOTER.match(text) or item_named(text):
            return False
        if len(line.narration) > _MAX_WRAPPED_ROWS:
            return False
        self._refuse_if_line(row)
        line.narration.append(text)
        return True

    def _start_line(self, row: Row, day: date, paise: int, balance_paise: int | None) -> None:
        if self._misplaced_row is not None:
            raise BadFile(_MISPLACED, self._misplaced_row)
        require_rupees_in_columns(row, self._currency_columns)
        self._pending = _PendingLine(row, day, paise, balance_paise, [row.cell(self._layout.narration)])
        self._last_day, self._last_row, self._other_header = day, row.number, None
        if balance_paise is None and len(self._rows_with_no_balance) < 2:
            self._rows_with_no_balance.append(row.number)

    def _finish_line(self) -> None:
        if (line := self._pending) is None:
            return
        self._pending = None
        row, day, paise, balance_paise, narration_rows = line
        narration = unwrap("\n".join(narration_rows).split("\n"))
        reference = _reference(row.cell(self._layout.reference))
        own_utr = _reference(row.cell(self._layout.utr))
        utr = find_utr(narration, reference, is_credit=paise > 0)
        utr = utr or (find_utr(f"UTR {own_utr}") if own_utr else None)
        self._swapped_dates.add(row.number, row.cell(self._layout.date), day)
        direction, reference = direction_of(paise), reference or own_utr
        self._builder.add_line(
            BankStatementLine(
                row.number, day, direction, abs(paise), utr, balance_paise, narration, reference
            )
        )

    def _realigned(self, row: Row) -> Row:
        """A comma in an unquoted narration pushes the cells after it to the right."""
        layout, column = self._layout, self._layout.narration
        extra = len(row.cells) - len(layout.header.cells) if layout.header else 0
        has_overflow = extra > 2 and layout.money.is_on(row)
        if has_overflow and sum(bool(ENDS_IN_PAISE.search(cell)) for cell in row.cells[-extra:]) > 1:
            raise BadFile("Two lines seem to have run together.", row.number)
        if extra <= 0 or column is None or column < layout.date or self._continues(row):
            return row
        whole = [each for each in (row, *rejoin_narration(row, column, extra)) if layout.money.is_on(each)]
        return next(filter(self._continues, whole), whole[0] if whole else row)

    def _continues(self, row: Row) -> bool:
        """Whether the row's figures follow from the lines so far, as a line's would."""
        with suppress(BadValue):
            paise, balance_paise = self._layout.money.read(row)
            if paise:
                return self._builder.continues(paise, balance_paise)
        return False

    def _is_of_other_table(self, row: Row, header: Row) -> bool:
        if self._continues(row) or is_labels(row):
            return False
        has_its_own_dates = suggest_role(header.cell(self._layout.date)) in DATE_ROLES
        has_its_own_money = any(suggest_role(label) in MONEY_ROLES for label in header.cells)
        if is_date(row.cell(self._layout.date)) and self._layout.money.is_on(row):
            return has_its_own_dates and has_its_own_money and self._layout.money.balance is not None
        self._refuse_line_in_a_cell(row)
        return True

    def _figures(self, row: Row) -> tuple[bool, bool]:
        """Whether the row has an amount, and a balance, where a line has them."""
        money = self._layout.money
        has_amount = any(is_amount(row.cell(figure.column)) for figure in money.amounts)
        return has_amount, is_amount(row.cell(money.balance.column)) if money.balance else False

    def _refuse_if_line(self, row: Row) -> None:
        """A damaged line in the middle would break the balances, but one at either end would just be lost."""
        self._refuse_line_in_a_cell(row)
        layout = self._layout
        has_amount, has_balance = self._figures(row)
        date_cell = row.cell(layout.date)
        figures = [paise for cell in row.cells[:_MAX_CELLS_SEARCHED] if (paise := self._paise_in(cell))]
        if any(map(_TOTAL.match, row.cells)) and not any(map(is_date, row.cells)):
            return
        if has_amount and (has_balance or layout.money.balance is None):
            if not is_blank_cell(date_cell) or row.cell(layout.narration):
                raise BadValue(date_cell, "is not a date, though the row has the figures of a line.")
        elif len(figures) > 1:
            follows = any(
                self._builder.continues(a * sign, b) for a, b in permutations(figures, 2) for sign in (1, -1)
            )
            if follows or any(map(is_date, row.cells)):
                raise BadFile(_MISPLACED, row.number)
            if self._last_day is None:
                self._misplaced_row = row.number

    def _paise_in(self, cell: str) -> int | None:
        with suppress(BadValue):
            return read_paise(cell, self._layout.money.decimal_mark)
        return None

    def _refuse_line_in_a_cell(self, row: Row) -> None:
        if any(_LINE_IN_A_CELL.search(cell) for cell in row.cells):
            cause = "One cell holds a whole line. Look for a quote left open, or a change of separator."
            raise BadFile(cause, row.number)


def _reference(cell: str) -> str | None:
    """A reference that Excel has truncated is dropped. The line is still valid, and its narration is intact."""
    try:
        reference = read_id(" ".join(cell.split())) if cell else None
    except BadValue:
        return None
    return reference if reference and reference.strip("0") else None
