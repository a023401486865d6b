"""A bank statement, laid out as Axis Bank's CSV for a current account."""

from collections.abc import Iterator, Sequence
from datetime import date
from itertools import accumulate

from ekbaar.core.clock import day_of
from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.bank import BankLine
from ekbaar.sandbox.sheets import Row

_HEADER = "Tran Date,Value Date,CHQNO,Transaction Particulars,Amount(INR),DR|CR,Balance(INR),Branch Name"


def statement(account_number: str, lines: Sequence[BankLine], first: date, last: date) -> Iterator[Row]:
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
