"""Applies a scripted payment outcome to a Razorpay order."""

from ekbaar.sandbox.razorpay import entities, refunds
from ekbaar.sandbox.razorpay.events import emit
from ekbaar.sandbox.razorpay.state import Order, Payment, State
from ekbaar.sandbox.scripted_payments import ActionResult, CannotHappen, Outcome, Pay, Reason

# The outcomes still possible from each status. A failure is not final: the same id may be captured later.
_POSSIBLE_OUTCOMES: dict[str, set[Outcome]] = {
    "created": {"pending", "failure", "dropped", "authorized", "success", "returned"},
    "failed": {"failure", "dropped", "authorized", "success", "returned"},
    "authorized": {"authorized", "success", "returned"},
    "captured": set(),
    "refunded": set(),
}


def pay(state: State, action: Pay) -> ActionResult:
    order = state.order_for(action.reference)
    outcome = action.effect()
    captures = state.captures(order)
    if captures and outcome == "success" and not action.again:
        return _result(captures[-1])

    payment = _payment_for(state, order, action)
    payment.raw_status = action.raw_status
    payment.token_id = action.saved_card or payment.token_id
    payment.amount_paise = action.amount_paise or payment.amount_paise
    state.payments.put(payment.id, payment)
    match outcome:
        case "pending":
            if action.raw_status is not None:
                emit(state, f"payment.{action.raw_status}", payment)
        case "failure":
            reason = "bank_technical_error" if action.reason == Reason.BANK_DOWN else action.reason
            _fail(state, payment, reason or "payment_declined")
        case "dropped":
            _fail(state, payment, "payment_cancelled")
        case "authorized":
            _authorize(state, payment)
        case "success":
            _authorize(state, payment)
            if order.captures_by_itself:
                capture(state, payment)
        case "returned":
            _authorize(state, payment)
            refunds.return_uncaptured(state, payment)
    return _result(payment)


def capture(state: State, payment: Payment) -> None:
    order = state.orders[payment.order_id]
    payment.status = "captured"
    payment.captured = True
    payment.fee = state.cycle.capture(state.as_sale(payment), payment.amount_paise)
    state.payments.put(payment.id, payment)
    emit(state, "payment.captured", payment)
    if len(state.captures(order)) == 1:
        emit(state, "order.paid", payment, order=entities.order(state, order))


def _payment_for(state: State, order: Order, action: Pay) -> Payment:
    """The latest payment if the outcome is possible for it, or else a new one."""
    payments = state.payments_by_order[order.id]
    latest = payments[-1] if payments else None
    if latest is not None and not action.again:
        if action.effect() in _POSSIBLE_OUTCOMES[latest.status]:
            return latest
        if latest.captured or latest.status == "authorized":
            raise CannotHappen(f"{action.reference} is {latest.status}. For a further payment, send `again`.")
    like = latest or order
    return Payment(
        id=state.new_id("pay"),
        order_id=order.id,
        amount_paise=order.amount_paise,
        method=action.method or like.method,
        email=like.email,
        contact=like.contact,
        created_at=state.now(),
        notes=order.notes,
    )


def _fail(state: State, payment: Payment, reason: str) -> None:
    payment.status = "failed"
    payment.error_reason = reason
    emit(state, "payment.failed", payment)


def _authorize(state: State, payment: Payment) -> None:
    if payment.status == "authorized":
        return
    utr = state.shared.ids.utr()
    payment.status = "authorized"
    payment.error_reason = None
    payment.bank_reference = utr[-6:] if payment.method == "card" else utr  # a card gets only an auth code
    emit(state, "payment.authorized", payment)


def _result(payment: Payment) -> ActionResult:
    return ActionResult(payment.id, payment.shown_status, payment.bank_reference)
