"""Commission and tax: taken when a checkout is paid, and given back in proportion when it is refunded."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from functools import partial
from typing import Literal

from msgspec.structs import replace

from ekbaar.core.clock import day_of, start_of_financial_year
from ekbaar.core.money import share, split
from ekbaar.ledger.journals import Line
from ekbaar.payments import postings
from ekbaar.payments.change import Change
from ekbaar.payments.records import Checkout, Refund, SellerOrder
from ekbaar.tax.levies import Levier, Levy, TaxProfile
from ekbaar.tax.postings import TaxPosting


def withhold(change: Change, payment_id: str) -> list[Line]:
    """At the rates of the day on which the money became the sellers'."""
    sale, home_state = change.sale, change.policy.settings.home_state
    if sale.checkout.ship_to_state is None:
        return []  # A shop's own goods, whose tax is a matter for its main books.
    if home_state is None:
        raise ValueError("home_state is not set")
    levier = Levier(change.rates, day_of(change.now), home_state, sale.checkout.ship_to_state)
    sold = [(order, order.tax_profile) for order in sale.all(SellerOrder) if order.tax_profile]

    levied: list[TaxPosting] = []
    posting = partial(_posting, sale.checkout, payment_id, levier.day)
    for order, seller in sold:
        levies = levier.on_sale(
            seller,
            price_paise=order.amount_paise,
            taxable_paise=order.taxable_paise,
            exempt_paise=order.exempt_paise,
            commission_paise=order.commission_paise,
        )
        change.update(order, fees_paise=sum(levy.paise for levy in levies))
        levied += [posting(order, order.seller_id, seller, levy) for levy in levies]
    for fee in (order for order in sale.all(SellerOrder) if order.kind != "goods"):
        levies = levier.on_fee(fee.amount_paise)
        change.update(fee, fees_paise=sum(levy.paise for levy in levies))
        levied += [posting(fee, None, TaxProfile(), levy) for levy in levies]
        # The law counts our fee in the sellers' gross sales. None of it is theirs, so a true-up takes the TDS.
        bases = split(levies[0].base_paise, [order.amount_paise for order, _ in sold])
        levied += [
            posting(fee, order.seller_id, seller, levier.tds(seller, base, can_wait=True))
            for (order, seller), base in zip(sold, bases, strict=True)
        ]
    return postings.withheld(sale, _add(change, "sale", payment_id, levied))


def take_back(change: Change, refund: Refund, shares: Mapping[str, int]) -> list[Line]:
    """Each part comes back in proportion to what is left of it, so the last refund takes exactly the rest."""
    remainders, left_of = change.sale.remainders(), _postings_left(change)
    reversals, returned = [], []
    for order_id, paise in shares.items():
        if not paise:
            continue
        left = remainders[order_id]
        back = [
            replace(
                posting,
                base_paise=-share(posting.base_paise, paise, left.refundable_paise),
                paise=-share(posting.paise, paise, left.refundable_paise),
                due_paise=-share(posting.due_paise, paise, left.refundable_paise),
            )
            for posting in left_of[order_id]
        ]
        reversals.append(
            change.reverse(
                order_id,
                refund.id,
                refunded_paise=paise,
                discount_paise=share(left.discount_paise, paise, left.refundable_paise),
                fees_paise=-sum(posting.paise for posting in back),
            )
        )
        returned += back
    returned = _add(change, "refund", refund.id, returned)
    return [*postings.taken_back(change.sale, reversals), *postings.withheld(change.sale, returned)]


def undo(change: Change, refund: Refund) -> list[Line]:
    """The exact opposite of what `take_back` did for this refund."""
    reversals = [
        change.reverse(
            each.seller_order_id,
            refund.id,
            refunded_paise=-each.refunded_paise,
            discount_paise=-each.discount_paise,
            fees_paise=-each.fees_paise,
        )
        for each in change.sale.reversals_of(refund.id)
    ]
    again = [
        replace(each, base_paise=-each.base_paise, paise=-each.paise, due_paise=-each.due_paise)
        for each in change.sale.all(TaxPosting)
        if each.cause_id == refund.id
    ]
    again = _add(change, "refund", refund.id, again)
    return [*postings.taken_back(change.sale, reversals), *postings.withheld(change.sale, again)]


def _posting(
    checkout: Checkout,
    payment_id: str,
    day: date,
    order: SellerOrder,
    seller_id: str | None,
    seller: TaxProfile,
    levy: Levy,
) -> TaxPosting:
    return TaxPosting(
        id="",
        kind="sale",
        cause_id=payment_id,
        checkout_id=order.checkout_id,
        seller_order_id=order.id,
        day=day,
        seller_id=seller_id,
        pan_key=seller.pan_key,
        seller_state=seller.state,
        gstin_suffix=seller.gstin_suffix,
        place_of_supply=checkout.ship_to_state,
        head=levy.head,
        base_paise=levy.base_paise,
        rate_bps=levy.rate_bps,
        rule=levy.rule,
        paise=levy.paise,
        due_paise=levy.paise + levy.later_paise,
        is_waivable=levy.is_waivable,
    )


def _add(
    change: Change, kind: Literal["sale", "refund"], cause_id: str, drafts: Iterable[TaxPosting]
) -> list[TaxPosting]:
    checkout, today = change.sale.checkout, day_of(change.now)
    # What was deposited in one year is not set off in the next, so there a return leaves the tax due.
    is_same_year = checkout.paid_at is not None and day_of(checkout.paid_at) >= start_of_financial_year(today)
    return [
        change.add(
            replace(
                draft,
                id=f"{checkout.id}:{number}",
                kind=kind,
                cause_id=cause_id,
                day=today,
                due_paise=draft.due_paise if is_same_year else 0,
            )
        )
        for number, draft in enumerate(
            (draft for draft in drafts if draft.base_paise or draft.paise or draft.due_paise),
            start=len(change.sale.all(TaxPosting)) + 1,
        )
    ]


def _postings_left(change: Change) -> Mapping[str | None, list[TaxPosting]]:
    """By seller order: each posting of the sale, less what has been given back of it."""
    totals: dict[tuple[object, ...], TaxPosting] = {}
    for each in change.sale.all(TaxPosting):
        key = each.seller_order_id, each.seller_id, each.head
        so_far = totals.get(key)
        totals[key] = (
            each
            if so_far is None
            else replace(
                so_far,
                base_paise=so_far.base_paise + each.base_paise,
                paise=so_far.paise + each.paise,
                due_paise=so_far.due_paise + each.due_paise,
            )
        )
    by_order = defaultdict(list)
    for total in totals.values():
        by_order[total.seller_order_id].append(total)
    return by_order
