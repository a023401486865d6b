"""What a user can say about a statement that does not explain itself."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from ekbaar.files.values import DateOrder


class Role(StrEnum):
    DATE = "date"
    VALUE_DATE = "value_date"
    NARRATION = "narration"
    REFERENCE = "reference"
    UTR = "utr"
    DEBIT = "debit"
    CREDIT = "credit"
    AMOUNT = "amount"  # signed, or with a `side` column
    SIDE = "side"  # Dr or Cr
    BALANCE = "balance"
    BALANCE_SIDE = "balance_side"


DATE_ROLES = (Role.DATE, Role.VALUE_DATE)
MONEY_ROLES = (Role.DEBIT, Role.CREDIT, Role.AMOUNT, Role.BALANCE)


class ColumnMapping(Struct, frozen=True):
    """Roles that it leaves out are still found from the file."""

    columns: Mapping[Role, str | int] = {}  # a label, or a column's number from 1
    date_order: DateOrder | None = None
