"""The lines of each pay-in journal: one function for each row of the journals table in `docs/ledger.md`.

A negative amount swaps the sides, which is how `release_undone` and `chargeback_reversed` are booked.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Line, credit, debit
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Dispute, Payment, Refund, RefundAttempt, Reversal, SellerOrder, Source
from ekbaar.tax.deductions import Deduction


class Clawback(NamedTuple):
    """What a refund takes back from seller orders, and the (negative) commission and tax that it returns to them."""

    reversals: Sequence[Reversal]
    deductions: Sequence[Deduction]


def capture(aggregate: CheckoutAggregate, paid_from: str) -> list[Line]:
    """`paid_from` is `provider_receivable`, or `buyer_payable` for an accepted late payment."""
    orders = aggregate.all(SellerOrder)
    return [
        debit(paid_from, aggregate.checkout.amount_paise),
        debit(accounts.STORE_CREDIT, aggregate.checkout.store_credit_paise),
        debit(accounts.PROMOTIONS, sum(order.discount_paise for order in orders)),
        *(credit(_account_of(order), order.amount_paise) for order in orders),
    ]


def fees(aggregate: CheckoutAggregate, deductions: Iterable[Deduction]) -> list[Line]:
    lines = []
    for each in deductions:
        lines.append(debit(_account_of(aggregate.get(SellerOrder, each.seller_order_id or "")), each.paise))
        lines += [credit(head.account, paise) for head, paise in each.by_head()]
    return lines


def surplus(payment: Payment) -> list[Line]:
    return [
        debit(accounts.provider_receivable(payment.provider), payment.amount_paise),
        credit(accounts.BUYER_PAYABLE, payment.amount_paise),
    ]


def refund_asked(aggregate: CheckoutAggregate, refund: Refund, clawback: Clawback) -> list[Line]:
    return [
        *_debit_sellers(aggregate, *clawback),
        debit(accounts.REFUND_LOSSES, _marketplace_paise(refund, clawback)),
        credit(accounts.BUYER_PAYABLE, refund.amount_paise),
        credit(accounts.STORE_CREDIT, refund.store_credit_paise),
    ]


def refund_asked_unassigned(refund: Refund) -> list[Line]:
    return [
        debit(accounts.SUSPENSE, refund.amount_paise),
        credit(accounts.BUYER_PAYABLE, refund.amount_paise),
    ]


def refund_assigned(aggregate: CheckoutAggregate, refund: Refund, clawback: Clawback) -> list[Line]:
    return [
        *_debit_sellers(aggregate, *clawback),
        debit(accounts.REFUND_LOSSES, _marketplace_paise(refund, clawback)),
        credit(accounts.SUSPENSE, refund.amount_paise),
        credit(accounts.STORE_CREDIT, refund.store_credit_paise),
    ]


def refund_cancelled(aggregate: CheckoutAggregate, refund: Refund, undone: Clawback) -> list[Line]:
    """`undone` is negative, so it credits the sellers. The rest goes back to whichever account bore it."""
    sellers_paise = -sum(each.refunded_paise for each in undone.reversals)
    bore_the_rest = accounts.SUSPENSE if refund.source is Source.UNASSIGNED else accounts.REFUND_LOSSES
    return [
        debit(accounts.BUYER_PAYABLE, refund.amount_paise),
        debit(accounts.STORE_CREDIT, refund.store_credit_paise),
        *_debit_sellers(aggregate, *undone),
        credit(bore_the_rest, refund.amount_paise + refund.store_credit_paise - sellers_paise),
    ]


def refund_done(attempt: RefundAttempt) -> list[Line]:
    return [
        debit(accounts.BUYER_PAYABLE, attempt.amount_paise),
        credit(accounts.provider_receivable(attempt.provider), attempt.amount_paise),
    ]


def chargeback(
    aggregate: CheckoutAggregate,
    dispute: Dispute,
    reversals: Sequence[Reversal],
    taken_paise: int,
    surplus_paise: int,
) -> list[Line]:
    """With nothing taken, this is `chargeback_moved`."""
    sellers_paise = sum(each.charged_back_paise for each in reversals)
    return [
        *_debit_sellers(aggregate, reversals),
        debit(accounts.BUYER_PAYABLE, surplus_paise),
        debit(accounts.CHARGEBACK_LOSSES, taken_paise - sellers_paise - surplus_paise),
        credit(accounts.provider_receivable(dispute.provider), taken_paise),
    ]


def release(seller_id: str, amount_paise: int) -> list[Line]:
    return [
        debit(accounts.seller_held(seller_id), amount_paise),
        credit(accounts.seller_payable(seller_id), amount_paise),
    ]


def _debit_sellers(
    aggregate: CheckoutAggregate, reversals: Iterable[Reversal], deductions: Iterable[Deduction] = ()
) -> list[Line]:
    """The opposite of a share of `capture` and `fees`."""
    lines = []
    for each in reversals:
        price_paise = each.refunded_paise + each.discount_paise + each.charged_back_paise
        lines.append(debit(_account_of(aggregate.get(SellerOrder, each.seller_order_id)), price_paise))
        lines.append(credit(accounts.PROMOTIONS, each.discount_paise))
    return lines + fees(aggregate, deductions)


def _marketplace_paise(refund: Refund, clawback: Clawback) -> int:
    borne_paise = sum(each.refunded_paise for each in clawback.reversals)
    return refund.amount_paise + refund.store_credit_paise - borne_paise


def _account_of(order: SellerOrder) -> str:
    return accounts.seller_held(order.seller_id) if order.seller_id else accounts.PLATFORM_REVENUE
