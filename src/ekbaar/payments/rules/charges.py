"""Applying updates on charges, which are the aggregator's own payments on an attempt's order."""

from ekbaar.infra.events.outbox import EventType
from ekbaar.payments.change import CaseType, CheckoutChange, ReceivedUpdate
from ekbaar.payments.records import Charge, OrderState, Payment, PaymentStatus
from ekbaar.payments.rules import call_outcomes, captures, check_schedule
from ekbaar.providers.circuit_breaker import AttemptOutcome
from ekbaar.providers.interface.gateway import ChargeState, ChargeUpdate

_RANK = {state: rank for rank, state in enumerate(ChargeState)}
_ENDED_UNPAID = (ChargeState.FAILED, ChargeState.RETURNED)


def apply_update(
    change: CheckoutChange, attempt_id: str, update: ChargeUpdate, received: ReceivedUpdate
) -> None:
    attempt = change.aggregate.get(Payment, attempt_id)
    charge = change.aggregate.find(Charge, (update.id, attempt.provider)) or change.add(
        Charge(
            id=update.id,
            provider=attempt.provider,
            checkout_id=attempt.checkout_id,
            attempt_id=attempt.id,
            state=ChargeState.PENDING,
            amount_paise=update.amount_paise,
            first_seen_at=change.now,
        )
    )
    charge = change.update(charge, utr=charge.utr or update.utr, card=charge.card or update.card)
    if _RANK[update.state] <= _RANK[charge.state]:
        return

    is_capture = update.state is ChargeState.CAPTURED
    if is_capture and not received.is_check and _needs_confirming(change, attempt, update):
        if charge.claimed_at is None:
            change.update(charge, claimed_at=change.now)
            change.update(attempt, unsure_since=change.now)
        check_schedule.check_now(change, attempt)
        return
    was_in_doubt = charge.claimed_at or (charge.state is ChargeState.AUTHORIZED and attempt.due_at is None)
    if was_in_doubt and (is_capture or not charge.claimed_at):
        change.close_case(CaseType.UNCONFIRMED_SUCCESS, attempt.id, f"It is {update.state}.")
    if update.state is not ChargeState.AUTHORIZED:
        call_outcomes.close_result_cases(change, attempt)
    charge = change.update(
        charge,
        state=update.state,
        amount_paise=update.amount_paise,
        utr=update.utr or charge.utr,
        failure_reason=update.failure_reason,
        is_outage=update.is_outage,
        claimed_at=None if is_capture else charge.claimed_at,
    )
    if is_capture:
        captures.capture(change, attempt, charge)
    elif charge.claimed_at and attempt.due_at:
        return  # This is older than the capture's webhook, whose status check must not be delayed.
    elif update.state is ChargeState.AUTHORIZED and not received.is_check and not attempt.is_captured:
        # The capture usually follows within a second, and its webhook may be lost.
        check_schedule.schedule_next(change, change.update(attempt, unsure_since=change.now))


def fail_if_ended(change: CheckoutChange, attempt_id: str, *, is_whole_order: bool) -> None:
    """Only the aggregator's result fails an attempt. `is_whole_order` if it has just listed every charge."""
    attempt = change.aggregate.get(Payment, attempt_id)
    charges = change.aggregate.charges_of(attempt)
    if attempt.status not in (PaymentStatus.CREATED, PaymentStatus.PENDING):
        return
    if any(charge.state not in _ENDED_UNPAID or charge.claimed_at for charge in charges):
        return

    if not charges:
        if attempt.order_state is OrderState.CLOSED:
            _fail(change, attempt, "order_closed")
        elif is_whole_order and not attempt.next_action_issued:
            _fail(change, attempt, "never_started")
    elif attempt.is_hosted and not is_whole_order:
        check_schedule.check_now(change, attempt)  # The buyer may have tried again on the aggregator's page.
    else:
        last = charges[-1]
        _fail(change, attempt, last.failure_reason or "returned_by_aggregator")
        if attempt.next_action_issued:
            outcome = AttemptOutcome.OUTAGE if last.is_outage else AttemptOutcome.DECLINED
            call_outcomes.sample_for_breaker(change, attempt, outcome)
            if change.aggregate.successful_payment is None:  # A simple shop would cancel a paid order.
                change.emit(EventType.PAYMENT_FAILED, attempt)


def flag_unconfirmed(change: CheckoutChange, attempt_id: str) -> None:
    """Call it after a status check has been applied, and the next one scheduled."""
    attempt = change.aggregate.get(Payment, attempt_id)
    if attempt.due_at is None and change.aggregate.seems_debited(attempt):
        change.open_case(
            CaseType.UNCONFIRMED_SUCCESS,
            attempt.id,
            attempt.amount_paise,
            f"The buyer was debited for {attempt.id}, and {attempt.provider} has neither captured nor returned it.",
            ours={"status": attempt.status},
            theirs={"states": [charge.state for charge in change.aggregate.charges_of(attempt)]},
        )
    for charge in change.aggregate.charges_of(attempt):
        if charge.claimed_at and check_schedule.are_quick_checks_over(change, charge.claimed_at):
            change.open_case(
                CaseType.UNCONFIRMED_SUCCESS,
                attempt.id,
                charge.amount_paise,
                f"A webhook says that {attempt.id} was paid, and status checks do not. Nothing is booked.",
                ours={"status": attempt.status},
                theirs={"payment_id": charge.id, "webhook": "captured", "status_check": charge.state},
            )


def _needs_confirming(change: CheckoutChange, attempt: Payment, update: ChargeUpdate) -> bool:
    is_large = update.amount_paise > change.settings.confirm_above_paise
    return is_large or attempt.status is PaymentStatus.FAILED


def _fail(change: CheckoutChange, attempt: Payment, reason: str) -> None:
    attempt = change.transition(
        attempt, PaymentStatus.FAILED, reason, failure_reason=reason, pending_reason=None
    )
    if attempt.order_state is not OrderState.TO_CLOSE and not attempt.wants_full_check:
        check_schedule.schedule_next(change, attempt)
