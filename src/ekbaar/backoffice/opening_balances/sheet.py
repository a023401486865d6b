"""The spreadsheet: a table of sellers and a table of balances, on two sheets or one below the other."""

from collections.abc import Collection, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ekbaar.backoffice.spreadsheets import seller_columns as columns
from ekbaar.backoffice.spreadsheets.cells import (
    BadRows,
    Cells,
    Layout,
    read_amount,
    read_cells,
    read_text,
    read_total,
)
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.core.fields import Note, Request
from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.headers import normalize_label
from ekbaar.ledger.accounts import Nature, nature_of
from ekbaar.payouts.bank_accounts import BankAccountRequest
from ekbaar.sellers.records import SellerRequest, parse_identity

SELLER_COLUMNS = {
    **columns.DETAIL_COLUMNS,
    "balance": "Balance",
    "sales": "Sales this year",
    "returns": "Returns this year",
    "tds": "TDS this year",
    **columns.TAX_COLUMNS,
    "pause_reason": "Paused because",
    "notes": "Notes",
    **columns.TERMS_COLUMNS,
    **columns.INVOICE_COLUMNS,
}
BALANCE_COLUMNS = {"account": "Ledger account", "balance": "Balance", "notes": "Notes"}

_SELLERS, _BALANCES = Layout(SELLER_COLUMNS, 3), Layout(BALANCE_COLUMNS, 2)


class _Pause(Request):
    pause_reason: Note | None = None


@dataclass(frozen=True, slots=True)
class SellerRow:
    row: int
    seller_id: str
    request: SellerRequest
    bank_account: BankAccountRequest | None
    owed_paise: int  # negative if the seller owes us
    sales_paise: int
    returns_paise: int
    tds_paise: int
    pause_reason: str | None


@dataclass(frozen=True, slots=True)
class BalanceRow:
    row: int
    account: str
    debit_paise: int


def read_sheet(path: Path, accounts: Collection[str]) -> Generator[SellerRow | BalanceRow, None, None]:
    """Ends in a `BadFile` that names every row that is wrong. `accounts` are those that may be given a balance."""
    bad, seen, is_blank = BadRows(), dict[str, int](), True
    with closing(read_cells(path, [_SELLERS, _BALANCES], bad)) as rows:
        for cells in rows:
            record = None
            with bad.collecting(cells):
                record = _parse_seller(cells) if cells.layout is _SELLERS else _parse_balance(cells, accounts)
            if record is None:
                continue
            name = (
                f"seller {record.seller_id}" if isinstance(record, SellerRow) else f"account {record.account}"
            )
            if (first := seen.setdefault(name, record.row)) != record.row:
                bad.add(record.row, f"The {name} is also on row {first}.")
                continue
            is_blank = is_blank and isinstance(record, BalanceRow) and not record.debit_paise
            yield record
    bad.refuse()
    if is_blank:
        raise BadFile("The file has no sellers and no balances. Fill in `ekbaar move-in --template`.")


def _parse_seller(cells: Cells) -> SellerRow:
    seller_id, request = (
        columns.read_seller_id(cells),
        build_request(SellerRequest, **columns.read_details(cells)),
    )
    parse_identity(request)
    sales, returns, tds = (cells.read(field, read_total) for field in ("sales", "returns", "tds"))
    if tds > sales:
        raise Invalid("tds", "is more than the year's sales")
    return SellerRow(
        row=cells.row.number,
        seller_id=seller_id,
        request=request,
        bank_account=columns.read_bank_account(cells),
        owed_paise=cells.read("balance", read_amount)[0],
        sales_paise=sales,
        returns_paise=returns,
        tds_paise=tds,
        pause_reason=build_request(_Pause, pause_reason=cells.read("pause_reason", read_text)).pause_reason,
    )


def _parse_balance(cells: Cells, accounts: Collection[str]) -> BalanceRow:
    account = next(
        (each for each in accounts if normalize_label(each) == normalize_label(cells.text("account"))), None
    )
    if account is None:
        raise Invalid("account", f"must be one of {', '.join(accounts)}")
    paise, is_sided = cells.read("balance", read_amount)
    nature = nature_of(account)
    if is_sided and nature is Nature.ASSET:
        raise Invalid(
            "balance", "Cr means opposite things to a bank and to an accountant. Write a plain amount"
        )
    return BalanceRow(cells.row.number, account, nature.normal_balance(paise))
