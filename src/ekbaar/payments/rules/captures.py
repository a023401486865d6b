"""Where captured money goes: to the checkout's sellers, or back to the buyer."""

from datetime import timedelta

from ekbaar.infra.events.outbox import EventType
from ekbaar.ledger import accounts
from ekbaar.payments import postings
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.errors import Disputed, NotLate, RefundBegun
from ekbaar.payments.records import (
    NO_PROVIDER,
    Charge,
    Checkout,
    CheckoutStatus,
    IssuedAction,
    OrderState,
    Payment,
    PaymentStatus,
    Step,
    SurplusReason,
)
from ekbaar.payments.rules import call_outcomes, withholding
from ekbaar.payments.rules.checkouts import require_not_paid_or_cancelled
from ekbaar.providers.circuit_breaker import AttemptOutcome


def capture(change: CheckoutChange, attempt: Payment, charge: Charge) -> None:
    """The unique indexes `one_payment_per_charge` and `one_success_per_checkout` stop a double booking."""
    payment = _second_capture(change, attempt) if attempt.is_captured else attempt
    reason = _surplus_reason(change.aggregate, charge)
    payment = change.transition(
        payment,
        PaymentStatus.SURPLUS if reason else PaymentStatus.SUCCEEDED,
        reason,
        charge_id=charge.id,
        amount_paise=charge.amount_paise,
        surplus_reason=reason,
        pending_reason=None,
        failure_reason=None,
        next_action=payment.next_action and IssuedAction(payment.next_action.kind),
    )
    if reason:
        _hold_for_buyer(change, payment)
    else:
        _pay_checkout(change, payment, accounts.provider_receivable(payment.provider))

    if not attempt.wants_full_check and not change.aggregate.seems_debited(attempt):
        change.update(attempt, due_at=None)
    if attempt.status is PaymentStatus.FAILED:
        _record_success_after_failure(change, attempt, payment, charge)
    call_outcomes.sample_for_breaker(change, attempt, AttemptOutcome.PAID)


def pay_if_nothing_is_due(change: CheckoutChange, checkout: Checkout) -> None:
    """Discounts and store credit have covered the cart, so it needs no aggregator."""
    if checkout.amount_paise or checkout.status is not CheckoutStatus.OPEN:
        return
    payment_id = change.new_id("pmt")
    step = Step(status=PaymentStatus.SUCCEEDED, cause=change.cause, detail="nothing_to_pay", at=change.now)
    payment = Payment(
        id=payment_id,
        checkout_id=checkout.id,
        attempt_id=payment_id,
        method=None,
        provider=NO_PROVIDER,
        request_id=change.request_id,
        status=step.status,
        amount_paise=0,
        order_state=OrderState.CLOSED,
        charge_id=payment_id,
        history=(step,),
        created_at=change.now,
    )
    _pay_checkout(change, change.add(payment), accounts.BUYER_PAYABLE)


def accept_late(change: CheckoutChange, payment: Payment) -> None:
    aggregate = change.aggregate
    require_not_paid_or_cancelled(aggregate)
    if payment.surplus_reason is not SurplusReason.LATE:
        raise NotLate(payment)
    if payment.decide_by is None or aggregate.promised_paise(payment):
        raise RefundBegun(payment)
    if disputed_paise := aggregate.disputed_paise(payment):
        raise Disputed(payment, disputed_paise, 0)
    payment = _decided(change, payment, "It was accepted.")
    payment = change.transition(payment, PaymentStatus.SUCCEEDED, "accepted", surplus_reason=None)
    _pay_checkout(change, payment, accounts.BUYER_PAYABLE)


def accept_again(change: CheckoutChange, payment: Payment) -> Payment:
    """For one that had paid its checkout before a restore. Left late, it would be refunded for a shipped order."""
    aggregate = change.aggregate
    is_claimed = aggregate.promised_paise(payment) or aggregate.disputed_paise(payment)
    if payment.decide_by and aggregate.checkout.status is CheckoutStatus.EXPIRED and not is_claimed:
        accept_late(change, payment)
    return change.aggregate.get(Payment, payment.id)


def decline_late(change: CheckoutChange, payment: Payment) -> None:
    if payment.surplus_reason is not SurplusReason.LATE:
        raise NotLate(payment)
    _decided(change, payment, "It was declined.")


def end_late_decisions(change: CheckoutChange, *, by_timer: bool = False) -> None:
    """Stop waiting for the shop when its time is up or nothing is left to decide. `refund_surplus` then refunds."""
    aggregate = change.aggregate
    for payment in aggregate.all(Payment):
        if payment.decide_by is None:
            continue
        is_moot = aggregate.checkout.status is not CheckoutStatus.EXPIRED or aggregate.promised_paise(payment)
        if is_moot or (by_timer and payment.decide_by <= change.now):
            _decided(change, payment, "It is being refunded.")


def _decided(change: CheckoutChange, payment: Payment, resolution: str) -> Payment:
    change.close_case(CaseType.LATE_IN_DOUBT, payment.id, resolution)
    return change.update(payment, decide_by=None)


def _surplus_reason(aggregate: CheckoutAggregate, charge: Charge) -> SurplusReason | None:
    """A checkout past its time but still OPEN takes the money: the shop has not released the stock."""
    if charge.amount_paise != aggregate.checkout.amount_paise:
        return SurplusReason.AMOUNT_MISMATCH
    if aggregate.checkout.status is CheckoutStatus.PAID:
        return SurplusReason.DUPLICATE
    return None if aggregate.checkout.status is CheckoutStatus.OPEN else SurplusReason.LATE


def _pay_checkout(change: CheckoutChange, payment: Payment, paid_from: str) -> None:
    change.update(change.checkout, status=CheckoutStatus.PAID, paid_at=change.now)
    lines = postings.capture(change.aggregate, paid_from)
    change.book("capture", payment.id, lines, reference=payment.charge_id)
    change.book("fees", payment.id, postings.fees(change.aggregate, withholding.withhold(change, payment.id)))
    change.emit(EventType.PAYMENT_SUCCEEDED, payment)


def _hold_for_buyer(change: CheckoutChange, payment: Payment) -> None:
    change.book("surplus", payment.id, postings.surplus(payment), reference=payment.charge_id)
    if payment.surplus_reason is not SurplusReason.LATE:
        return
    if change.checkout.status is CheckoutStatus.EXPIRED:
        wait = timedelta(seconds=change.settings.late_decision_seconds)
        change.update(payment, decide_by=change.now + wait)
    change.emit(EventType.PAYMENT_LATE, payment)


def _second_capture(change: CheckoutChange, attempt: Payment) -> Payment:
    return change.add(
        Payment(
            id=change.new_id("pmt"),
            checkout_id=attempt.checkout_id,
            attempt_id=attempt.id,
            method=attempt.method,
            provider=attempt.provider,
            amount_paise=attempt.amount_paise,
            provider_order_id=attempt.provider_order_id,
            history=(),
            created_at=change.now,
        )
    )


def _record_success_after_failure(
    change: CheckoutChange, failed: Payment, payment: Payment, charge: Charge
) -> None:
    """The money is applied in this same change, so the case is closed at once. It is only a record."""
    change.open_case(
        CaseType.SUCCESS_AFTER_FAILURE,
        payment.id,
        payment.amount_paise,
        f"{payment.provider} captured {payment.id} after it had failed.",
        ours={"status": failed.status, "failure_reason": failed.failure_reason},
        theirs={"payment_id": charge.id, "state": charge.state, "utr": charge.utr},
    )
    resolution = f"Confirmed by a status check, and booked as {payment.status}."
    change.close_case(CaseType.SUCCESS_AFTER_FAILURE, payment.id, resolution)
