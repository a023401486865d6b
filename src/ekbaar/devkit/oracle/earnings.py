"""What a seller has earned, computed independently from the rules in docs/tax.md.

It knows only today's rates, and does not model a month that ends with more returns than sales.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import floor

from ekbaar.devkit.oracle.observations import Item, Order, Seller

_GST = Fraction(18, 100)
_TCS = Fraction(5, 1000)
_TDS = Fraction(1, 1000)
_TDS_WITHOUT_PAN = Fraction(5, 100)
_TDS_THRESHOLD_PAISE = 5_00_000_00


def earned_paise(order: Order, item: Item, home_state: str) -> int:
    """An individual's TDS depends on the whole year, and is left to `late_tds_paise`."""
    seller = item.seller
    commission = _rounded(item.price_paise * Fraction(seller.commission_bps, 10_000))
    deductions = [commission, *_by_place(commission * _GST, seller.state in (home_state, None))]
    if seller.state is not None:
        deductions += _by_place(item.taxable_paise * _TCS, seller.state == order.ship_to_state)
    if not seller.is_individual:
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
    fees = [each for each in seller.fees if not each.is_reversed]
    taxed = [each.amount_paise for each in fees if each.kind != "penalty"]
    gst_paise = sum(sum(_by_place(paise * _GST, seller.state in (home_state, None))) for paise in taxed)
    return sum(each.amount_paise for each in fees) + gst_paise


def _tds(item: Item) -> int:
    return _rounded(item.taxable_paise * (_TDS_WITHOUT_PAN if item.seller.state is None else _TDS))


def _by_place(tax: Fraction, is_within_state: bool) -> list[int]:
    return [_rounded(tax / 2)] * 2 if is_within_state else [_rounded(tax)]


def _unrefunded(item: Item, paise: int) -> int:
    """Each refund gives back its share of what was left."""
    left_paise = item.price_paise - item.discount_paise
    for refund_paise in item.refunds_paise:
        paise -= _rounded(Fraction(paise * refund_paise, left_paise)) if left_paise > 0 else 0
        left_paise -= refund_paise
    return paise


def _rounded(paise: Fraction) -> int:
    return floor(paise + Fraction(1, 2))
