"""The spreadsheet: a table of sellers and a table of balances, on two sheets or one below the other."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.core.fields import Note, Request, SellerId
from ekbaar.infra.files.amounts import is_amount, is_blank_cell, read_paise, read_paise_and_side
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.headers import Header, match_header, normalize_label
from ekbaar.infra.files.ids import read_id
from ekbaar.infra.files.rows import Row, read_rows
from ekbaar.ledger.accounts import Nature, nature_of
from ekbaar.payouts.bank_accounts import BankAccountRequest
from ekbaar.sellers.records import SellerRequest, parse_identity

T = TypeVar("T")

# Each column's label, by the field name that validation errors use.
SELLER_COLUMNS = {
    "seller_id": "Seller id",
    "name": "Name",
    "commission_bps": "Commission %",
    "pan": "PAN",
    "gstin": "GSTIN",
    "account_number": "Account number",
    "ifsc": "IFSC",
    "balance": "Balance",
    "sales": "Sales this year",
    "returns": "Returns this year",
    "tds": "TDS this year",
    "state": "State",
    "taxpayer": "Taxpayer",
    "registration": "Registration",
    "enrolment_number": "Enrolment number",
    "is_pan_operative": "PAN operative",
    "pause_reason": "Paused because",
    "notes": "Notes",
}
BALANCE_COLUMNS = {"account": "Ledger account", "balance": "Balance", "notes": "Notes"}

_LABELS = SELLER_COLUMNS | BALANCE_COLUMNS
_TABLES = ((SELLER_COLUMNS, 3), (BALANCE_COLUMNS, 2))  # and how many of the first columns are required
_TOTALS = ("total", "totals", "grandtotal", "subtotal")
_YES_OR_NO = dict.fromkeys(("", "yes", "y", "true", "1"), True) | dict.fromkeys(
    ("no", "n", "false", "0"), False
)
_MAX_PAISE = 10**13
_WHOLE_PERCENT_BPS = 100


class _IdAndPause(Request):
    seller_id: SellerId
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
    """Raises `BadFile` at the first row that is wrong. `accounts` are those that may be given a balance."""
    seen: dict[tuple[str, str], int] = {}
    is_blank = True
    with closing(read_rows(path)) as rows:
        for cells in _records(rows):
            number = cells.row.number
            try:
                record = _parse_seller(cells) if cells.is_seller else _parse_balance(cells, accounts)
            except Invalid as error:
                field, _, problem = str(error).partition(": ")
                raise BadFile(f"{_LABELS.get(field, field)}: {problem.rstrip('.')}.", number) from None
            key = (
                ("seller", record.seller_id) if isinstance(record, SellerRow) else ("account", record.account)
            )
            if key in seen:
                raise BadFile(f"The {key[0]} {key[1]} is also on row {seen[key]}.", number)
            seen[key] = number
            is_blank = is_blank and isinstance(record, BalanceRow) and not record.debit_paise
            yield record
    if is_blank:
        raise BadFile("The file has no sellers and no balances. Fill in `ekbaar move-in --template`.")


@dataclass(frozen=True, slots=True)
class _Cells:
    header: Header
    row: Row

    @property
    def is_seller(self) -> bool:
        return _LABELS["seller_id"] in self.header.columns

    def text(self, field: str) -> str:
        return self.header.cell(self.row, _LABELS[field])

    def read(self, field: str, reader: Callable[[str], T]) -> T:
        try:
            return reader(self.text(field))
        except BadValue as error:
            raise Invalid(field, str(error)) from None


def _records(rows: Iterator[Row]) -> Iterator[_Cells]:
    """Titles and totals are skipped, but never a row that could hold a seller or an amount."""
    header: Header | None = None
    lone: _Cells | None = None  # One word is a title if a header follows it, and otherwise a record.
    for row in rows:
        if found := _find_header(row):
            header, lone = found, None
            continue
        if lone:
            yield lone
        lone, filled = None, [text for cell in row.cells if (text := cell.strip())]
        if header is None or header.row.sheet != row.sheet:
            if len(filled) > 2 or any(map(is_amount, filled[1:])):
                raise BadFile("No header with 'Seller id' or 'Ledger account' is above this row.", row.number)
            continue
        cells = _Cells(header, row)
        is_total = normalize_label(filled[0]) in _TOTALS and not (
            cells.text("seller_id") and cells.text("name")
        )
        is_remark = len(filled) == 1 and " " in filled[0] and not any(mark in filled[0] for mark in ";\t|")
        if is_total or (is_remark and filled[0].count(",") < 2):
            continue
        if len(filled) > sum(bool(row.cell(column)) for column in header.columns.values()):
            raise BadFile("A cell is under no label. An amount with commas may lack its quotes.", row.number)
        if len(filled) == 1:
            lone = cells
        else:
            yield cells
    if lone:
        yield lone


def _find_header(row: Row) -> Header | None:
    """A misspelt label is rejected, because skipping its column would lose every amount in it."""
    found = set(map(normalize_label, row.cells))
    for columns, required in _TABLES:
        labels = list(columns.values())
        if normalize_label(labels[0]) not in found:
            continue
        for cell in row.cells:
            if normalize_label(cell) not in ("", *map(normalize_label, labels)):
                raise BadFile(f"{cell[:60]!r} is not a column. They are: {', '.join(labels)}.", row.number)
        for label in labels[:required]:
            if normalize_label(label) not in found:
                raise BadFile(f"No column is labelled {label!r}.", row.number)
        return match_header(row, labels[:required], labels[required:])
    return None


def _parse_seller(cells: _Cells) -> SellerRow:
    id_and_pause = build_request(
        _IdAndPause,
        seller_id=cells.read("seller_id", read_id) or "",
        pause_reason=_read_text(cells, "pause_reason"),
    )
    state, operative = cells.read("state", read_id), normalize_label(cells.text("is_pan_operative"))
    if operative not in _YES_OR_NO:
        raise Invalid("is_pan_operative", "must be yes or no")
    request = build_request(
        SellerRequest,
        name=_read_text(cells, "name") or "",
        commission_bps=cells.read("commission_bps", _read_bps),
        state=state and state.zfill(2),  # Excel drops the zero of 07.
        is_pan_operative=_YES_OR_NO[operative],
        **{field: cells.read(field, read_id) for field in ("pan", "gstin", "enrolment_number")},
        **{field: (_read_text(cells, field) or "").lower() or None for field in ("taxpayer", "registration")},
    )
    parse_identity(request)
    number, ifsc = cells.read("account_number", read_id), cells.read("ifsc", read_id)
    sales, returns, tds = (cells.read(field, _read_total) for field in ("sales", "returns", "tds"))
    if tds > sales:
        raise Invalid("tds", "is more than the year's sales")
    return SellerRow(
        row=cells.row.number,
        seller_id=id_and_pause.seller_id,
        request=request,
        bank_account=build_request(BankAccountRequest, account_number=number or "", ifsc=ifsc or "")
        if number or ifsc
        else None,
        owed_paise=cells.read("balance", _read_amount)[0],
        sales_paise=sales,
        returns_paise=returns,
        tds_paise=tds,
        pause_reason=id_and_pause.pause_reason,
    )


def _parse_balance(cells: _Cells, accounts: Collection[str]) -> BalanceRow:
    account = next(
        (each for each in accounts if normalize_label(each) == normalize_label(cells.text("account"))), None
    )
    if account is None:
        raise Invalid("account", f"must be one of {', '.join(accounts)}")
    paise, is_sided = cells.read("balance", _read_amount)
    nature = nature_of(account)
    if is_sided and nature is Nature.ASSET:
        raise Invalid(
            "balance", "Cr means opposite things to a bank and to an accountant. Write a plain amount"
        )
    return BalanceRow(cells.row.number, account, nature.normal_balance(paise))


def _read_text(cells: _Cells, field: str) -> str | None:
    return None if is_blank_cell(cells.text(field)) else " ".join(cells.text(field).split())


def _read_amount(cell: str) -> tuple[int, bool]:
    paise, is_sided = (0, False) if is_blank_cell(cell) else read_paise_and_side(cell)
    if abs(paise) > _MAX_PAISE:
        raise BadValue(cell, "is too large. Are the columns in the right places?")
    return paise, is_sided


def _read_total(cell: str) -> int:
    if (paise := _read_amount(cell)[0]) < 0:
        raise BadValue(cell, "cannot be negative.")
    return paise


def _read_bps(cell: str) -> int:
    try:
        bps = read_paise(cell.removesuffix("%"))  # Hundredths of a percent read as hundredths of a rupee do.
    except BadValue:
        raise BadValue(cell, "is not a percentage with at most two decimals.") from None
    # A workbook holds a cell that shows 10% as 0.1.
    if 0 < bps < _WHOLE_PERCENT_BPS and not cell.endswith("%"):
        raise BadValue(cell, "could be a fraction or a percentage. Write 10 for 10%, or '0.5% as text.")
    if not 0 <= bps <= 100 * _WHOLE_PERCENT_BPS:
        raise BadValue(cell, "is not between 0 and 100.")
    return bps
