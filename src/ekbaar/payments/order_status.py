"""One status for a whole checkout, from all of its attempts, refunds and disputes.

Whatever tells a person about an order renders this: the pay page, `buyer_message`, the console and the notifier.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import Enum, auto

from msgspec import Struct

from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import (
    CheckoutStatus,
    Dispute,
    Payment,
    PaymentStatus,
    Refund,
    RefundAttempt,
    RefundStatus,
    WaitReason,
)
from ekbaar.providers.interface.gateway import RefundState


class Outcome(Enum):
    """The first that applies."""

    PAID = auto()
    LATE = auto()  # we hold a payment, and the shop has yet to accept or decline it
    CANCELLED = auto()
    DEBITED = auto()  # the money has left the buyer, and is not ours yet
    EXPIRED = auto()
    TIME_UP = auto()  # too late to pay, though a payment that was made in time still counts
    STARTING = auto()
    PAYABLE = auto()  # the buyer has a way to pay, and may or may not have used it
    FAILED = auto()
    NOT_STARTED = auto()  # the aggregator gave no way to pay
    UNPAID = auto()


class RefundProgress(Struct, frozen=True):
    refund: Refund
    last_try: RefundAttempt | None
    is_overclaimed: bool  # with its payment's disputes and other refunds, it is more than was paid

    @property
    def is_under_way(self) -> bool:
        """The aggregator or the bank has it, so nobody can call it back."""
        last = self.last_try
        is_taken = (
            last is not None and last.state is RefundState.PENDING and last.provider_refund_id is not None
        )
        return self.refund.status is RefundStatus.PENDING and (is_taken or self.refund.payout_id is not None)

    @property
    def is_in_doubt(self) -> bool:
        """The buyer may be getting the same money by a dispute, or by a refund that a restore lost."""
        if self.refund.status is RefundStatus.SUCCEEDED or self.is_under_way:
            return False
        return self.is_overclaimed or self.refund.pending_reason == WaitReason.MAY_BE_REPEAT


class Receipt(Struct, frozen=True):
    """A payment that reached us, and what has gone back of it or may."""

    payment: Payment
    refunds: list[RefundProgress]
    disputes: list[Dispute]


class OrderStatus(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    payment: Payment | None  # the one that the outcome is about
    receipts: list[Receipt]  # with that payment's first, if it has one
    debited: list[Payment]  # other attempts whose money has left the buyer, and is not ours yet
    unresolved: list[Payment]  # other attempts that the buyer may have paid, or still can
    was_offered: bool  # the buyer has had some way to pay
    has_declined_try: bool
    requested_paise: int  # in refunds that wait for a checker

    @property
    def may_change(self) -> bool:
        """Without anybody's asking for something. Even an attempt that has failed can succeed late."""
        if self.outcome is Outcome.EXPIRED and self.was_offered:
            return True
        is_refunding = any(
            each.refund.status is not RefundStatus.SUCCEEDED
            for receipt in self.receipts
            for each in receipt.refunds
        )
        is_over = self.outcome in (Outcome.PAID, Outcome.CANCELLED, Outcome.EXPIRED)
        return not is_over or is_refunding or bool(self.debited or self.unresolved)


def order_status(
    aggregate: CheckoutAggregate,
    now: datetime | None = None,
    *,
    chosen_id: str | None = None,
    requested_paise: int = 0,
) -> OrderStatus:
    """`chosen_id` is the attempt that the buyer is looking at. Without `now`, an open checkout still has time."""
    payments = aggregate.all(Payment)
    debited = [each for each in payments if aggregate.seems_debited(each)]
    outcome, lead = _outcome(aggregate, payments, debited, now, chosen_id)
    captured = sorted((each for each in payments if each.is_captured), key=lambda each: each is not lead)
    offered = [each for each in payments if each.next_action_issued]
    return OrderStatus(
        outcome=outcome,
        payment=lead,
        receipts=[_receipt(aggregate, each) for each in captured],
        debited=[each for each in debited if each is not lead or each.is_captured],
        unresolved=[
            each
            for each in offered
            if each.status is PaymentStatus.PENDING and each is not lead and each not in debited
        ],
        was_offered=bool(offered),
        has_declined_try=any(_was_declined(aggregate, each) for each in offered),
        requested_paise=requested_paise,
    )


def _outcome(
    aggregate: CheckoutAggregate,
    payments: Sequence[Payment],
    debited: Sequence[Payment],
    now: datetime | None,
    chosen_id: str | None,
) -> tuple[Outcome, Payment | None]:
    checkout = aggregate.checkout
    if paid := aggregate.successful_payment:
        return Outcome.PAID, paid
    if late := next((each for each in payments if each.decide_by), None):
        return Outcome.LATE, late
    if checkout.status is CheckoutStatus.CANCELLED:
        return Outcome.CANCELLED, None
    if uncaptured := next((each for each in debited if not each.is_captured), None):
        return Outcome.DEBITED, uncaptured
    if checkout.status is CheckoutStatus.EXPIRED:
        return Outcome.EXPIRED, None

    attempt = aggregate.find(Payment, chosen_id) or aggregate.last_used
    is_payable = attempt is not None and aggregate.is_payable(attempt)
    if now is not None and now >= checkout.expires_at:
        return (Outcome.TIME_UP, attempt) if is_payable else (Outcome.EXPIRED, None)
    if attempt is None or attempt.is_captured:
        return Outcome.UNPAID, None
    if attempt.status is PaymentStatus.CREATED:
        return Outcome.STARTING, attempt
    if is_payable:
        return Outcome.PAYABLE, attempt
    if not attempt.next_action_issued:
        return Outcome.NOT_STARTED, attempt
    return (Outcome.FAILED, attempt) if _was_declined(aggregate, attempt) else (Outcome.UNPAID, None)


def _was_declined(aggregate: CheckoutAggregate, attempt: Payment) -> bool:
    """As against being closed unused."""
    return attempt.status is PaymentStatus.FAILED and bool(aggregate.charges_of(attempt))


def _receipt(aggregate: CheckoutAggregate, payment: Payment) -> Receipt:
    refunds = [
        RefundProgress(
            each, next(reversed(aggregate.attempts_of(each)), None), aggregate.unclaimed_paise(payment) < 0
        )
        for each in aggregate.refunds_of(payment)
        if each.status is not RefundStatus.CANCELLED
    ]
    return Receipt(payment, refunds, aggregate.disputes_of(payment))
