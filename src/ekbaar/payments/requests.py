"""The request bodies of pay-in, with the limits of each field."""

from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from ekbaar.core.fields import (
    Instant,
    Name,
    Note,
    OurId,
    Paise,
    PaiseOrZero,
    Request,
    SellerId,
    StateCode,
    WebUrl,
    matching,
)
from ekbaar.core.methods import Method

MAX_SELLER_ORDERS = 500
MAX_EVIDENCE = 20

Phone = Annotated[
    str, matching(r"(\+?91|0)?([ -]?[0-9]){10}", "An Indian phone number: ten digits, with or without +91.")
]
Email = Annotated[str, matching(r"[^@\s\x00-\x1f]{1,64}@[^@\s\x00-\x1f]{3,190}", "An email address.")]


def fingerprint(*parts: object) -> str:
    """The same for two requests that differ only in spacing, order of fields, or defaults left out."""
    return sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def normalize_phone(phone: Phone) -> str:
    return "".join(filter(str.isdigit, phone))[-10:]


class Buyer(Request):
    id: Name
    phone: Phone
    email: Email
    device_id: Name | None = None  # your own, for the phone or browser
    account_created_at: Instant | None = None  # absent for a guest


_NOBODY = Buyer(id="", phone="", email="")


class SellerOrderRequest(Request):
    seller_id: SellerId
    amount_paise: Paise  # the seller's price, GST included
    taxable_paise: PaiseOrZero  # of that, the value that bears GST
    exempt_paise: PaiseOrZero | None = None  # and the value that bears none: all of it if nothing is taxable
    commission_paise: PaiseOrZero | None = None  # in place of the seller's rate
    discount_paise: PaiseOrZero = 0  # funded by the marketplace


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
    return_url: WebUrl | None = None


class DeliveredRequest(Request):
    delivered_at: Instant | None = None  # now, if absent


class HoldRequest(Request):
    reason: Note = "A return is under way."


class PayRequest(Request):
    method: Method
    amount_paise: Paise | None = None  # a cross-check on the checkout's total


class DirectPayRequest(Request):
    """A checkout and its first payment in one call, for a shop that sells its own goods."""

    order_id: Name
    amount_paise: Paise
    method: Method
    buyer: Buyer
    currency: Literal["INR"] = "INR"
    return_url: WebUrl | None = None


def without_buyer(request: CheckoutRequest | DirectPayRequest) -> object:
    """For a fingerprint, which survives an erasure. A phone number could be brute-forced from its hash."""
    return replace(request, buyer=_NOBODY)


class RefundRequest(Request):
    amount_paise: Paise
    seller_order_id: OurId | None = None
    reason: Note | None = None
    in_addition_to: OurId | UnsetType = UNSET  # a refund of the same amount that was found after a restore


class ShareRequest(Request):
    seller_order_id: OurId
    amount_paise: Paise


class AssignRequest(Request):
    """Who bears a refund that was made outside Ekbaar. The parts must add up to it.

    Or, in their place, the dispute that it pays.
    """

    seller_orders: Annotated[tuple[ShareRequest, ...], Meta(max_length=MAX_SELLER_ORDERS)] = ()
    marketplace_paise: PaiseOrZero = 0
    dispute_id: OurId | None = None


class ContestRequest(Request):
    summary: Note
    evidence_ids: Annotated[list[OurId], Meta(min_length=1, max_length=MAX_EVIDENCE)]
