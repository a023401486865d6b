"""An order that was paid more than once, at an aggregator that returns all but one payment by itself.

Such an aggregator takes a refund from whichever payment of the order it likes. If ours were taken from the good one,
and it then returned the second, the buyer would have both. So we never send that refund, and the order's other
refunds wait for it. The payment that the aggregator counts as second may be the one that reached us first.
"""

from datetime import datetime, timedelta

from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Payment, PaymentStatus, Refund, RefundStatus
from ekbaar.payments.rules.refunds.requesting import is_idle
from ekbaar.providers.interface.gateway import DisputeState, RefundState

# The longest that Cashfree is reported to take.
RETURNED_WITHIN = timedelta(days=5)


def on_order_of(aggregate: CheckoutAggregate, payment: Payment) -> list[Payment]:
    """Every capture on its order but the one that the aggregator should let us keep."""
    captures = [p for p in aggregate.all(Payment) if p.attempt_id == payment.attempt_id and p.is_captured]
    kept_id = next((p.id for p in captures if p.status is PaymentStatus.SUCCEEDED), payment.attempt_id)
    return [p for p in captures if p.id != kept_id]


def unreturned(aggregate: CheckoutAggregate, payment: Payment) -> list[Payment]:
    return [each for each in on_order_of(aggregate, payment) if _unreturned_paise(aggregate, each) > 0]


def deadline(aggregate: CheckoutAggregate, payment: Payment) -> datetime:
    """From the order's latest capture, which is when its payment was recorded."""
    on_order = [each for each in aggregate.all(Payment) if each.attempt_id == payment.attempt_id]
    return max(each.created_at for each in on_order) + RETURNED_WITHIN


def is_overdue(aggregate: CheckoutAggregate, refund: Refund, now: datetime) -> bool:
    is_awaited = refund.is_left_to_aggregator and is_idle(aggregate, refund)
    return is_awaited and now >= deadline(aggregate, aggregate.payment_of(refund))


def operator_advice(aggregate: CheckoutAggregate, refund: Refund) -> str:
    charge_id = aggregate.payment_of(refund).charge_id
    return (
        f"Ask {refund.provider} to return its payment {charge_id}. If it says that it will not, refund that "
        "payment on its dashboard, or pay this refund by transfer"
    )


def owner_of_charge(aggregate: CheckoutAggregate, payment: Payment) -> Payment:
    """The payment whose money is in this payment's charge. Two swap once one is refunded from the other's charge."""
    for refund in aggregate.refunds_of(payment):
        for each in aggregate.attempts_of(refund):
            if each.amount_paise == payment.amount_paise and each.state is not RefundState.FAILED:
                return aggregate.captured_by(each.provider, each.charge_id) or payment
    return payment


def candidates_for(aggregate: CheckoutAggregate, refund: Refund, now: datetime) -> list[Payment]:
    """The second payments that an external refund may return, starting with the one that it names.

    It returns one of them, whichever it names, if the aggregator made it or an operator was asked to have it made.
    """
    seconds = [
        each
        for each in on_order_of(aggregate, aggregate.payment_of(refund))
        if refund.is_automatic or _is_with_operator(aggregate, each, refund.amount_paise, now)
    ]
    return sorted(seconds, key=lambda each: each.id != refund.payment_id)


def has_room_for(aggregate: CheckoutAggregate, payment: Payment, refund: Refund) -> bool:
    """A dispute returns nothing to the buyer until it is lost."""
    others = [
        r
        for r in aggregate.refunds_of(payment)
        if r.id != refund.id and r.status is not RefundStatus.CANCELLED
    ]
    gone_paise = sum(each.amount_paise for each in others if not is_idle(aggregate, each))
    lost_paise = sum(
        d.at_stake_paise for d in aggregate.disputes_of(payment) if d.status is DisputeState.LOST
    )
    return refund.amount_paise <= payment.amount_paise - gone_paise - lost_paise


def _is_with_operator(
    aggregate: CheckoutAggregate, payment: Payment, amount_paise: int, now: datetime
) -> bool:
    return any(
        each.amount_paise == amount_paise and is_overdue(aggregate, each, now)
        for each in aggregate.refunds_of(payment)
    )


def _unreturned_paise(aggregate: CheckoutAggregate, payment: Payment) -> int:
    idle = [each for each in aggregate.refunds_of(payment) if is_idle(aggregate, each)]
    return aggregate.unclaimed_paise(payment) + sum(each.amount_paise for each in idle)
