"""Collects a statement's lines as they are parsed, then decides their order and checks the printed totals."""

from contextlib import suppress
from datetime import date

from ekbaar.backoffice.recon.statements.balance_checks import RunningBalance, check_balance, check_total
from ekbaar.backoffice.recon.statements.model import BankStatementLine, Statement
from ekbaar.backoffice.recon.statements.periods import Period, extend_period, stated_period
from ekbaar.backoffice.recon.statements.spool import Spool
from ekbaar.backoffice.recon.statements.summary import Summary, SummaryItem
from ekbaar.infra.files.dates import DateOrder, read_date
from ekbaar.infra.files.errors import BadFile, BadValue


class StatementBuilder:
    def __init__(self, summary: Summary, date_order: DateOrder) -> None:
        self._summary = summary
        self._date_order = date_order
        self._spool = Spool()
        self._candidates = (RunningBalance(is_newest_first=False), RunningBalance(is_newest_first=True))
        self._paise = {"debit": 0, "credit": 0}
        self._counts = {"debit": 0, "credit": 0}
        self._top: BankStatementLine | None = None
        self._bottom: BankStatementLine | None = None
        self._earliest, self._latest = (date.max, 0), (date.min, 0)
        self._openings = summary.amounts[SummaryItem.OPENING]
        self._closings = summary.amounts[SummaryItem.CLOSING]

    def add_line(self, line: BankStatementLine) -> None:
        self._add(line.row, line.signed_paise, line.balance_paise)
        self._spool.add(line)
        self._paise[line.direction] += line.amount_paise
        self._counts[line.direction] += 1
        if line.date < self._earliest[0]:
            self._earliest = line.date, line.row
        if line.date > self._latest[0]:
            self._latest = line.date, line.row
        self._top, self._bottom = self._top or line, line

    def add_balance(self, row: int, balance_paise: int) -> None:
        self._add(row, 0, balance_paise)

    def continues(self, paise: int, balance_paise: int | None) -> bool:
        return any(candidate.continues(paise, balance_paise) for candidate in self._candidates)

    def finish(self, notes: list[str]) -> Statement:
        period = stated_period(self._summary, self._date_order)
        self._add_dated_openings(period)
        candidates = self._orders_left()
        candidate = candidates[0]
        opening, closing = self._ends(candidate)
        for item, direction in (SummaryItem.DEBITS, "debit"), (SummaryItem.CREDITS, "credit"):
            check_total(item, self._summary.amounts[item], self._paise[direction], self._counts[direction])

        is_proved = bool(self._openings and self._closings) or not candidate.lines
        if candidate.ends and candidate.unchecked_lines <= 1:
            # With no opening balance printed, nothing comes before the oldest line to check it by.
            is_proved = is_proved or bool(candidate.checks or self._openings)
        if len(candidates) > 1 and candidate.ends != candidates[1].ends:
            is_proved = False
            notes.append("The lines add up in either order, and were taken to be oldest first.")
        if candidate.lines:
            period = extend_period(period, self._earliest, self._latest)
        self._spool.is_newest_first = candidate.is_newest_first
        return Statement(
            account_number=self._summary.account_number or self._summary.account_id,
            first_day=period[0] if period else None,
            last_day=period[1] if period else None,
            opening_paise=opening,
            closing_paise=closing,
            is_proved=is_proved,
            lines=self._spool,
            line_count=candidate.lines,
            notes=tuple(notes),
        )

    def _add(self, row: int, paise: int, balance_paise: int | None) -> None:
        forward, backward = self._candidates
        forward.add(row, paise, balance_paise)
        backward.add(row, paise, balance_paise)
        if forward.error and backward.error:
            raise self._error()

    def _dated_orders(self) -> list[RunningBalance]:
        """The row orders that the dates allow."""
        if self._top is None or self._bottom is None or self._top.date == self._bottom.date:
            return list(self._candidates)
        return [self._candidates[self._top.date > self._bottom.date]]

    def _error(self) -> BadFile:
        """The error from the row order that passed more checks."""
        allowed = self._dated_orders()
        candidate = max(self._candidates, key=lambda each: (each.checks, each in allowed))
        return candidate.error or BadFile("The balances run in one order and the dates in the other.")

    def _orders_left(self) -> list[RunningBalance]:
        """The order of the rows must suit the balances and the dates. Printed balances break a tie."""
        candidates = [candidate for candidate in self._dated_orders() if not candidate.error]
        if not candidates:
            raise self._error()
        agreeing = []
        for candidate in candidates:
            with suppress(BadFile):
                self._ends(candidate)
                agreeing.append(candidate)
        return agreeing or candidates

    def _ends(self, candidate: RunningBalance) -> tuple[int | None, int | None]:
        openings, closings = self._openings, self._closings
        moved_paise = self._paise["credit"] - self._paise["debit"]
        if candidate.ends:
            opening, closing = candidate.ends
        elif openings:
            opening = openings[-1 if candidate.is_newest_first else 0].paise
            closing = opening + moved_paise
        elif closings:
            closing = closings[0 if candidate.is_newest_first else -1].paise
            opening = closing - moved_paise
        else:
            return None, None
        check_balance(SummaryItem.OPENING, openings, opening)
        check_balance(SummaryItem.CLOSING, closings, closing)
        return opening, closing

    def _add_dated_openings(self, period: Period | None) -> None:
        """`Balance on` the first day is the opening balance, unless that day is the last too."""
        if period and (period[0] < period[1] or self._top is None):
            for printed in self._summary.amounts[SummaryItem.BALANCE_ON]:
                with suppress(BadValue):
                    if read_date(printed.day or "", self._date_order) == period[0]:
                        self._openings.append(printed)
