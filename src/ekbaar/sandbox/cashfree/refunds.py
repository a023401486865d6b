"""Refunds, which at Cashfree belong to the order and not the payment."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from ekbaar.sandbox.cashfree import entities
from ekbaar.sandbox.cashfree.conventions import body_of, find, paise_of
from ekbaar.sandbox.cashfree.errors import not_found, refused
from ekbaar.sandbox.cashfree.events import emit_refund
from ekbaar.sandbox.cashfree.state import NAME, AutoRefundCause, Payment, Refund, RefundStatus, State
from ekbaar.sandbox.schedule import Job
from ekbaar.sandbox.scripted_payments import ActionResult, DashboardRefund, RefundOutcome, SettleRefund
from ekbaar.sandbox.wire import BadField, Json, Request

_SIX_MONTHS = timedelta(days=183)
# A refund on hold rechecks the balance after a minute, and backs off exponentially to about eight hours.
_MAX_DOUBLINGS = 9
_STATUSES: dict[RefundOutcome, RefundStatus] = {
    "pending": "PENDING",
    "success": "SUCCESS",
    "failure": "CANCELLED",
}


class _NewRefund(Struct):
    refund_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{3,40}\Z")]
    refund_amount: Raw
    refund_note: Annotated[str, Meta(min_length=3, max_length=100)] | None = None
    refund_speed: Literal["STANDARD", "INSTANT"] | None = None


class _Cancellation(Struct):
    refund_status: Literal["CANCELLED"]


def create(state: State, request: Request) -> Json:
    order = find(state.orders, request, "order")
    asked = body_of(request, _NewRefund)
    amount_paise = paise_of(asked.refund_amount, "refund_amount")
    if earlier := _find_by_refund_id(state, order.id, asked.refund_id):
        if state.quirks.now.duplicate_refund == "refuse":
            raise refused(409, "refund_id_already_exists", "refund with same id is already present")
        return entities.refund(earlier)
    payment = _payment_to_refund(state, order.id, amount_paise)

    refund = _new_refund(state, payment, amount_paise, asked.refund_id)
    refund.note, refund.speed = asked.refund_note, asked.refund_speed or "STANDARD"
    if request.balance_is_low:
        _hold(state, refund, checks=0)
    elif state.quirks.now.refunds_need_approval:
        _move(state, refund, "PENDING_APPROVAL")
    else:
        _proceed(state, refund)
    return entities.refund(refund)


def fetch(state: State, request: Request) -> Json:
    return entities.refund(_from_path(state, request))


def of_order(state: State, request: Request) -> list[Json]:
    refunds = state.refunds_by_order[find(state.orders, request, "order").id]
    return [entities.refund(each) for each in reversed(refunds)]


def cancel(state: State, request: Request) -> Json:
    refund = _from_path(state, request)
    body_of(request, _Cancellation)
    if refund.status == "SUCCESS":
        raise BadField("refund_status", "a processed refund cannot be cancelled")
    _move(state, refund, "CANCELLED")
    return entities.refund(refund)


def from_dashboard(state: State, action: DashboardRefund) -> ActionResult:
    payment = action.payment_among(state.successes(action.reference))
    amount_paise = action.amount_within(refundable_paise(state, payment))
    refund = _new_refund(state, payment, amount_paise, f"refund_{state.shared.ids.numeric()}")
    _proceed(state, refund)
    return ActionResult(refund.id, refund.status, refund.arn)


def settle(state: State, action: SettleRefund) -> ActionResult:
    refunds = [refund for refund in state.refunds_by_order[action.reference] if refund.is_of_a_success]
    refund = action.refund_among(refunds, lambda each: each.status == "CANCELLED")
    _move(state, refund, _STATUSES[action.outcome])
    return ActionResult(refund.id, refund.status, refund.arn)


def return_cancelled(state: State, payment: Payment) -> None:
    _move(state, _new_refund(state, payment, payment.amount_paise, refund_id=None), "SUCCESS")


def return_second(state: State, payment: Payment) -> None:
    hours = state.quirks.now.auto_refund_hours
    if hours == 0:
        _return_rest(state, payment)
    elif hours is not None:
        state.second_payments.add(Job(state.now() + timedelta(hours=hours), payment.id))


def pay_dispute(state: State, payment: Payment, amount_paise: int, *, is_debited: bool) -> None:
    _auto_refund(state, payment, amount_paise, "dispute", is_debited=is_debited)


def next_due(state: State) -> datetime | None:
    times = state.refunds_on_hold.next_due(), state.second_payments.next_due()
    return min(filter(None, times), default=None)


def run_due(state: State) -> int:
    jobs = state.second_payments.take_due(state.now())
    for job in jobs:
        state.second_payments.finish(job)
        _return_rest(state, state.payments[job.subject])
    return len(jobs) + _release_held(state)


def _return_rest(state: State, payment: Payment) -> None:
    if rest_paise := refundable_paise(state, payment):
        _auto_refund(state, payment, rest_paise, "second_payment", is_debited=True)


def _auto_refund(
    state: State, payment: Payment, amount_paise: int, cause: AutoRefundCause, *, is_debited: bool
) -> None:
    """Unlike a merchant's refund, it also has a webhook when it starts."""
    refund = _new_refund(state, payment, amount_paise, refund_id=None)
    refund.cause, refund.is_debited = cause, is_debited
    emit_refund(state, refund)
    _proceed(state, refund)


def _release_held(state: State) -> int:
    """A refund on hold goes ahead by itself once the balance is back."""
    jobs = state.refunds_on_hold.take_due(state.now())
    for job in jobs:
        state.refunds_on_hold.finish(job)
        refund = state.refunds[job.subject]
        if refund.status == "ONHOLD" and state.shared.faults.balance_is_low(NAME):
            _hold(state, refund, checks=job.attempts + 1)
        elif refund.status == "ONHOLD":
            _proceed(state, refund)
    return len(jobs)


def _find_by_refund_id(state: State, order_id: str, refund_id: str) -> Refund | None:
    return next((each for each in state.refunds_by_order[order_id] if each.refund_id == refund_id), None)


def _from_path(state: State, request: Request) -> Refund:
    refund = _find_by_refund_id(state, find(state.orders, request, "order").id, request.params["refund"])
    if refund is None:
        raise not_found("refund")
    return refund


def _payment_to_refund(state: State, order_id: str, amount_paise: int) -> Payment:
    """The call cannot name one."""
    successes = state.successes(order_id)
    if not successes:
        raise refused(400, "order_id_not_paid", "the order has no successful payment")
    enough = [payment for payment in successes if refundable_paise(state, payment) >= amount_paise]
    if not enough:
        raise BadField("refund_amount", "total refunds cannot be greater than the amount paid")
    payment = enough[-1 if state.quirks.now.refund_picks == "latest" else 0]
    if state.now() - payment.created_at > _SIX_MONTHS:
        raise refused(400, "refund_request_invalid", "the payment is more than 6 months old")
    return payment


def refundable_paise(state: State, payment: Payment) -> int:
    refunds = [each for each in state.refunds_by_order[payment.order_id] if each.payment_id == payment.id]
    return payment.amount_paise - sum(each.amount_paise for each in refunds if each.status != "CANCELLED")


def _new_refund(state: State, payment: Payment, amount_paise: int, refund_id: str | None) -> Refund:
    refund = Refund(
        state.shared.ids.numeric(), refund_id, payment.order_id, payment.id, amount_paise, state.now()
    )
    state.refunds.put(refund.id, refund)
    return refund


def _hold(state: State, refund: Refund, checks: int) -> None:
    _move(state, refund, "ONHOLD")
    wait = timedelta(minutes=2 ** min(checks, _MAX_DOUBLINGS))
    state.refunds_on_hold.add(Job(state.now() + wait, refund.id, checks))


def _proceed(state: State, refund: Refund) -> None:
    _move(state, refund, _STATUSES[state.shared.faults.next_refund_outcome(NAME)])


def _move(state: State, refund: Refund, status: RefundStatus) -> None:
    if status == refund.status:
        return
    refund.status = status
    if status == "SUCCESS":
        refund.arn, refund.processed_at = state.shared.ids.utr(), state.now()
    state.refunds.put(refund.id, refund)
    if refund.is_of_a_success and refund.is_debited:
        refunded_paise = refund.amount_paise if status == "SUCCESS" else 0
        state.cycle.deduct("refunds", refund.id, state.as_sale(refund.payment_id), refunded_paise)
    if status in ("SUCCESS", "CANCELLED"):
        emit_refund(state, refund)
