"""Rules that hold after every change, whatever caused it."""

from ekbaar.payments.change import Change
from ekbaar.payments.records import Dispute, Payment, Refund
from ekbaar.payments.rules import (
    attempts,
    captures,
    chargebacks,
    checkouts,
    dispute_refunds,
    refund_sending,
    refunds,
    releases,
)


def settle(change: Change) -> None:
    attempts.close_unwanted(change)
    captures.end_late_waits(change)
    dispute_refunds.match(change)
    refunds.return_surplus(change)
    if change.sale.has(Refund) or change.sale.has(Dispute):
        refund_sending.resume_held(change)
        chargebacks.rebalance(change)
        chargebacks.flag_excess(change)
    releases.rebalance(change)

    sale = change.sale
    timers = [
        checkouts.expiry_of(sale),
        *(payment.decide_by for payment in sale.all(Payment)),
        *releases.timers(change),
    ]
    change.update(sale.checkout, due_at=min(filter(None, timers), default=None))


def pass_time(change: Change) -> None:
    checkouts.expire_if_due(change)
    captures.end_late_waits(change, by_timer=True)
    releases.flag_undelivered(change)
