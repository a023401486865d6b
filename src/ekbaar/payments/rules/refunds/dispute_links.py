"""A dispute that the aggregator pays by a refund. The money leaves once, and is booked as the chargeback.

Such a refund keeps its record and has no journal standing. An aggregator that does not mark its own refunds
leaves only the amount and the time to go by, so the settlement has the last word: if it debits both,
reconciliation opens a case, and assigning the refund books it as one of its own.
"""

from ekbaar.core.errors import Invalid
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.errors import WrongRefundState
from ekbaar.payments.records import (
    Dispute,
    Origin,
    Payment,
    PaymentStatus,
    Refund,
    RefundAttempt,
    RefundStatus,
    Source,
)
from ekbaar.payments.requests import AssignRequest
from ekbaar.payments.rules.refunds import booking, external, requesting
from ekbaar.providers.interface.gateway import DisputeState, RefundState

_STATUSES = {
    RefundState.PENDING: RefundStatus.PENDING,
    RefundState.SUCCEEDED: RefundStatus.SUCCEEDED,
    RefundState.FAILED: RefundStatus.CANCELLED,  # The dispute stands, and the aggregator owes it.
}


def create_refund(change: CheckoutChange, dispute: Dispute, amount_paise: int) -> Refund:
    payment = change.aggregate.get(Payment, dispute.payment_id)
    refund = requesting.create(change, payment, amount_paise, Origin.PROVIDER, Source.DISPUTE, None)
    return change.update(refund, dispute_id=dispute.id)


def match(change: CheckoutChange) -> None:
    """Whichever we heard of first, the books end the same."""
    aggregate = change.aggregate
    for refund in aggregate.all(Refund) if aggregate.has(Dispute) else ():
        if refund.dispute_id:
            _review_link(change, refund, aggregate.get(Dispute, refund.dispute_id))
        elif refund.is_automatic is not False and is_linkable(aggregate, refund):
            if isinstance(purpose := external.purpose_of(aggregate, refund, change.now), Dispute):
                link(change, refund, purpose)
            elif any(
                _was_checked_after_window(each, refund)
                for each in external.matching_disputes(aggregate, refund)
            ):
                change.update(refund, is_automatic=False)
    for dispute in aggregate.all(Dispute):
        # The aggregator may show the debit on the refund alone.
        if (paying := aggregate.refund_paying(dispute)) and dispute.status is not DisputeState.WON:
            change.update(dispute, taken_paise=max(dispute.taken_paise, paying.amount_paise))


def apply_attempt_state(change: CheckoutChange, refund: Refund, state: RefundState) -> None:
    """What became of it moves no money, and the shop has heard of the dispute."""
    if refund.status is RefundStatus.CANCELLED:
        return
    change.update(refund, status=_STATUSES[state], pending_reason=None, due_at=None)
    change.close_case(CaseType.REFUND_STUCK, refund.id, "It has ended.")
    if state is RefundState.FAILED:
        _recheck_dispute(change, refund)


def assign(change: CheckoutChange, refund_id: str, request: AssignRequest) -> None:
    """A person's word on a refund made outside Ekbaar: who bears it, or which dispute it pays."""
    aggregate, refund = change.aggregate, change.aggregate.get(Refund, refund_id)
    is_paid = refund.status is RefundStatus.SUCCEEDED
    if request.dispute_id is None:
        if refund.dispute_id and not is_paid:
            raise WrongRefundState(refund, "it is booked as a dispute, and has not been paid")
        if refund.dispute_id:
            refund = unlink(
                change, change.update(refund, is_automatic=False), aggregate.get(Payment, refund.payment_id)
            )
            if refund.source is Source.SURPLUS:
                requesting.shares_in(
                    aggregate, refund, request
                )  # It was the buyer's own money, so nobody bears it.
                return
        requesting.assign(change, refund_id, request)
        return
    if request.seller_orders or request.marketplace_paise:
        raise Invalid("dispute_id", "goes alone: the dispute says who bears the money")
    dispute = aggregate.find(Dispute, request.dispute_id)
    if dispute is None or dispute.payment_id != refund.payment_id:
        raise Invalid("dispute_id", f"is not a dispute of {refund.payment_id}")
    if not (is_paid and is_linkable(aggregate, refund)):
        raise WrongRefundState(refund, "it must be made outside Ekbaar, be paid, and pay no dispute yet")
    if dispute not in linkable_disputes(aggregate, refund):
        raise Invalid("dispute_id", "was won, is for less than this refund, or is paid by another")
    link(change, change.update(refund, is_automatic=False), dispute)


def linkable_disputes(aggregate: CheckoutAggregate, refund: Refund) -> list[Dispute]:
    """On a person's word."""
    if refund.status is not RefundStatus.SUCCEEDED or not is_linkable(aggregate, refund):
        return []
    return [
        dispute
        for dispute in external.unpaid_disputes(aggregate, refund)
        if refund.amount_paise <= max(dispute.amount_paise, dispute.taken_paise)
    ]


def is_linkable(aggregate: CheckoutAggregate, refund: Refund) -> bool:
    attempts = aggregate.attempts_of(refund)
    is_theirs = refund.origin is Origin.PROVIDER and all(each.body is None for each in attempts)
    is_live = len(attempts) == 1 and attempts[0].state is not RefundState.FAILED
    return is_theirs and is_live and refund.dispute_id is None


def _review_link(change: CheckoutChange, refund: Refund, dispute: Dispute) -> None:
    """A win, or a second payment that has come to light, can show that it is for something else."""
    is_doubtful = dispute.status is DisputeState.WON or (refund.is_automatic and not dispute.lost_at)
    if refund.status is RefundStatus.CANCELLED or not is_doubtful:
        return
    purpose = external.purpose_of(change.aggregate, refund, change.now)
    if isinstance(purpose, Payment):
        if (refund := unlink(change, refund, purpose)).source is Source.UNASSIGNED:
            requesting.ask_who_bears(change, refund, f"and not for dispute {dispute.id}")
    elif purpose.id != dispute.id and dispute.status is DisputeState.WON:
        change.update(refund, dispute_id=purpose.id)


def _was_checked_after_window(dispute: Dispute, refund: Refund) -> bool:
    return dispute.as_of is not None and dispute.as_of > refund.created_at + external.DISPUTE_REFUND_WINDOW


def link(change: CheckoutChange, refund: Refund, dispute: Dispute) -> None:
    """Takes back all that was booked for it as a refund."""
    booking.book_cancelled(change, refund, key=booking.next_key(change.aggregate, refund))
    for paid in _paid_attempts(change.aggregate, refund):
        booking.book_attempt(change, paid, is_paid=False)
    change.update(refund, source=Source.DISPUTE, dispute_id=dispute.id)
    change.close_case(CaseType.REFUND_UNASSIGNED, refund.id, f"It pays dispute {dispute.id}.")


def unlink(change: CheckoutChange, refund: Refund, payment: Payment) -> Refund:
    """Books it as the return of surplus money, or else as a refund that is yet to be assigned."""
    _recheck_dispute(change, refund)
    source = Source.SURPLUS if payment.status is PaymentStatus.SURPLUS else Source.UNASSIGNED
    refund = change.update(refund, payment_id=payment.id, source=source, dispute_id=None)
    if source is Source.UNASSIGNED:
        booking.book_unassigned(change, refund, key=booking.next_key(change.aggregate, refund))
    for paid in _paid_attempts(change.aggregate, refund):
        booking.book_attempt(change, paid, is_paid=True)
    return refund


def _paid_attempts(aggregate: CheckoutAggregate, refund: Refund) -> list[RefundAttempt]:
    return [each for each in aggregate.attempts_of(refund) if each.state is RefundState.SUCCEEDED]


def _recheck_dispute(change: CheckoutChange, refund: Refund) -> None:
    """What the dispute has taken may have been this refund's amount, and not the aggregator's word."""
    change.update(change.aggregate.get(Dispute, refund.dispute_id or ""), due_at=change.now)
