"""The merchant's own bank accounts."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from ekbaar.sandbox.store import Store

AccountName = Literal["main", "cashfree", "lite"]

SAMPLE_BANK_ACCOUNTS: dict[str, str] = {"main": "926020000000101", "cashfree": "926020000000202"}
# A second RazorpayX account, which is of use only for penny drops beside a current account.
ACCOUNT_NUMBERS = {**SAMPLE_BANK_ACCOUNTS, "lite": "926020000000303"}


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

    def lines(self, account: AccountName) -> list[BankLine]:
        return [line for line in self._lines.values() if line.account == account]
