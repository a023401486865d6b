"""Commission and tax: withheld when a checkout is paid, and given back in proportion when it is refunded.

The `in_totals` trigger on `assessments` copies the tax in each deduction to `tax_changes`, for `tax.true_up`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec.structs import replace

from ekbaar.core.clock import day_of, start_of_financial_year
from ekbaar.core.money import share, split
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.postings import Clawback
from ekbaar.payments.records import Refund, SellerOrder
from ekbaar.tax.calculator import DeductionCalculator, TaxProfile
from ekbaar.tax.deductions import Deduction, DeductionLine, Head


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

    def deduct(
        order: SellerOrder, seller_id: str | None, seller: TaxProfile, lines: list[DeductionLine]
    ) -> Deduction:
        return Deduction(
            id="",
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
            lines=tuple(lines),
        )

    deductions: list[Deduction] = []
    for order, seller in sold:
        lines = calculator.on_sale(
            seller,
            price_paise=order.amount_paise,
            taxable_paise=order.taxable_paise,
            exempt_paise=order.exempt_paise,
            commission_paise=order.commission_paise,
        )
        deductions.append(deduct(order, order.seller_id, seller, lines))
    for fee in (order for order in orders if order.kind != "goods"):
        lines = calculator.on_fee(fee.amount_paise)
        deductions.append(deduct(fee, None, TaxProfile(), lines))
        # The law counts our fee in the sellers' gross sales. None of it is theirs, so a true-up takes the TDS.
        bases = split(lines[0].base_paise, [order.amount_paise for order, _ in sold])
        deductions += [
            deduct(fee, order.seller_id, seller, [calculator.tds(seller, base, is_deferred=True)])
            for (order, seller), base in zip(sold, bases, strict=True)
        ]
    return _add(change, "sale", payment_id, deductions)


def claw_back(change: CheckoutChange, refund: Refund, shares: Mapping[str, int]) -> Clawback:
    """Each part comes back in proportion to what is left of it, so the last refund takes exactly the rest."""
    remainders, left_of = change.aggregate.remainders(), _remaining_by_order(change)
    reversals, returned = [], []
    for order_id, paise in shares.items():
        if not paise:
            continue
        left = remainders[order_id]
        back = [_reversed_share(each, paise, left.refundable_paise) for each in left_of[order_id]]
        discount_paise = share(left.discount_paise, paise, left.refundable_paise)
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
        _reversed_share(each, 1, 1) for each in change.aggregate.all(Deduction) if each.cause_id == refund.id
    ]
    return Clawback(reversals, _add(change, "refund", refund.id, again))


def _reversed_share(deduction: Deduction, part: int, whole: int) -> Deduction:
    lines = [
        replace(
            line,
            base_paise=-share(line.base_paise, part, whole),
            paise=-share(line.paise, part, whole),
            due_paise=-share(line.due_paise, part, whole),
        )
        for line in deduction.lines
    ]
    return replace(deduction, lines=tuple(lines))


def _add(
    change: CheckoutChange, kind: Literal["sale", "refund"], cause_id: str, drafts: Iterable[Deduction]
) -> list[Deduction]:
    checkout, today = change.checkout, day_of(change.now)
    # What was deposited in one year is not set off in the next, so there a return leaves the tax due.
    is_same_year = checkout.paid_at is not None and day_of(checkout.paid_at) >= start_of_financial_year(today)
    earlier = len(change.aggregate.all(Deduction))
    added: list[Deduction] = []
    for draft in drafts:
        lines = [
            line if is_same_year else replace(line, due_paise=0)
            for line in draft.lines
            if line.base_paise or line.paise or line.due_paise
        ]
        if lines:
            deduction_id = f"{checkout.id}:{earlier + len(added) + 1}"
            dated = replace(
                draft, id=deduction_id, kind=kind, cause_id=cause_id, day=today, lines=tuple(lines)
            )
            added.append(change.add(dated))
    return added


def _remaining_by_order(change: CheckoutChange) -> Mapping[str | None, list[Deduction]]:
    """What each seller bore on each seller order, less what has been given back of it."""
    grouped: dict[tuple[str | None, str | None], list[Deduction]] = defaultdict(list)
    for each in change.aggregate.all(Deduction):
        grouped[each.seller_order_id, each.seller_id].append(each)
    by_order = defaultdict(list)
    for (order_id, _), deductions in grouped.items():
        lines = _totals(line for each in deductions for line in each.lines)
        by_order[order_id].append(replace(deductions[0], lines=lines))
    return by_order


def _totals(lines: Iterable[DeductionLine]) -> tuple[DeductionLine, ...]:
    """One for each head."""
    totals: dict[Head, DeductionLine] = {}
    for line in lines:
        if so_far := totals.get(line.head):
            line = replace(
                so_far,
                base_paise=so_far.base_paise + line.base_paise,
                paise=so_far.paise + line.paise,
                due_paise=so_far.due_paise + line.due_paise,
            )
        totals[line.head] = line
    return tuple(totals.values())
