"""Refunds, whether asked for by a call, on the dashboard, or by Razorpay itself."""

import re
from hashlib import sha256
from typing import Literal

from ekbaar.sandbox.razorpay import entities
from ekbaar.sandbox.razorpay.conventions import Amount, Paging, Receipt, WithNotes, body_of, find
from ekbaar.sandbox.razorpay.errors import invalid, refused, require_a_rupee
from ekbaar.sandbox.razorpay.events import emit
from ekbaar.sandbox.razorpay.state import NAME, Dispute, Payment, Refund, RefundKey, RefundStatus, State
from ekbaar.sandbox.scripted_payments import ActionResult, DashboardRefund, RefundOutcome, SettleRefund
from ekbaar.sandbox.wire import Json, Request, decode_text_fields

_SIX_MONTHS_SECONDS = 183 * 24 * 60 * 60
_STATUSES: dict[RefundOutcome, RefundStatus] = {
    "pending": "pending",
    "success": "processed",
    "failure": "failed",
}


class _NewRefund(WithNotes):
    amount: Amount | None = None
    speed: Literal["normal", "optimum"] = "normal"
    receipt: Receipt | None = None


def create(state: State, request: Request) -> Json:
    digest = sha256(request.path.encode() + request.body).hexdigest()
    if earlier := _made_under_key(state, request, digest):
        return entities.refund(earlier)
    payment = find(state.payments, request.params["id"])
    asked = body_of(request, _NewRefund)
    amount_paise = payment.refundable_paise if asked.amount is None else asked.amount
    if not payment.refundable_paise:
        raise refused("The payment has been fully refunded already")
    if not payment.captured:
        raise refused("The payment status should be captured for action to be taken")
    require_a_rupee(amount_paise)
    if amount_paise > payment.refundable_paise:
        raise invalid("The refund amount provided is greater than amount captured", "amount")
    if state.now() - payment.created_at > _SIX_MONTHS_SECONDS:
        raise refused("Refund is not supported by the bank because the payment is more than 6 months old")
    if request.balance_is_low:
        raise refused("Your account does not have enough balance to carry out the refund operation.")

    refund = _new_refund(state, payment, amount_paise)
    refund.receipt, refund.notes, refund.speed = asked.receipt, asked.notes_given, asked.speed
    if request.idempotency_key is not None:
        state.refund_keys.put(request.idempotency_key, RefundKey(digest, refund.id))
    _begin(state, refund, state.shared.faults.next_refund_outcome(NAME))
    return entities.refund(refund)


def fetch(state: State, request: Request) -> Json:
    return entities.refund(find(state.refunds, request.params["id"]))


def fetch_of_payment(state: State, request: Request) -> Json:
    refund = find(state.refunds, request.params["refund_id"])
    if refund.payment_id != find(state.payments, request.params["id"]).id:
        raise invalid("The id provided does not exist")
    return entities.refund(refund)


def search(state: State, request: Request) -> Json:
    return decode_text_fields(request.query, Paging).page(state.refunds.newest_first(), entities.refund)


def of_payment(state: State, request: Request) -> Json:
    refunds = state.refunds_by_payment[find(state.payments, request.params["id"]).id]
    return decode_text_fields(request.query, Paging).page(reversed(refunds), entities.refund)


def from_dashboard(state: State, action: DashboardRefund) -> ActionResult:
    payment = action.payment_among(state.captures(state.order_for(action.reference)))
    refund = _new_refund(state, payment, action.amount_within(payment.refundable_paise))
    _begin(state, refund, state.shared.faults.next_refund_outcome(NAME))
    return ActionResult(refund.id, refund.status, refund.arn)


def settle(state: State, action: SettleRefund) -> ActionResult:
    captures = state.captures(state.order_for(action.reference))
    refunds = [refund for payment in captures for refund in state.refunds_by_payment[payment.id]]
    refunds.sort(key=lambda each: each.created_at)
    refund = action.refund_among(refunds, lambda each: each.status == "failed")
    _move(state, refund, _STATUSES[action.outcome])
    return ActionResult(refund.id, refund.status, refund.arn)


def return_uncaptured(state: State, payment: Payment) -> None:
    """The merchant gets the usual refund webhooks, for money that was never theirs."""
    _begin(state, _new_refund(state, payment, payment.amount_paise), "success")


def pay_dispute(state: State, payment: Payment, dispute: Dispute, *, is_debited: bool) -> None:
    """Nothing in the refund links it to the dispute."""
    refund = _new_refund(state, payment, dispute.standing.amount_paise)
    # Real steps are days apart. A test may open a dispute and lose it in one second.
    refund.created_at, refund.is_debited = max(state.now(), dispute.created_at + 1), is_debited
    _begin(state, refund, state.shared.faults.next_refund_outcome(NAME))


def _made_under_key(state: State, request: Request, digest: str) -> Refund | None:
    key = request.idempotency_key
    if key is None:
        return None
    if len(key) < 10:
        raise refused("The idempotency key must be at least 10 characters long.")
    if not re.fullmatch(r"[A-Za-z0-9_-]+", key):
        raise refused(
            "The idempotency key must only contain alphanumeric characters, underscores, and hyphens"
        )
    if request.key_is_busy:
        raise refused("Another request with the same idempotency key is still in progress.", 409)
    used = state.refund_keys.get(key)
    if used is None:
        return None
    if used.request_digest != digest:
        raise refused("Different request with the same idempotency key has already been processed.", 409)
    return state.refunds[used.refund_id]


def _new_refund(state: State, payment: Payment, amount_paise: int) -> Refund:
    return Refund(state.new_id("rfnd"), payment.id, amount_paise, state.now())


def _begin(state: State, refund: Refund, outcome: RefundOutcome) -> None:
    payment = state.payments[refund.payment_id]
    state.refunds.put(refund.id, refund)
    _add_refunded(state, payment, refund.amount_paise)
    emit(state, "refund.created", payment, refund=entities.refund(refund))
    _move(state, refund, _STATUSES[outcome])


def _move(state: State, refund: Refund, status: RefundStatus) -> None:
    if status == refund.status:
        return
    payment = state.payments[refund.payment_id]
    refund.status = status
    if status == "processed":
        refund.arn = state.shared.ids.utr()
    else:
        _add_refunded(state, payment, -refund.amount_paise)
    state.refunds.put(refund.id, refund)
    if payment.captured and refund.is_debited:
        refunded_paise = refund.amount_paise if status == "processed" else 0
        state.cycle.deduct("refunds", refund.id, state.as_sale(payment), refunded_paise)
    emit(state, f"refund.{status}", payment, refund=entities.refund(refund))


def _add_refunded(state: State, payment: Payment, paise: int) -> None:
    payment.refunded_paise += paise
    payment.status = "captured" if payment.refundable_paise else "refunded"
    state.payments.put(payment.id, payment)
