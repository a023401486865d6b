"""The one way in for results. Repeats and any order of arrival give the same end state."""

from datetime import datetime

from ekbaar.payments.change import Change, Trouble
from ekbaar.payments.records import Charge, OrderState, Payment, PaymentStatus
from ekbaar.payments.rules import (
    attempts,
    charges,
    checks,
    disputes,
    refund_results,
    second_payments,
    trouble,
)
from ekbaar.payments.rules.news import News
from ekbaar.providers.errors import ProviderError, Rejected
from ekbaar.providers.interface import ChargeState, DisputeReport, RefundReport


def apply(change: Change, attempt_id: str, news: News) -> bool:
    """False if some of it follows from something that we have yet to hear of, and must be applied again."""
    attempt, report = change.sale.get(Payment, attempt_id), news.report
    if report.order_id and not attempt.provider_order_id:
        change.update(attempt, provider_order_id=report.order_id)
    if report.is_closed:
        change.update(attempt, order_state=OrderState.CLOSED)

    for charge in report.charges:
        charges.hear(change, attempt_id, charge, news)
    returns: list[DisputeReport | RefundReport] = [*report.disputes, *report.refunds]
    applied = [_apply_return(change, attempt, each, news) for each in returns]
    if report.surprises:
        if change.sale.get(Payment, attempt_id).status is PaymentStatus.PENDING:
            change.update(attempt, pending_reason=Trouble.UNKNOWN_STATUS.value)
        change.open_case(
            Trouble.UNKNOWN_STATUS,
            attempt.id,
            attempt.amount_paise,
            f"{attempt.provider} used a status that we do not know. We took it as no result.",
            ours={"status": attempt.status},
            theirs={"said": report.surprises},
        )
    return all(applied)


def apply_webhook(change: Change, attempt_id: str, news: News) -> bool:
    is_applied = apply(change, attempt_id, news)
    charges.fail_if_over(change, attempt_id, is_whole_order=False)
    return is_applied


def finish_check(change: Change, claimed: Payment, lease: datetime, news: News) -> None:
    """`claimed` is the attempt as the worker found it, which says what the worker asked."""
    attempt = change.sale.get(Payment, claimed.id)
    # If something was planned while we were asking, it stands, since this answer may be older than its cause.
    is_replanned, replanned_for = not trouble.still_holds(attempt, lease), attempt.due_at
    was_closing = claimed.order_state is OrderState.TO_CLOSE
    change.update(attempt, checks=attempt.checks + 1, checked_at=change.now)
    trouble.note_answer(change, attempt)
    attempts.abandon(change, attempt)
    if was_closing and attempt.order_state is OrderState.TO_CLOSE:
        change.update(attempt, order_state=OrderState.CLOSING)

    apply(change, attempt.id, news)
    charges.fail_if_over(change, attempt.id, is_whole_order=True)
    if was_closing and attempt.wants_full_check:
        checks.check_now(change, attempt)
    elif is_replanned:
        change.update(attempt, due_at=replanned_for)
    else:
        checks.schedule_next(change, change.update(attempt, wants_full_check=False))
    charges.doubt_claims(change, attempt.id)


def fail_check(change: Change, attempt_id: str, lease: datetime, error: ProviderError) -> None:
    attempt = change.sale.get(Payment, attempt_id)
    attempts.abandon(change, attempt)
    if trouble.still_holds(attempt, lease):
        trouble.retry_later(change, attempt, error)
        if isinstance(error, Rejected):
            checks.schedule_next(change, attempt)


def _apply_return(change: Change, attempt: Payment, report: RefundReport | DisputeReport, news: News) -> bool:
    named = change.sale.captured_by(attempt.provider, report.charge_id)
    payment = second_payments.holder_of(change.sale, named) if named else None
    if isinstance(report, RefundReport) and refund_results.hear(
        change, attempt.provider, payment, report, news
    ):
        return True
    if isinstance(report, DisputeReport) and payment is not None:
        disputes.hear(change, payment, report, news)
        return True
    charge = change.sale.find(Charge, (report.charge_id, attempt.provider))
    if charge is not None and charge.state is ChargeState.RETURNED:
        return True  # The aggregator is giving back money that was never ours.
    if not news.is_check:
        checks.check_now(change, attempt, in_full=True)
    return False
