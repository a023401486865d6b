"""The journals of a refund that can be booked and later taken back."""

from ekbaar.ledger import accounts
from ekbaar.ledger.journals import credit, debit, reverse_lines
from ekbaar.payments import postings
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Refund, RefundAttempt, Source
from ekbaar.payments.rules import withholding


def next_key(aggregate: CheckoutAggregate, refund: Refund) -> str:
    """For a journal that a refund can have again, each time that its payment is taken back and booked anew."""
    return f"{refund.id}:{sum(each.journals for each in aggregate.attempts_of(refund))}"


def book_unassigned(change: CheckoutChange, refund: Refund, key: str | None = None) -> None:
    lines = [
        debit(accounts.SUSPENSE, refund.amount_paise),
        credit(accounts.BUYER_PAYABLE, refund.amount_paise),
    ]
    change.book("refund_asked", refund.id, lines, key=key)


def book_cancelled(change: CheckoutChange, refund: Refund, key: str | None = None) -> None:
    """Surplus money was the buyer's before any refund, so its promise has no journal."""
    if refund.source is Source.SURPLUS:
        return
    sellers_paise = sum(each.refunded_paise for each in change.aggregate.reversals_of(refund.id))
    rest = accounts.SUSPENSE if refund.source is Source.UNASSIGNED else accounts.REFUND_LOSSES
    change.book(
        "refund_cancelled",
        refund.id,
        [
            debit(accounts.BUYER_PAYABLE, refund.amount_paise),
            *withholding.undo_clawback(change, refund),
            credit(rest, refund.amount_paise - sellers_paise),
        ],
        key=key,
    )


def book_attempt(change: CheckoutChange, attempt: RefundAttempt, *, is_paid: bool) -> None:
    lines = postings.refund_done(attempt.provider, attempt.amount_paise)
    change.book(
        "refund_done" if is_paid else "refund_bounced",
        attempt.refund_id,
        lines if is_paid else reverse_lines(lines),
        key=attempt.reference + (f":{attempt.journals // 2 + 1}" if attempt.journals > 1 else ""),
        reference=attempt.provider_refund_id,
    )
    change.update(attempt, journals=attempt.journals + 1)
