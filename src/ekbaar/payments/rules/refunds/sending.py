"""Sending a refund to the aggregator. A resend always follows a status check, and has the same body and key."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CaseType, CheckoutChange, ReceivedUpdate
from ekbaar.payments.errors import WrongRefundState
from ekbaar.payments.records import Payment, Refund, RefundAttempt, RefundStatus, WaitReason
from ekbaar.payments.rules import call_outcomes, results
from ekbaar.payments.rules.refunds import provider_results, requesting, second_payments
from ekbaar.providers.interface.errors import ProviderError, Rejected, RetryableError
from ekbaar.providers.interface.gateway import GatewayConnector, RefundState
from ekbaar.providers.retries import ARRIVES_WITHIN, Polling, resend_deadline

# Two digits of an attempt's number are all that fit in the shortest reference of any aggregator.
_MAX_ATTEMPTS = 99
_POLLING = Polling(shortest=timedelta(seconds=90), longest=timedelta(days=1), ends_after=timedelta(days=60))
# Aggregators promise five to seven working days.
_STUCK_AFTER = timedelta(days=14)
# A refund that has not even reached the aggregator in this long needs a person, whatever the reason.
_UNSENT_TOO_LONG = timedelta(days=2)


def must_check_first(aggregate: CheckoutAggregate, refund: Refund) -> bool:
    return bool(aggregate.attempts_of(refund)) or is_of_order_paid_twice(aggregate, refund)


def is_of_order_paid_twice(aggregate: CheckoutAggregate, refund: Refund) -> bool:
    """The aggregator may then have returned either payment by itself."""
    return bool(second_payments.on_order_of(aggregate, aggregate.payment_of(refund)))


def prepare_send(
    change: CheckoutChange,
    refund: Refund,
    lease: datetime,
    check: ReceivedUpdate | None,
    connector: GatewayConnector,
) -> RefundAttempt | None:
    """Apply the status check, if there was one, and return the attempt to send, if any. This makes no call.

    The attempt is committed before it is sent, so a crash in between leads to a check and not a second refund.
    """
    aggregate, payment = change.aggregate, change.aggregate.payment_of(refund)
    if check is not None:
        results.apply(change, payment.attempt_id, check)
    refund, in_flight = aggregate.get(Refund, refund.id), aggregate.attempt_in_flight(refund)
    resend_by, awaited = None, []
    if in_flight and in_flight.sent_at:
        resend_by = resend_deadline(in_flight.sent_at, connector.idempotency_window)
    elif connector.returns_second_payments:
        awaited = second_payments.unreturned(aggregate, payment)

    if not call_outcomes.holds_lease(refund, lease):
        pass
    elif in_flight and in_flight.provider_refund_id:
        _await_result(change, refund, in_flight)
    elif in_flight and refund.pending_reason == WaitReason.MAY_ARRIVE:
        _fail_rejected(change, in_flight, in_flight.failure_reason)  # The wait is over, and it never arrived.
    elif resend_by and change.now >= resend_by:
        change.update(refund, pending_reason=WaitReason.KEY_EXPIRED, due_at=None)
        _open_stuck(
            change, refund, "is not at the aggregator, and is too old to resend. Retry it or cancel it"
        )
    elif aggregate.unclaimed_paise(payment) < 0:
        change.update(refund, pending_reason=WaitReason.OVER_CAPTURE, due_at=resend_by)
        _open_stuck(change, refund, "is held, because with disputes and other refunds it exceeds the payment")
    elif any(each.id == payment.id for each in awaited):
        _leave_to_aggregator(change, refund, second_payments.deadline(aggregate, payment))
    elif awaited:
        _wait_for_second_payment(change, refund, awaited[0])
    else:
        to_send = in_flight or _new_attempt(change, refund, connector)
        reason = WaitReason.RESENDING if to_send.sent_at else WaitReason.SENDING
        change.update(refund, status=RefundStatus.PENDING, pending_reason=reason)
        return change.update(to_send, sent_at=to_send.sent_at or change.now)
    call_outcomes.clear_errors(change, refund)
    return None


def finish_send(
    change: CheckoutChange, refund: Refund, sent: RefundAttempt, lease: datetime, reply: ReceivedUpdate
) -> None:
    call_outcomes.clear_errors(change, refund)
    results.apply(change, change.aggregate.payment_of(refund).attempt_id, reply)
    refund = change.aggregate.get(Refund, sent.refund_id)
    if call_outcomes.holds_lease(refund, lease):
        _await_result(change, refund, sent)


def fail_send(
    change: CheckoutChange, refund: Refund, sent: RefundAttempt, lease: datetime, error: ProviderError
) -> None:
    attempt = change.aggregate.get(RefundAttempt, sent.reference)
    if not call_outcomes.holds_lease(refund, lease):
        return
    if isinstance(error, Rejected) and attempt.provider_refund_id is None:
        if refund.pending_reason == WaitReason.SENDING:
            _fail_rejected(change, attempt, str(error))
        else:
            # An earlier send got no answer. If the refund failed now, a person could pay it again before that arrives.
            change.update(attempt, failure_reason=str(error))
            call_outcomes.clear_errors(change, refund)
            change.update(refund, pending_reason=WaitReason.MAY_ARRIVE, due_at=change.now + ARRIVES_WITHIN)
        return
    if isinstance(error, RetryableError) and refund.pending_reason == WaitReason.SENDING:
        # No send has had any effect, so its idempotency key's lifetime has not started.
        change.update(attempt, sent_at=None)
    change.update(refund, pending_reason=error.reason)
    _retry_later(change, refund, error)
    if error.reason == WaitReason.LOW_BALANCE:
        _open_low_balance(change, refund)


def fail_check(change: CheckoutChange, refund: Refund, lease: datetime, error: ProviderError) -> None:
    if call_outcomes.holds_lease(refund, lease):
        _retry_later(change, refund, error)


def requeue(change: CheckoutChange, refund: Refund, lease: datetime) -> None:
    """Money out is frozen. The refund goes as soon as the freeze is lifted."""
    if call_outcomes.holds_lease(refund, lease):
        change.update(refund, due_at=change.now)


def retry(change: CheckoutChange, refund: Refund) -> None:
    """A person asks for the refund to be sent again, under a new reference. A status check still comes first."""
    if refund.is_left_to_aggregator or refund.pending_reason == WaitReason.SECOND_PAYMENT:
        raise WrongRefundState(refund, f"{refund.provider} might then return both payments of the order")
    if not requesting.is_idle(change.aggregate, refund):
        if refund.status is RefundStatus.PENDING and refund.errors:
            # The aggregator may have it, so this only brings its status check forward.
            change.update(refund, errors=1, due_at=change.now)
            return
        raise WrongRefundState(refund, "only one that has failed or stopped can be sent again")
    if len(change.aggregate.attempts_of(refund)) >= _MAX_ATTEMPTS:
        raise WrongRefundState(refund, f"it has been tried {_MAX_ATTEMPTS} times")
    requesting.abandon_attempt(change, refund)
    change.update(refund, status=RefundStatus.PENDING, pending_reason=None, due_at=change.now)
    for kind in (CaseType.REFUND_FAILED, CaseType.REFUND_STUCK, CaseType.REFUND_REPEATED):
        change.close_case(kind, refund.id, "The refund was sent again.")


def resume_held(change: CheckoutChange) -> None:
    aggregate = change.aggregate
    for refund in aggregate.all(Refund):
        payment, reason = aggregate.payment_of(refund), refund.pending_reason
        if reason == WaitReason.OVER_CAPTURE and aggregate.unclaimed_paise(payment) >= 0:
            _resume(change, refund, "There is room for the refund again.")
        elif reason == WaitReason.SECOND_PAYMENT and not second_payments.unreturned(aggregate, payment):
            _resume(change, refund, "The order's second payment has gone back.")


def _fail_rejected(change: CheckoutChange, attempt: RefundAttempt, reason: str | None) -> None:
    provider_results.transition_attempt(change, attempt, RefundState.FAILED, reason, may_retry=False)


def _resume(change: CheckoutChange, refund: Refund, why: str) -> None:
    change.update(refund, pending_reason=None, due_at=change.now)
    change.close_case(CaseType.REFUND_STUCK, refund.id, why)


def _leave_to_aggregator(change: CheckoutChange, refund: Refund, deadline: datetime) -> None:
    """The `ours_to_send` trigger on `refund_attempts` then refuses any attempt of ours at this refund."""
    requesting.abandon_attempt(change, refund)
    due_at = _POLLING.next_check(change.now - refund.created_at, change.now, change.runtime)
    refund = change.update(
        refund,
        status=RefundStatus.PENDING,
        is_left_to_aggregator=True,
        pending_reason=WaitReason.AUTO_REFUND,
        due_at=min(due_at or deadline, deadline) if change.now < deadline else due_at,
    )
    if change.now >= deadline:
        waited = f"{refund.provider} has not returned in {second_payments.RETURNED_WITHIN.days} days"
        advice = second_payments.operator_advice(change.aggregate, refund)
        _open_stuck(change, refund, f"is of a second payment on one order, which {waited}. {advice}")


def _wait_for_second_payment(change: CheckoutChange, refund: Refund, second: Payment) -> None:
    deadline = second_payments.deadline(change.aggregate, second)
    due_at = deadline if change.now < deadline else None
    change.update(
        refund, status=RefundStatus.PENDING, pending_reason=WaitReason.SECOND_PAYMENT, due_at=due_at
    )
    if due_at is None:
        _open_stuck(change, refund, f"will go once {second.id}, a second payment on its order, is returned")


def _new_attempt(change: CheckoutChange, refund: Refund, connector: GatewayConnector) -> RefundAttempt:
    charge_id = change.aggregate.payment_of(refund).captured_charge_id
    attempt = provider_results.draft_attempt(change, refund, charge_id, refund.amount_paise)
    return change.add(replace(attempt, body=connector.refund_body(attempt.reference, refund.amount_paise)))


def _await_result(change: CheckoutChange, refund: Refund, in_flight: RefundAttempt) -> None:
    waited = change.now - (in_flight.sent_at or in_flight.changed_at)
    due_at = _POLLING.next_check(waited, change.now, change.runtime)
    is_held = refund.pending_reason == WaitReason.LOW_BALANCE
    reason = WaitReason.LOW_BALANCE if is_held else WaitReason.AT_AGGREGATOR
    change.update(refund, pending_reason=reason, due_at=due_at)
    if is_held:
        _open_low_balance(change, refund)
    elif waited >= _STUCK_AFTER:
        _open_stuck(change, refund, f"has been pending at {refund.provider} for {waited.days} days")


def _retry_later(change: CheckoutChange, refund: Refund, error: ProviderError) -> None:
    call_outcomes.retry_later(change, refund, error)
    is_unsent = isinstance(error, RetryableError) and refund.pending_reason != WaitReason.AT_AGGREGATOR
    if is_unsent and change.now - refund.created_at >= _UNSENT_TOO_LONG:
        _open_stuck(change, refund, f"has been put off for days, lately with {error.reason}")


def _open_low_balance(change: CheckoutChange, refund: Refund) -> None:
    _open_stuck(change, refund, f"waits for a balance at {refund.provider}, which needs topping up")


def _open_stuck(change: CheckoutChange, refund: Refund, why: str) -> None:
    payment = change.aggregate.payment_of(refund)
    in_flight = change.aggregate.attempt_in_flight(refund)
    change.open_case(
        CaseType.REFUND_STUCK,
        refund.id,
        refund.amount_paise,
        f"Refund {refund.id} {why}.",
        ours={"payment_id": payment.id, "promised_paise": change.aggregate.promised_paise(payment)},
        theirs={
            "refund_id": in_flight.provider_refund_id if in_flight else None,
            "disputed_paise": change.aggregate.disputed_paise(payment),
        },
    )
