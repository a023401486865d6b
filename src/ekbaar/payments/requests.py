"""The request bodies of pay-in, with the limits of each field."""

import re
from datetime import date
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from ekbaar.core.errors import Invalid
from ekbaar.core.fields import (
    Days,
    Instant,
    Metadata,
    Name,
    Note,
    OurId,
    Paise,
    PaiseOrZero,
    Request,
    ReturnUrl,
    SellerId,
    StateCode,
    matching,
)
from ekbaar.core.methods import Method
from ekbaar.payments.phones import parse_phone
from ekbaar.payments.records import Supply

MAX_SELLER_ORDERS = 500
MAX_EVIDENCE = 20

Phone = Annotated[
    str,
    matching(
        r"(\+?91|0)?([ -]?[0-9]){10}|(\+|00)[0-9 ()-]{7,25}",
        "An Indian phone number of ten digits, with or without +91, or a foreign mobile with its + and country code.",
    ),
]
Email = Annotated[str, matching(r"[^@\s\x00-\x1f]{1,64}@[^@\s\x00-\x1f]{3,190}", "An email address.")]


# The ends of a line, a cart and a refund, when the fields that came after the first release are left out. Fingerprints
# are stored, so such a request must keep the one that it had then.
_LATER_DEFAULTS = re.compile(
    rb',"reference":null,"description":null,"metadata":\{\},"return_window_days":null,"supply":"goods"'
    rb',"supplied_on":null(?=\})'
    rb'|,"store_credit_paise":0,"metadata":\{\},"is_b2b":false(?=\})'
    rb'|,"taxable_paise":null,"lines":\[\],"borne_by":"seller"(?=\})'
)


def fingerprint(*parts: object) -> str:
    """The same for two requests that differ only in spacing, order of fields, or defaults left out."""
    encoded = msgspec.json.encode(parts, order="deterministic")
    return sha256(_LATER_DEFAULTS.sub(b"", encoded)).hexdigest()[:32]


def normalize_phone(phone: Phone, field: str) -> str:
    if (normalized := parse_phone(phone)) is None:
        raise Invalid(field, "is not a mobile number in the country that its code names")
    return normalized


_Language = Annotated[
    str, matching("[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8}){0,3}", "A tag, such as hi or hi-IN.")
]


class Buyer(Request):
    id: Name
    phone: Phone
    email: Email | None = None
    device_id: Name | None = None  # your own, for the phone or browser
    account_created_at: Instant | None = None  # absent for a guest
    language: _Language | UnsetType = UNSET


_NOBODY = Buyer(id="", phone="", email="")


class SellerOrderRequest(Request):
    """A line of the cart."""

    seller_id: SellerId | None  # null for the marketplace's own goods
    amount_paise: PaiseOrZero  # the seller's price, GST included
    taxable_paise: PaiseOrZero  # of that, the value that bears GST
    exempt_paise: PaiseOrZero | None = None  # and the value that bears none: all of it if nothing is taxable
    commission_paise: PaiseOrZero | None = None  # in place of the seller's rate
    discount_paise: PaiseOrZero = 0  # funded by the marketplace
    reference: Name | None = None
    description: Note | None = None
    metadata: Metadata = msgspec.field(default_factory=dict)
    return_window_days: Days | None = None  # in place of the seller's
    supply: Supply = Supply.GOODS
    supplied_on: date | None = None  # the day of payment, if absent


class SellerOrderPatch(Request):
    supplied_on: date | None


class FeeRequest(Request):
    kind: Literal["delivery", "convenience"]
    amount_paise: Paise  # GST included


class CheckoutRequest(Request):
    order_id: Name
    buyer: Buyer
    ship_to_state: StateCode
    seller_orders: Annotated[list[SellerOrderRequest], Meta(min_length=1, max_length=MAX_SELLER_ORDERS)]
    fees: Annotated[tuple[FeeRequest, ...], Meta(max_length=10)] = ()  # the marketplace's own
    discount_paise: PaiseOrZero = 0  # funded by the marketplace, and spread over the seller orders
    return_url: ReturnUrl | None = None
    store_credit_paise: PaiseOrZero = 0  # what the buyer's credit or gift card pays
    metadata: Metadata = msgspec.field(default_factory=dict)
    is_b2b: bool = False  # the buyer is registered for GST


class DeliveredRequest(Request):
    delivered_at: Instant | None = None  # now, if absent


class HoldRequest(Request):
    reason: Note = "A return is under way."


class PayRequest(Request):
    method: Method
    amount_paise: PaiseOrZero | None = None  # a cross-check on the checkout's total


class DirectPayRequest(Request):
    """A checkout and its first payment in one call, for a shop that sells its own goods."""

    order_id: Name
    amount_paise: Paise
    method: Method
    buyer: Buyer
    currency: Literal["INR"] = "INR"
    return_url: ReturnUrl | None = None


def without_buyer(request: CheckoutRequest | DirectPayRequest) -> object:
    """For a fingerprint, which survives an erasure. A phone number could be brute-forced from its hash."""
    return replace(request, buyer=_NOBODY)


class ShareRequest(Request, kw_only=False, omit_defaults=True):
    seller_order_id: OurId
    amount_paise: PaiseOrZero
    taxable_paise: PaiseOrZero | None = None  # of what came back. Needed for part of a mixed line


RefundLines = Annotated[tuple[ShareRequest, ...], Meta(max_length=MAX_SELLER_ORDERS + 10)]
BorneBy = Literal["seller", "marketplace"]


class RefundRequest(Request):
    amount_paise: PaiseOrZero | None = None  # with `lines`, a cross-check on their sum
    seller_order_id: OurId | None = None
    reason: Note | None = None
    in_addition_to: OurId | UnsetType = UNSET  # a refund of the same amount that was found after a restore
    taxable_paise: PaiseOrZero | None = None
    lines: RefundLines = ()
    borne_by: BorneBy = "seller"


class AssignRequest(Request):
    """Who bears a refund that was made outside Ekbaar. The parts must add up to it.

    Or, in their place, the dispute that it pays.
    """

    seller_orders: RefundLines = ()
    marketplace_paise: PaiseOrZero = 0
    dispute_id: OurId | None = None


class AssignDisputeRequest(Request):
    """The lines that a dispute concerns. With none, it is spread over the whole cart again."""

    seller_order_ids: Annotated[tuple[OurId, ...], Meta(max_length=MAX_SELLER_ORDERS)]


class ContestRequest(Request):
    summary: Note
    evidence_ids: Annotated[list[OurId], Meta(min_length=1, max_length=MAX_EVIDENCE)]
