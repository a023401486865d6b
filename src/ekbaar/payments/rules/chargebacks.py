"""Who bears the money that an aggregator has taken back.

Each time anything changes we work out who should bear how much, and book the difference from what they bear
now. So a win restores exactly what was taken, and a later refund cannot push a seller below nothing.
"""

from collections import Counter
from collections.abc import Sequence

from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise
from ekbaar.payments import postings
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.records import Dispute, Payment, PaymentStatus, SellerOrder


def rebalance(change: CheckoutChange) -> None:
    aggregate = change.aggregate
    for payment in aggregate.all(Payment):
        if not (disputes := aggregate.disputes_of(payment)):
            continue
        is_surplus = payment.status is PaymentStatus.SURPLUS
        buyers_paise = max(payment.amount_paise - aggregate.promised_paise(payment), 0) if is_surplus else 0
        limits = Counter[str]() if is_surplus else _sellers_limits(aggregate)
        for dispute in disputes:
            shares = aggregate.split_among_orders(dispute, dispute.taken_paise) & limits
            from_surplus_paise = min(dispute.taken_paise, buyers_paise)
            limits -= shares
            buyers_paise -= from_surplus_paise
            _book_difference(change, dispute, shares, from_surplus_paise)


def assign(change: CheckoutChange, dispute: Dispute, order_ids: Sequence[str]) -> None:
    """The follow-up steps then move the money. The marketplace bears whatever those orders cannot."""
    for order_id in order_ids:
        if change.aggregate.find(SellerOrder, order_id) is None:
            raise Invalid("seller_order_ids", f"{order_id} is not a seller order of this checkout")
    if order_ids and change.aggregate.payment_of(dispute).status is not PaymentStatus.SUCCEEDED:
        raise Invalid("seller_order_ids", "cannot bear a dispute of surplus money")
    change.update(dispute, seller_order_ids=tuple(sorted(set(order_ids))))


def flag_excess(change: CheckoutChange) -> None:
    """Both a refund and a chargeback can be real. Each is booked, and somebody must get one of them back."""
    for payment in change.aggregate.all(Payment):
        excess_paise = max(-change.aggregate.unclaimed_paise(payment), 0)
        earlier_paise = max(-change.before.unclaimed_paise(payment), 0)
        if excess_paise > earlier_paise:
            change.open_case(
                CaseType.RETURNED_TOO_MUCH,
                payment.id,
                excess_paise,
                f"Refunds and disputes claim {format_paise(excess_paise)} more than {payment.id} brought in.",
                ours={
                    "paid_paise": payment.amount_paise,
                    "refunds_paise": change.aggregate.promised_paise(payment),
                },
                theirs={"disputed_paise": change.aggregate.disputed_paise(payment)},
            )
        elif earlier_paise and not excess_paise:
            change.close_case(CaseType.RETURNED_TOO_MUCH, payment.id, "They no longer do.")


def _sellers_limits(aggregate: CheckoutAggregate) -> Counter[str]:
    left, orders = aggregate.remainders(), aggregate.all(SellerOrder)
    return Counter({order.id: left[order.id].sellers_paise for order in orders if order.seller_id})


def _book_difference(
    change: CheckoutChange, dispute: Dispute, shares: Counter[str], from_surplus_paise: int
) -> None:
    more = shares.copy()
    for each in change.aggregate.reversals_of(dispute.id):
        more[each.seller_order_id] -= each.charged_back_paise
    reversals = [
        change.reverse(key, dispute.id, charged_back_paise=paise) for key, paise in more.items() if paise
    ]
    more_taken_paise = dispute.taken_paise - dispute.booked_paise
    more_surplus_paise = from_surplus_paise - dispute.from_surplus_paise
    if not (reversals or more_taken_paise or more_surplus_paise):
        return

    kind = "chargeback_moved"
    if more_taken_paise:
        kind = "chargeback" if more_taken_paise > 0 else "chargeback_reversed"
    lines = postings.chargeback(change.aggregate, dispute, reversals, more_taken_paise, more_surplus_paise)
    number = dispute.journals + 1
    change.book(kind, dispute.id, lines, key=f"{dispute.id}:{number}", reference=dispute.provider_dispute_id)
    change.update(
        dispute, booked_paise=dispute.taken_paise, from_surplus_paise=from_surplus_paise, journals=number
    )
