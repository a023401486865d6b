"""What a stored sheet holds, for its checker: its totals, its balances and its largest sellers."""

import heapq
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from ekbaar.backoffice.opening_balances.sheet import BalanceRow, SellerRow
from ekbaar.core.fields import mask_identifier, normalize_identifier
from ekbaar.infra.db.rows import Table
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Line, credit

# More than anybody reads on a screen. The sheet has the rest.
SELLERS_KEPT = 1000


class Totals(Struct):
    sellers: int = 0
    accounts: int = 0
    paused: int = 0
    owed_paise: int = 0
    owing_paise: int = 0
    paused_paise: int = 0  # of what is owed
    no_account_paise: int = 0  # of what is owed and not paused
    sales_paise: int = 0
    tds_paise: int = 0

    @property
    def ready_paise(self) -> int:
        return self.owed_paise - self.paused_paise - self.no_account_paise

    def add(self, row: SellerRow) -> None:
        owed_paise = max(row.owed_paise, 0)
        self.sellers += 1
        self.accounts += row.bank_account is not None
        self.owed_paise += owed_paise
        self.owing_paise += owed_paise - row.owed_paise
        self.sales_paise += row.sales_paise
        self.tds_paise += row.tds_paise
        if row.pause_reason:
            self.paused += 1
            self.paused_paise += owed_paise
        elif row.bank_account is None:
            self.no_account_paise += owed_paise


class SellerPreview(Struct, frozen=True):
    row: int
    id: str
    name: str
    owed_paise: int
    masked_account: str | None  # with its IFSC
    pause_reason: str | None


class SheetPreview(Struct, frozen=True):
    id: str  # the source file's
    totals: Totals
    balances: list[Line]
    sellers: list[SellerPreview]  # the largest balances first, whichever way they are owed


PREVIEWS = Table("opening_previews", SheetPreview)


def preview_of(file_id: str, rows: Iterable[SellerRow | BalanceRow]) -> SheetPreview:
    totals, debits = Totals(), Counter[str]()

    def sellers() -> Iterable[SellerRow]:
        for row in rows:
            if isinstance(row, SellerRow):
                totals.add(row)
                debits["seller_payable"] -= row.owed_paise
                yield row
            elif row.account != accounts.MAIN_BOOKS:
                debits[row.account] += row.debit_paise

    largest = heapq.nlargest(SELLERS_KEPT, sellers(), key=lambda row: abs(row.owed_paise))
    lines = [*(Line(*each) for each in sorted(debits.items())), credit(accounts.MAIN_BOOKS, debits.total())]
    balances = [line for line in lines if line.amount_paise]
    return SheetPreview(file_id, totals, balances, list(map(_seller_preview, largest)))


def _seller_preview(row: SellerRow) -> SellerPreview:
    masked = None
    if account := row.bank_account:
        number, ifsc = normalize_identifier(account.account_number), normalize_identifier(account.ifsc)
        masked = f"{mask_identifier(number)}, {ifsc}"
    return SellerPreview(row.row, row.seller_id, row.request.name, row.owed_paise, masked, row.pause_reason)
