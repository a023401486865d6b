"""A person says who bears an external refund, or which dispute it pays."""

from ekbaar.core.errors import Invalid
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.errors import WrongRefundState
from ekbaar.payments.records import Dispute, PaymentStatus, Refund, RefundStatus, Source
from ekbaar.payments.requests import AssignRequest
from ekbaar.payments.rules.refunds import dispute_links, planning, requesting
from ekbaar.payments.rules.withholding import Shares


def assign(change: CheckoutChange, refund: Refund, request: AssignRequest) -> None:
    if request.dispute_id is None:
        _assign_to_sellers(change, refund, request)
    elif request.seller_orders or request.marketplace_paise:
        raise Invalid("dispute_id", "goes alone: the dispute says who bears the money")
    else:
        _assign_to_dispute(change, refund, request.dispute_id)


def _assign_to_sellers(change: CheckoutChange, refund: Refund, request: AssignRequest) -> None:
    aggregate = change.aggregate
    if refund.dispute_id:
        if refund.status is not RefundStatus.SUCCEEDED:
            raise WrongRefundState(refund, "it is booked as a dispute, and has not been paid")
        payment = aggregate.payment_of(refund)
        refund = dispute_links.unlink(change, change.update(refund, is_automatic=False), payment)
        if refund.source is Source.SURPLUS:
            # It was the buyer's own money, so nobody bears it. The request must still be valid.
            _parse_shares(aggregate, refund, request)
            return
    if refund.source is not Source.UNASSIGNED or refund.status is RefundStatus.CANCELLED:
        raise WrongRefundState(refund, "it is already settled who bears it")
    requesting.assign_shares(change, refund, _parse_shares(aggregate, refund, request))


def _assign_to_dispute(change: CheckoutChange, refund: Refund, dispute_id: str) -> None:
    aggregate, dispute = change.aggregate, change.aggregate.find(Dispute, dispute_id)
    if dispute is None or dispute.payment_id != refund.payment_id:
        raise Invalid("dispute_id", f"is not a dispute of {refund.payment_id}")
    if refund.status is not RefundStatus.SUCCEEDED or not dispute_links.is_linkable(aggregate, refund):
        raise WrongRefundState(refund, "it must be made outside Ekbaar, be paid, and pay no dispute yet")
    if dispute not in dispute_links.linkable_disputes(aggregate, refund):
        raise Invalid("dispute_id", "was won, is for less than this refund, or is paid by another")
    dispute_links.link(change, change.update(refund, is_automatic=False), dispute)


def _parse_shares(aggregate: CheckoutAggregate, refund: Refund, request: AssignRequest) -> Shares:
    shares = request.seller_orders
    if sum(each.amount_paise for each in shares) + request.marketplace_paise != refund.amount_paise:
        raise Invalid("seller_orders", f"with marketplace_paise, must add up to {refund.amount_paise}")
    if shares and aggregate.payment_of(refund).status is not PaymentStatus.SUCCEEDED:
        raise Invalid("seller_orders", "cannot bear a refund of surplus money")
    return planning.listed_shares(aggregate, "seller_orders", shares)
