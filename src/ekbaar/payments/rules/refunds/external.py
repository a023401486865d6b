"""What a refund that we did not ask for pays: a dispute, a second payment's return, or neither."""

from datetime import datetime, timedelta

from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Dispute, Origin, Payment, PaymentStatus, Refund, Source
from ekbaar.payments.rules.refunds import second_payments
from ekbaar.providers.interface.gateway import DisputeState, RefundUpdate

# A refund that pays a dispute is made as the dispute is lost. This allows for a weekend between the two.
DISPUTE_REFUND_WINDOW = timedelta(days=3)
# Longer than a status check waits for its turn, and than the webhook that asked for it waits to be read again.
_JUST_CHECKED = timedelta(minutes=5)


def purpose_of(aggregate: CheckoutAggregate, refund: Refund, now: datetime) -> Dispute | Payment:
    """The dispute that it pays, or the payment that it gives back. The first that fits is taken."""
    payment = aggregate.get(Payment, refund.payment_id)
    held = aggregate.find(Dispute, refund.dispute_id)
    once_lost = [held] if held and held.lost_at else []
    disputes = once_lost or matching_disputes(aggregate, refund)
    seconds = second_payments.candidates_for(aggregate, refund, now)
    in_order: list[Dispute | Payment] = [
        *(each for each in disputes if each.status is DisputeState.LOST),
        *(each for each in seconds if second_payments.has_room_for(aggregate, each, refund)),
        # Its verdict may be on its way.
        *(each for each in disputes if each.is_undecided and refund.is_automatic),
        # A win gives back what was paid for the loss. Should it not, surplus money must not go back again.
        *(once_lost if payment.status is not PaymentStatus.SURPLUS else ()),
        # It is one too many, which is a case and no seller's loss.
        *seconds,
        payment,
    ]
    return in_order[0]


def may_precede_its_cause(change: CheckoutChange, refund: Refund) -> bool:
    """An aggregator's own refund can overtake the news of the verdict or the second payment that it is for."""
    aggregate, purpose = change.aggregate, purpose_of(change.aggregate, refund, change.now)
    if isinstance(purpose, Dispute) and purpose.status is DisputeState.LOST:
        return False
    awaits_decision = bool(matching_disputes(aggregate, refund))
    if not refund.is_automatic:
        return awaits_decision
    checked_at = aggregate.get(Payment, aggregate.get(Payment, refund.payment_id).attempt_id).checked_at
    is_just_checked = checked_at is not None and change.now - checked_at < _JUST_CHECKED
    return (awaits_decision or purpose.status is PaymentStatus.SUCCEEDED) and not is_just_checked


def draft(change: CheckoutChange, payment: Payment, update: RefundUpdate) -> Refund:
    """`payment` is the one whose money lies in the charge that the report names."""
    return Refund(
        id="",
        checkout_id=payment.checkout_id,
        payment_id=payment.id,
        provider=payment.provider,
        amount_paise=update.amount_paise,
        origin=Origin.PROVIDER,
        source=Source.UNASSIGNED,
        is_automatic=update.is_automatic,
        made_at=update.made_at,
        created_at=change.now,
    )


def unpaid_disputes(aggregate: CheckoutAggregate, refund: Refund) -> list[Dispute]:
    """Those of its payment that are not won, and that no other refund pays."""
    return [
        each
        for each in aggregate.disputes_of(aggregate.get(Payment, refund.payment_id))
        if each.status is not DisputeState.WON and (aggregate.refund_paying(each) or refund).id == refund.id
    ]


def matching_disputes(aggregate: CheckoutAggregate, refund: Refund) -> list[Dispute]:
    payment = aggregate.get(Payment, refund.payment_id)
    # An aggregator has no other reason to refund a good payment by itself.
    is_certain = refund.is_automatic and payment.status is PaymentStatus.SUCCEEDED
    return [
        dispute
        for dispute in unpaid_disputes(aggregate, refund)
        if refund.is_automatic is not False
        and refund.amount_paise in (dispute.amount_paise, dispute.taken_paise)
        and (is_certain or _is_timely(dispute, refund))
    ]


def _is_timely(dispute: Dispute, refund: Refund) -> bool:
    """The aggregator's clock gives whole seconds. Within one, the order in which we heard of them decides."""
    made_at, raised_at = refund.made_at or refund.created_at, dispute.raised_at or dispute.created_at
    is_after = (made_at, refund.created_at) >= (raised_at, dispute.created_at)
    lost_at = None if dispute.is_undecided else dispute.lost_at
    return is_after and (lost_at is None or made_at <= lost_at + DISPUTE_REFUND_WINDOW)
