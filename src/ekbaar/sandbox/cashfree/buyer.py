"""What becomes of a payment once the buyer and the bank have had their say."""

from ekbaar.sandbox.cashfree import refunds
from ekbaar.sandbox.cashfree.events import announce_payment
from ekbaar.sandbox.cashfree.state import Order, Payment, PaymentStatus, State
from ekbaar.sandbox.scripted_payments import BANK_DOWN, CannotHappen, Outcome, Pay, Played

_STATUSES: dict[Outcome, PaymentStatus] = {
    "pending": "PENDING",
    "authorized": "PENDING",  # Cashfree has no word for it unless the account uses pre-authorisation
    "success": "SUCCESS",
    "failure": "FAILED",
    "dropped": "USER_DROPPED",
    "returned": "CANCELLED",
}


def pay(state: State, cue: Pay) -> Played:
    order = state.orders[cue.reference]
    outcome = cue.effect()
    successes = state.successes(order.id)
    if successes and outcome == "success" and not cue.again:
        return _played(successes[-1])

    payment = _payment_for(state, order, cue)
    payment.status = _STATUSES[outcome]
    payment.raw_status = cue.raw_status
    payment.instrument_id = cue.saved_card or payment.instrument_id
    payment.amount_paise = cue.amount_paise or payment.amount_paise
    payment.completed_at = None if payment.is_open else state.now()
    payment.error_reason = _reason(cue) if outcome == "failure" else None
    if outcome in ("authorized", "success", "returned"):
        payment.bank_reference = payment.bank_reference or state.stage.ids.utr()
    state.payments.put(payment.id, payment)

    if outcome == "success":
        state.cycle.capture(state.as_sale(payment.id), payment.amount_paise)
    if outcome == "returned":
        refunds.return_cancelled(state, payment)
    elif cue.raw_status is not None:
        # A webhook's type need not agree with the status inside it.
        announce_payment(state, payment, _STATUSES[cue.outcome] if cue.outcome else cue.raw_status)
    elif not payment.is_open:
        announce_payment(state, payment, payment.status)
    if outcome == "success" and successes:
        refunds.return_second(state, payment)
    return _played(payment)


def _payment_for(state: State, order: Order, cue: Pay) -> Payment:
    """The latest payment that is still open, or else the buyer's next try if the order allows one."""
    status = state.status_of(order)
    payments = state.payments_by_order[order.id]
    still_open = [payment for payment in payments if payment.is_open]
    if still_open and not cue.again:
        return still_open[-1]
    if status == "TERMINATED":
        raise CannotHappen(f"{order.id} is TERMINATED, and can no longer be paid.")
    if status == "PAID" and not cue.again:
        raise CannotHappen(f"{order.id} is PAID. For a further payment, send `again`.")
    if status == "EXPIRED":
        # No new try can start, but a bank can still change its mind about an old one.
        if cue.again or not payments or payments[-1].status == "CANCELLED":
            raise CannotHappen(f"{order.id} has EXPIRED, so no new payment can start.")
        return payments[-1]
    method = cue.method or (payments[-1].method if payments else order.instruments[0])
    return Payment(state.stage.ids.numeric(), order.id, order.amount_paise, method, state.now())


def _reason(cue: Pay) -> str:
    return "bank_processing_failure" if cue.reason == BANK_DOWN else cue.reason or "auth_declined"


def _played(payment: Payment) -> Played:
    return Played(payment.id, payment.shown_status, payment.bank_reference)
