"""Checking a statement: each balance must be the previous one, plus the credits and less the debits."""

from collections.abc import Sequence
from dataclasses import dataclass

from ekbaar.backoffice.recon.statements.summary import PrintedAmount, SummaryItem
from ekbaar.core.money import format_paise
from ekbaar.infra.files.errors import BadFile


@dataclass(slots=True)
class RunningBalance:
    """The running balance down a file, assuming one order of its rows.

    A row's balance, less all movement up to that row, is the balance at the top of the file, and must come out
    the same on every row. So one pass checks a file in either order, in constant memory.
    """

    is_newest_first: bool
    top_paise: int | None = None
    moved_paise: int = 0  # from the top of the file down to here
    lines: int = 0
    checks: int = 0  # balances that followed from another across at least one line
    error: BadFile | None = None
    _lines_at_first_balance: int = 0
    _lines_at_last_balance: int = 0

    def add(self, row: int, paise: int, balance_paise: int | None) -> None:
        """`paise` is negative for a debit, and 0 on a row that only shows the balance."""
        if self.error:
            return
        if not self.is_newest_first:
            self.moved_paise += paise
            self.lines += bool(paise)
        if balance_paise is not None:
            self._check(row, balance_paise)
        if self.is_newest_first:
            self.moved_paise -= paise
            self.lines += bool(paise)

    def continues(self, paise: int, balance_paise: int | None) -> bool:
        if self.error or self.top_paise is None:
            return False
        return self.top_paise + self.moved_paise + (0 if self.is_newest_first else paise) == balance_paise

    @property
    def ends(self) -> tuple[int, int] | None:
        """The opening and closing balances."""
        if self.top_paise is None:
            return None
        bottom_paise = self.top_paise + self.moved_paise
        return (bottom_paise, self.top_paise) if self.is_newest_first else (self.top_paise, bottom_paise)

    @property
    def unchecked_lines(self) -> int:
        """Lines before the first printed balance or after the last."""
        return self.lines - (self._lines_at_last_balance - self._lines_at_first_balance)

    def _check(self, row: int, balance_paise: int) -> None:
        if self.top_paise is None:
            self.top_paise = balance_paise - self.moved_paise
            self._lines_at_first_balance = self.lines
        elif (expected_paise := self.top_paise + self.moved_paise) != balance_paise:
            self.error = BadFile(
                f"The balance is {format_paise(balance_paise)}, but the lines up to here make it"
                f" {format_paise(expected_paise)}. A line is missing, repeated, changed or out of order.",
                row,
            )
        elif self.lines > self._lines_at_last_balance:
            self.checks += 1
        self._lines_at_last_balance = self.lines


def check_balance(item: SummaryItem, amounts: Sequence[PrintedAmount], paise: int) -> None:
    """Each page may print its own, so one that agrees is enough. An overdraft may be printed with no sign."""
    if amounts and not any(printed.paise == paise or printed.paise == -paise > 0 for printed in amounts):
        raise _mismatch(item, amounts[0] if item is SummaryItem.OPENING else amounts[-1], paise)


def check_total(item: SummaryItem, amounts: Sequence[PrintedAmount], paise: int, line_count: int) -> None:
    """A total may be printed for the whole statement, or for each page. `Debits: 3` is a count, not a sum."""
    figures = [abs(printed.paise) for printed in amounts]
    if amounts and paise not in (*figures, sum(figures)) and set(figures) != {100 * line_count}:
        raise _mismatch(item, amounts[-1], paise)


def _mismatch(item: SummaryItem, printed: PrintedAmount, paise: int) -> BadFile:
    return BadFile(
        f"The {item} is printed as {format_paise(printed.paise)}, but the lines make it {format_paise(paise)}."
        " A line is missing or changed.",
        printed.row,
    )
