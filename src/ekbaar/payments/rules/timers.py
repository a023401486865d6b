"""A checkout's timer. The checkout's `due_at` is the earliest of its deadlines, when a worker runs `run_timers`."""

from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Checkout, CheckoutStatus, Payment
from ekbaar.payments.rules import captures, checkouts, releases


def run_timers(change: CheckoutChange, checkout: Checkout) -> None:
    checkouts.expire_if_due(change, checkout)
    # The follow-up step `refund_surplus` then refunds each late payment whose time is up.
    captures.end_late_decisions(change, by_timer=True)
    releases.release_due(change)
    releases.flag_undelivered(change)


def schedule_next(change: CheckoutChange) -> None:
    aggregate = change.aggregate
    deadlines = [checkouts.expiry_of(aggregate)]
    if aggregate.checkout.status is not CheckoutStatus.OPEN:
        deadlines += [payment.decide_by for payment in aggregate.all(Payment)]
        deadlines += releases.deadlines(change)
    if (due_at := min(filter(None, deadlines), default=None)) != aggregate.checkout.due_at:
        change.update(aggregate.checkout, due_at=due_at)
