"""A dispute that the aggregator pays by a refund. The money leaves once, and is booked as the chargeback.

Such a refund keeps its record and has no journal standing. An aggregator that does not mark its own refunds
leaves only the amount and the time to go by, so the settlement has the last word: if it debits both,
reconciliation opens a case, and assigning the refund books it as one of its own.
"""

from datetime import timedelta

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
from ekbaar.payments.rules import refund_journals, refunds
from ekbaar.payments.sale import Sale
from ekbaar.providers.interface import DisputeState, RefundReport, RefundState

# A refund that pays a dispute is made as the dispute is lost. This allows for a weekend between the two.
_OF_THE_VERDICT = timedelta(days=3)
_STATUSES = {
    RefundState.PENDING: RefundStatus.PENDING,
    RefundState.SUCCEEDED: RefundStatus.SUCCEEDED,
    RefundState.FAILED: RefundStatus.CANCELLED,  # The dispute stands, and the aggregator owes it.
}


def adopt(change: Change, payment: Payment, report: RefundReport) -> Refund | None:
    """The record of a refund that we did not ask for, if it pays a dispute."""
    draft = _draft(change, payment, report)
    dispute = _dispute_paid_by(change.sale, draft)
    if dispute is None:
        return None
    refund = refunds.owe(change, payment, report.amount_paise, Origin.PROVIDER, Source.DISPUTE, None)
    return change.update(refund, dispute_id=dispute.id)


def pays_one(change: Change, payment: Payment, report: RefundReport) -> bool:
    return _dispute_paid_by(change.sale, _draft(change, payment, report)) is not None


def may_precede_verdict(change: Change, payment: Payment, report: RefundReport) -> bool:
    """Whether it would pay a dispute that we hold to be undecided, were that lost."""
    return any(each.is_undecided for each in _candidates(change.sale, _draft(change, payment, report)))


def match(change: Change) -> None:
    """Whichever we heard of first, the books end the same."""
    sale = change.sale
    for refund in sale.all(Refund) if sale.has(Dispute) else ():
        if refund.is_automatic is False or not _could_pay_one(sale, refund):
            continue
        if dispute := _dispute_paid_by(sale, refund):
            _link(change, refund, dispute)
        elif any(_has_outlived(each, refund) for each in _candidates(sale, refund)):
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
            _unlink(change, refund)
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
    _link(change, refund, dispute)


def disputes_it_could_pay(sale: Sale, refund: Refund) -> list[Dispute]:
    """On a person's word."""
    if refund.status is not RefundStatus.SUCCEEDED or not _could_pay_one(sale, refund):
        return []
    return [
        dispute
        for dispute in _unpaid(sale, refund)
        if refund.amount_paise <= max(dispute.amount_paise, dispute.taken_paise)
    ]


def _unpaid(sale: Sale, refund: Refund) -> list[Dispute]:
    disputes = sale.disputes_of(sale.get(Payment, refund.payment_id))
    return [each for each in disputes if each.status is not DisputeState.WON and not sale.refund_paying(each)]


def _draft(change: Change, payment: Payment, report: RefundReport) -> Refund:
    return Refund(
        id="",
        checkout_id=payment.checkout_id,
        payment_id=payment.id,
        provider=payment.provider,
        amount_paise=report.amount_paise,
        origin=Origin.PROVIDER,
        source=Source.DISPUTE,
        is_automatic=report.is_automatic,
        made_at=report.made_at,
        created_at=change.now,
    )


def _could_pay_one(sale: Sale, refund: Refund) -> bool:
    tries = sale.tries_of(refund)
    is_theirs = refund.origin is Origin.PROVIDER and all(each.body is None for each in tries)
    is_live = len(tries) == 1 and tries[0].state is not RefundState.FAILED
    return is_theirs and is_live and refund.dispute_id is None


def _dispute_paid_by(sale: Sale, refund: Refund) -> Dispute | None:
    candidates = _candidates(sale, refund)
    lost = [each for each in candidates if each.status is DisputeState.LOST]
    return next(iter(lost or (candidates if refund.is_automatic else ())), None)


def _candidates(sale: Sale, refund: Refund) -> list[Dispute]:
    payment = sale.get(Payment, refund.payment_id)
    # An aggregator has no other reason to refund a good payment by itself.
    is_certain = refund.is_automatic and payment.status is PaymentStatus.SUCCEEDED
    return [
        dispute
        for dispute in _unpaid(sale, refund)
        if refund.is_automatic is not False
        and refund.amount_paise in (dispute.amount_paise, dispute.taken_paise)
        and (is_certain or _is_timely(dispute, refund))
    ]


def _is_timely(dispute: Dispute, refund: Refund) -> bool:
    """The aggregator's clock gives whole seconds. Within one, the order in which we heard of them decides."""
    made_at, raised_at = refund.made_at or refund.created_at, dispute.raised_at or dispute.created_at
    is_after = (made_at, refund.created_at) >= (raised_at, dispute.created_at)
    return is_after and (dispute.lost_at is None or made_at <= dispute.lost_at + _OF_THE_VERDICT)


def _has_outlived(dispute: Dispute, refund: Refund) -> bool:
    return dispute.as_of is not None and dispute.as_of > refund.created_at + _OF_THE_VERDICT


def _link(change: Change, refund: Refund, dispute: Dispute) -> None:
    """Takes back all that was booked for it as a refund."""
    refund_journals.take_back_promise(change, refund, key=refund_journals.next_key(change.sale, refund))
    for paid in _paid_tries(change.sale, refund):
        refund_journals.book_try(change, paid, is_paid=False)
    change.update(refund, source=Source.DISPUTE, dispute_id=dispute.id)
    change.close_case(Trouble.REFUND_UNASSIGNED, refund.id, f"It pays dispute {dispute.id}.")


def _unlink(change: Change, refund: Refund) -> None:
    """Books it as a refund that is yet to be assigned."""
    _ask_what_is_taken(change, refund)
    change.update(refund, source=Source.UNASSIGNED, dispute_id=None)
    refund_journals.promise_from_suspense(change, refund, key=refund_journals.next_key(change.sale, refund))
    for paid in _paid_tries(change.sale, refund):
        refund_journals.book_try(change, paid, is_paid=True)


def _paid_tries(sale: Sale, refund: Refund) -> list[RefundTry]:
    return [each for each in sale.tries_of(refund) if each.state is RefundState.SUCCEEDED]


def _ask_what_is_taken(change: Change, refund: Refund) -> None:
    """What the dispute has taken may have been this refund's amount, and not the aggregator's word."""
    change.update(change.sale.get(Dispute, refund.dispute_id or ""), due_at=change.now)
