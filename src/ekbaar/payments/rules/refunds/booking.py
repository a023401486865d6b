"""Every journal of a refund: its kind and its key. The lines are in `postings`."""

from ekbaar.ledger.journals import reverse_lines
from ekbaar.payments import postings
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Refund, RefundAttempt, Source
from ekbaar.payments.rules import withholding


def book_asked(change: CheckoutChange, refund: Refund, shares: withholding.Shares) -> None:
    clawback = withholding.claw_back(change, refund, shares)
    change.book("refund_asked", refund.id, postings.refund_asked(change.aggregate, refund, clawback))


def book_unassigned(change: CheckoutChange, refund: Refund, key: str | None = None) -> None:
    change.book("refund_asked", refund.id, postings.refund_asked_unassigned(refund), key=key)


def book_assigned(
    change: CheckoutChange, refund: Refund, shares: withholding.Shares, key: str | None = None
) -> None:
    clawback = withholding.claw_back(change, refund, shares)
    lines = postings.refund_assigned(change.aggregate, refund, clawback)
    change.book("refund_assigned", refund.id, lines, key=key or next_key(change.aggregate, refund))


def book_cancelled(change: CheckoutChange, refund: Refund, key: str | None = None) -> None:
    if refund.source is Source.SURPLUS:
        return  # Surplus money is in `buyer_payable` from its capture, so there is no `refund_asked` to undo.
    lines = postings.refund_cancelled(change.aggregate, refund, withholding.undo_clawback(change, refund))
    change.book("refund_cancelled", refund.id, lines, key=key)


def book_attempt(change: CheckoutChange, attempt: RefundAttempt, *, is_paid: bool) -> None:
    """The aggregator has paid the buyer, or its payment has bounced."""
    lines = postings.refund_done(attempt)
    change.book(
        "refund_done" if is_paid else "refund_bounced",
        attempt.refund_id,
        lines if is_paid else reverse_lines(lines),
        key=attempt.reference + (f":{attempt.journals // 2 + 1}" if attempt.journals > 1 else ""),
        reference=attempt.provider_refund_id,
    )
    change.update(attempt, journals=attempt.journals + 1)


def next_key(aggregate: CheckoutAggregate, refund: Refund) -> str:
    """For a kind of journal that recurs each time the refund is linked to a dispute or unlinked from one."""
    return f"{refund.id}:{sum(each.journals for each in aggregate.attempts_of(refund))}"
