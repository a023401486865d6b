"""A statement's lines as they are read, and the verdict on them once all are in."""

from contextlib import suppress
from datetime import date

from ekbaar.backoffice.recon.statements.balance_checks import Chain, check_balance, check_total
from ekbaar.backoffice.recon.statements.model import Statement, StatementLine
from ekbaar.backoffice.recon.statements.periods import Period, covering, stated_period
from ekbaar.backoffice.recon.statements.spool import Spool
from ekbaar.backoffice.recon.statements.summary import Claim, Fact, Printed
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.values import DateOrder, read_date


class Tally:
    def __init__(self, printed: Printed, date_order: DateOrder) -> None:
        self._printed = printed
        self._date_order = date_order
        self._spool = Spool()
        self._chains = (Chain(is_newest_first=False), Chain(is_newest_first=True))
        self._paise = {"debit": 0, "credit": 0}
        self._counts = {"debit": 0, "credit": 0}
        self._top: StatementLine | None = None
        self._bottom: StatementLine | None = None
        self._earliest, self._latest = (date.max, 0), (date.min, 0)

    def add_line(self, line: StatementLine) -> None:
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
        return any(chain.continues(paise, balance_paise) for chain in self._chains)

    def close(self, notes: list[str]) -> Statement:
        period = stated_period(self._printed, self._date_order)
        openings, closings = self._printed_balances(period)
        chains = self._orders_left(openings, closings)
        chain = chains[0]
        opening, closing = self._ends(chain, openings, closings)
        for fact, direction in (Fact.DEBITS, "debit"), (Fact.CREDITS, "credit"):
            check_total(fact, self._printed.claims[fact], self._paise[direction], self._counts[direction])

        if chain.ends is None:
            is_proved = bool(openings and closings) or not chain.lines
        else:
            # With no opening balance printed, nothing comes before the oldest line to check it by.
            is_proved = (
                bool(openings and closings)
                or not chain.lines
                or (chain.unchecked_lines <= 1 and bool(chain.checks or openings))
            )
        if len(chains) > 1 and chain.ends != chains[1].ends:
            is_proved = False
            notes.append("The lines add up in either order, and were taken to be oldest first.")
        if chain.lines:
            period = covering(period, self._earliest, self._latest)
        self._spool.is_newest_first = chain.is_newest_first
        return Statement(
            account_number=self._printed.account_number or self._printed.account_id,
            first_day=period[0] if period else None,
            last_day=period[1] if period else None,
            opening_paise=opening,
            closing_paise=closing,
            is_proved=is_proved,
            lines=self._spool,
            line_count=chain.lines,
            notes=tuple(notes),
        )

    def _add(self, row: int, paise: int, balance_paise: int | None) -> None:
        forward, backward = self._chains
        forward.add(row, paise, balance_paise)
        backward.add(row, paise, balance_paise)
        if forward.fault and backward.fault:
            raise self._fault()

    def _dated_orders(self) -> list[Chain]:
        """The chains whose order the dates allow."""
        if self._top is None or self._bottom is None or self._top.date == self._bottom.date:
            return list(self._chains)
        return [self._chains[self._top.date > self._bottom.date]]

    def _fault(self) -> BadFile:
        """That of the order which held for longer."""
        allowed = self._dated_orders()
        chain = max(self._chains, key=lambda each: (each.checks, each in allowed))
        return chain.fault or BadFile("The balances run in one order and the dates in the other.")

    def _orders_left(self, openings: list[Claim], closings: list[Claim]) -> list[Chain]:
        """The order of the rows must suit the balances and the dates. What is printed can break a tie."""
        chains = [chain for chain in self._dated_orders() if not chain.fault]
        if not chains:
            raise self._fault()
        agreeing = []
        for chain in chains:
            with suppress(BadFile):
                self._ends(chain, openings, closings)
                agreeing.append(chain)
        return agreeing or chains

    def _ends(
        self, chain: Chain, openings: list[Claim], closings: list[Claim]
    ) -> tuple[int | None, int | None]:
        moved_paise = self._paise["credit"] - self._paise["debit"]
        if chain.ends:
            opening, closing = chain.ends
        elif openings:
            opening = openings[-1 if chain.is_newest_first else 0].paise
            closing = opening + moved_paise
        elif closings:
            closing = closings[0 if chain.is_newest_first else -1].paise
            opening = closing - moved_paise
        else:
            return None, None
        check_balance(Fact.OPENING, openings, opening)
        check_balance(Fact.CLOSING, closings, closing)
        return opening, closing

    def _printed_balances(self, period: Period | None) -> tuple[list[Claim], list[Claim]]:
        """`Balance on` the first day is the opening balance, unless that day is the last too."""
        claims = self._printed.claims
        openings = list(claims[Fact.OPENING])
        if period and (period[0] < period[1] or self._top is None):
            for claim in claims[Fact.BALANCE_ON]:
                with suppress(BadValue):
                    if read_date(claim.day or "", self._date_order) == period[0]:
                        openings.append(claim)
        return openings, claims[Fact.CLOSING]
