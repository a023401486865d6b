"""The rows under a statement's header. Each is a line, or is shown not to be one."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import permutations

from ekbaar.backoffice.recon.statements.builder import Tally
from ekbaar.backoffice.recon.statements.currencies import require_rupees_in
from ekbaar.backoffice.recon.statements.labels import hint, is_statement_header
from ekbaar.backoffice.recon.statements.layout import ENDS_IN_PAISE, Layout, rejoined
from ekbaar.backoffice.recon.statements.layout_detection import is_labels
from ekbaar.backoffice.recon.statements.mapping import DATE_ROLES, MONEY_ROLES
from ekbaar.backoffice.recon.statements.model import Direction, Statement, StatementLine
from ekbaar.backoffice.recon.statements.periods import MixedDates
from ekbaar.backoffice.recon.statements.summary import Claim, Fact, Printed, fact_named
from ekbaar.backoffice.recon.statements.utrs import find_utr, unwrap
from ekbaar.infra.files.dates import DATE_PATTERN
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.rows import Row
from ekbaar.infra.files.values import (
    DateOrder,
    is_amount,
    is_blank_cell,
    is_date,
    read_date,
    read_id,
    read_paise,
)

_MAX_WRAPPED_ROWS = 20
_MAX_STRAY_CELLS = 30
_MAX_LABEL_LENGTH = 60

_SIDES = (Fact.DEBITS, Fact.CREDITS)  # "Deposit" labels a total, but is a line's narration or side too
_FURNITURE = re.compile(r"\W*(page\b|continue|contd|end of|this is a|\W*$)", re.I)
_ABOUT_THE_BALANCE = re.compile(
    r"\bbal|\b[bc]/[fd]\b|forward|opening|closing|no (transaction|record)|^$", re.I
)
# Lines that have ended up inside one cell, by way of a stray quote or another separator.
_BURIED_LINE = re.compile(
    rf"^(?:\w*\W{{1,3}}){{0,2}}(?:{DATE_PATTERN}|20\d{{6}}\b)(?:[^,;|\t\n]*[,;|\t]){{3}}.*\d", re.I | re.M
)
_TOTAL = re.compile(r"\W*(grand )?totals?\b", re.I)
_MISPLACED = "The row looks like a line, or part of one, but its cells are not under their headings."


@dataclass(slots=True)
class _Open:
    """The latest line, whose narration may go on in the rows below."""

    row: Row
    day: date
    paise: int
    balance_paise: int | None
    narration: list[str]


class Body:
    def __init__(
        self, layout: Layout, order: DateOrder, printed: Printed, currency_columns: list[int]
    ) -> None:
        self._currency_columns = currency_columns
        self._layout = layout
        self._order = order
        self._printed = printed
        self._tally = Tally(printed, order)
        self._open: _Open | None = None
        self._last_day: date | None = None
        self._other_header: Row | None = None  # of a summary or some such table, while we are under one
        self._last_row = 0
        self._stray_row: int | None = None  # one with figures, between the header and the first line
        self._rows_with_no_balance: list[int] = []  # the first two
        self._mixed = MixedDates()

    def take(self, row: Row) -> None:
        if "\n" in "".join(row.cells):
            self._refuse_if_buried(row)
        if self._take_wrapped(row):
            return
        self._close_line()
        if self._other_header and self._is_of_other_table(row, self._other_header):
            self._printed.read_figures(row)
        elif day := self._day_of(row):
            self._take_dated(self._realigned(row), day)
        else:
            self._take_undated(row)

    def close(self, notes: list[str]) -> Statement:
        self._close_line()
        self._mixed.check()
        if self._layout.money.balance and self._rows_with_no_balance == [self._last_row]:
            raise BadFile("The last line has no balance. The file may be cut short.", self._last_row)
        return self._tally.close(notes)

    def _day_of(self, row: Row) -> date | None:
        cell = row.cell(self._layout.date)
        try:
            return read_date(cell, self._order)
        except BadValue:
            if is_date(cell) and any(self._figures(row)):
                raise
            return None

    def _take_dated(self, row: Row, day: date) -> None:
        narration = row.cell(self._layout.narration)
        fact = fact_named(narration) if len(narration) < _MAX_LABEL_LENGTH else None
        if fact and fact not in _SIDES and not (fact is Fact.TOTALS and self._continues(row)):
            self._take_summary(row, fact)
            return
        paise, balance_paise = self._layout.money.read(row)
        if paise:
            self._open_line(row, day, paise, balance_paise)
        elif paise is None and not _ABOUT_THE_BALANCE.search(narration):
            raise BadFile(
                "The line has no amount. The file may be cut short, or a quote left open.", row.number
            )
        elif balance_paise is not None:
            self._tally.add_balance(row.number, balance_paise)
        else:
            self._refuse_if_line(row)
            self._printed.read_figures(row)

    def _take_undated(self, row: Row) -> None:
        layout = self._layout
        facts = [fact for cell in row.cells if (fact := fact_named(cell))]
        lacks_only_its_date = row.cell(layout.narration) and not row.cell(layout.date)
        if is_labels(row):
            self._take_labels(row)
        elif self._last_day and lacks_only_its_date and set(facts) <= set(_SIDES) and self._continues(row):
            # Some banks print the date on the first line of each day only.
            paise, balance_paise = layout.money.read(row)
            self._open_line(row, self._last_day, paise or 0, balance_paise)
        elif len(facts) == 1:
            self._take_summary(row, facts[0])
        else:
            if not facts:
                self._refuse_if_line(row)
            self._printed.read_figures(row)

    def _take_labels(self, row: Row) -> None:
        header = self._layout.header
        if is_statement_header(row.cells) or (
            header and [*filter(None, row.cells)] == [*filter(None, header.cells)]
        ):
            self._other_header = None
        else:
            self._other_header = row
            self._printed.read_figures(row)

    def _take_summary(self, row: Row, fact: Fact) -> None:
        """A labelled row whose figures may stand in the table's own columns."""
        money = self._layout.money
        balance_paise = None
        with suppress(BadValue):
            balance_paise = money.balance.read(row, money.decimal_mark) if money.balance else None
        if fact is Fact.TOTALS:
            if len(money.amounts) == 2:
                for total, figure in zip(_SIDES, money.amounts, strict=True):
                    with suppress(BadValue):
                        if (paise := figure.read(row, money.decimal_mark)) is not None:
                            self._printed.claim(total, Claim(row.number, paise))
        elif balance_paise is not None and fact is Fact.CARRIED:
            self._tally.add_balance(row.number, balance_paise)
        elif balance_paise is not None and fact in (Fact.OPENING, Fact.CLOSING):
            self._printed.claim(fact, Claim(row.number, balance_paise))
        elif fact in _SIDES and self._figures(row) == (True, True):
            self._refuse_if_line(row)  # That was its side, and not a label.
        else:
            self._printed.read_figures(row)

    def _take_wrapped(self, row: Row) -> bool:
        line, layout = self._open, self._layout
        if line is None or row.cell(layout.date) or row.number != line.row.number + len(line.narration):
            return False
        text = row.cell(layout.narration)
        filled = {column for column, cell in enumerate(row.cells) if cell.strip()}
        if not filled <= {layout.narration, layout.reference} or _FURNITURE.match(text) or fact_named(text):
            return False
        if len(line.narration) > _MAX_WRAPPED_ROWS:
            return False
        self._refuse_if_line(row)
        line.narration.append(text)
        return True

    def _open_line(self, row: Row, day: date, paise: int, balance_paise: int | None) -> None:
        if self._stray_row is not None:
            raise BadFile(_MISPLACED, self._stray_row)
        require_rupees_in(row, self._currency_columns)
        self._open = _Open(row, day, paise, balance_paise, [row.cell(self._layout.narration)])
        self._last_day, self._last_row, self._other_header = day, row.number, None
        if balance_paise is None and len(self._rows_with_no_balance) < 2:
            self._rows_with_no_balance.append(row.number)

    def _close_line(self) -> None:
        if (line := self._open) is None:
            return
        self._open = None
        narration = unwrap("\n".join(line.narration).split("\n"))
        reference = _reference(line.row.cell(self._layout.reference))
        own_utr = _reference(line.row.cell(self._layout.utr))
        utr = find_utr(narration, reference, is_credit=line.paise > 0)
        utr = utr or (find_utr(f"UTR {own_utr}") if own_utr else None)
        self._mixed.see(line.row.number, line.row.cell(self._layout.date), line.day)
        direction: Direction = "credit" if line.paise > 0 else "debit"
        self._tally.add_line(
            StatementLine(
                line.row.number,
                line.day,
                direction,
                abs(line.paise),
                utr,
                line.balance_paise,
                narration,
                reference or own_utr,
            )
        )

    def _realigned(self, row: Row) -> Row:
        """A comma in an unquoted narration pushes the cells after it to the right."""
        layout, column = self._layout, self._layout.narration
        extra = len(row.cells) - len(layout.header.cells) if layout.header else 0
        if (
            extra > 2
            and layout.money.is_on(row)
            and sum(bool(ENDS_IN_PAISE.search(c)) for c in row.cells[-extra:]) > 1
        ):
            raise BadFile("Two lines seem to have run together.", row.number)
        if extra <= 0 or column is None or column < layout.date or self._continues(row):
            return row
        whole = [each for each in (row, *rejoined(row, column, extra)) if layout.money.is_on(each)]
        return next(filter(self._continues, whole), whole[0] if whole else row)

    def _continues(self, row: Row) -> bool:
        """Whether the row's figures follow from the lines so far, as a line's would."""
        with suppress(BadValue):
            paise, balance_paise = self._layout.money.read(row)
            if paise:
                return self._tally.continues(paise, balance_paise)
        return False

    def _is_of_other_table(self, row: Row, header: Row) -> bool:
        if self._continues(row) or is_labels(row):
            return False
        has_its_own_dates = hint(header.cell(self._layout.date)) in DATE_ROLES
        has_its_own_money = any(hint(label) in MONEY_ROLES for label in header.cells)
        if is_date(row.cell(self._layout.date)) and self._layout.money.is_on(row):
            return has_its_own_dates and has_its_own_money and self._layout.money.balance is not None
        self._refuse_if_buried(row)
        return True

    def _figures(self, row: Row) -> tuple[bool, bool]:
        """Whether the row has an amount, and a balance, where a line has them."""
        money = self._layout.money
        has_amount = any(is_amount(row.cell(figure.column)) for figure in money.amounts)
        return has_amount, is_amount(row.cell(money.balance.column)) if money.balance else False

    def _refuse_if_line(self, row: Row) -> None:
        """A damaged line in the middle would break the balances, but one at either end would just be lost."""
        self._refuse_if_buried(row)
        layout = self._layout
        has_amount, has_balance = self._figures(row)
        date_cell = row.cell(layout.date)
        figures = [paise for cell in row.cells[:_MAX_STRAY_CELLS] if (paise := self._paise_in(cell))]
        if any(map(_TOTAL.match, row.cells)) and not any(map(is_date, row.cells)):
            return
        if has_amount and (has_balance or layout.money.balance is None):
            if not is_blank_cell(date_cell) or row.cell(layout.narration):
                raise BadValue(date_cell, "is not a date, though the row has the figures of a line.")
        elif len(figures) > 1:
            follows = any(
                self._tally.continues(a * sign, b) for a, b in permutations(figures, 2) for sign in (1, -1)
            )
            if follows or any(map(is_date, row.cells)):
                raise BadFile(_MISPLACED, row.number)
            if self._last_day is None:
                self._stray_row = row.number

    def _paise_in(self, cell: str) -> int | None:
        with suppress(BadValue):
            return read_paise(cell, self._layout.money.decimal_mark)
        return None

    def _refuse_if_buried(self, row: Row) -> None:
        if any(_BURIED_LINE.search(cell) for cell in row.cells):
            cause = "One cell holds a whole line. Look for a quote left open, or a change of separator."
            raise BadFile(cause, row.number)


def _reference(cell: str) -> str | None:
    """One that Excel has damaged is dropped: the line is still good, and its narration is whole."""
    try:
        reference = read_id(" ".join(cell.split())) if cell else None
    except BadValue:
        return None
    return reference if reference and reference.strip("0") else None
