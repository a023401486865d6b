"""Where captured money goes: to the checkout's sellers, or back to the buyer."""

from datetime import timedelta

from ekbaar.infra.events.outbox import EventType
from ekbaar.ledger import accounts
from ekbaar.payments import postings
from ekbaar.payments.change import Change, Trouble
from ekbaar.payments.records import Charge, CheckoutStatus, Payment, PaymentStatus, SurplusReason
from ekbaar.payments.refusals import Disputed, NotLate, RefundBegun
from ekbaar.payments.rules import trouble, withholding
from ekbaar.payments.rules.checkouts import require_unsettled
from ekbaar.payments.sale import Sale
from ekbaar.providers.breakers import Fate


def capture(change: Change, attempt: Payment, charge: Charge) -> None:
    payment = _second_capture(change, attempt) if attempt.is_captured else attempt
    reason = _why_surplus(change.sale, charge)
    payment = change.move(
        payment,
        PaymentStatus.SURPLUS if reason else PaymentStatus.SUCCEEDED,
        reason,
        charge_id=charge.id,
        amount_paise=charge.amount_paise,
        surplus_reason=reason,
        pending_reason=None,
        failure_reason=None,
    )
    if reason:
        _hold_for_buyer(change, payment)
    else:
        _pay_checkout(change, payment, accounts.provider_receivable(payment.provider))

    if not attempt.wants_full_check and not change.sale.seems_debited(attempt):
        change.update(attempt, due_at=None)
    if attempt.status is PaymentStatus.FAILED:
        _record_turnaround(change, attempt, payment, charge)
    trouble.sight(change, attempt, Fate.PAID)


def accept_late(change: Change, payment_id: str) -> None:
    sale, payment = change.sale, change.sale.get(Payment, payment_id)
    require_unsettled(sale)
    if payment.surplus_reason is not SurplusReason.LATE:
        raise NotLate(payment)
    if payment.decide_by is None or sale.promised_paise(payment):
        raise RefundBegun(payment)
    if disputed_paise := sale.disputed_paise(payment):
        raise Disputed(payment, disputed_paise, 0)
    payment = change.move(payment, PaymentStatus.SUCCEEDED, "accepted", surplus_reason=None, decide_by=None)
    _pay_checkout(change, payment, accounts.BUYER_PAYABLE)


def decline_late(change: Change, payment_id: str) -> None:
    payment = change.sale.get(Payment, payment_id)
    if payment.surplus_reason is not SurplusReason.LATE:
        raise NotLate(payment)
    change.update(payment, decide_by=None)


def end_late_waits(change: Change, *, by_timer: bool = False) -> None:
    """Silence refunds. So does anything that leaves the shop nothing to decide."""
    sale = change.sale
    for payment in sale.all(Payment):
        if payment.decide_by is None:
            continue
        is_moot = sale.checkout.status is not CheckoutStatus.EXPIRED or sale.promised_paise(payment)
        if is_moot or (by_timer and payment.decide_by <= change.now):
            change.update(payment, decide_by=None)


def _why_surplus(sale: Sale, charge: Charge) -> SurplusReason | None:
    """A checkout past its time but still OPEN takes the money: the shop has not released the stock."""
    if charge.amount_paise != sale.checkout.amount_paise:
        return SurplusReason.AMOUNT_MISMATCH
    if sale.checkout.status is CheckoutStatus.PAID:
        return SurplusReason.DUPLICATE
    return None if sale.checkout.status is CheckoutStatus.OPEN else SurplusReason.LATE


def _pay_checkout(change: Change, payment: Payment, paid_from: str) -> None:
    change.update(change.sale.checkout, status=CheckoutStatus.PAID, paid_at=change.now)
    change.book("capture", payment.id, postings.capture(change.sale, paid_from), reference=payment.charge_id)
    change.book("fees", payment.id, withholding.withhold(change, payment.id))
    change.emit(EventType.PAYMENT_SUCCEEDED, payment)


def _hold_for_buyer(change: Change, payment: Payment) -> None:
    change.book("surplus", payment.id, postings.surplus(payment), reference=payment.charge_id)
    if payment.surplus_reason is not SurplusReason.LATE:
        return
    if change.sale.checkout.status is CheckoutStatus.EXPIRED:
        wait = timedelta(seconds=change.policy.settings.late_decision_seconds)
        change.update(payment, decide_by=change.now + wait)
    change.emit(EventType.PAYMENT_LATE, payment)


def _second_capture(change: Change, attempt: Payment) -> Payment:
    return change.add(
        Payment(
            id=change.sources.new_id("pmt"),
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


def _record_turnaround(change: Change, failed: Payment, payment: Payment, charge: Charge) -> None:
    """The money is applied in this same change, so the case is born closed: a trace, and not a task."""
    change.open_case(
        Trouble.SUCCESS_AFTER_FAILURE,
        payment.id,
        payment.amount_paise,
        f"{payment.provider} captured {payment.id} after it had failed.",
        ours={"status": failed.status, "failure_reason": failed.failure_reason},
        theirs={"payment_id": charge.id, "state": charge.state, "utr": charge.utr},
    )
    change.close_case(
        Trouble.SUCCESS_AFTER_FAILURE,
        payment.id,
        f"Confirmed by a status check, and booked as {payment.status}.",
    )
