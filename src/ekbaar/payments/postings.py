"""The lines of each pay-in journal."""

from collections.abc import Iterable

from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Line, credit, debit
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Payment, Reversal, SellerOrder
from ekbaar.tax.deductions import Deduction


def capture(aggregate: CheckoutAggregate, paid_from: str) -> list[Line]:
    orders = aggregate.all(SellerOrder)
    return [
        debit(paid_from, aggregate.checkout.amount_paise),
        debit(accounts.PROMOTIONS, sum(order.discount_paise for order in orders)),
        *(credit(_earner(order), order.amount_paise) for order in orders),
    ]


def withheld(aggregate: CheckoutAggregate, deductions: Iterable[Deduction]) -> list[Line]:
    """Commission and tax. A refund's levies are negative, and so give them back."""
    lines = []
    for each in deductions:
        lines.append(debit(_earner(aggregate.get(SellerOrder, each.seller_order_id or "")), each.paise))
        lines += [credit(levy.head.account, levy.paise) for levy in each.levies]
    return lines


def release(seller_id: str, amount_paise: int) -> list[Line]:
    return [
        debit(accounts.seller_held(seller_id), amount_paise),
        credit(accounts.seller_payable(seller_id), amount_paise),
    ]


def surplus(payment: Payment) -> list[Line]:
    return [
        debit(accounts.provider_receivable(payment.provider), payment.amount_paise),
        credit(accounts.BUYER_PAYABLE, payment.amount_paise),
    ]


def taken_back(aggregate: CheckoutAggregate, reversals: Iterable[Reversal]) -> list[Line]:
    """The debits for what a refund or a chargeback takes from seller orders."""
    lines = []
    for each in reversals:
        price_paise = each.refunded_paise + each.discount_paise + each.charged_back_paise
        lines.append(debit(_earner(aggregate.get(SellerOrder, each.seller_order_id)), price_paise))
        lines.append(credit(accounts.PROMOTIONS, each.discount_paise))
    return lines


def refund_done(provider: str, amount_paise: int) -> list[Line]:
    return [
        debit(accounts.BUYER_PAYABLE, amount_paise),
        credit(accounts.provider_receivable(provider), amount_paise),
    ]


def _earner(order: SellerOrder) -> str:
    return accounts.seller_held(order.seller_id) if order.seller_id else accounts.PLATFORM_REVENUE
