"""Applying the aggregator's result for a refund, whether it came by reply, webhook or status check.

Here `attempt` is always a `RefundAttempt`.
"""

from datetime import timedelta

from msgspec.structs import replace

from ekbaar.infra.events.outbox import EventType
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CaseType, CheckoutChange, ReceivedUpdate
from ekbaar.payments.records import (
    Dispute,
    Origin,
    Payment,
    PaymentStatus,
    Refund,
    RefundAttempt,
    RefundStatus,
    WaitReason,
)
from ekbaar.payments.rules import call_outcomes, captures, check_schedule
from ekbaar.payments.rules.refunds import (
    after_restore,
    booking,
    dispute_links,
    external,
    requesting,
    second_payments,
)
from ekbaar.providers.interface.gateway import RefundState, RefundUpdate

# Order of progress. A paid refund can bounce, and only a status check brings back a failed one.
_RANK = {RefundState.PENDING: 0, RefundState.SUCCEEDED: 1, RefundState.FAILED: 2}
# Before the second attempt and the third. A bank that is down is back in hours; a closed account never is.
_WAITS_BEFORE_RETRY = (timedelta(hours=1), timedelta(hours=12))


def apply_update(
    change: CheckoutChange,
    provider: str,
    payment: Payment | None,
    update: RefundUpdate,
    received: ReceivedUpdate,
) -> bool:
    """False if a status check must come first, as when we know neither the refund nor the `payment` that it refunds."""
    attempt = _find_attempt(change.aggregate, provider, update)
    if attempt is None:
        if payment is None:
            return False
        draft = external.draft(change, payment, update)
        if not received.is_check and external.may_precede_its_cause(change, draft):
            return False
        attempt = _recover(change, payment, update) or _adopt(change, draft, update)
        adopted = change.aggregate.get(Refund, attempt.refund_id)
        if adopted.is_automatic is None and adopted.dispute_id is None and not received.is_check:
            # It may pay a dispute whose webhooks are late.
            payment_attempt = change.aggregate.get(Payment, payment.attempt_id)
            check_schedule.request_full_check(change, payment_attempt)
    # If the aggregator has never reported this attempt, any failure on it is only our own assumption.
    is_first_update = attempt.provider_refund_id is None
    attempt = change.update(
        attempt, provider_refund_id=update.id, charge_id=update.charge_id, arn=update.arn or attempt.arn
    )
    if attempt.journals == 0:
        attempt = change.update(attempt, amount_paise=update.amount_paise)
    old, new = attempt.state, update.state
    is_later = is_first_update or _RANK[new] > _RANK[old] or received.supersedes(attempt.changed_at)
    # An unknown status is parsed as PENDING, and must not undo a success.
    is_unknown_after_success = old is RefundState.SUCCEEDED and new is RefundState.PENDING
    if new is not old and is_later and not is_unknown_after_success:
        transition_attempt(change, attempt, new, update.failure_reason, may_retry=True)
    elif old is new is RefundState.PENDING:
        wait = WaitReason.LOW_BALANCE if update.waits_for_funds else WaitReason.AT_AGGREGATOR
        if (refund := change.aggregate.get(Refund, attempt.refund_id)).status is RefundStatus.PENDING:
            change.update(refund, pending_reason=wait)
    return True


def transition_attempt(
    change: CheckoutChange, attempt: RefundAttempt, state: RefundState, reason: str | None, *, may_retry: bool
) -> None:
    """Move one attempt to a new state, book the money, and bring its refund up to date."""
    refund = change.aggregate.get(Refund, attempt.refund_id)
    change.update(attempt, state=state, failure_reason=reason, changed_at=change.now)
    if state is not RefundState.PENDING:
        call_outcomes.close_result_cases(change, refund)
    if refund.dispute_id:
        dispute_links.apply_attempt_state(change, refund, state)
        return
    if RefundState.SUCCEEDED in (state, attempt.state):
        booking.book_attempt(change, attempt, is_paid=state is RefundState.SUCCEEDED)

    attempts = change.aggregate.attempts_of(refund)
    paid_paise = sum(each.amount_paise for each in attempts if each.state is RefundState.SUCCEEDED)
    is_closed_otherwise = refund.status is RefundStatus.CANCELLED or refund.payout_id is not None
    owed_paise = 0 if is_closed_otherwise else refund.amount_paise
    if paid_paise not in (0, owed_paise):
        change.open_case(
            CaseType.REFUND_MISPAID,
            refund.id,
            abs(paid_paise - owed_paise),
            f"{refund.provider} paid a different amount for {refund.id} than we owed. What it paid is booked.",
            ours={"status": refund.status, "owed_paise": owed_paise},
            theirs={"paid_paise": paid_paise, "refund_ids": [each.provider_refund_id for each in attempts]},
        )
    if is_closed_otherwise:
        return
    if paid_paise:
        succeed(change, refund)
    elif change.aggregate.attempt_in_flight(refund):
        change.update(refund, status=RefundStatus.PENDING, due_at=refund.due_at or change.now)
    elif refund.status is not RefundStatus.FAILED:
        fail(change, refund, may_retry=may_retry)


def draft_attempt(change: CheckoutChange, refund: Refund, charge_id: str, amount_paise: int) -> RefundAttempt:
    """An unsaved attempt, with the refund's next number and reference."""
    number = max((each.number for each in change.aggregate.attempts_of(refund)), default=0) + 1
    return RefundAttempt(
        reference=refund.id if number == 1 else f"{refund.id}r{number}",
        checkout_id=refund.checkout_id,
        refund_id=refund.id,
        number=number,
        provider=refund.provider,
        charge_id=charge_id,
        amount_paise=amount_paise,
        body=None,
        changed_at=change.now,
    )


def _find_attempt(aggregate: CheckoutAggregate, provider: str, update: RefundUpdate) -> RefundAttempt | None:
    attempts = [each for each in aggregate.all(RefundAttempt) if each.provider == provider]
    by_id = [each for each in attempts if each.provider_refund_id == update.id]
    by_reference = [
        each for each in attempts if not each.provider_refund_id and each.reference == update.reference
    ]
    return next(iter(by_id + by_reference), None)


def _recover(change: CheckoutChange, payment: Payment, update: RefundUpdate) -> RefundAttempt | None:
    """For a reference of our own form that we have no record of: we sent it, and a restore lost it."""
    aggregate, sent = change.aggregate, after_restore.parse_reference(update.reference)
    if sent is None or aggregate.find(RefundAttempt, sent.reference):
        return None
    # Only the shop asks for part of a payment back, and only of one that paid its checkout.
    if update.amount_paise < payment.amount_paise and not after_restore.is_surplus_reference(sent.reference):
        payment = captures.accept_again(change, payment)
    candidates = aggregate.refunds_of(payment)
    if after_restore.is_surplus_reference(sent.reference) and payment.status is PaymentStatus.SUCCEEDED:
        # The buyer paid twice, and after the restore the other payment was taken as the surplus one.
        candidates = [each for each in aggregate.all(Refund) if each.origin is Origin.AUTOMATIC]
    idle = [each for each in candidates if requesting.is_idle(aggregate, each)]
    refund = (
        after_restore.find_refund(aggregate, sent.refund_id)
        or after_restore.find_repeated_request(change, sent.refund_id, update.amount_paise, idle)
        or external.create_refund(change, payment, update.amount_paise, sent.refund_id)
    )
    if requesting.is_idle(aggregate, refund):
        requesting.abandon_attempt(change, refund)
        await_aggregator(change, refund)
    attempt = draft_attempt(change, refund, update.charge_id, update.amount_paise)
    if all(each.number != sent.number for each in aggregate.attempts_of(refund)):
        attempt = replace(attempt, number=sent.number)
    return change.add(
        replace(attempt, reference=sent.reference, provider=payment.provider, sent_at=change.now)
    )


def _adopt(change: CheckoutChange, draft: Refund, update: RefundUpdate) -> RefundAttempt:
    """Record an external refund."""
    if isinstance(purpose := external.purpose_of(change.aggregate, draft, change.now), Dispute):
        refund = dispute_links.create_refund(change, purpose, update.amount_paise)
    else:
        refund = _refund_paid_by(change, purpose, update)
    if refund.origin is Origin.PROVIDER:
        change.update(refund, is_automatic=update.is_automatic, made_at=update.made_at)
    requesting.abandon_attempt(change, refund)
    await_aggregator(change, refund)
    attempt = draft_attempt(change, refund, update.charge_id, update.amount_paise)
    return change.add(replace(attempt, sent_at=change.now))


def _refund_paid_by(change: CheckoutChange, payment: Payment, update: RefundUpdate) -> Refund:
    """An external refund pays an idle one of ours if the payment has too little left for both."""
    aggregate = change.aggregate
    has_no_room = update.amount_paise > payment.amount_paise - aggregate.promised_paise(payment)
    ours = [
        each
        for each in aggregate.refunds_of(payment)
        if has_no_room and each.amount_paise == update.amount_paise and requesting.is_idle(aggregate, each)
    ]
    refund = ours[0] if ours else external.create_refund(change, payment, update.amount_paise)
    for failed in aggregate.refunds_of(payment):
        # This may be somebody paying it by hand, in which case our next attempt would pay it twice.
        if failed.status is RefundStatus.FAILED and failed.due_at and failed.id != refund.id:
            change.update(failed, due_at=None)
            _open_failed(change, failed, f"{refund.id} may be the same one, paid by hand. ")
    return refund


def await_aggregator(change: CheckoutChange, refund: Refund) -> None:
    change.update(
        refund, status=RefundStatus.PENDING, pending_reason=WaitReason.AT_AGGREGATOR, due_at=change.now
    )


def succeed(change: CheckoutChange, refund: Refund) -> None:
    if refund.status is RefundStatus.SUCCEEDED:
        return
    change.update(refund, status=RefundStatus.SUCCEEDED, pending_reason=None, due_at=None)
    change.emit(EventType.REFUND_SUCCEEDED, refund)
    for kind in (CaseType.REFUND_FAILED, CaseType.REFUND_STUCK):
        change.close_case(kind, refund.id, "The refund went through.")


def fail(change: CheckoutChange, refund: Refund, *, may_retry: bool, warning: str = "") -> None:
    count = len(change.aggregate.attempts_of(refund))
    is_ours_to_send = refund.origin is not Origin.PROVIDER and not refund.is_left_to_aggregator
    will_retry = may_retry and is_ours_to_send and count <= len(_WAITS_BEFORE_RETRY)
    due_at = change.jittered(_WAITS_BEFORE_RETRY[count - 1]) if will_retry else None
    change.update(refund, status=RefundStatus.FAILED, pending_reason=None, due_at=due_at, errors=0)
    change.emit(EventType.REFUND_FAILED, refund)
    change.close_case(CaseType.REFUND_STUCK, refund.id, "The refund failed.")
    if not will_retry:
        _open_failed(change, refund, warning)


def _open_failed(change: CheckoutChange, refund: Refund, warning: str) -> None:
    attempts = change.aggregate.attempts_of(refund)
    last = attempts[-1] if attempts else None  # A refund recovered from a bank transfer may have none.
    advice = "Retry it, cancel it, or pay it by transfer"
    if refund.is_left_to_aggregator:
        advice = second_payments.operator_advice(change.aggregate, refund)
    change.open_case(
        CaseType.REFUND_FAILED,
        refund.id,
        refund.amount_paise,
        f"Refund {refund.id} failed and is still owed. {warning}{advice}.",
        ours={"payment_id": refund.payment_id, "tries": len(attempts)},
        theirs={"refund_id": last and last.provider_refund_id, "reason": last and last.failure_reason},
    )
