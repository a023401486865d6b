"""Applies a scripted payment outcome to a Cashfree order."""

from ekbaar.sandbox.cashfree import refunds
from ekbaar.sandbox.cashfree.events import emit_payment
from ekbaar.sandbox.cashfree.state import Order, Payment, PaymentStatus, State
from ekbaar.sandbox.scripted_payments import ActionResult, CannotHappen, Outcome, Pay, Reason

_STATUSES: dict[Outcome, PaymentStatus] = {
    "pending": "PENDING",
    "authorized": "PENDING",  # Cashfree has no status for it unless the account uses pre-authorisation
    "success": "SUCCESS",
    "failure": "FAILED",
    "dropped": "USER_DROPPED",
    "returned": "CANCELLED",
}


def pay(state: State, action: Pay) -> ActionResult:
    order = state.orders[action.reference]
    outcome = action.effect()
    successes = state.successes(order.id)
    if successes and outcome == "success" and not action.again:
        return _result(successes[-1])

    payment = _payment_for(state, order, action)
    payment.status = _STATUSES[outcome]
    payment.raw_status = action.raw_status
    payment.instrument_id = action.saved_card or payment.instrument_id
    payment.amount_paise = action.amount_paise or payment.amount_paise
    payment.completed_at = None if payment.is_open else state.now()
    payment.error_reason = _reason(action) if outcome == "failure" else None
    if outcome in ("authorized", "success", "returned"):
        payment.bank_reference = payment.bank_reference or state.shared.ids.utr()
    state.payments.put(payment.id, payment)

    if outcome == "success":
        state.cycle.capture(state.as_sale(payment.id), payment.amount_paise)
    if outcome == "returned":
        refunds.return_cancelled(state, payment)
    elif action.raw_status is not None:
        # A webhook's type need not agree with the status inside it.
        emit_payment(state, payment, _STATUSES[action.outcome] if action.outcome else action.raw_status)
    elif not payment.is_open:
        emit_payment(state, payment, payment.status)
    if outcome == "success" and successes:
        refunds.return_second(state, payment)
    return _result(payment)


def _payment_for(state: State, order: Order, action: Pay) -> Payment:
    """The latest payment that is still open, or else the buyer's next try if the order allows one."""
    status = state.status_of(order)
    payments = state.payments_by_order[order.id]
    still_open = [payment for payment in payments if payment.is_open]
    if still_open and not action.again:
        return still_open[-1]
    if status == "TERMINATED":
        raise CannotHappen(f"{order.id} is TERMINATED, and can no longer be paid.")
    if status == "PAID" and not action.again:
        raise CannotHappen(f"{order.id} is PAID. For a further payment, send `again`.")
    if status == "EXPIRED":
        # No new payment can start, but a bank can still change the result of an old one.
        if action.again or not payments or payments[-1].status == "CANCELLED":
            raise CannotHappen(f"{order.id} has EXPIRED, so no new payment can start.")
        return payments[-1]
    method = action.method or (payments[-1].method if payments else order.instruments[0])
    return Payment(state.shared.ids.numeric(), order.id, order.amount_paise, method, state.now())


def _reason(action: Pay) -> str:
    return (
        "bank_processing_failure" if action.reason == Reason.BANK_DOWN else action.reason or "auth_declined"
    )


def _result(payment: Payment) -> ActionResult:
    return ActionResult(payment.id, payment.shown_status, payment.bank_reference)
