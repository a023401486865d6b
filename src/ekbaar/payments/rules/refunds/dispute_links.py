"""A dispute that the aggregator pays by a refund. The money leaves once, and is booked as the chargeback.

Such a refund keeps its record and has no journal standing. An aggregator that does not mark its own refunds
leaves only the amount and the time to go by, so the settlement has the last word: if it debits both,
reconciliation opens a case, and assigning the refund books it as one of its own.
"""

from ekbaar.core.errors import Invalid
from ekbaar.payments.change import Change, Trouble
from ekbaar.payments.records import (
    Dispute,
    Origin,
    Payment,
    PaymentStatus,
    Refund,
    RefundStatus,
    RefundTry,
    Source,
)
from ekbaar.payments.refusals import WrongRefundState
from ekbaar.payments.requests import AssignRequest
from ekbaar.payments.rules import outside_refunds, refund_journals, refunds
from ekbaar.payments.sale import Sale
from ekbaar.providers.interface import DisputeState, RefundState

_STATUSES = {
    RefundState.PENDING: RefundStatus.PENDING,
    RefundState.SUCCEEDED: RefundStatus.SUCCEEDED,
    RefundState.FAILED: RefundStatus.CANCELLED,  # The dispute stands, and the aggregator owes it.
}


def owe(change: Change, dispute: Dispute, amount_paise: int) -> Refund:
    payment = change.sale.get(Payment, dispute.payment_id)
    refund = refunds.owe(change, payment, amount_paise, Origin.PROVIDER, Source.DISPUTE, None)
    return change.update(refund, dispute_id=dispute.id)


def match(change: Change) -> None:
    """Whichever we heard of first, the books end the same."""
    sale = change.sale
    for refund in sale.all(Refund) if sale.has(Dispute) else ():
        if refund.dispute_id:
            _review_link(change, refund, sale.get(Dispute, refund.dispute_id))
        elif refund.is_automatic is not False and _could_pay_one(sale, refund):
            if isinstance(purpose := outside_refunds.purpose_of(sale, refund, change.now), Dispute):
                _link(change, refund, purpose)
            elif any(_has_outlived(each, refund) for each in outside_refunds.disputes_it_fits(sale, refund)):
                change.update(refund, is_automatic=False)
    for dispute in sale.all(Dispute):
        # The aggregator may show the debit on the refund alone.
        if (paying := sale.refund_paying(dispute)) and dispute.status is not DisputeState.WON:
            change.update(dispute, taken_paise=max(dispute.taken_paise, paying.amount_paise))


def follow(change: Change, refund: Refund, state: RefundState) -> None:
    """What became of it moves no money, and the shop has heard of the dispute."""
    if refund.status is RefundStatus.CANCELLED:
        return
    change.update(refund, status=_STATUSES[state], pending_reason=None, due_at=None)
    change.close_case(Trouble.REFUND_STUCK, refund.id, "It has ended.")
    if state is RefundState.FAILED:
        _ask_what_is_taken(change, refund)


def assign(change: Change, refund_id: str, request: AssignRequest) -> None:
    """A person's word on a refund made outside Ekbaar: who bears it, or which dispute it pays."""
    sale, refund = change.sale, change.sale.get(Refund, refund_id)
    is_paid = refund.status is RefundStatus.SUCCEEDED
    if request.dispute_id is None:
        if refund.dispute_id and not is_paid:
            raise WrongRefundState(refund, "it is booked as a dispute, and has not been paid")
        if refund.dispute_id:
            refund = _unlink(
                change, change.update(refund, is_automatic=False), sale.get(Payment, refund.payment_id)
            )
            if refund.source is Source.SURPLUS:
                refunds.shares_in(sale, refund, request)  # It was the buyer's own money, so nobody bears it.
                return
        refunds.assign(change, refund_id, request)
        return
    if request.seller_orders or request.marketplace_paise:
        raise Invalid("dispute_id", "goes alone: the dispute says who bears the money")
    dispute = sale.find(Dispute, request.dispute_id)
    if dispute is None or dispute.payment_id != refund.payment_id:
        raise Invalid("dispute_id", f"is not a dispute of {refund.payment_id}")
    if not (is_paid and _could_pay_one(sale, refund)):
        raise WrongRefundState(refund, "it must be made outside Ekbaar, be paid, and pay no dispute yet")
    if dispute not in disputes_it_could_pay(sale, refund):
        raise Invalid("dispute_id", "was won, is for less than this refund, or is paid by another")
    _link(change, change.update(refund, is_automatic=False), dispute)


def disputes_it_could_pay(sale: Sale, refund: Refund) -> list[Dispute]:
    """On a person's word."""
    if refund.status is not RefundStatus.SUCCEEDED or not _could_pay_one(sale, refund):
        return []
    return [
        dispute
        for dispute in outside_refunds.unpaid_disputes(sale, refund)
        if refund.amount_paise <= max(dispute.amount_paise, dispute.taken_paise)
    ]


def _could_pay_one(sale: Sale, refund: Refund) -> bool:
    tries = sale.tries_of(refund)
    is_theirs = refund.origin is Origin.PROVIDER and all(each.body is None for each in tries)
    is_live = len(tries) == 1 and tries[0].state is not RefundState.FAILED
    return is_theirs and is_live and refund.dispute_id is None


def _review_link(change: Change, refund: Refund, dispute: Dispute) -> None:
    """A win, or a second payment that has come to light, can show that it is for something else."""
    is_doubtful = dispute.status is DisputeState.WON or (refund.is_automatic and not dispute.lost_at)
    if refund.status is RefundStatus.CANCELLED or not is_doubtful:
        return
    purpose = outside_refunds.purpose_of(change.sale, refund, change.now)
    if isinstance(purpose, Payment):
        if (refund := _unlink(change, refund, purpose)).source is Source.UNASSIGNED:
            refunds.ask_who_bears(change, refund, f"and not for dispute {dispute.id}")
    elif purpose.id != dispute.id and dispute.status is DisputeState.WON:
        change.update(refund, dispute_id=purpose.id)


def _has_outlived(dispute: Dispute, refund: Refund) -> bool:
    return dispute.as_of is not None and dispute.as_of > refund.created_at + outside_refunds.OF_THE_VERDICT


def _link(change: Change, refund: Refund, dispute: Dispute) -> None:
    """Takes back all that was booked for it as a refund."""
    refund_journals.take_back_promise(change, refund, key=refund_journals.next_key(change.sale, refund))
    for paid in _paid_tries(change.sale, refund):
        refund_journals.book_try(change, paid, is_paid=False)
    change.update(refund, source=Source.DISPUTE, dispute_id=dispute.id)
    change.close_case(Trouble.REFUND_UNASSIGNED, refund.id, f"It pays dispute {dispute.id}.")


def _unlink(change: Change, refund: Refund, payment: Payment) -> Refund:
    """Books it as the return of surplus money, or else as a refund that is yet to be assigned."""
    _ask_what_is_taken(change, refund)
    source = Source.SURPLUS if payment.status is PaymentStatus.SURPLUS else Source.UNASSIGNED
    refund = change.update(refund, payment_id=payment.id, source=source, dispute_id=None)
    if source is Source.UNASSIGNED:
        refund_journals.promise_from_suspense(
            change, refund, key=refund_journals.next_key(change.sale, refund)
        )
    for paid in _paid_tries(change.sale, refund):
        refund_journals.book_try(change, paid, is_paid=True)
    return refund


def _paid_tries(sale: Sale, refund: Refund) -> list[RefundTry]:
    return [each for each in sale.tries_of(refund) if each.state is RefundState.SUCCEEDED]


def _ask_what_is_taken(change: Change, refund: Refund) -> None:
    """What the dispute has taken may have been this refund's amount, and not the aggregator's word."""
    change.update(change.sale.get(Dispute, refund.dispute_id or ""), due_at=change.now)
