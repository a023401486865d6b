"""A refund by which the aggregator pays a dispute. The money leaves once, and is booked as the chargeback.

Such a refund is linked to its dispute, and its own journals net to nothing. If an aggregator does not mark its own
refunds, the link is a guess from the amount and the time. The settlement checks the guess: if it debits both,
reconciliation opens a case, and assigning the refund unlinks it.
"""

from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.records import Dispute, Origin, Payment, PaymentStatus, Refund, RefundStatus, Source
from ekbaar.payments.rules.refunds import booking, external, requesting
from ekbaar.providers.interface.gateway import DisputeState, RefundState

_STATUSES = {
    RefundState.PENDING: RefundStatus.PENDING,
    RefundState.SUCCEEDED: RefundStatus.SUCCEEDED,
    RefundState.FAILED: RefundStatus.CANCELLED,  # The dispute stands, and the aggregator owes it.
}


def create_refund(change: CheckoutChange, dispute: Dispute, amount_paise: int) -> Refund:
    payment = change.aggregate.payment_of(dispute)
    refund = requesting.create(change, payment, amount_paise, Origin.PROVIDER, Source.DISPUTE, None)
    return change.update(refund, dispute_id=dispute.id)


def match(change: CheckoutChange) -> None:
    """Link or unlink each external refund. The ledger ends the same whether the refund or the dispute arrives first."""
    aggregate = change.aggregate
    for refund in aggregate.all(Refund) if aggregate.has(Dispute) else ():
        if refund.dispute_id:
            _review_link(change, refund, aggregate.get(Dispute, refund.dispute_id))
        elif refund.is_automatic is not False and is_linkable(aggregate, refund):
            if isinstance(purpose := external.purpose_of(aggregate, refund, change.now), Dispute):
                link(change, refund, purpose)
            elif _is_window_over(aggregate, refund):
                change.update(refund, is_automatic=False)
    for dispute in aggregate.all(Dispute):
        # The aggregator may show the debit on the refund alone.
        if (paying := aggregate.refund_paying(dispute)) and dispute.status is not DisputeState.WON:
            change.update(dispute, taken_paise=max(dispute.taken_paise, paying.amount_paise))


def apply_attempt_state(change: CheckoutChange, refund: Refund, state: RefundState) -> None:
    """A linked refund's result posts no journal and emits no event, since the dispute has done both."""
    if refund.status is RefundStatus.CANCELLED:
        return
    change.update(refund, status=_STATUSES[state], pending_reason=None, due_at=None)
    change.close_case(CaseType.REFUND_STUCK, refund.id, "It has ended.")
    if state is RefundState.FAILED:
        _recheck_dispute(change, refund)


def linkable_disputes(aggregate: CheckoutAggregate, refund: Refund) -> list[Dispute]:
    """Those that a person may assign this refund to."""
    if refund.status is not RefundStatus.SUCCEEDED or not is_linkable(aggregate, refund):
        return []
    return [
        dispute
        for dispute in external.unpaid_disputes(aggregate, refund)
        if refund.amount_paise <= max(dispute.amount_paise, dispute.taken_paise)
    ]


def is_linkable(aggregate: CheckoutAggregate, refund: Refund) -> bool:
    attempts = aggregate.attempts_of(refund)
    is_external = refund.origin is Origin.PROVIDER and all(each.body is None for each in attempts)
    is_live = len(attempts) == 1 and attempts[0].state is not RefundState.FAILED
    return is_external and is_live and refund.dispute_id is None


def _review_link(change: CheckoutChange, refund: Refund, dispute: Dispute) -> None:
    """A won dispute, or a newly found second payment, can show that the refund is for something else."""
    is_doubtful = dispute.status is DisputeState.WON or (refund.is_automatic and not dispute.lost_at)
    if refund.status is RefundStatus.CANCELLED or not is_doubtful:
        return
    purpose = external.purpose_of(change.aggregate, refund, change.now)
    if isinstance(purpose, Payment):
        if (refund := unlink(change, refund, purpose)).source is Source.UNASSIGNED:
            external.open_unassigned_case(change, refund, f"and not for dispute {dispute.id}")
    elif purpose.id != dispute.id and dispute.status is DisputeState.WON:
        change.update(refund, dispute_id=purpose.id)


def _is_window_over(aggregate: CheckoutAggregate, refund: Refund) -> bool:
    """A dispute that it matches had still not been lost when it was checked, days after the refund."""
    ends_at = refund.created_at + external.DISPUTE_REFUND_WINDOW
    return any(each.as_of and each.as_of > ends_at for each in external.matching_disputes(aggregate, refund))


def link(change: CheckoutChange, refund: Refund, dispute: Dispute) -> None:
    """Reverses all that was booked for it as a refund."""
    booking.book_cancelled(change, refund, key=booking.next_key(change.aggregate, refund))
    _book_paid_attempts(change, refund, is_paid=False)
    change.update(refund, source=Source.DISPUTE, dispute_id=dispute.id)
    change.close_case(CaseType.REFUND_UNASSIGNED, refund.id, f"It pays dispute {dispute.id}.")


def unlink(change: CheckoutChange, refund: Refund, payment: Payment) -> Refund:
    """Books it as a refund of surplus money, or else as an unassigned refund."""
    _recheck_dispute(change, refund)
    source = Source.SURPLUS if payment.status is PaymentStatus.SURPLUS else Source.UNASSIGNED
    refund = change.update(refund, payment_id=payment.id, source=source, dispute_id=None)
    if source is Source.UNASSIGNED:
        booking.book_unassigned(change, refund, key=booking.next_key(change.aggregate, refund))
    _book_paid_attempts(change, refund, is_paid=True)
    return refund


def _book_paid_attempts(change: CheckoutChange, refund: Refund, *, is_paid: bool) -> None:
    for attempt in change.aggregate.attempts_of(refund):
        if attempt.state is RefundState.SUCCEEDED:
            booking.book_attempt(change, attempt, is_paid=is_paid)


def _recheck_dispute(change: CheckoutChange, refund: Refund) -> None:
    """The dispute's `taken_paise` may have come from this refund, so get it from the aggregator again."""
    change.update(change.aggregate.get(Dispute, refund.dispute_id or ""), due_at=change.now)
