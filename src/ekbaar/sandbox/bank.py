"""The merchant's own bank accounts, and their statements."""

from collections.abc import Iterator
from datetime import date, datetime
from itertools import accumulate
from typing import Literal

from msgspec import Struct

from ekbaar.core.clock import day_of
from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.sheets import Row
from ekbaar.sandbox.store import Store

AccountName = Literal["main", "cashfree", "lite"]

SAMPLE_BANK_ACCOUNTS: dict[str, str] = {"main": "926020000000101", "cashfree": "926020000000202"}
# A second RazorpayX account, which is of use only for penny drops beside a current account.
ACCOUNT_NUMBERS = {**SAMPLE_BANK_ACCOUNTS, "lite": "926020000000303"}
_HEADER = "Tran Date,Value Date,CHQNO,Transaction Particulars,Amount(INR),DR|CR,Balance(INR),Branch Name"


class BankLine(Struct, frozen=True, array_like=True, gc=False):
    account: AccountName
    at: datetime
    paise: int  # negative for a debit
    narration: str


class Bank:
    """Append-only and in time order, so a statement that has been downloaded stays true."""

    def __init__(self, store: Store) -> None:
        self._lines = store.table("bank.lines", BankLine)

    def post(self, account: AccountName, at: datetime, paise: int, narration: str) -> None:
        if paise:
            self._lines.put(str(len(self._lines)), BankLine(account, at, paise, narration))

    def statement(self, account: AccountName, only_day: date | None, today: date) -> Iterator[Row]:
        """In the layout of Axis Bank's CSV for a current account."""
        lines = [line for line in self._lines.values() if line.account == account]
        first = only_day or (day_of(lines[0].at) if lines else today)
        return _rows(ACCOUNT_NUMBERS[account], lines, first, only_day or today)


def _rows(account_number: str, lines: list[BankLine], first: date, last: date) -> Iterator[Row]:
    """`lines` is all that the account has ever had, since each balance rests on every line before it."""
    yield ["Name :- SANDBOX BAZAAR PRIVATE LIMITED"]
    yield ["Joint Holder :- -"]
    yield ["Currency :- INR"]
    yield ["IFSC Code :- UTIB0009998"]
    yield []
    period = f"(From : {first:%d-%m-%Y} To : {last:%d-%m-%Y})"
    yield [f"Statement of Account No - {account_number} for the period {period}"]
    yield []
    yield _HEADER.split(",")
    for line, balance_paise in zip(lines, accumulate(line.paise for line in lines), strict=True):
        if first <= (day := day_of(line.at)) <= last:
            shown_day, side = f"{day:%d-%m-%Y}", "CR" if line.paise > 0 else "DR"
            amount, balance = rupees_from_paise(abs(line.paise)), rupees_from_paise(balance_paise)
            yield [shown_day, shown_day, "-", line.narration, amount, side, balance, "SAMPLE NAGAR"]
    yield []
    yield ["Unless a discrepancy is reported at once, this statement is taken as correct."]
