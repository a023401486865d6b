"""Cashfree's orders, payments, refunds and disputes, and their translation into updates.

Amounts are in rupees. Each entity converts its own as it is built, so a fraction of a paisa is a parse error.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from ekbaar.core.clock import IST
from ekbaar.core.money import paise_from_rupees
from ekbaar.providers.interface.gateway import (
    Card,
    ChargeState,
    ChargeUpdate,
    DisputeState,
    DisputeUpdate,
    OrderUpdate,
    RefundState,
    RefundUpdate,
)
from ekbaar.providers.toolkit.fields import Id, Token, code, id_text, last_four, pick, text, unknown_status

_ORDER_STATUSES = ("ACTIVE", "PAID", "EXPIRED", "TERMINATION_REQUESTED", "TERMINATED")
_CHARGE_STATES = {
    "NOT_ATTEMPTED": ChargeState.PENDING,  # a UPI link that nobody has opened can still be paid
    "PENDING": ChargeState.PENDING,
    "FLAGGED": ChargeState.PENDING,
    "FAILED": ChargeState.FAILED,
    "USER_DROPPED": ChargeState.FAILED,
    "CANCELLED": ChargeState.RETURNED,  # paid too late, so Cashfree reverses it
    "VOID": ChargeState.RETURNED,
    "SUCCESS": ChargeState.CAPTURED,
}
_REFUND_STATES = {
    "PENDING": RefundState.PENDING,
    "INITIATED": RefundState.PENDING,  # only an automatic refund has this
    "PENDING_APPROVAL": RefundState.PENDING,  # somebody must approve it on the dashboard
    "ONHOLD": RefundState.PENDING,  # our balance is too low; it goes ahead by itself after a top-up
    "SUCCESS": RefundState.SUCCEEDED,
    "CANCELLED": RefundState.FAILED,
    "REJECTED": RefundState.FAILED,  # by whoever was to approve it
    "FAILED": RefundState.FAILED,
}
_DISPUTE_STATES = {
    "CREATED": DisputeState.OPEN,
    # Cashfree's guides disagree on whether this closes a dispute, so it is a loss only once it is resolved.
    "INSUFFICIENT_EVIDENCE": DisputeState.OPEN,
    "DOCS_RECEIVED": DisputeState.UNDER_REVIEW,
    "UNDER_REVIEW": DisputeState.UNDER_REVIEW,
    "MERCHANT_WON": DisputeState.WON,
    "MERCHANT_LOST": DisputeState.LOST,
    "MERCHANT_ACCEPTED": DisputeState.LOST,
}
_DISPUTE_STATUS = re.compile(r"(RETRIEVAL|DISPUTE|CHARGEBACK|PRE_ARBITRATION|ARBITRATION)_(.+)")

# In place of a null, an unresolved dispute has a date in this year.
_YEAR_OF_NEVER = 9999

# A bank is also the source of "insufficient funds", so an outage needs both such a source and such a code.
_OUTAGE_SOURCES = {"bank", "cashfree", "gateway"}
_OUTAGE_CODE = re.compile(
    r"technical|unavailable|not_available|offline|down|timeout|timed_out|processing_(failure|error)"
    r"|(internal|server|gateway|network)_error"
)

# The keys under which `payment_method` describes a card.
CARD_METHODS = ("card", "emi")


class OrderEntity(Struct, frozen=True):
    order_amount: Decimal
    order_currency: Literal["INR"]
    payment_session_id: Token

    def __post_init__(self) -> None:
        paise_from_rupees(self.order_amount)


class OrderStatus(Struct, frozen=True):
    order_id: Id
    order_status: object


class Payment(Struct, frozen=True):
    cf_payment_id: Id
    payment_amount: Decimal
    payment_currency: Literal["INR"]
    payment_status: object
    is_captured: object = None
    bank_reference: object = None
    payment_method: object = None
    error_details: object = None

    def __post_init__(self) -> None:
        paise_from_rupees(self.payment_amount)

    @property
    def state(self) -> ChargeState | None:
        if self.payment_status == "SUCCESS" and self.is_captured is False:
            return ChargeState.AUTHORIZED  # an account with pre-authorisation switched on
        return _CHARGE_STATES.get(text(self.payment_status) or "")

    def to_update(self) -> ChargeUpdate:
        has_failed = self.state is ChargeState.FAILED
        error = self.error_details if has_failed else None
        codes = list(filter(None, (code(pick(error, key)) for key in ("error_reason", "error_code"))))
        return ChargeUpdate(
            id=id_text(self.cf_payment_id),
            state=self.state or ChargeState.PENDING,
            amount_paise=paise_from_rupees(self.payment_amount),
            utr=_bank_reference(self.bank_reference),
            card=self._card(),
            failure_reason=next(iter(codes), self._plain_reason()) if has_failed else None,
            is_outage=self.payment_status == "FAILED"
            and code(pick(error, "error_source")) in _OUTAGE_SOURCES
            and any(map(_OUTAGE_CODE.search, codes)),
        )

    def _plain_reason(self) -> str:
        return "user_dropped" if self.payment_status == "USER_DROPPED" else "payment_failed"

    def _card(self) -> Card | None:
        for method in CARD_METHODS:
            if card := pick(self.payment_method, method):
                return Card(
                    network=code(pick(card, "card_network")),
                    last4=last_four(pick(card, "card_number")),
                    token=text(pick(card, "instrument_id")),
                )
        return None


class Refund(Struct, frozen=True):
    cf_refund_id: Id
    cf_payment_id: Id
    refund_amount: Decimal
    refund_currency: Literal["INR", ""] | None = None  # an automatic refund's webhook may leave it out
    refund_id: object = None
    refund_status: object = None
    refund_type: object = None
    refund_arn: object = None
    created_at: object = None

    def __post_init__(self) -> None:
        paise_from_rupees(self.refund_amount)

    @property
    def charge_id(self) -> str:
        return id_text(self.cf_payment_id)

    @property
    def state(self) -> RefundState | None:
        return _REFUND_STATES.get(text(self.refund_status) or "")

    @property
    def is_automatic(self) -> bool:
        return "AUTO" in (text(self.refund_type) or "")

    def to_update(self) -> RefundUpdate:
        has_failed = self.state is RefundState.FAILED
        return RefundUpdate(
            id=id_text(self.cf_refund_id),
            charge_id=self.charge_id,
            reference=None if self.is_automatic else text(self.refund_id),
            state=self.state or RefundState.PENDING,
            amount_paise=paise_from_rupees(self.refund_amount),
            waits_for_funds=self.refund_status == "ONHOLD",
            is_automatic=self.is_automatic if self.refund_type or self.refund_id else None,
            made_at=_parse_time(self.created_at),
            arn=_bank_reference(self.refund_arn),
            failure_reason=f"refund_{code(self.refund_status)}" if has_failed else None,
        )


class _DisputedOrder(Struct, frozen=True):
    cf_payment_id: Id


class Dispute(Struct, frozen=True):
    dispute_id: Id
    dispute_amount: Decimal
    order_details: _DisputedOrder
    dispute_amount_currency: Literal["INR", ""] | None = None  # absent before version 2025-01-01
    dispute_type: object = None
    dispute_status: object = None
    reason_code: object = None
    reason_description: object = None
    created_at: object = None
    respond_by: object = None
    resolved_at: object = None

    def __post_init__(self) -> None:
        paise_from_rupees(self.dispute_amount)

    @property
    def charge_id(self) -> str:
        return id_text(self.order_details.cf_payment_id)

    @property
    def state(self) -> DisputeState | None:
        match = _DISPUTE_STATUS.fullmatch(text(self.dispute_status) or "")
        if match is None:
            return None
        resolved_at = _parse_time(self.resolved_at)
        if match[2] == "INSUFFICIENT_EVIDENCE" and resolved_at and resolved_at.year < _YEAR_OF_NEVER:
            return DisputeState.LOST
        return _DISPUTE_STATES.get(match[2])

    @property
    def is_accepted(self) -> bool:
        return (text(self.dispute_status) or "").endswith("_MERCHANT_ACCEPTED")

    @property
    def phase(self) -> str:
        match = _DISPUTE_STATUS.fullmatch(text(self.dispute_status) or "")
        return code(match[1] if match else self.dispute_type) or "unknown"

    def to_update(self) -> DisputeUpdate:
        amount_paise = paise_from_rupees(self.dispute_amount)
        # Cashfree takes the money as a dispute opens and gives it back on a win. A retrieval only asks.
        is_taken = self.phase != "retrieval" and self.state not in (DisputeState.WON, None)
        return DisputeUpdate(
            id=id_text(self.dispute_id),
            charge_id=self.charge_id,
            state=self.state,
            phase=self.phase,
            amount_paise=amount_paise,
            taken_paise=amount_paise if is_taken else 0,
            reason=text(self.reason_description) or text(self.reason_code),
            raised_at=_parse_time(self.created_at),
            respond_by=_parse_time(self.respond_by),
        )


def order_update(
    order_id: str | None,
    payments: Sequence[Payment] = (),
    refunds: Sequence[Refund] = (),
    disputes: Sequence[Dispute] = (),
    *,
    order: OrderStatus | None = None,
) -> OrderUpdate:
    unknown_statuses = [
        *(unknown_status("payment", p.cf_payment_id, p.payment_status) for p in payments if p.state is None),
        *(unknown_status("refund", r.cf_refund_id, r.refund_status) for r in refunds if r.state is None),
        *(unknown_status("dispute", d.dispute_id, d.dispute_status) for d in disputes if d.state is None),
    ]
    if order and order.order_status not in _ORDER_STATUSES:
        unknown_statuses.append(unknown_status("order", order.order_id, order.order_status))
    return OrderUpdate(
        order_id=order_id,
        charges=tuple(each.to_update() for each in payments),
        refunds=tuple(each.to_update() for each in refunds),
        disputes=tuple(each.to_update() for each in disputes),
        # A payment in flight can still succeed on an order that is EXPIRED or TERMINATION_REQUESTED.
        is_closed=order is not None and order.order_status == "TERMINATED",
        unknown_statuses=tuple(unknown_statuses),
    )


def _bank_reference(value: object) -> str | None:
    return None if code(value) in (None, "n_a", "null") else text(value)


def _parse_time(iso_8601: object) -> datetime | None:
    """A time with no offset is in IST."""
    try:
        time = datetime.fromisoformat(text(iso_8601) or "")
        return time.replace(tzinfo=time.tzinfo or IST).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
