"""A checkout's money trace as a timeline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from ekbaar.app.console.formats import humanize, status_class
from ekbaar.backoffice.approvals.records import ApprovalView
from ekbaar.backoffice.queries.money_trace import MoneyTrace
from ekbaar.core.clock import start_of_day
from ekbaar.core.money import format_paise
from ekbaar.ledger.posted_journals import PostedJournal
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Cause, Dispute, Payment, PaymentStatus, Refund, SellerOrder, Step
from ekbaar.providers.interface.gateway import RefundState

_CAUSE_LABELS = {
    Cause.REQUEST: "",
    Cause.REPLY: "By the aggregator's reply",
    Cause.WEBHOOK: "By a webhook",
    Cause.STATUS_CHECK: "By a status check",
    Cause.TIMER: "By a timer",
    Cause.RECONCILIATION: "By reconciliation",
}


@dataclass(frozen=True, slots=True)
class Entry:
    at: datetime
    title: str
    detail: str = ""
    css_class: str = "minor"
    page: str | None = None  # under /console
    journal: PostedJournal | None = None
    is_day: bool = False  # only its day is known


_MESSAGES = {
    "PENDING": ("Message to the buyer is waiting", "waiting"),
    "SENT": ("Message sent to the buyer", "neutral"),
    "FAILED": ("Message to the buyer was not sent", "bad"),
}


def timeline(trace: MoneyTrace, requests: Sequence[ApprovalView]) -> list[Entry]:
    """The sort is stable, so entries from one transaction keep the order in which they are listed here."""
    entries = [
        *_attempts(trace.aggregate),
        *_requests(requests),
        *_refunds_and_disputes(trace.aggregate),
        *_records(trace),
        *_settlements(trace),
        *_deliveries_and_payouts(trace),
    ]
    return sorted(entries, key=lambda entry: entry.at)


def _joined(*parts: object) -> str:
    return " · ".join(str(part) for part in parts if part)


def _attempts(aggregate: CheckoutAggregate) -> Iterator[Entry]:
    checkout = aggregate.checkout
    yield Entry(
        checkout.created_at, "Checkout opened", f"For {format_paise(checkout.amount_paise)}", "neutral"
    )
    if checkout.admit_at:
        yield Entry(checkout.admit_at, "Its turn in the waiting room")
    for number, payment in enumerate(aggregate.all(Payment), start=1):
        for step in payment.history:
            yield _step(number, payment, step)
        for charge in aggregate.charges_of(payment):
            utr = charge.utr and f"UTR {charge.utr}"
            detail = _joined(charge.id, utr, f"now {charge.state.lower()}", charge.failure_reason)
            yield Entry(charge.first_seen_at, f"{humanize(charge.provider)} reported the buyer's try", detail)
        if payment.checked_at:
            detail = f"{humanize(payment.provider)} has answered {payment.checks} in all"
            yield Entry(payment.checked_at, f"Latest status check of attempt {number}", detail)
        if payment.due_at:
            yield Entry(payment.due_at, f"Next status check of attempt {number}", css_class="planned")


def _step(number: int, payment: Payment, step: Step) -> Entry:
    page = f"/payments/{payment.id}"
    if step.status is PaymentStatus.CREATED:
        how = "Nothing to pay"
        if payment.method:
            how = f"{humanize(payment.method)}, through {humanize(payment.provider)}"
        return Entry(step.at, f"Attempt {number} began", how, "neutral", page)
    what = {
        PaymentStatus.PENDING: "is pending",
        PaymentStatus.SURPLUS: "brought money that the order cannot use",
    }
    return Entry(
        step.at,
        f"Attempt {number} {what.get(step.status, step.status.lower())}",
        _joined(_CAUSE_LABELS[step.cause], step.detail and step.detail.replace("_", " ")),
        "minor" if step.status is PaymentStatus.PENDING else status_class(step.status),
    )


def _requests(requests: Sequence[ApprovalView]) -> Iterator[Entry]:
    for each in requests:
        page, what = f"/approvals/{each.id}", humanize(each.kind).lower()
        css_class = "waiting" if each.status == "PENDING" else "neutral"
        yield Entry(each.created_at, f"{each.maker_id} asked: {what}", each.reason, css_class, page)
        if each.decided_at and each.status != "UNCHECKED":
            title = f"{each.checker_id or 'Ekbaar'} {each.status.lower()} it"
            yield Entry(each.decided_at, title, each.note or "", status_class(each.status), page)


def _refunds_and_disputes(aggregate: CheckoutAggregate) -> Iterator[Entry]:
    for refund in aggregate.all(Refund):
        amount, page = format_paise(refund.amount_paise), f"/refunds/{refund.id}"
        detail = _joined(f"Origin: {refund.origin}", refund.reason)
        what = "made to pay a dispute" if refund.dispute_id else "asked for"
        yield Entry(refund.created_at, f"Refund of {amount} {what}", detail, "waiting", page)
        for each in aggregate.attempts_of(refund):
            if each.state is not RefundState.PENDING:
                detail = _joined(each.arn and f"Bank reference {each.arn}", each.failure_reason)
                title = f"Refund of {amount} {each.state.lower()}"
                yield Entry(each.changed_at, title, detail, status_class(each.state), page)
    for dispute in aggregate.all(Dispute):
        title = f"Dispute over {format_paise(dispute.amount_paise)} opened"
        detail = _joined(dispute.reason, f"Now {humanize(dispute.status).lower()}")
        yield Entry(dispute.created_at, title, detail, "warn", f"/disputes/{dispute.id}")
        if answer := dispute.answer:
            title = f"Our answer, to {answer.action} it, is {answer.status.lower()}"
            css_class = {"SENT": "good", "REFUSED": "bad"}.get(answer.status, "waiting")
            at, detail = answer.sent_at or dispute.created_at, _joined(answer.answered_by, answer.reason)
            yield Entry(at, title, detail, css_class, f"/disputes/{dispute.id}", is_day=not answer.sent_at)


def _records(trace: MoneyTrace) -> Iterator[Entry]:
    for refused in trace.refusals:
        detail = _joined(humanize(refused.method), humanize(refused.rule), refused.reason)
        yield Entry(refused.created_at, "We refused a try", detail, "bad")
    for webhook in trace.webhooks:
        title, detail = f"Webhook from {humanize(webhook.channel)}", _joined(webhook.name, webhook.outcome)
        yield Entry(webhook.received_at, title, detail, page=f"/webhooks/{webhook.id}")
    for journal in trace.journals:
        yield Entry(journal.recorded_at, f"Journal: {humanize(journal.kind).lower()}", journal=journal)
    for event in trace.events:
        yield Entry(event.created_at, "Event for the shop", event.type, page=f"/events/{event.id}")
    for message in trace.notifications:
        title, css_class = _MESSAGES[message.status]
        detail = _joined(message.text or humanize(message.kind), message.error)
        yield Entry(message.tried_at or message.created_at, title, detail, css_class)
    for case in trace.cases:
        detail = case.resolution or "Still open"
        yield Entry(
            case.opened_at, f"Case: {humanize(case.kind).lower()}", detail, "warn", f"/cases/{case.id}"
        )


def _settlements(trace: MoneyTrace) -> Iterator[Entry]:
    for batch in trace.settlements:
        at = max(start_of_day(batch.settled_on), batch.journal_at)
        what = "payment" if batch.journal_kind in ("capture", "surplus") else batch.journal_kind.split("_")[0]
        title = f"{humanize(batch.provider)} settled the {what}"
        detail = _joined(f"Batch {batch.id}", batch.utr and f"UTR {batch.utr}")
        yield Entry(at, title, detail, "good", f"/recon/batches/{batch.number}", is_day=True)
        for line in trace.bank_lines[batch.number]:
            yield Entry(
                max(start_of_day(line.day), at),
                "That batch reached our bank" if line.amount_paise > 0 else "The bank took that batch back",
                _joined(format_paise(line.amount_paise), line.narration),
                "good" if line.amount_paise > 0 else "bad",
                f"/recon/bank/{line.id}",
                is_day=True,
            )


def _deliveries_and_payouts(trace: MoneyTrace) -> Iterator[Entry]:
    for order in trace.aggregate.all(SellerOrder):
        seller = _joined(trace.seller_names.get(order.seller_id or "", "our own goods"), order.description)
        if order.delivered_at:
            yield Entry(order.delivered_at, "Delivered", seller, "neutral")
        if order.release_at and not order.releases and order.seller_id:
            yield Entry(order.release_at, "End of the return window", seller, "planned")
    for payout in trace.payouts:
        payee = trace.seller_names.get(payout.seller_id or "", "the buyer")
        title, utr = f"Payout to {payee}: {payout.status.lower()}", payout.utr and f"UTR {payout.utr}"
        detail = _joined(f"{format_paise(payout.amount_paise)} in all", utr, payout.reason)
        yield Entry(payout.changed_at, title, detail, status_class(payout.status), f"/payouts/{payout.id}")
