"""What is withheld from a seller or given back, with the base, rate and rule behind each amount.

A `Deduction` is a row of `assessments`, and a `DeductionLine` has the SQL type `levy`.
"""

from datetime import date
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field

from ekbaar.infra.db.rows import Table
from ekbaar.ledger import accounts


class Head(StrEnum):
    COMMISSION = "commission"
    CGST = "cgst"
    SGST = "sgst"
    IGST = "igst"
    TCS_CGST = "tcs_cgst"
    TCS_SGST = "tcs_sgst"
    TCS_IGST = "tcs_igst"
    TDS = "tds"

    @property
    def account(self) -> str:
        return _ACCOUNTS[self]


_ACCOUNTS = {
    Head.COMMISSION: accounts.COMMISSION,
    Head.CGST: "gst_payable:cgst",
    Head.SGST: "gst_payable:sgst",
    Head.IGST: "gst_payable:igst",
    Head.TCS_CGST: "tcs_payable:cgst",
    Head.TCS_SGST: "tcs_payable:sgst",
    Head.TCS_IGST: "tcs_payable:igst",
    Head.TDS: accounts.TDS_PAYABLE,
}


class DeductionLine(Struct, frozen=True):
    """Amounts are negative where they are given back."""

    head: Head
    base_paise: int
    rate_bps: int | None  # the whole rate: CGST and SGST are each half of it
    rule: str
    paise: int  # what the ledger has for it
    due_paise: int  # what the year's TDS should include for it. A true-up takes any difference
    is_waivable: bool = False  # due only once the year's sales pass the threshold


class Deduction(Struct, frozen=True, kw_only=True):
    """What one sale, refund or true-up deducted from one seller."""

    id: str
    kind: Literal["sale", "refund", "true_up", "opening"]
    cause_id: str
    checkout_id: str | None = None
    seller_order_id: str | None = None
    day: date  # in IST

    seller_id: str | None  # None for GST on the marketplace's own fees
    pan_key: str | None = None
    seller_state: str | None = None
    gstin_suffix: str | None = None
    place_of_supply: str | None = None

    lines: tuple[DeductionLine, ...] = field(name="levies")

    @property
    def paise(self) -> int:
        return sum([line.paise for line in self.lines])


DEDUCTIONS = Table("assessments", Deduction)
