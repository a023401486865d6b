"""Rules that hold after every change, whatever caused it."""

from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Dispute, Payment, Refund
from ekbaar.payments.rules import attempts, captures, chargebacks, checkouts, releases
from ekbaar.payments.rules.refunds import dispute_links, requesting, sending


def settle(change: CheckoutChange) -> None:
    attempts.close_superseded_orders(change)
    captures.end_late_decisions(change)
    dispute_links.match(change)
    requesting.refund_surplus(change)
    if change.aggregate.has(Refund) or change.aggregate.has(Dispute):
        sending.resume_held(change)
        chargebacks.rebalance(change)
        chargebacks.flag_excess(change)
    releases.release_due(change)

    aggregate = change.aggregate
    timers = [
        checkouts.expiry_of(aggregate),
        *(payment.decide_by for payment in aggregate.all(Payment)),
        *releases.deadlines(change),
    ]
    change.update(aggregate.checkout, due_at=min(filter(None, timers), default=None))


def run_timers(change: CheckoutChange) -> None:
    checkouts.expire_if_due(change)
    captures.end_late_decisions(change, by_timer=True)
    releases.flag_undelivered(change)
