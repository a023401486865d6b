"""Creating and cancelling a refund: what the buyer is owed, and who bears it. No money leaves here."""

from ekbaar.core.money import MIN_TRANSFER_PAISE
from ekbaar.infra.events.outbox import EventType
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.errors import KeyReused, NotRefundable, TooMany, WrongRefundState
from ekbaar.payments.records import Origin, Payment, PaymentStatus, Refund, RefundStatus, Source, WaitReason
from ekbaar.payments.requests import RefundRequest
from ekbaar.payments.rules.refunds import after_restore, booking, planning
from ekbaar.payments.rules.withholding import Shares
from ekbaar.providers.interface.gateway import RefundState

# Enough to return each order of the largest cart in two parts.
MAX_REFUNDS = 1000


def request_refund(
    change: CheckoutChange, payment: Payment, request: RefundRequest, origin: Origin = Origin.SHOP
) -> tuple[str, bool]:
    """Returns the refund's id, and whether the request is a replay.

    Two triggers on `refunds` enforce the same limits. `approved` requires an approval for an operator's refund, and
    `within_capture` caps refunds at the captured amount: its current body is in `0002_real_accounts/20_refunds.sql`.
    """
    aggregate = change.aggregate
    if earlier := change.replayed_id():
        return earlier, True
    if payment.status is not PaymentStatus.SUCCEEDED:
        raise NotRefundable(payment)
    if recovered := after_restore.find_recovered_refund(change, payment, request):
        _attach_request(change, recovered, request, origin)
        return recovered.id, True
    plan = planning.plan_refund(aggregate, payment, request)
    if len(aggregate.all(Refund)) >= MAX_REFUNDS:
        raise TooMany("refunds on one checkout", MAX_REFUNDS)

    refund_id = after_restore.new_refund_id(change)
    refund = create(change, payment, plan.amount_paise, origin, Source.SALE, request.reason, refund_id)
    refund = change.update(refund, store_credit_paise=plan.store_credit_paise)
    booking.book_asked(change, refund, plan.shares)
    if refund.amount_paise:
        change.emit(EventType.REFUND_STARTED, refund)
    else:  # There is nothing for an aggregator to do.
        change.emit(
            EventType.REFUND_SUCCEEDED, change.update(refund, status=RefundStatus.SUCCEEDED, due_at=None)
        )
    change.bind_key(refund.id)
    return refund.id, False


def create(
    change: CheckoutChange,
    payment: Payment,
    amount_paise: int,
    origin: Origin,
    source: Source,
    reason: str | None,
    refund_id: str | None = None,
) -> Refund:
    """It is due at once, which puts it on the refund worker's queue."""
    return change.add(
        Refund(
            id=refund_id or change.new_id("ref"),
            checkout_id=payment.checkout_id,
            payment_id=payment.id,
            provider=payment.provider,
            amount_paise=amount_paise,
            origin=origin,
            source=source,
            reason=reason,
            created_at=change.now,
            due_at=change.now,
        )
    )


def refund_surplus(change: CheckoutChange) -> None:
    """The automatic refund: return whatever part of a surplus payment no refund or dispute claims.

    If they claim too much, an unsent refund is cancelled first, and what is left is refunded anew.
    """
    for payment in change.aggregate.all(Payment):
        if payment.status is not PaymentStatus.SURPLUS or payment.decide_by:
            continue
        for refund in change.aggregate.refunds_of(payment):
            is_unsent = refund.status is RefundStatus.PENDING and not change.aggregate.attempts_of(refund)
            if is_unsent and not refund.payout_id and change.aggregate.unclaimed_paise(payment) < 0:
                cancel(change, refund)
        if (paise := change.aggregate.unclaimed_paise(payment)) > 0:
            refund_id, reason = after_restore.new_surplus_refund_id(change), payment.surplus_reason
            refund = create(change, payment, paise, Origin.AUTOMATIC, Source.SURPLUS, reason, refund_id)
            change.emit(EventType.REFUND_STARTED, refund)


def cancel(change: CheckoutChange, refund: Refund) -> None:
    """The only way in which money that was promised to a buyer goes back to a seller."""
    aggregate = change.aggregate
    if refund.status is RefundStatus.CANCELLED:
        return
    if not is_idle(aggregate, refund):
        raise WrongRefundState(refund, "the aggregator may have it, so it cannot be called back")
    if refund.source is Source.SURPLUS and aggregate.unclaimed_paise(aggregate.payment_of(refund)) >= 0:
        raise WrongRefundState(refund, "this money is the buyer's own")

    abandon_attempt(change, refund)
    change.update(refund, status=RefundStatus.CANCELLED, pending_reason=None, due_at=None)
    for kind in (
        CaseType.REFUND_FAILED,
        CaseType.REFUND_STUCK,
        CaseType.REFUND_UNASSIGNED,
        CaseType.REFUND_REPEATED,
        CaseType.CALLS_FAILING,
    ):
        change.close_case(kind, refund.id, "The refund was cancelled.")
    booking.book_cancelled(change, refund)


def cancel_as_operator(change: CheckoutChange, refund: Refund) -> int:
    """Returns the paise that the buyer will not get."""
    if refund.status is RefundStatus.CANCELLED:
        raise WrongRefundState(refund, "there is nothing left to cancel")
    cancel(change, refund)
    return refund.amount_paise


def refunded_by_operators(change: CheckoutChange, payment: Payment) -> int:
    refunds = change.aggregate.refunds_of(payment)
    return sum(r.amount_paise + r.store_credit_paise for r in refunds if r.origin is Origin.OPERATOR)


def abandon_attempt(change: CheckoutChange, refund: Refund) -> None:
    """For an idle refund. If the aggregator reports a result for this attempt after all, that result is applied."""
    if in_flight := change.aggregate.attempt_in_flight(refund):
        change.update(in_flight, state=RefundState.FAILED, failure_reason="abandoned", changed_at=change.now)


def is_idle(aggregate: CheckoutAggregate, refund: Refund) -> bool:
    """Still owed, with nothing in flight that could pay it. Only then is it safe to cancel or to pay another way."""
    if refund.payout_id is not None:
        return False
    if refund.status is RefundStatus.PENDING:
        in_flight = aggregate.attempt_in_flight(refund)
        may_exist = in_flight is not None and bool(in_flight.sent_at or in_flight.provider_refund_id)
        return not may_exist or refund.pending_reason == WaitReason.KEY_EXPIRED
    return refund.status is RefundStatus.FAILED


def _attach_request(change: CheckoutChange, refund: Refund, request: RefundRequest, origin: Origin) -> None:
    """A recovered refund lacks what the repeated request gives: who asked, why, and which seller bears it."""
    aggregate, asked_paise = change.aggregate, planning.requested_paise(request)
    payment, most_paise = (
        aggregate.payment_of(refund),
        aggregate.store_credit_left_paise + refund.store_credit_paise,
    )
    credit_paise = min(max(asked_paise - refund.amount_paise, 0), most_paise)
    was_made_up = asked_paise < refund.amount_paise == MIN_TRANSFER_PAISE
    was_capped = (
        asked_paise > refund.amount_paise and aggregate.promised_paise(payment) == payment.amount_paise
    )
    if not (asked_paise == refund.amount_paise + credit_paise or was_made_up or was_capped):
        raise KeyReused
    change.bind_key(refund.id)
    if refund.origin is not Origin.PROVIDER:
        return
    refund = change.update(refund, origin=origin, reason=request.reason)
    if refund.status is RefundStatus.CANCELLED:
        return
    is_goodwill = request.borne_by == "marketplace"
    key = f"{refund.id}:repeated"
    if (is_goodwill or credit_paise) and refund.source is Source.SALE:  # It was assigned without these facts.
        booking.book_cancelled(change, refund, key=key)
        refund = change.update(refund, source=Source.UNASSIGNED)
        booking.book_unassigned(change, refund, key=key)
    is_named = is_goodwill or request.lines or request.seller_order_id
    if refund.source is Source.UNASSIGNED and (
        is_named or planning.unambiguous_amounts(aggregate, asked_paise)
    ):
        shares = planning.requested_shares(aggregate, request)
        assign_shares(change, change.update(refund, store_credit_paise=credit_paise), shares, key)


def assign_shares(change: CheckoutChange, refund: Refund, shares: Shares, key: str | None = None) -> None:
    """The marketplace bears whatever they leave."""
    booking.book_assigned(change, refund, shares, key)
    change.update(refund, source=Source.SALE, is_automatic=False)
    change.close_case(CaseType.REFUND_UNASSIGNED, refund.id, "Assigned.")
