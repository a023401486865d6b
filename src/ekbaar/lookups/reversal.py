"""What a buyer's bank owes them for a debit that never reached us, under RBI circular RBI/2019-20/67."""

from datetime import date, timedelta

from msgspec import Struct

from ekbaar.core.clock import day_of
from ekbaar.core.methods import Method
from ekbaar.payments.records import Payment, PaymentStatus
from ekbaar.payments.sale import Sale
from ekbaar.providers.interface import ChargeState

# For a payment to a merchant by UPI or by card. The circular has no such line for netbanking or wallets.
_CALENDAR_DAYS = 5
_COVERED = (Method.UPI_INTENT, Method.UPI_QR, Method.CARD)
PAISE_A_DAY = 100_00


class Reversal(Struct, frozen=True):
    """We cannot see whether the buyer was debited, nor whether the bank has reversed it."""

    utr: str | None
    debited_on: date
    due_by: date | None  # None if the circular does not cover the method
    days_late: int

    @property
    def compensation_paise(self) -> int:
        return self.days_late * PAISE_A_DAY


def reversal_for(sale: Sale, payment: Payment, today: date) -> Reversal | None:
    """None if we hold the money, or if nothing says that the payment has failed."""
    last = next(reversed(sale.charges_of(payment)), None)
    has_failed = payment.status is PaymentStatus.FAILED or (
        last is not None and last.state in (ChargeState.FAILED, ChargeState.RETURNED)
    )
    if (
        payment.is_captured
        or not has_failed
        or sale.seems_debited(payment)
        or not (last or payment.was_offered)
    ):
        return None
    # We may hear of a charge days late, but the buyer can have made it only while the checkout was open.
    debited_on = day_of(min(last.first_heard_at, sale.checkout.expires_at) if last else payment.created_at)
    due_by = debited_on + timedelta(days=_CALENDAR_DAYS) if payment.method in _COVERED else None
    return Reversal(
        last.utr if last else None, debited_on, due_by, max((today - due_by).days, 0) if due_by else 0
    )
