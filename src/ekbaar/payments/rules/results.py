"""The one entry point for an aggregator's results. Repeats and any order of arrival give the same end state."""

from datetime import datetime

from ekbaar.payments.change import CaseType, CheckoutChange, ReceivedUpdate
from ekbaar.payments.records import Answer, Charge, Dispute, OrderState, Payment, PaymentStatus
from ekbaar.payments.rules import attempts, call_outcomes, charges, check_schedule, disputes
from ekbaar.payments.rules.refunds import provider_results, second_payments
from ekbaar.providers.interface.errors import ProviderError, Rejected
from ekbaar.providers.interface.gateway import ChargeState, DisputeUpdate, RefundUpdate


def apply(change: CheckoutChange, attempt_id: str, received: ReceivedUpdate) -> bool:
    """False if part of it depends on something that has not arrived yet, so that it must be applied again."""
    attempt, update = change.aggregate.get(Payment, attempt_id), received.update
    if update.order_id and not attempt.provider_order_id:
        change.update(attempt, provider_order_id=update.order_id)
    if update.is_closed:
        change.update(attempt, order_state=OrderState.CLOSED)

    for charge in update.charges:
        charges.apply_update(change, attempt_id, charge, received)
    returns: list[DisputeUpdate | RefundUpdate] = [*update.disputes, *update.refunds]
    applied = [_apply_refund_or_dispute(change, attempt, each, received) for each in returns]
    if update.unknown_statuses:
        if change.aggregate.get(Payment, attempt_id).status is PaymentStatus.PENDING:
            change.update(attempt, pending_reason=CaseType.UNKNOWN_STATUS.value)
        change.open_case(
            CaseType.UNKNOWN_STATUS,
            attempt.id,
            attempt.amount_paise,
            f"{attempt.provider} used a status that we do not know. We took it as no result.",
            ours={"status": attempt.status},
            theirs={"said": update.unknown_statuses},
        )
    return all(applied)


def apply_webhook(change: CheckoutChange, attempt: Payment, received: ReceivedUpdate) -> bool:
    is_applied = apply(change, attempt.id, received)
    charges.fail_if_ended(change, attempt.id, is_whole_order=False)
    return is_applied


def apply_dispute_check(
    change: CheckoutChange, dispute: Dispute, lease: datetime, received: ReceivedUpdate
) -> Answer | None:
    """Returns our answer to the dispute, if it is for this worker to send."""
    apply(change, change.aggregate.payment_of(dispute).attempt_id, received)
    return disputes.finish_check(change, change.aggregate.get(Dispute, dispute.id), lease)


def finish_check(
    change: CheckoutChange, attempt: Payment, claimed: Payment, lease: datetime, received: ReceivedUpdate
) -> None:
    """Apply a status check. `claimed` is the attempt as the worker read it, which shows what the worker asked."""
    # A check that was scheduled while we were asking stands, since this answer may be older than its cause.
    is_rescheduled, rescheduled_for = not call_outcomes.holds_lease(attempt, lease), attempt.due_at
    was_closing = claimed.order_state is OrderState.TO_CLOSE
    change.update(attempt, checks=attempt.checks + 1, checked_at=change.now)
    call_outcomes.clear_errors(change, attempt)
    attempts.abandon(change, attempt)
    if was_closing and attempt.order_state is OrderState.TO_CLOSE:
        change.update(attempt, order_state=OrderState.CLOSING)

    apply(change, attempt.id, received)
    charges.fail_if_ended(change, attempt.id, is_whole_order=True)
    if was_closing and attempt.wants_full_check:
        check_schedule.check_now(change, attempt)
    elif is_rescheduled:
        change.update(attempt, due_at=rescheduled_for)
    else:
        check_schedule.schedule_next(change, change.update(attempt, wants_full_check=False))
    charges.flag_unconfirmed(change, attempt.id)


def fail_check(change: CheckoutChange, attempt: Payment, lease: datetime, error: ProviderError) -> None:
    attempts.abandon(change, attempt)
    if call_outcomes.holds_lease(attempt, lease):
        call_outcomes.retry_later(change, attempt, error)
        if isinstance(error, Rejected):
            check_schedule.schedule_next(change, attempt)


def _apply_refund_or_dispute(
    change: CheckoutChange, attempt: Payment, update: RefundUpdate | DisputeUpdate, received: ReceivedUpdate
) -> bool:
    named = change.aggregate.captured_by(attempt.provider, update.charge_id)
    payment = second_payments.owner_of_charge(change.aggregate, named) if named else None
    if isinstance(update, RefundUpdate):
        if provider_results.apply_update(change, attempt.provider, payment, update, received):
            return True
    elif payment is not None:
        disputes.apply_update(change, payment, update, received)
        return True
    charge = change.aggregate.find(Charge, (update.charge_id, attempt.provider))
    if charge is not None and charge.state is ChargeState.RETURNED:
        return True  # The aggregator is giving back money that was never ours.
    if not received.is_check:
        check_schedule.request_full_check(change, attempt)
    return False
