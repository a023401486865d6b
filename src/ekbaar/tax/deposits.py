"""What each tax deposit paid for: its month, its state's registration and its challan."""

from collections import Counter
from datetime import date
from typing import Annotated

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

from ekbaar.core.clock import previous_month
from ekbaar.core.errors import Invalid
from ekbaar.core.fields import Month, Request, StateCode, matching, parse_month
from ekbaar.core.paging import Page
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table
from ekbaar.ledger import accounts
from ekbaar.tax.dues import read_dues

BsrCode = Annotated[str, matching("[0-9]{7}", "The seven digits of the bank's branch, as text.")]
ChallanNumber = Annotated[str, matching("[0-9]{1,5}", "Up to five digits, as text.")]


class Deposit(Struct, frozen=True, kw_only=True):
    id: str  # the cause of its journal
    account: str
    amount_paise: int  # of the liability, without any rounding
    day: date
    utr: str
    month: date | None = None
    state: str | None = None
    bsr_code: str | None = None
    challan_number: str | None = None


class DepositDetails(Request):
    """Only what is given changes."""

    month: Month | UnsetType | None = UNSET
    state: StateCode | UnsetType | None = UNSET
    bsr_code: BsrCode | UnsetType | None = UNSET
    challan_number: ChallanNumber | UnsetType | None = UNSET


class TaxPosition(Struct, frozen=True):
    account: str
    state: str | None
    due_paise: int
    deposited_paise: int


_DEPOSITS = Table("tax_deposits", Deposit)


async def add_deposit(connection: Connection, deposit: Deposit, details: DepositDetails) -> Deposit:
    """Unless told otherwise, it is for the month before its day."""
    deposit = _described(replace(deposit, month=previous_month(deposit.day)), details)
    await _DEPOSITS.insert(connection, [deposit])
    return deposit


async def describe_deposit(connection: Connection, deposit_id: str, details: DepositDetails) -> Deposit:
    """It moves no money, so it needs no checker."""
    deposit = _described(await _DEPOSITS.get(connection, "tax deposit", deposit_id, "FOR UPDATE"), details)
    await _DEPOSITS.save(connection, [deposit])
    return deposit


async def get_deposit(connection: Connection, deposit_id: str) -> Deposit:
    return await _DEPOSITS.get(connection, "tax deposit", deposit_id)


async def list_deposits(
    connection: Connection, month: date | None, cursor: str | None, limit: int
) -> Page[Deposit]:
    return await _DEPOSITS.page(connection, cursor, limit, order_by="(day::text || id)", month=month)


async def deposits_for(connection: Connection, month: date) -> list[Deposit]:
    """Oldest first."""
    return await _DEPOSITS.select(connection, "WHERE month = $1 ORDER BY day, id", month)


async def read_positions(connection: Connection, month: date) -> list[TaxPosition]:
    """TCS that was deposited with no state counts for the only state that owes any, if there is just one."""
    dues = {(each.account, each.state): each.paise for each in await read_dues(connection, month)}
    owing = {state for (_, state), paise in dues.items() if state and paise}
    deposited = Counter[tuple[str, str | None]]()
    for each in await deposits_for(connection, month):
        is_plain = _is_tcs(each) and each.state is None and len(owing) == 1
        deposited[each.account, min(owing) if is_plain else each.state] += each.amount_paise
    return [TaxPosition(*key, dues.get(key, 0), deposited[key]) for key in {**dues, **deposited}]


def _is_tcs(deposit: Deposit) -> bool:
    return accounts.family_of(deposit.account) == "tcs_payable"


def _described(deposit: Deposit, details: DepositDetails) -> Deposit:
    given = {name: value for name, value in asdict(details).items() if value is not UNSET}
    if details.month:
        given["month"] = parse_month(details.month)
    deposit = replace(deposit, **given)
    if deposit.month and deposit.month > deposit.day:
        raise Invalid("month", f"had not begun when it was deposited, on {deposit.day}")
    if deposit.state and not _is_tcs(deposit):
        raise Invalid("state", "is only for TCS")
    for name in ("bsr_code", "challan_number"):
        if getattr(deposit, name) and deposit.account != accounts.TDS_PAYABLE:
            raise Invalid(name, "is only for TDS")
    return deposit
