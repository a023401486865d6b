"""Commission and tax: withheld when a checkout is paid, and given back on whatever is refunded.

The `in_totals` trigger on `deductions` lists each new one in `uncounted_deductions`, for `tax.true_up`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ekbaar.core.clock import day_of, start_of_financial_year
from ekbaar.core.money import share, split
from ekbaar.payments.aggregate import CheckoutAggregate, Remainder
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.postings import Clawback
from ekbaar.payments.records import Refund, SellerOrder, Supply
from ekbaar.tax.calculator import DeductionCalculator, TaxProfile
from ekbaar.tax.deductions import Deduction, Service, add_up


class Returned(NamedTuple):
    """What a refund takes of one line."""

    paise: int  # as the buyer was charged
    taxable_paise: int | None = None  # None for the line's own mix


Shares = Mapping[str, Returned]  # by seller order


def withhold(change: CheckoutChange, payment_id: str) -> list[Deduction]:
    """At the rates of the day on which the money became the sellers'."""
    home_state, place_of_supply = change.settings.home_state, change.checkout.ship_to_state
    if place_of_supply is None:
        return []  # A shop's own goods, whose tax belongs in its general ledger.
    if home_state is None:
        raise ValueError("home_state is not set")
    calculator = DeductionCalculator(change.rates, day_of(change.now), home_state, place_of_supply)
    orders = change.aggregate.all(SellerOrder)
    sold = [(order, order.tax_profile) for order in orders if order.tax_profile]

    def blank(order: SellerOrder, seller_id: str | None, seller: TaxProfile) -> Deduction:
        return Deduction(
            kind="sale",
            cause_id=payment_id,
            checkout_id=order.checkout_id,
            seller_order_id=order.id,
            day=calculator.day,
            seller_id=seller_id,
            pan_key=seller.pan_key,
            seller_state=seller.state,
            gstin_suffix=seller.gstin_suffix,
            place_of_supply=place_of_supply,
            is_b2b=change.checkout.is_b2b,
        )

    deductions = [
        calculator.on_sale(
            blank(order, order.seller_id, seller),
            seller,
            price_paise=order.amount_paise,
            taxable_paise=order.taxable_paise,
            exempt_paise=order.exempt_paise,
            commission_paise=order.commission_paise,
            bears_tcs=_is_in_gstr8(order.supply, seller),
        )
        for order, seller in sold
    ]
    deductions += [
        calculator.on_operator_taxed(
            blank(order, order.seller_id, seller), order.taxable_paise, order.gst_paise
        )
        for order, seller in sold
        if order.supply is Supply.OPERATOR_TAXED and order.gst_paise
    ]
    for fee in (order for order in orders if order.kind != "goods"):
        charged_paise = fee.amount_paise - fee.discount_paise
        gst = calculator.on_fee(
            replace(blank(fee, None, TaxProfile()), service=Service(fee.kind)), charged_paise
        )
        deductions.append(gst)
        # The law counts our fee in the sellers' gross sales. None of it is theirs, so a true-up takes the TDS.
        goods = [order for order in orders if order.kind == "goods" and order.amount_paise]
        bases = split(charged_paise - gst.paise, [order.amount_paise for order in goods])
        deductions += [
            calculator.with_tds(blank(fee, order.seller_id, seller), seller, base, is_deferred=True)
            for order, base in zip(goods, bases, strict=True)
            if (seller := order.tax_profile)
        ]
    return _add(change, "sale", payment_id, deductions)


def _is_in_gstr8(supply: Supply, seller: TaxProfile) -> bool:
    """Its table for unregistered sellers is only of goods."""
    return supply.is_of_goods or (supply is Supply.SERVICE and seller.gstin_suffix is not None)


def claw_back(change: CheckoutChange, refund: Refund, shares: Shares) -> Clawback:
    """Each part comes back in proportion to what is left of it, so the last refund takes exactly the rest."""
    remainders, left_of = change.aggregate.remainders(), _remaining_by_order(change.aggregate.all(Deduction))
    reversals, returned = [], []
    for order_id, (paise, taxable_paise) in shares.items():
        left = remainders[order_id]
        price_paise = price_of(left, paise)
        discount_paise, is_part = price_paise - paise, paise < left.refundable_paise
        back = [
            each.reversed_share(paise, left.refundable_paise) if is_part else each.reversed_share(1, 1)
            for each in left_of[order_id]
        ]
        if is_part and taxable_paise is not None:
            back = [
                _taxed_as(each, whole, taxable_paise, price_paise, left.price_paise)
                for each, whole in zip(back, left_of[order_id], strict=True)
            ]
        fees_paise = -sum(each.paise for each in back)
        reversals.append(
            change.reverse(
                order_id,
                refund.id,
                refunded_paise=paise,
                discount_paise=discount_paise,
                fees_paise=fees_paise,
            )
        )
        returned += back
    return Clawback(reversals, _add(change, "refund", refund.id, returned))


def price_of(left: Remainder, refunded_paise: int) -> int:
    """The seller's price of what the buyer is refunded this much for. It includes its share of our discount."""
    if refunded_paise == left.refundable_paise:
        return left.price_paise
    return refunded_paise + share(left.discount_paise, refunded_paise, left.refundable_paise)


def values_left(aggregate: CheckoutAggregate, order_id: str) -> tuple[int, int]:
    """A line's taxable and exempt values, less what has come back. Both are 0 unless TCS is reckoned on it."""
    own = [each for each in aggregate.all(Deduction) if each.seller_order_id == order_id]
    if not own or own[0].tcs_base_paise is None:
        return 0, 0
    taxable_paise, whole_paise = (whole := add_up(own)).tcs_base_paise or 0, whole.tds_base_paise or 0
    return taxable_paise, max(whole_paise - taxable_paise, 0)


def _taxed_as(
    back: Deduction, whole: Deduction, taxable_paise: int, price_paise: int, whole_price_paise: int
) -> Deduction:
    """TCS follows the taxable value that came back. TDS follows that and the exempt value, which is the rest."""
    whole_taxable_paise, whole_value_paise = whole.tcs_base_paise, whole.tds_base_paise
    if not (whole_taxable_paise and whole_value_paise):
        return back
    whole_exempt_paise = max(whole_value_paise - whole_taxable_paise, 0)
    with_gst_paise = share(whole_price_paise - whole_exempt_paise, taxable_paise, whole_taxable_paise)
    exempt_paise = min(max(price_paise - with_gst_paise, 0), whole_exempt_paise)
    tcs = whole.reversed_share(taxable_paise, whole_taxable_paise)
    tds = whole.reversed_share(min(taxable_paise + exempt_paise, whole_value_paise), whole_value_paise)
    return replace(back, **tcs.amounts_of("tcs"), **tds.amounts_of("tds"))


def undo_clawback(change: CheckoutChange, refund: Refund) -> Clawback:
    """The exact opposite of what `claw_back` did for this refund."""
    reversals = [
        change.reverse(
            each.seller_order_id,
            refund.id,
            refunded_paise=-each.refunded_paise,
            discount_paise=-each.discount_paise,
            fees_paise=-each.fees_paise,
        )
        for each in change.aggregate.reversals_of(refund.id)
    ]
    again = [
        each.reversed_share(1, 1) for each in change.aggregate.all(Deduction) if each.cause_id == refund.id
    ]
    return Clawback(reversals, _add(change, "refund", refund.id, again))


def _add(
    change: CheckoutChange, kind: Literal["sale", "refund"], cause_id: str, drafts: Iterable[Deduction]
) -> list[Deduction]:
    checkout, today = change.checkout, day_of(change.now)
    # What was deposited in one year is not set off in the next, so there a return leaves the tax due.
    paid_on = day_of(checkout.paid_at or change.now)
    is_same_year = paid_on >= start_of_financial_year(today)
    earlier = len(change.aggregate.all(Deduction))
    added: list[Deduction] = []
    for draft in drafts:
        if not is_same_year:
            draft = replace(draft, is_late=True, tds_due_paise=None if draft.tds_due_paise is None else 0)
        if kind == "refund":
            is_credit = min(draft.gst_base_paise or 0, draft.cgst_paise or 0, draft.igst_paise or 0) < 0
            draft = replace(draft, charged_on=paid_on if is_credit else None)
        if not draft.is_empty:
            number = earlier + len(added) + 1
            added.append(change.add(replace(draft, number=number, kind=kind, cause_id=cause_id, day=today)))
    return added


def _remaining_by_order(every: Iterable[Deduction]) -> Mapping[str | None, list[Deduction]]:
    """What each seller bore on each seller order, less what has been given back of it."""
    grouped: dict[tuple[str | None, str | None, Service | None], list[Deduction]] = defaultdict(list)
    for each in every:
        grouped[each.seller_order_id, each.seller_id, each.service].append(each)
    by_order = defaultdict(list)
    for (order_id, *_), deductions in grouped.items():
        by_order[order_id].append(add_up(deductions))
    return by_order
