"""A dispute's status, and our answer to it. `chargebacks` books the money.

A dispute can go from lost to won and back, so its status cannot show whether an update is stale. A webhook therefore
only schedules a status check, and we always hold the result of the latest one.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from ekbaar.core.clock import IST
from ekbaar.infra.events.outbox import EventType
from ekbaar.payments.change import CaseType, CheckoutChange, ReceivedUpdate
from ekbaar.payments.errors import DisputeNotOpen
from ekbaar.payments.records import Answer, Dispute, Payment
from ekbaar.payments.rules import call_outcomes, chargebacks
from ekbaar.payments.rules.refunds import dispute_links
from ekbaar.providers.interface.errors import ProviderError, Rejected
from ekbaar.providers.interface.gateway import DisputeState, DisputeUpdate

_DECISION_EVENTS = {DisputeState.WON: EventType.DISPUTE_WON, DisputeState.LOST: EventType.DISPUTE_LOST}
# In case a webhook is lost. Deadlines are days away, and arbitration is over within a year.
_BETWEEN_CHECKS = timedelta(days=1)
_CHECKS_END_AFTER = timedelta(days=400)


def apply_update(
    change: CheckoutChange, payment: Payment, update: DisputeUpdate, received: ReceivedUpdate
) -> None:
    known = {(each.provider, each.provider_dispute_id): each for each in change.aggregate.all(Dispute)}
    dispute = known.get((payment.provider, update.id)) or _open(change, payment, update)
    if not received.is_check:
        change.update(dispute, due_at=change.now)
    if update.state is None or not received.supersedes(dispute.as_of):
        return

    has_same_status = dispute.status is update.state
    is_reopened = update.state is DisputeState.OPEN and not (
        has_same_status and dispute.phase == update.phase
    )
    is_newly_lost = update.state is DisputeState.LOST and not (has_same_status and dispute.lost_at)
    updated = change.update(
        dispute,
        status=update.state,
        phase=update.phase,
        amount_paise=update.amount_paise,
        taken_paise=update.taken_paise,
        reason=update.reason or dispute.reason,
        respond_by=update.respond_by,
        answer=None if is_reopened else dispute.answer,
        lost_at=change.now if is_newly_lost else dispute.lost_at,
        as_of=received.asked_at,
    )
    dispute_links.match(change)
    chargebacks.rebalance(change)
    if updated.is_undecided and not dispute.is_undecided:
        change.emit(EventType.DISPUTE_OPENED, change.update(updated, due_at=updated.due_at or change.now))
    if updated.status in _DECISION_EVENTS and updated.status is not dispute.status:
        change.emit(_DECISION_EVENTS[updated.status], updated)
    if is_reopened:
        _open_needs_answer(change, updated, None)
    elif updated.status is not DisputeState.OPEN:
        change.close_case(CaseType.DISPUTE_NEEDS_ANSWER, dispute.id, f"The dispute is {updated.status}.")


def answer(change: CheckoutChange, dispute: Dispute, wanted: Answer) -> Dispute:
    if dispute.answer and replace(dispute.answer, sent_at=None) == wanted:
        return dispute
    if dispute.status is not DisputeState.OPEN or (dispute.answer and not dispute.answer.sent_at):
        raise DisputeNotOpen(dispute)
    return change.update(dispute, answer=wanted, due_at=change.now)


def finish_check(change: CheckoutChange, dispute: Dispute, lease: datetime) -> Answer | None:
    """After the status check is applied. Returns our answer, if it is for this worker to send."""
    if not call_outcomes.holds_lease(dispute, lease):
        return None
    # If the dispute has moved on, an earlier send got through or the answer no longer matters.
    if dispute.status is DisputeState.OPEN and dispute.answer and not dispute.answer.sent_at:
        return dispute.answer
    call_outcomes.clear_errors(change, dispute)
    may_change = dispute.is_undecided or dispute.awaits_debit
    is_polled = may_change and change.now < dispute.created_at + _CHECKS_END_AFTER
    change.update(dispute, due_at=change.jittered(_BETWEEN_CHECKS) if is_polled else None)
    return None


def finish_answer(change: CheckoutChange, dispute: Dispute, sent: Answer) -> None:
    if dispute.answer == sent:
        change.update(dispute, answer=replace(sent, sent_at=change.now))
        change.close_case(CaseType.DISPUTE_NEEDS_ANSWER, dispute.id, f"Our answer was sent: {sent.action}.")
    change.update(dispute, due_at=change.now)


def fail_call(
    change: CheckoutChange, dispute: Dispute, lease: datetime, error: ProviderError, sent: Answer | None
) -> None:
    if sent is not None and dispute.answer == sent and isinstance(error, Rejected):
        change.close_case(CaseType.DISPUTE_NEEDS_ANSWER, dispute.id, "Our answer was refused.")
        _open_needs_answer(change, change.update(dispute, answer=None, due_at=change.now), error)
    elif call_outcomes.holds_lease(dispute, lease):
        call_outcomes.retry_later(change, dispute, error)


def _open(change: CheckoutChange, payment: Payment, update: DisputeUpdate) -> Dispute:
    """As OPEN, whatever the update says, so that the money is held from this instant."""
    dispute = change.add(
        Dispute(
            id=change.new_id("dsp"),
            checkout_id=payment.checkout_id,
            payment_id=payment.id,
            provider=payment.provider,
            provider_dispute_id=update.id,
            phase=update.phase,
            amount_paise=update.amount_paise,
            is_on_sellers=change.settings.chargebacks_borne_by == "sellers",
            reason=update.reason,
            raised_at=update.raised_at,
            respond_by=update.respond_by,
            created_at=change.now,
            due_at=change.now,
        )
    )
    change.emit(EventType.DISPUTE_OPENED, dispute)
    _open_needs_answer(change, dispute, None)
    return dispute


def _open_needs_answer(change: CheckoutChange, dispute: Dispute, rejection: Rejected | None) -> None:
    deadline = f" by {dispute.respond_by.astimezone(IST):%d %b %Y, %H:%M} IST" if dispute.respond_by else ""
    change.open_case(
        CaseType.DISPUTE_NEEDS_ANSWER,
        dispute.id,
        dispute.amount_paise,
        f"The buyer disputes {dispute.payment_id}. Accept or contest {dispute.id}{deadline}.",
        ours={"payment_id": dispute.payment_id},
        theirs={
            "dispute_id": dispute.provider_dispute_id,
            "phase": dispute.phase,
            "reason": dispute.reason,
            "refused_our_answer": rejection and str(rejection),
        },
    )
