"""What is withheld from a seller or given back, with the base and rate behind each amount.

The view `tax_postings` shows the same with a row for each head.
"""

from collections.abc import Iterator, Sequence
from datetime import date
from enum import StrEnum
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.money import share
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


class Service(StrEnum):
    """What the marketplace owes GST on."""

    COMMISSION = "commission"
    ADVERTISING = "advertising"
    LOGISTICS = "logistics"
    SUBSCRIPTION = "subscription"
    DELIVERY = "delivery"  # this and the next are charged to buyers
    CONVENIENCE = "convenience"
    OPERATOR_TAXED = "operator_taxed"  # a seller's, under section 9(5) of the CGST Act


class Deduction(Struct, frozen=True, kw_only=True):
    """What one sale, refund, fee or true-up deducted from one seller.

    Amounts are negative where they are given back, and None where a head does not apply.
    """

    kind: Literal["sale", "refund", "true_up", "opening", "fee"]
    cause_id: str
    number: int = 0  # from 1, within its checkout or its seller's opening. For a true-up, its journal's
    checkout_id: str | None = None
    seller_order_id: str | None = None
    day: date  # in IST
    is_late: bool = False  # it falls after its sale's financial year, so nothing more or less is due

    seller_id: str | None  # None for GST on the marketplace's own fees
    pan_key: str | None = None
    seller_state: str | None = None
    gstin_suffix: str | None = None
    place_of_supply: str | None = None
    is_b2b: bool = False  # the buyer is registered for GST

    commission_base_paise: int | None = None
    commission_paise: int | None = None

    service: Service | None = None  # None for commission
    charged_on: date | None = None  # if GST is given back: when it was charged
    operator_gst_bps: int | None = None  # in place of `gst_rate_id`, since that rate comes with the price
    gst_base_paise: int | None = None
    gst_rate_id: int | None = None  # of the whole rate: CGST and SGST are each half of it
    cgst_paise: int | None = None
    sgst_paise: int | None = None
    igst_paise: int | None = None

    tcs_base_paise: int | None = None
    tcs_rate_id: int | None = None
    tcs_cgst_paise: int | None = None
    tcs_sgst_paise: int | None = None
    tcs_igst_paise: int | None = None

    tds_base_paise: int | None = None
    tds_rate_id: int | None = None
    tds_paise: int | None = None
    tds_due_paise: int | None = (
        None  # what the year's TDS should include for it. A true-up takes any difference
    )
    is_waivable: bool = False  # its TDS is due only once the year's sales pass the threshold

    rule: str | None = None  # what a tax that has no rate cites

    @property
    def paise(self) -> int:
        return sum(filter(None, _taken(self)))

    @property
    def is_empty(self) -> bool:
        return not any(_amounts(self))

    def by_head(self) -> Iterator[tuple[Head, int]]:
        """What the ledger has for it, without the zeros."""
        return ((head, paise) for head, paise in zip(_HEADS, _taken(self), strict=True) if paise)

    def amounts_of(self, tax: Literal["tcs", "tds"]) -> dict[str, int | None]:
        return {name: getattr(self, name) for name in _AMOUNTS if name.startswith(tax)}

    def reversed_share(self, part: int, whole: int) -> "Deduction":
        amounts = zip(_AMOUNTS, _amounts(self), strict=True)
        return replace(self, **{name: -share(paise, part, whole) for name, paise in amounts if paise})


def add_up(deductions: Sequence[Deduction]) -> Deduction:
    """The first of them, with the amounts of them all."""
    columns = zip(_AMOUNTS, zip(*map(_amounts, deductions), strict=True), strict=True)
    return replace(deductions[0], **{name: sum(filter(None, paise)) for name, paise in columns if any(paise)})


_HEADS = tuple(Head)
_AMOUNTS = tuple(name for name in Deduction.__struct_fields__ if name.endswith("_paise"))
_amounts = attrgetter(*_AMOUNTS)
_taken = attrgetter(*(f"{head}_paise" for head in _HEADS))

DEDUCTIONS = Table("deductions", Deduction, key=("checkout_id", "number"))
