"""External refunds: those made at the aggregator. One may pay a dispute, return a second payment, or do neither."""

from datetime import datetime, timedelta

from ekbaar.core.money import format_paise
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.records import Dispute, Origin, Payment, PaymentStatus, Refund, RefundStatus, Source
from ekbaar.payments.rules.refunds import after_restore, booking, planning, requesting, second_payments
from ekbaar.payments.rules.withholding import Returned, Shares
from ekbaar.providers.interface.gateway import DisputeState, RefundUpdate

# A refund that pays a dispute is made as the dispute is lost. This allows for a weekend between the two.
DISPUTE_REFUND_WINDOW = timedelta(days=3)
# Longer than a status check waits in its queue, and than the webhook that caused it waits to be retried.
_JUST_CHECKED = timedelta(minutes=5)


def create_refund(
    change: CheckoutChange, payment: Payment, amount_paise: int, recovered_id: str | None = None
) -> Refund:
    """Record a refund that was made at the aggregator, or one that we sent as `recovered_id` before a restore."""
    reason = after_restore.RECOVERED_REASON if recovered_id else None
    is_surplus = payment.status is PaymentStatus.SURPLUS
    shares = {} if is_surplus else _certain_shares(change.aggregate, payment, amount_paise)
    source = Source.SURPLUS if is_surplus else Source.SALE if shares else Source.UNASSIGNED
    refund = requesting.create(change, payment, amount_paise, Origin.PROVIDER, source, reason, recovered_id)
    if source is Source.SALE:
        booking.book_asked(change, refund, shares)
    elif source is Source.UNASSIGNED:
        booking.book_unassigned(change, refund)
        how = "before the database was restored" if recovered_id else "not through Ekbaar"
        open_unassigned_case(change, refund, how)
    return refund


def open_unassigned_case(change: CheckoutChange, refund: Refund, how: str) -> None:
    payment = change.aggregate.payment_of(refund)
    or_else = ", or which dispute it pays" if change.aggregate.disputes_of(payment) else ""
    change.open_case(
        CaseType.REFUND_UNASSIGNED,
        refund.id,
        refund.amount_paise,
        f"{format_paise(refund.amount_paise)} was refunded at {payment.provider}, {how}. "
        f"Say which seller bears it{or_else}: POST /v1/refunds/{refund.id}/assign.",
        ours={
            "left_paise": change.aggregate.refundable_by_order(),
            "disputed_paise": change.aggregate.disputed_paise(payment),
        },
        theirs={"payment_id": payment.charge_id, "refunded_paise": refund.amount_paise},
    )


def purpose_of(aggregate: CheckoutAggregate, refund: Refund, now: datetime) -> Dispute | Payment:
    """The dispute that it pays, or the payment that it gives back. The first that fits is taken."""
    payment = aggregate.payment_of(refund)
    linked = aggregate.find(Dispute, refund.dispute_id)
    once_lost = [linked] if linked and linked.lost_at else []
    disputes = once_lost or matching_disputes(aggregate, refund)
    seconds = second_payments.candidates_for(aggregate, refund, now)
    in_order: list[Dispute | Payment] = [
        *(each for each in disputes if each.status is DisputeState.LOST),
        *(each for each in seconds if second_payments.has_room_for(aggregate, each, refund)),
        # The dispute's loss may not have reached us yet.
        *(each for each in disputes if each.is_undecided and refund.is_automatic),
        # A win returns what the loss took. In case it does not, surplus money must not be refunded twice.
        *(once_lost if payment.status is not PaymentStatus.SURPLUS else ()),
        # An excess refund of a second payment opens a case, and costs no seller anything.
        *seconds,
        payment,
    ]
    return in_order[0]


def may_precede_its_cause(change: CheckoutChange, refund: Refund) -> bool:
    """An aggregator's own refund can reach us before the lost dispute or the second payment that it is for."""
    aggregate, purpose = change.aggregate, purpose_of(change.aggregate, refund, change.now)
    if isinstance(purpose, Dispute) and purpose.status is DisputeState.LOST:
        return False
    awaits_decision = bool(matching_disputes(aggregate, refund))
    if not refund.is_automatic:
        return awaits_decision
    checked_at = aggregate.get(Payment, aggregate.payment_of(refund).attempt_id).checked_at
    is_just_checked = checked_at is not None and change.now - checked_at < _JUST_CHECKED
    return (awaits_decision or purpose.status is PaymentStatus.SUCCEEDED) and not is_just_checked


def draft(change: CheckoutChange, payment: Payment, update: RefundUpdate) -> Refund:
    """An unsaved refund, for `purpose_of`. `payment` owns the money in the charge that the update names."""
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
        for each in aggregate.disputes_of(aggregate.payment_of(refund))
        if each.status is not DisputeState.WON and (aggregate.refund_paying(each) or refund).id == refund.id
    ]


def matching_disputes(aggregate: CheckoutAggregate, refund: Refund) -> list[Dispute]:
    payment = aggregate.payment_of(refund)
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
    """The aggregator's clock gives whole seconds. Within a second, the order of arrival decides."""
    made_at, raised_at = refund.made_at or refund.created_at, dispute.raised_at or dispute.created_at
    is_after = (made_at, refund.created_at) >= (raised_at, dispute.created_at)
    lost_at = None if dispute.is_undecided else dispute.lost_at
    return is_after and (lost_at is None or made_at <= lost_at + DISPUTE_REFUND_WINDOW)


def _certain_shares(aggregate: CheckoutAggregate, payment: Payment, amount_paise: int) -> Shares:
    """None are certain if it may be a failed refund of ours that was paid by hand, or may pay a dispute.

    Nor are they if store credit or a line that a coupon covered may have gone back with it, or its tax depends on which
    goods came back.
    """
    has_failed_refund = any(each.status is RefundStatus.FAILED for each in aggregate.refunds_of(payment))
    if has_failed_refund or aggregate.disputes_of(payment) or aggregate.store_credit_left_paise:
        return {}
    amounts = planning.unambiguous_amounts(aggregate, amount_paise).items()
    if any(not paise or planning.is_part_of_mixed_line(aggregate, key, paise) for key, paise in amounts):
        return {}
    return {order_id: Returned(paise) for order_id, paise in amounts}
