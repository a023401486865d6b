"""A dispute's status, and our answer to it. `chargebacks` books the money.

A dispute can go from lost to won and back, so its status cannot show whether an update is stale. A webhook therefore
only schedules a status check, and we always hold the result of the latest one.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from ekbaar.core.clock import IST
from ekbaar.infra.events.outbox import EventType
from ekbaar.payments.change import CaseType, CheckoutChange, ReceivedUpdate
from ekbaar.payments.errors import DisputeNotOpen, EvidenceInUse
from ekbaar.payments.records import Answer, AnswerStatus, Dispute, Payment
from ekbaar.payments.rules import call_outcomes, chargebacks
from ekbaar.payments.rules.refunds import dispute_links
from ekbaar.providers.interface.errors import ProviderError, Rejected
from ekbaar.providers.interface.gateway import DisputeState, DisputeUpdate

_DECISION_EVENTS = {DisputeState.WON: EventType.DISPUTE_WON, DisputeState.LOST: EventType.DISPUTE_LOST}
_RESULTS_OF = {"accept": (DisputeState.LOST,), "contest": (DisputeState.UNDER_REVIEW, DisputeState.WON)}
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
    if updated.status is not DisputeState.OPEN and updated.waiting_answer:
        updated = _end_wait(change, updated, updated.waiting_answer)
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
    """Repeating an answer changes nothing, unless it was refused."""
    given = dispute.answer
    if given and given.content == wanted.content and given.status is not AnswerStatus.REFUSED:
        return dispute
    if dispute.status is not DisputeState.OPEN or dispute.waiting_answer:
        raise DisputeNotOpen(dispute)
    return change.update(dispute, answer=wanted, due_at=change.now)


def require_removable(change: CheckoutChange, dispute: Dispute, evidence_id: str) -> None:
    if evidence_id in dispute.sent_evidence_ids:
        raise EvidenceInUse(is_sent=True)
    if dispute.waiting_answer and evidence_id in dispute.waiting_answer.evidence_ids:
        raise EvidenceInUse(is_sent=False)
    if not dispute.is_undecided:
        raise DisputeNotOpen(dispute)


def finish_check(change: CheckoutChange, dispute: Dispute, lease: datetime) -> Answer | None:
    """After the status check is applied. Returns our answer, if it is for this worker to send."""
    if not call_outcomes.holds_lease(dispute, lease):
        return None
    if dispute.status is DisputeState.OPEN and dispute.waiting_answer:
        return dispute.waiting_answer
    call_outcomes.clear_errors(change, dispute)
    may_change = dispute.is_undecided or dispute.awaits_debit
    is_polled = may_change and change.now < dispute.created_at + _CHECKS_END_AFTER
    change.update(dispute, due_at=change.jittered(_BETWEEN_CHECKS) if is_polled else None)
    return None


def finish_answer(change: CheckoutChange, dispute: Dispute, sent: Answer) -> None:
    if dispute.answer and dispute.answer.content == sent.content:
        _mark_sent(change, dispute, dispute.answer, None)
        change.close_case(CaseType.DISPUTE_NEEDS_ANSWER, dispute.id, f"Our answer was sent: {sent.action}.")
    change.update(dispute, due_at=change.now)


def fail_call(
    change: CheckoutChange, dispute: Dispute, lease: datetime, error: ProviderError, sent: Answer | None
) -> None:
    """`sent` is None if it was the status check that failed."""
    waiting = dispute.waiting_answer
    if waiting and sent and waiting.content == sent.content and isinstance(error, Rejected):
        change.close_case(CaseType.DISPUTE_NEEDS_ANSWER, dispute.id, "Our answer was refused.")
        refused = _mark_refused(change, dispute, waiting, error.detail)
        _open_needs_answer(change, change.update(refused, due_at=change.now), error)
    elif call_outcomes.holds_lease(dispute, lease):
        call_outcomes.retry_later(change, dispute, error)
        if waiting:
            next_try_at = change.aggregate.get(Dispute, dispute.id).due_at
            change.update(dispute, answer=replace(waiting, reason=error.detail, next_try_at=next_try_at))


def _end_wait(change: CheckoutChange, dispute: Dispute, waiting: Answer) -> Dispute:
    """The dispute has moved on with no call confirmed. Its status shows whether one got through all the same."""
    state = dispute.status.lower().replace("_", " ")
    reason = f"The dispute was {state} before the aggregator confirmed our answer."
    if waiting.reason:
        reason += f" The last error: {waiting.reason}"
    if dispute.status in _RESULTS_OF[waiting.action]:
        return _mark_sent(change, dispute, waiting, reason)
    return _mark_refused(change, dispute, waiting, reason)


def _mark_sent(change: CheckoutChange, dispute: Dispute, given: Answer, doubt: str | None) -> Dispute:
    return change.update(
        dispute,
        answer=replace(given, status=AnswerStatus.SENT, reason=doubt, next_try_at=None, sent_at=change.now),
        sent_evidence_ids=tuple(sorted({*dispute.sent_evidence_ids, *given.evidence_ids})),
    )


def _mark_refused(change: CheckoutChange, dispute: Dispute, given: Answer, reason: str) -> Dispute:
    refused = replace(given, status=AnswerStatus.REFUSED, reason=reason, next_try_at=None)
    return change.update(dispute, answer=refused)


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
