"""Razorpay's orders, payments, refunds and disputes, and their translation into updates."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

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
from ekbaar.providers.toolkit.fields import (
    Id,
    Paise,
    code,
    id_text,
    last_four,
    pick,
    text,
    unix_time,
    unknown_status,
)

_CHARGE_STATES = {
    "created": ChargeState.PENDING,
    "pending": ChargeState.PENDING,  # in its samples, though not in its list of statuses
    "failed": ChargeState.FAILED,
    "authorized": ChargeState.AUTHORIZED,
    "captured": ChargeState.CAPTURED,
}
_REFUND_STATES = {
    "pending": RefundState.PENDING,
    "processed": RefundState.SUCCEEDED,
    "failed": RefundState.FAILED,
}
_DISPUTE_STATES = {
    "open": DisputeState.OPEN,
    "under_review": DisputeState.UNDER_REVIEW,
    "won": DisputeState.WON,
    "lost": DisputeState.LOST,
    "closed": DisputeState.CLOSED,
}

_OUTAGE_REASONS = {
    "bank_cutoff_in_progress",
    "bank_not_available",
    "bank_technical_error",
    "credit_failed",
    "gateway_technical_error",
    "invalid_response_from_gateway",
    "issuer_technical_error",
    "payment_declined_due_to_high_traffic",
    "request_timed_out",
    "server_error",
    "vpa_resolution_failed",
}
# These can be anybody's doing, so the error's source decides.
_VAGUE_REASONS = {"payment_failed", "payment_timed_out"}
_OUTAGE_SOURCES = {"bank", "beneficiary_bank", "gateway", "internal", "issuer_bank", "network"}


class OrderEntity(Struct, frozen=True):
    id: Id
    amount: Paise
    currency: object = None
    receipt: object = None
    notes: object = None


class Payment(Struct, frozen=True):
    id: Id
    amount: Paise
    currency: Literal["INR"]
    status: object
    captured: object = None
    amount_refunded: object = None
    acquirer_data: object = None
    card: object = None
    token_id: object = None
    error_reason: object = None
    error_source: object = None
    created_at: object = None

    @property
    def state(self) -> ChargeState | None:
        if self.status == "refunded" and isinstance(self.captured, bool):
            # One status for two outcomes: captured and then refunded, or returned without being captured.
            return ChargeState.CAPTURED if self.captured else ChargeState.RETURNED
        return _CHARGE_STATES.get(text(self.status) or "")

    @property
    def has_refunds(self) -> bool:
        return self.status == "refunded" or bool(self.amount_refunded)

    def to_update(self) -> ChargeUpdate:
        # A payment that failed and then succeeded can still carry its old error.
        state = self.state or ChargeState.PENDING
        reason = (code(self.error_reason) or "payment_failed") if state is ChargeState.FAILED else None
        return ChargeUpdate(
            id=id_text(self.id),
            state=state,
            amount_paise=self.amount,
            utr=_first_text(self.acquirer_data, "rrn", "bank_transaction_id", "transaction_id", "auth_code"),
            card=self._card() if self.card or self.token_id else None,
            failure_reason=reason,
            is_outage=reason in _OUTAGE_REASONS
            or (reason in _VAGUE_REASONS and code(self.error_source) in _OUTAGE_SOURCES),
        )

    def _card(self) -> Card | None:
        card = Card(
            network=code(pick(self.card, "network")),
            last4=last_four(pick(self.card, "last4")),
            token=text(self.token_id),
        )
        return None if card == Card() else card


class Refund(Struct, frozen=True):
    id: Id
    payment_id: Id
    amount: Paise
    currency: Literal["INR"]
    status: object = None
    receipt: object = None
    acquirer_data: object = None
    created_at: object = None

    @property
    def state(self) -> RefundState | None:
        return _REFUND_STATES.get(text(self.status) or "")

    def to_update(self) -> RefundUpdate:
        return RefundUpdate(
            id=id_text(self.id),
            charge_id=id_text(self.payment_id),
            reference=text(self.receipt),
            state=self.state or RefundState.PENDING,
            amount_paise=self.amount,
            # One that pays a dispute looks like one from the dashboard. Only a merchant's can have a receipt.
            is_automatic=False if text(self.receipt) else None,
            made_at=unix_time(self.created_at),
            arn=_first_text(self.acquirer_data, "arn", "rrn", "utr"),
            failure_reason="refund_failed" if self.state is RefundState.FAILED else None,
        )


class Dispute(Struct, frozen=True):
    id: Id
    payment_id: Id
    amount: Paise
    currency: Literal["INR"]
    amount_deducted: Paise | None  # nothing until it is lost, unless the account deducts at onset
    status: object = None
    phase: object = None
    reason_code: object = None
    reason_description: object = None
    created_at: object = None
    respond_by: object = None

    @property
    def state(self) -> DisputeState | None:
        return _DISPUTE_STATES.get(text(self.status) or "")

    def to_update(self) -> DisputeUpdate:
        return DisputeUpdate(
            id=id_text(self.id),
            charge_id=id_text(self.payment_id),
            state=self.state,
            phase=code(self.phase) or "unknown",
            amount_paise=self.amount,
            taken_paise=0 if self.state is DisputeState.WON else self.amount_deducted or 0,
            reason=text(self.reason_description) or text(self.reason_code),
            raised_at=unix_time(self.created_at),
            respond_by=unix_time(self.respond_by),
        )


def order_update(
    order_id: str | None,
    payments: Iterable[Payment] = (),
    refunds: Iterable[Refund] = (),
    disputes: Iterable[Dispute] = (),
) -> OrderUpdate:
    # A list that grows while we page through it shows an item twice.
    payments = {each.id: each for each in payments}.values()
    refunds = {each.id: each for each in refunds}.values()
    disputes = {each.id: each for each in disputes}.values()
    return OrderUpdate(
        order_id=order_id,
        charges=tuple(each.to_update() for each in payments),
        refunds=tuple(each.to_update() for each in refunds),
        disputes=tuple(each.to_update() for each in disputes),
        unknown_statuses=(
            *(unknown_status("payment", each.id, each.status) for each in payments if each.state is None),
            *(unknown_status("refund", each.id, each.status) for each in refunds if each.state is None),
            *(unknown_status("dispute", each.id, each.status) for each in disputes if each.state is None),
        ),
    )


def _first_text(value: object, *keys: str) -> str | None:
    """Each method has its own name for the bank's reference."""
    return next(filter(None, (text(pick(value, key)) for key in keys)), None)
