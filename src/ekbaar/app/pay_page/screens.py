"""Which screen to show for a checkout. It is decided from our records alone, never from what a browser sends."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from hashlib import sha256

from ekbaar.core.methods import Method
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.buyer_messages import buyer_message
from ekbaar.payments.records import CheckoutStatus, Payment, PaymentStatus


class Stage(StrEnum):
    QUEUING = "queuing"  # in the waiting room
    CHOOSING = "choosing"
    UPI_APP = "upi_app"
    UPI_QR = "upi_qr"
    HOSTED_PAGE = "hosted_page"  # sent to the aggregator's page, where the buyer may or may not have paid
    PROCESSING = "processing"  # the buyer can only wait
    FAILED = "failed"
    PAID = "paid"
    LATE = "late"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Screen:
    stage: Stage
    payment: Payment | None = None

    @property
    def takes_payment(self) -> bool:
        return self.stage in (Stage.CHOOSING, Stage.FAILED, Stage.UPI_APP, Stage.UPI_QR, Stage.HOSTED_PAGE)


def choose_screen(aggregate: CheckoutAggregate, now: datetime, chosen_id: str | None = None) -> Screen:
    """`chosen_id` is the attempt that this tab asked for, which need not be the newest."""
    checkout, payments = aggregate.checkout, aggregate.all(Payment)
    if aggregate.successful_payment:
        return Screen(Stage.PAID, aggregate.successful_payment)
    if late := next((each for each in payments if each.decide_by), None):
        return Screen(Stage.LATE, late)
    if checkout.status is CheckoutStatus.CANCELLED:
        return Screen(Stage.CANCELLED)
    if debited := next(
        (each for each in payments if not each.is_captured and aggregate.seems_debited(each)), None
    ):
        return Screen(Stage.PROCESSING, debited)
    if checkout.status is CheckoutStatus.EXPIRED:
        return Screen(Stage.EXPIRED)
    if checkout.waiting_until(now):
        return Screen(Stage.QUEUING)

    chosen = [each for each in payments if each.id == chosen_id and aggregate.is_payable(each)]
    attempt = next(reversed(chosen or payments), None)
    if now >= checkout.expires_at:
        # Too late to pay, though a payment that was made in time can still count.
        is_awaited = attempt is not None and aggregate.is_payable(attempt)
        return Screen(Stage.PROCESSING, attempt) if is_awaited else Screen(Stage.EXPIRED)
    if attempt is None or attempt.is_captured:
        return Screen(Stage.CHOOSING)
    if aggregate.is_payable(attempt) and attempt.is_hosted:
        return Screen(Stage.HOSTED_PAGE, attempt)
    if aggregate.is_payable(attempt):
        return Screen(Stage.UPI_QR if attempt.method is Method.UPI_QR else Stage.UPI_APP, attempt)
    if attempt.status is PaymentStatus.CREATED:
        return Screen(Stage.PROCESSING, attempt)
    return Screen(Stage.FAILED, attempt)


def may_start(aggregate: CheckoutAggregate, screen: Screen, method: Method, seen: int) -> bool:
    """Whether a tap may start a payment, from a form rendered when the checkout had `seen` attempts."""
    if screen.payment and screen.payment.status is PaymentStatus.CREATED:
        # A browser shows only the response to the second of two taps, so that one must get the first one's attempt.
        return screen.payment.method is method
    unseen = aggregate.all(Payment)[seen:]
    return screen.takes_payment and (not unseen or unseen[-1].method is method)


def surplus_payments(aggregate: CheckoutAggregate) -> list[Payment]:
    """Payments that the checkout could not use. Every screen tells the buyer of them and their refunds."""
    return [
        each for each in aggregate.all(Payment) if each.status is PaymentStatus.SURPLUS and not each.decide_by
    ]


def unresolved_attempts(aggregate: CheckoutAggregate) -> list[Payment]:
    """The attempts that the buyer could have paid, and whose result we do not know."""
    return [
        each
        for each in aggregate.all(Payment)
        if each.next_action_issued and each.status is PaymentStatus.PENDING
    ]


def may_change(aggregate: CheckoutAggregate, screen: Screen) -> bool:
    """Whether an open page should keep polling."""
    is_refunding = any(
        aggregate.refunded_paise(each) < each.amount_paise for each in surplus_payments(aggregate)
    )
    is_over = screen.stage in (Stage.PAID, Stage.EXPIRED, Stage.CANCELLED)
    return not is_over or is_refunding or bool(unresolved_attempts(aggregate))


def version_of(aggregate: CheckoutAggregate, screen: Screen) -> str:
    """A hash that changes whenever an open page is out of date."""
    state = (
        screen.stage,
        aggregate.checkout.admit_at,
        screen.payment and screen.payment.id,
        [buyer_message(aggregate, each) for each in aggregate.all(Payment)],
    )
    return sha256(repr(state).encode()).hexdigest()[:16]
