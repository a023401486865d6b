"""A payout's lines for one release: the sale, less its commission, tax and refunds.

A release books only a net amount. So its parts are worked out from the checkout's records, as they stood at that
release and at the one before it. Those records never change, so neither do the lines.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.accounts import family_of
from ekbaar.ledger.posted_journals import PostedJournal, select_journals
from ekbaar.payments import store
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Checkout, Dispute, Reversal, SellerOrder, Supply
from ekbaar.tax.deductions import Deduction, Head


class LineKind(StrEnum):
    SALE = "sale"
    REFUND = "refund"
    COMMISSION = "commission"
    GST = "gst"
    TCS = "tcs"
    TDS = "tds"
    CHARGEBACK = "chargeback"  # or the part of a sale that is kept while it is disputed
    HOLD = "hold"
    FEE = "fee"
    RESERVE = "reserve"
    ADJUSTMENT = "adjustment"
    OPENING = "opening"
    PAYOUT = "payout"
    BALANCE = "balance"  # a payout by hand pays a chosen amount, and leaves the rest


class PayoutLine(Struct, frozen=True):
    kind: LineKind
    description: str
    amount_paise: int  # negative if it is taken from the seller
    order_id: str | None = None
    seller_order_id: str | None = None
    reference: str | None = None  # the shop's own, for the line of the cart
    cause_id: str | None = None


KIND_OF_HEAD = {
    Head.COMMISSION: LineKind.COMMISSION,
    **dict.fromkeys((Head.CGST, Head.SGST, Head.IGST), LineKind.GST),
    **dict.fromkeys((Head.TCS_CGST, Head.TCS_SGST, Head.TCS_IGST), LineKind.TCS),
    Head.TDS: LineKind.TDS,
}
# What a line says when it lowers the payout, and when it raises it.
_DESCRIPTIONS = {
    LineKind.SALE: ("Sale", "Sale"),
    LineKind.REFUND: ("Refund", "Refund cancelled"),
    LineKind.COMMISSION: ("Commission", "Commission given back"),
    LineKind.GST: ("GST on commission", "GST on commission given back"),
    LineKind.TCS: ("TCS", "TCS given back"),
    LineKind.TDS: ("TDS", "TDS given back"),
    LineKind.CHARGEBACK: ("Disputed or charged back", "No longer disputed"),
    LineKind.HOLD: ("Held again", "No longer held"),
}
_WITH_SALES_GST = {LineKind.GST: ("GST on the sale and on commission", "GST given back")}


async def explain_releases(
    connection: Connection, releases: Mapping[int, str]
) -> dict[int, list[PayoutLine]]:
    """Given each journal's id with its checkout's."""
    if not releases:
        return {}
    checkout_ids = sorted(set(releases.values()))
    journals: dict[str | None, list[PostedJournal]] = defaultdict(list)
    for journal in await select_journals(connection, "checkout_id = ANY($1)", checkout_ids):
        journals[journal.checkout_id].append(journal)
    return {
        journal.id: _lines(aggregate, journals[checkout.id][: index + 1])
        for aggregate, checkout in await store.read_each(connection, Checkout, checkout_ids)
        for index, journal in enumerate(journals[checkout.id])
        if journal.id in releases
    }


def _lines(aggregate: CheckoutAggregate, journals: Sequence[PostedJournal]) -> list[PayoutLine]:
    """`journals` are the checkout's, and end with the release."""
    order = aggregate.get(SellerOrder, journals[-1].cause_id)
    earlier = [index for index, each in enumerate(journals[:-1]) if each.cause_id == order.id]
    parts = _parts(aggregate, order, journals)
    if earlier:
        parts.subtract(_parts(aggregate, order, journals[: earlier[-1] + 1]))
    about = f": {order.description}" if order.description else ""
    descriptions = _DESCRIPTIONS | (_WITH_SALES_GST if order.supply is Supply.OPERATOR_TAXED else {})
    return [
        PayoutLine(
            kind,
            words[parts[kind] > 0] + (about if kind in (LineKind.SALE, LineKind.REFUND) else ""),
            parts[kind],
            aggregate.checkout.order_id,
            order.id,
            order.reference,
        )
        for kind, words in descriptions.items()
        if parts[kind]
    ]


def _parts(
    aggregate: CheckoutAggregate, order: SellerOrder, journals: Sequence[PostedJournal]
) -> Counter[LineKind]:
    """They add up to all that these journals have released of the order."""
    # Each cause that has been booked, with whether it was taken from the seller or given back.
    booked = {(each.cause_id, each.kind != "refund_cancelled") for each in journals if each.kind in _REFUNDS}
    parts = Counter({LineKind.SALE: order.amount_paise})
    for back in aggregate.all(Reversal):
        paise = back.refunded_paise + back.discount_paise
        if back.seller_order_id == order.id and (back.cause_id, paise > 0) in booked:
            parts[LineKind.REFUND] -= paise
    for each in aggregate.all(Deduction):
        if each.seller_order_id == order.id and (
            each.kind == "sale" or (each.cause_id, each.paise < 0) in booked
        ):
            for head, paise in each.by_head():
                parts[KIND_OF_HEAD[head]] -= paise
    released_paise = -sum(
        line.amount_paise
        for each in journals
        for line in each.lines
        if each.cause_id == order.id and family_of(line.account) == "seller_payable"
    )
    is_disputed = any(each.created_at <= journals[-1].recorded_at for each in aggregate.all(Dispute))
    parts[LineKind.CHARGEBACK if is_disputed else LineKind.HOLD] = released_paise - sum(parts.values())
    return parts


_REFUNDS = ("refund_asked", "refund_assigned", "refund_cancelled")
