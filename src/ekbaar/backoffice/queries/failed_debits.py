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

    provider: str
    utr: str | None
    debited_on: date
    due_by: date | None  # None if the circular does not cover the method
    days_late: int
    is_undecided: bool  # it has not failed, and the bank still has time to confirm it
    was_returned: bool  # by the aggregator, which had taken it

    @property
    def compensation_paise(self) -> int:
        return self.days_late * COMPENSATION_PAISE_PER_DAY


def failed_debits(
    aggregate: CheckoutAggregate, asked_about: Payment | None, today: date
) -> list[FailedDebit]:
    """The tries of a whole order that may have debited the buyer without reaching us. The newest comes first.

    Each with a sign of a debit is listed. So is the last try of the attempt that the buyer asks about, or of the newest
    if no money has moved. The circular covers any payment that is not confirmed, so its deadline runs with no result.
    """
    attempts, found = aggregate.all(Payment), []
    tried = [each for each in attempts if each.next_action_issued or aggregate.charges_of(each)]
    has_moved = any(each.is_captured or aggregate.seems_debited(each) for each in attempts)
    suspect = asked_about or (tried[-1] if tried and not has_moved else None)
    for attempt in reversed(tried):
        charges = aggregate.charges_of(attempt)
        is_suspect = attempt is suspect or (attempt.status is PaymentStatus.PENDING and not has_moved)
        if is_suspect and not (attempt.is_captured or aggregate.seems_debited(attempt)):
            found.append(_failed_debit(aggregate, attempt, charges.pop() if charges else None, today))
        found += [
            _failed_debit(aggregate, attempt, charge, today)
            for charge in reversed(charges)
            if charge.state in _ENDED_UNPAID
            and not charge.claimed_at
            and (charge.utr or charge.state is ChargeState.RETURNED)
        ]
    return list(dict.fromkeys(found))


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
        provider=payment.provider,
        utr=charge.utr if charge else None,
        debited_on=debited_on,
        due_by=last_day if is_covered else None,
        days_late=max((today - last_day).days, 0) if is_covered else 0,
        is_undecided=not has_failed and today <= last_day,
        was_returned=charge is not None and charge.state is ChargeState.RETURNED,
    )
