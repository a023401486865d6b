"""A user's overrides, for a statement whose columns or date order cannot be detected."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from ekbaar.core.errors import Invalid
from ekbaar.infra.files.dates import DateOrder


class ColumnRole(StrEnum):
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


DATE_ROLES = (ColumnRole.DATE, ColumnRole.VALUE_DATE)
DEBIT_OR_CREDIT = (ColumnRole.DEBIT, ColumnRole.CREDIT)
AMOUNT_ROLES = (*DEBIT_OR_CREDIT, ColumnRole.AMOUNT)
MONEY_ROLES = (*AMOUNT_ROLES, ColumnRole.BALANCE)


class ColumnMapping(Struct, frozen=True):
    """Roles that it leaves out are still found from the file."""

    columns: Mapping[ColumnRole, str | int] = {}  # a label, or a column's number from 1
    date_order: DateOrder | None = None


def build_mapping(columns: list[str] | None, date_order: DateOrder | None = None) -> ColumnMapping:
    """From options of the form ROLE=LABEL."""
    chosen: dict[ColumnRole, str | int] = {}
    for option in columns or ():
        name, _, label = (part.strip() for part in option.partition("="))
        name = name.lower().replace("-", "_")
        if name not in list(ColumnRole) or not label:
            raise Invalid("column", f"{option!r} is not ROLE=LABEL. The roles are {', '.join(ColumnRole)}.")
        if name in chosen:
            raise Invalid("column", f"{name} is given twice.")
        chosen[ColumnRole(name)] = int(label) if label.isdecimal() else label
    return ColumnMapping(chosen, date_order)
