"""Which screen to show for a checkout. It is decided from our records alone, never from what a browser sends."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from ekbaar.core.methods import Method
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.order_status import OrderStatus, Outcome, order_status
from ekbaar.payments.records import Payment, PaymentStatus
from ekbaar.providers.routing import RouteView


class Stage(StrEnum):
    QUEUING = "queuing"  # in the waiting room
    CHOOSING = "choosing"
    UPI_APP = "upi_app"
    UPI_QR = "upi_qr"
    HOSTED_PAGE = "hosted_page"  # sent to the aggregator's page, where the buyer may or may not have paid
    STARTING = "starting"
    PROCESSING = "processing"  # the buyer can only wait
    FAILED = "failed"
    PAID = "paid"
    LATE = "late"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


_STAGES = {
    Outcome.PAID: Stage.PAID,
    Outcome.LATE: Stage.LATE,
    Outcome.CANCELLED: Stage.CANCELLED,
    Outcome.DEBITED: Stage.PROCESSING,
    Outcome.EXPIRED: Stage.EXPIRED,
    Outcome.TIME_UP: Stage.PROCESSING,
    Outcome.STARTING: Stage.STARTING,
    Outcome.PAYABLE: Stage.HOSTED_PAGE,
    Outcome.FAILED: Stage.FAILED,
    Outcome.NOT_STARTED: Stage.FAILED,
    Outcome.UNPAID: Stage.CHOOSING,
}


@dataclass(frozen=True, slots=True)
class Screen:
    stage: Stage
    status: OrderStatus

    @property
    def payment(self) -> Payment | None:
        return self.status.payment

    @property
    def takes_payment(self) -> bool:
        return self.stage in (Stage.CHOOSING, Stage.FAILED, Stage.UPI_APP, Stage.UPI_QR, Stage.HOSTED_PAGE)


def choose_screen(aggregate: CheckoutAggregate, now: datetime, chosen_id: str | None = None) -> Screen:
    """`chosen_id` is the attempt that this tab asked for, which need not be the newest."""
    chosen = aggregate.find(Payment, chosen_id)
    status = order_status(
        aggregate, now, chosen_id=chosen_id if chosen and aggregate.is_payable(chosen) else None
    )
    stage, attempt = _STAGES[status.outcome], status.payment
    if stage is Stage.CHOOSING and aggregate.checkout.waiting_until(now):
        stage = Stage.QUEUING
    elif stage is Stage.HOSTED_PAGE and attempt and not attempt.is_hosted:
        stage = Stage.UPI_QR if attempt.method is Method.UPI_QR else Stage.UPI_APP
    return Screen(stage, status)


def working_methods(aggregate: CheckoutAggregate, routes: Sequence[RouteView]) -> list[Method]:
    """A payable attempt needs no usable route, unless it is on the page of an aggregator that is down."""
    down = {(each.method, each.provider) for each in routes if each.fault}
    working: set[Method | None] = {each.method for each in routes if each.is_usable}
    working |= {
        each.method
        for each in aggregate.all(Payment)
        if aggregate.is_payable(each) and not (each.is_hosted and (each.method, each.provider) in down)
    }
    return [method for method in Method if method in working]


def may_start(aggregate: CheckoutAggregate, screen: Screen, method: Method, seen: int) -> bool:
    """Whether a tap may start a payment, from a form rendered when the checkout had `seen` attempts."""
    if screen.payment and screen.payment.status is PaymentStatus.CREATED:
        # A browser shows only the response to the second of two taps, so that one must get the first one's attempt.
        return screen.payment.method is method
    unseen = aggregate.all(Payment)[seen:]
    return screen.takes_payment and (not unseen or unseen[-1].method is method)
