"""A log line and a metric for each status change, once it is committed."""

from functools import cache

import structlog
from prometheus_client import Counter

from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import NO_PROVIDER, Checkout, CheckoutStatus, Dispute, Payment, Refund

log = structlog.get_logger()

_PAYMENTS = Counter(
    "ekbaar_payment_moves", "Payments that reached each status.", ["provider", "method", "status"]
)
_REFUNDS = Counter("ekbaar_refund_moves", "Refunds that reached each status.", ["provider", "status"])
_payments = cache(_PAYMENTS.labels)
# The request's own line covers OPEN, and the payment's covers PAID.
_LOGGED_CHECKOUT_STATUSES = (CheckoutStatus.EXPIRED, CheckoutStatus.CANCELLED)


def log_transitions(change: CheckoutChange) -> None:
    for payment in change.aggregate.all(Payment):
        before = change.before.find(Payment, payment.id)
        for step in payment.history[len(before.history) if before else 0 :]:
            _payments(payment.provider, payment.method or NO_PROVIDER, step.status).inc()
            log.info(
                "payment",
                payment_id=payment.id,
                status=step.status,
                cause=step.cause,
                reason=_reason(payment),
                provider=payment.provider,
            )
    for refund in change.aggregate.all(Refund):
        if _status_changed(change, refund):
            _REFUNDS.labels(refund.provider, refund.status).inc()
            _log(change, "refund", refund, refund_id=refund.id, payment_id=refund.payment_id)
    for dispute in change.aggregate.all(Dispute):
        if _status_changed(change, dispute):
            _log(change, "dispute", dispute, dispute_id=dispute.id, payment_id=dispute.payment_id)
    if change.checkout.status in _LOGGED_CHECKOUT_STATUSES and _status_changed(change, change.checkout):
        _log(change, "checkout", change.checkout)


def _status_changed(change: CheckoutChange, record: Checkout | Refund | Dispute) -> bool:
    before = change.before.find(type(record), record.id)
    return before is None or before.status is not record.status


def _log(change: CheckoutChange, event: str, record: Checkout | Refund | Dispute, **ids: str) -> None:
    log.info(event, **ids, status=record.status, cause=change.cause)


def _reason(payment: Payment) -> str | None:
    """A code, and never the aggregator's own sentence."""
    return {
        "PENDING": payment.pending_reason,
        "FAILED": payment.failure_reason,
        "SURPLUS": payment.surplus_reason,
    }.get(payment.status)
