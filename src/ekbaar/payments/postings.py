"""The lines of each pay-in journal."""

from collections.abc import Iterable

from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Line, credit, debit
from ekbaar.payments.records import Payment, Reversal, SellerOrder
from ekbaar.payments.sale import Sale


def capture(sale: Sale, paid_from: str) -> list[Line]:
    return [
        debit(paid_from, sale.checkout.amount_paise),
        *(credit(_earner(order), order.amount_paise) for order in sale.all(SellerOrder)),
    ]


def fees(sale: Sale) -> list[Line]:
    orders = sale.all(SellerOrder)
    return [
        *(debit(_earner(order), order.commission_paise) for order in orders),
        credit(accounts.COMMISSION, sum(order.commission_paise for order in orders)),
    ]


def surplus(payment: Payment) -> list[Line]:
    return [
        debit(accounts.provider_receivable(payment.provider), payment.amount_paise),
        credit(accounts.BUYER_PAYABLE, payment.amount_paise),
    ]


def taken_back(sale: Sale, reversals: Iterable[Reversal]) -> list[Line]:
    """The debits for what a refund or a chargeback takes from seller orders."""
    lines = []
    for each in reversals:
        sellers_paise = each.refunded_paise - each.commission_paise + each.charged_back_paise
        lines.append(debit(_earner(sale.get(SellerOrder, each.seller_order_id)), sellers_paise))
        lines.append(debit(accounts.COMMISSION, each.commission_paise))
    return lines


def refund_done(provider: str, amount_paise: int) -> list[Line]:
    return [
        debit(accounts.BUYER_PAYABLE, amount_paise),
        credit(accounts.provider_receivable(provider), amount_paise),
    ]


def _earner(order: SellerOrder) -> str:
    return accounts.seller_held(order.seller_id) if order.seller_id else accounts.PLATFORM_REVENUE
