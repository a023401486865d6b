"""What each line of a cart bears, and what each refund gives back, by the rules in docs/tax.md.

An amount's key is the ledger account that it goes to, or else one of the names below.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from fractions import Fraction
from math import floor

from ekbaar.devkit.oracle.observations import Item, Observations, Order, Seller

GST = Fraction(18, 100)
TCS = Fraction(5, 1000)
_TDS_BPS = 10
_TDS_WITHOUT_PAN_BPS = 500
_IST = timezone(timedelta(hours=5, minutes=30))

DISCOUNT = "discount"
TCS_BASE = "base of TCS"
TDS_BASE = "base of TDS"
TDS_DUE = "TDS due"  # even if the threshold or a true-up means that the sale itself does not take it
_OWN_GST = "own gst_payable"  # inside the price, and on no invoice to a seller

# The kind of payout line under which each family of amounts is taken from a seller.
_LINE_KINDS = {
    "commission": "commission",
    "gst_payable": "gst",
    _OWN_GST: "gst",
    "tcs_payable": "tcs",
    "tds_payable": "tds",
}


@dataclass(frozen=True, slots=True)
class Move:
    """A sale, or a refund, whose amounts are negative."""

    day: date
    amounts: Counter[str]

    @property
    def month(self) -> date:
        return self.day.replace(day=1)


@dataclass(frozen=True, slots=True)
class Sale:
    order: Order
    item: Item
    seller: Seller | None  # for the marketplace's fee, a seller that bears TDS on a share of it
    moves: Sequence[Move]  # the sale, and then each refund

    def total(self, refunds: int | None = None) -> Counter[str]:
        """After that many of its refunds, or all."""
        total = Counter[str]()
        for move in self.moves[: None if refunds is None else refunds + 1]:
            total.update(move.amounts)
        return total

    def ledger(self) -> Counter[str]:
        """What it has put in each account of commission and tax."""
        booked = Counter[str]()
        for key, paise in self.total().items():
            if key.partition(":")[0] in _LINE_KINDS:
                booked[key.replace(_OWN_GST, "gst_payable")] += paise
        return booked

    def lines(self, refunds: int | None = None) -> Counter[str]:
        """What its seller gets, by kind of payout line, before any chargeback."""
        total, item = self.total(refunds), self.item
        returned_paise = sum(item.refunds_paise[:refunds]) + item.discount_paise - total[DISCOUNT]
        lines = by_line_kind(total)
        lines.update(sale=item.price_paise, refund=-returned_paise)
        return lines

    @property
    def charged_back_paise(self) -> int:
        """A seller bears what the buyer paid for its line, up to what the sale gives it."""
        return min(self.lines().total(), self.item.left_paise) if self.order.is_charged_back else 0

    @property
    def earned_paise(self) -> int:
        return self.lines().total() - self.charged_back_paise


def by_line_kind(taken: Mapping[str, int]) -> Counter[str]:
    lines = Counter[str]()
    for key, paise in taken.items():
        if kind := _LINE_KINDS.get(key.partition(":")[0]):
            lines[kind] -= paise
    return lines


def sales_of(observed: Observations, order: Order) -> Iterator[Sale]:
    """Near midnight, only Ekbaar's own clock can say on which day a sale or a refund fell."""
    checkout = observed.checkouts.get(order.checkout_id, {})
    refunded_at = {
        each["id"]: each["created_at"] for paid in checkout.get("payments", []) for each in paid["refunds"]
    }
    for item in order.items:
        times = [checkout.get("paid_at"), *map(refunded_at.get, item.refund_ids)]
        days = [day_of(datetime.fromisoformat(each) if each else observed.at) for each in times]
        for seller, amounts in _borne(observed, order, item, days[0]):
            moves = [Move(*each) for each in zip(days, _given_back(item, amounts), strict=True)]
            yield Sale(order, item, seller, moves)


def _borne(
    observed: Observations, order: Order, item: Item, day: date
) -> Iterator[tuple[Seller | None, Counter[str]]]:
    is_home = order.ship_to_state == observed.home_state
    if item.is_fee:
        gst = by_place(_OWN_GST, item.price_paise * GST / (1 + GST), is_home)
        yield None, gst
        lines = [each for each in order.items if not each.is_fee]
        shares = _shared(item.price_paise - gst.total(), [each.price_paise for each in lines])
        for line, base_paise in zip(lines, shares, strict=True):
            if line.seller:
                yield line.seller, _tds(observed, line.seller, base_paise, day)
    elif seller := item.seller:
        amounts = _tds(observed, seller, item.taxable_paise + item.exempt_paise, day)
        amounts["tds_payable"] = 0 if seller.is_individual else amounts[TDS_DUE]
        amounts["commission"], amounts[DISCOUNT] = _commission(seller, item), item.discount_paise
        amounts.update(gst_on(amounts["commission"], seller, observed.home_state))
        if item.supply == "operator_taxed":
            amounts.update(by_place(_OWN_GST, Fraction(item.price_paise - item.taxable_paise), is_home))
        elif seller.is_registered:
            amounts[TCS_BASE] = item.taxable_paise
            amounts.update(
                by_place("tcs_payable", item.taxable_paise * TCS, seller.state == order.ship_to_state)
            )
        yield seller, amounts


def _commission(seller: Seller, item: Item) -> int:
    if item.commission_paise is not None:
        return item.commission_paise
    return (
        0
        if item.supply == "shipping"
        else rounded(item.price_paise * Fraction(seller.commission_bps, 10_000))
    )


def _tds(observed: Observations, seller: Seller, base_paise: int, day: date) -> Counter[str]:
    changes = [bps for since, bps in sorted(observed.tds_changes_bps.items()) if since <= day]
    bps = [_TDS_BPS, *changes][-1] if seller.is_registered else _TDS_WITHOUT_PAN_BPS
    return Counter({TDS_BASE: base_paise, TDS_DUE: rounded(base_paise * Fraction(bps, 10_000))})


def _given_back(item: Item, amounts: Counter[str]) -> Iterator[Counter[str]]:
    """The amounts, and then what each refund gives back, which is its share of what was left."""
    yield amounts
    left, left_paise = dict(amounts), item.price_paise - item.discount_paise
    for refund_paise in item.refunds_paise:
        part = Fraction(refund_paise, left_paise) if left_paise > 0 else Fraction(0)
        back = Counter({key: -rounded(paise * part) for key, paise in left.items()})
        left, left_paise = {key: left[key] + back[key] for key in left}, left_paise - refund_paise
        yield back


def _shared(paise: int, weights: Sequence[int]) -> list[int]:
    """The odd paise go to the shares that are nearest to having one more."""
    exact = [Fraction(paise * weight, sum(weights)) for weight in weights]
    nearest = sorted(range(len(exact)), key=lambda index: -(exact[index] % 1))
    raised = nearest[: paise - sum(map(floor, exact))]
    return [floor(each) + (index in raised) for index, each in enumerate(exact)]


def gst_on(paise: int, seller: Seller, home_state: str) -> Counter[str]:
    return by_place("gst_payable", paise * GST, seller.state == home_state)


def by_place(family: str, tax: Fraction, is_within_state: bool) -> Counter[str]:
    heads = ("cgst", "sgst") if is_within_state else ("igst",)
    return Counter({f"{family}:{head}": rounded(tax / len(heads)) for head in heads})


def rounded(paise: Fraction) -> int:
    return floor(paise + Fraction(1, 2))


def day_of(instant: datetime) -> date:
    return instant.astimezone(_IST).date()


def financial_year(day: date) -> int:
    """The year in whose April it began."""
    return day.year - (day.month < 4)
