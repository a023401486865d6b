"""What a seller has earned, computed independently from the rules in docs/tax.md.

It knows only today's rates, and does not model the set-off of TDS or the turn of the year.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta, timezone
from fractions import Fraction
from math import ceil, floor

from ekbaar.devkit.oracle.observations import Item, Observations, Order, Seller

_GST = Fraction(18, 100)
_TCS = Fraction(5, 1000)
_TDS = Fraction(1, 1000)
_TDS_WITHOUT_PAN = Fraction(5, 100)
_TDS_THRESHOLD_PAISE = 5_00_000_00
_SMALLEST_ROW_PAISE = 50
_IST = timezone(timedelta(hours=5, minutes=30))

Sales = Sequence[tuple[Order, Item]]


def earned_paise(order: Order, item: Item, home_state: str) -> int:
    """Whatever depends on a whole month or year is left to `month_end_paise` and `late_tds_paise`."""
    commission = _commission(item)
    deductions = [commission, *_gst(commission, item.seller, home_state), *_tcs(order, item)]
    if not item.seller.is_individual:
        deductions.append(_tds(item))

    paid_paise = item.price_paise - item.discount_paise - sum(item.refunds_paise)
    earned = (
        paid_paise
        + _unrefunded(item, item.discount_paise)
        - sum(_unrefunded(item, each) for each in deductions)
    )
    return earned - min(earned, paid_paise) if order.is_charged_back else earned


def late_tds_paise(seller: Seller, sold: Sequence[Item]) -> int:
    if not seller.is_individual or sum(item.taxable_paise for item in sold) <= _TDS_THRESHOLD_PAISE:
        return 0
    return sum(_unrefunded(item, _tds(item)) for item in sold)


def fees_paise(seller: Seller, home_state: str) -> int:
    fees = [each for each in seller.fees if not each.reversed_at]
    gst_paise = sum(
        sum(_gst(each.amount_paise, seller, home_state)) for each in fees if each.kind != "penalty"
    )
    return sum(each.amount_paise for each in fees) + gst_paise


def month_end_paise(observed: Observations, seller: Seller, sales: Sales) -> int:
    """What the months that have ended take from it: TCS on each place's net, and GST on each document's total."""
    nets, billed, taken = Counter[tuple[date, str]](), Counter[tuple[date, bool]](), Counter[date]()
    for order, item in sales:
        commission, months = _commission(item), _months(observed, order, item)
        for month, paise in zip(months, _moves(item, item.taxable_paise), strict=True):
            nets[month, order.ship_to_state] += paise
        for month, paise in zip(months, _moves(item, commission), strict=True):
            billed[month, paise > 0] += paise
        for tax in (*_gst(commission, seller, observed.home_state), *_tcs(order, item)):
            for month, paise in zip(months, _moves(item, tax), strict=True):
                taken[month] += paise
    for fee in (each for each in seller.fees if each.kind != "penalty"):
        for at, sign in (fee.charged_at, 1), (fee.reversed_at, -1):
            if at:
                billed[_month(at), sign > 0] += sign * fee.amount_paise
                taken[_month(at)] += sign * sum(_gst(fee.amount_paise, seller, observed.home_state))

    due = Counter[date]()
    for (month, place), net_paise in nets.items() if seller.state else ():
        due[month] += _row_tcs(net_paise, is_within_state=place == seller.state)
    for (month, is_invoice), paise in billed.items():
        due[month] += sum(_gst(abs(paise), seller, observed.home_state)) * (1 if is_invoice else -1)
    return sum(due[month] - taken[month] for month in {*due, *taken} if month < _month(observed.at))


def _row_tcs(net_paise: int, *, is_within_state: bool) -> int:
    if net_paise < (_SMALLEST_ROW_PAISE if is_within_state else 1):
        return 0
    paise = max(_rounded(net_paise * _TCS), 1)
    return 2 * ceil(paise / 2) if is_within_state else paise


def _months(observed: Observations, order: Order, item: Item) -> list[date]:
    """Of its sale, and then of each refund. Near midnight, only Ekbaar's own clock can say."""
    checkout = observed.checkouts.get(order.checkout_id, {})
    refunds = {
        each["id"]: each["created_at"] for paid in checkout.get("payments", []) for each in paid["refunds"]
    }
    times = [checkout.get("paid_at"), *map(refunds.get, item.refund_ids)]
    return [_month(datetime.fromisoformat(each) if each else observed.at) for each in times]


def _month(instant: datetime) -> date:
    return instant.astimezone(_IST).date().replace(day=1)


def _commission(item: Item) -> int:
    return _rounded(item.price_paise * Fraction(item.seller.commission_bps, 10_000))


def _gst(paise: int, seller: Seller, home_state: str) -> list[int]:
    return _by_place(paise * _GST, seller.state in (home_state, None))


def _tcs(order: Order, item: Item) -> list[int]:
    state = item.seller.state
    return _by_place(item.taxable_paise * _TCS, state == order.ship_to_state) if state else []


def _tds(item: Item) -> int:
    return _rounded(item.taxable_paise * (_TDS_WITHOUT_PAN if item.seller.state is None else _TDS))


def _by_place(tax: Fraction, is_within_state: bool) -> list[int]:
    return [_rounded(tax / 2)] * 2 if is_within_state else [_rounded(tax)]


def _unrefunded(item: Item, paise: int) -> int:
    return sum(_moves(item, paise))


def _moves(item: Item, paise: int) -> Iterator[int]:
    """The amount, and then what each refund gives back, which is its share of what was left."""
    yield paise
    left_paise = item.price_paise - item.discount_paise
    for refund_paise in item.refunds_paise:
        back_paise = _rounded(Fraction(paise * refund_paise, left_paise)) if left_paise > 0 else 0
        paise, left_paise = paise - back_paise, left_paise - refund_paise
        yield -back_paise


def _rounded(paise: Fraction) -> int:
    return floor(paise + Fraction(1, 2))
