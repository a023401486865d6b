"""A parsed bank statement, independent of its bank and file format."""

from collections.abc import Iterable
from datetime import date
from typing import Literal

from msgspec import Struct

Direction = Literal["credit", "debit"]


class BankStatementLine(Struct, frozen=True, gc=False):
    row: int  # in the file, from 1; in camt.053, the entry's position
    date: date  # of posting, if the file also has a value date
    direction: Direction
    amount_paise: int  # above zero
    utr: str | None  # in capitals. A return carries that of the payment returned.
    balance_paise: int | None  # after this line; negative if overdrawn
    narration: str
    reference: str | None  # the cheque or reference column, which is often the bank's own number

    @property
    def signed_paise(self) -> int:
        return self.amount_paise if self.direction == "credit" else -self.amount_paise


def direction_of(paise: int) -> Direction:
    return "credit" if paise > 0 else "debit"


class Statement(Struct, frozen=True, kw_only=True):
    account_number: str | None  # as the file shows it, perhaps masked
    # The period that the file says it covers, or else that of its lines.
    first_day: date | None
    last_day: date | None
    opens_on: date | None = None  # The day of the opening balance, if a line is dated back before it.
    opening_paise: int | None
    closing_paise: int | None
    # False if the file has too few balances to check its lines by. One that fails a check is refused.
    is_proved: bool
    lines: Iterable[BankStatementLine]  # oldest first; can be iterated repeatedly
    line_count: int = 0
    notes: tuple[str, ...] = ()  # assumptions, to show to whoever uploaded the file
