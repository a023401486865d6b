"""What a buyer's bank owes them for a debit that never reached us, under RBI circular RBI/2019-20/67."""

from datetime import date, timedelta

from msgspec import Struct

from ekbaar.core.clock import day_of
from ekbaar.core.methods import Method
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Charge, Payment, PaymentStatus
from ekbaar.providers.interface.gateway import ChargeState

# For a payment to a merchant by UPI or by card. The circular has no such line for netbanking or wallets.
_CALENDAR_DAYS = 5
_COVERED = (Method.UPI_INTENT, Method.UPI_QR, Method.CARD)
COMPENSATION_PAISE_PER_DAY = 100_00
_ENDED_UNPAID = (ChargeState.FAILED, ChargeState.RETURNED)


class FailedDebit(Struct, frozen=True):
    """A possible debit. We cannot see whether the buyer was debited, or whether the bank has reversed it."""

    utr: str | None
    debited_on: date
    due_by: date | None  # None if the circular does not cover the method
    days_late: int
    is_undecided: bool  # it has not failed, and the bank still has time to confirm it

    @property
    def compensation_paise(self) -> int:
        return self.days_late * COMPENSATION_PAISE_PER_DAY


def last_failed_debit(aggregate: CheckoutAggregate, payment: Payment, today: date) -> FailedDebit | None:
    """The buyer's last charge. None if it reached us or the aggregator, or if the buyer had no way to pay.

    The circular covers any payment that is not confirmed to the merchant, so its deadline also runs with no result.
    """
    last = next(reversed(aggregate.charges_of(payment)), None)
    if payment.is_captured or aggregate.seems_debited(payment) or not (last or payment.next_action_issued):
        return None
    return _failed_debit(aggregate, payment, last, today)


def earlier_failed_debits(aggregate: CheckoutAggregate, payment: Payment, today: date) -> list[FailedDebit]:
    """A buyer can try several times on an aggregator's page. These are the other charges that may have debited them."""
    charges = aggregate.charges_of(payment)
    return [
        _failed_debit(aggregate, payment, charge, today)
        for charge in (charges[:-1] if last_failed_debit(aggregate, payment, today) else charges)
        if charge.state in _ENDED_UNPAID
        and not charge.claimed_at
        and (charge.utr or charge.state is ChargeState.RETURNED)
    ]


def _failed_debit(
    aggregate: CheckoutAggregate, payment: Payment, charge: Charge | None, today: date
) -> FailedDebit:
    # We may learn of a charge days late, but the buyer can have made it only while the checkout was open.
    debited_on = day_of(
        min(charge.first_seen_at, aggregate.checkout.expires_at) if charge else payment.created_at
    )
    last_day = debited_on + timedelta(days=_CALENDAR_DAYS)
    is_covered = payment.method in _COVERED
    has_failed = payment.status is PaymentStatus.FAILED or (
        charge is not None and charge.state in _ENDED_UNPAID
    )
    return FailedDebit(
        utr=charge.utr if charge else None,
        debited_on=debited_on,
        due_by=last_day if is_covered else None,
        days_late=max((today - last_day).days, 0) if is_covered else 0,
        is_undecided=not has_failed and today <= last_day,
    )
