"""What a request for a refund comes to: which lines bear it, and how much goes back as money and as store credit."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.errors import Invalid
from ekbaar.core.money import MIN_TRANSFER_PAISE, format_paise, share
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.errors import Disputed, RefundTooLarge
from ekbaar.payments.records import Payment, SellerOrder
from ekbaar.payments.requests import RefundRequest, ShareRequest
from ekbaar.payments.rules.withholding import Returned, Shares, price_of, values_left

# A shop rounds an item's share of a coupon in its own way.
_TOLERANCE_PAISE = 100


class RefundPlan(Struct, frozen=True):
    amount_paise: int  # through the aggregator
    store_credit_paise: int
    shares: Shares  # the marketplace bears whatever they leave


def plan_refund(aggregate: CheckoutAggregate, payment: Payment, request: RefundRequest) -> RefundPlan:
    asked_paise, credit_paise = requested_paise(request), aggregate.store_credit_left_paise
    left_paise = max(payment.amount_paise - aggregate.promised_paise(payment), 0)
    refundable_paise = aggregate.refundable_paise(payment)
    if asked_paise > left_paise + credit_paise:
        # Whole lines come back after goodwill. The buyer gets what is left, and their sellers make up the goodwill.
        if not _returns_whole_lines(aggregate, request):
            raise RefundTooLarge(payment.id, refundable_paise)
        asked_paise = left_paise + credit_paise
    if asked_paise > refundable_paise:
        raise Disputed(payment, aggregate.disputed_paise(payment), refundable_paise)
    shares, undisputed = requested_shares(aggregate, request), aggregate.undisputed_by_order()
    for order_id, each in shares.items():
        if each.paise > undisputed[order_id]:
            raise Disputed(payment, aggregate.disputed_paise(payment), undisputed[order_id])
    if asked_paise == left_paise + credit_paise:
        shares = _with_last_paise(aggregate, shares)
    if not (asked_paise or shares):
        raise Invalid("amount_paise", "must be above zero, except for a line that a discount covered")

    free_paise = refundable_paise - credit_paise
    least, most = max(asked_paise - credit_paise, 0), min(asked_paise, free_paise)
    in_proportion = share(asked_paise, free_paise, refundable_paise or 1)
    edges = (in_proportion, least, most, MIN_TRANSFER_PAISE, left_paise - MIN_TRANSFER_PAISE)
    choices = [paise for paise in edges if least <= paise <= most and _is_sendable(paise)]
    if not choices and _empties_its_lines(aggregate, shares) and free_paise >= MIN_TRANSFER_PAISE:
        choices = [MIN_TRANSFER_PAISE]  # The marketplace makes it up to a rupee.
    if not choices:
        raise Invalid("amount_paise", f"aggregators refund no less than {format_paise(MIN_TRANSFER_PAISE)}")
    if not (clean := [paise for paise in choices if not paise or _is_sendable(left_paise - paise)]):
        raise Invalid(
            "amount_paise",
            f"would leave {format_paise(left_paise - choices[0])} of the payment, which no aggregator can refund. "
            f"Refund all {format_paise(refundable_paise)}, or leave at least {format_paise(MIN_TRANSFER_PAISE)}",
        )
    amount_paise = min(clean, key=lambda paise: abs(paise - in_proportion))
    return RefundPlan(amount_paise, max(asked_paise - amount_paise, 0), shares)


def requested_paise(request: RefundRequest) -> int:
    """As the buyer was charged, whether in money or in store credit."""
    if not request.lines:
        if request.amount_paise is None:
            raise Invalid("amount_paise", "is required, unless there are `lines`")
        return request.amount_paise
    for name in ("seller_order_id", "taxable_paise"):
        if getattr(request, name) is not None:
            raise Invalid(name, "belongs inside each of the `lines`")
    paise = sum(line.amount_paise for line in request.lines)
    if request.amount_paise not in (None, paise):
        raise Invalid("amount_paise", f"is not the sum of the `lines`, which is {paise}")
    return paise


def requested_shares(aggregate: CheckoutAggregate, request: RefundRequest) -> Shares:
    paise, named = requested_paise(request), _by_field("lines", request.lines)
    if request.seller_order_id:
        line = ShareRequest(request.seller_order_id, paise, request.taxable_paise)
        named = {"": line}
    if request.borne_by == "marketplace":
        for field, line in named.items():
            _require_line(aggregate, field, line)
        return {}
    if not named:
        if not (amounts := unambiguous_amounts(aggregate, paise)):
            raise Invalid(
                "seller_order_id" if paise else "amount_paise",
                "is needed for a part refund of a cart with several seller orders"
                if paise
                else "must be above zero",
            )
        if len(amounts) > 1:
            return {order_id: Returned(each) for order_id, each in amounts.items()}
        named = {"": ShareRequest(next(iter(amounts)), paise, request.taxable_paise)}
    return _validate(aggregate, named)


def listed_shares(aggregate: CheckoutAggregate, field: str, lines: Iterable[ShareRequest]) -> Shares:
    return _validate(aggregate, _by_field(field, lines))


def unambiguous_amounts(aggregate: CheckoutAggregate, amount_paise: int) -> Mapping[str, int]:
    """All of what is left, or part of the only seller order that the buyer has paid anything for. Otherwise nothing."""
    limits = aggregate.refundable_by_order()
    if amount_paise == sum(limits.values()):
        return limits
    paid_for = [order_id for order_id, paise in limits.items() if paise]
    return {paid_for[0]: amount_paise} if len(paid_for) == 1 and amount_paise < limits[paid_for[0]] else {}


def is_part_of_mixed_line(aggregate: CheckoutAggregate, order_id: str, paise: int) -> bool:
    """Its tax then depends on which part came back."""
    is_part = paise < aggregate.remainders()[order_id].refundable_paise
    return is_part and all(values_left(aggregate, order_id))


def _by_field(field: str, lines: Iterable[ShareRequest]) -> dict[str, ShareRequest]:
    """By the start of their fields' names in the request."""
    return {f"{field}[{index}].": line for index, line in enumerate(lines)}


def _validate(aggregate: CheckoutAggregate, named: Mapping[str, ShareRequest]) -> Shares:
    remainders, shares = aggregate.remainders(), dict[str, Returned]()
    for field, line in named.items():
        _require_line(aggregate, field, line)
        order_id, left = line.seller_order_id, remainders[line.seller_order_id]
        if order_id in shares:
            raise Invalid(f"{field}seller_order_id", "is given twice")
        if line.amount_paise > left.refundable_paise:
            raise RefundTooLarge(order_id, left.refundable_paise)
        if (order := aggregate.get(SellerOrder, order_id)).tax_profile and not (
            order.tax_profile.charges_gst or order.exempt_paise
        ):
            line = replace(line, taxable_paise=None)  # All of its price counts, however the shop states it.
        if line.amount_paise < left.refundable_paise:
            _require_part(aggregate, field, line, price_of(left, line.amount_paise))
        if left.refundable_paise or left.discount_paise:
            shares[order_id] = Returned(line.amount_paise, line.taxable_paise)
    return shares


def _require_line(aggregate: CheckoutAggregate, field: str, line: ShareRequest) -> None:
    if aggregate.find(SellerOrder, line.seller_order_id) is None:
        raise Invalid(
            f"{field}seller_order_id", f"{line.seller_order_id} is not a seller order of this checkout"
        )


def _require_part(aggregate: CheckoutAggregate, field: str, line: ShareRequest, price_paise: int) -> None:
    """`price_paise` is the seller's price of the part."""
    if not line.amount_paise:
        raise Invalid(f"{field}amount_paise", "must be above zero, except for a line that a discount covered")
    taxable_paise, exempt_paise = values_left(aggregate, line.seller_order_id)
    if line.taxable_paise is None:
        if taxable_paise and exempt_paise:
            raise Invalid(
                f"{field}taxable_paise",
                "is needed for part of a line that has both taxable and exempt goods. "
                "Give the taxable value of what came back, or 0 if that was exempt",
            )
        return
    if not taxable_paise and not (exempt_paise and line.taxable_paise):
        return  # It has no TCS to give back.
    left = aggregate.remainders()[line.seller_order_id]
    rest_paise = left.price_paise - taxable_paise if line.taxable_paise else exempt_paise
    if (
        not price_paise - rest_paise - _TOLERANCE_PAISE
        <= line.taxable_paise
        <= min(taxable_paise, price_paise + _TOLERANCE_PAISE)
    ):
        raise Invalid(
            f"{field}taxable_paise",
            f"cannot be right for goods priced at {format_paise(price_paise)}. The line has "
            f"{format_paise(taxable_paise)} of taxable value left, and {format_paise(exempt_paise)} exempt",
        )


def _is_sendable(paise: int) -> bool:
    return paise == 0 or paise >= MIN_TRANSFER_PAISE


def _returns_whole_lines(aggregate: CheckoutAggregate, request: RefundRequest) -> bool:
    named = [(each.seller_order_id, each.amount_paise) for each in request.lines]
    named = named or [(request.seller_order_id or "", request.amount_paise or 0)]
    return request.borne_by == "seller" and set(named) <= aggregate.refundable_by_order().items()


def _with_last_paise(aggregate: CheckoutAggregate, shares: Shares) -> Shares:
    """The last refund of a payment also takes what an earlier one, made up to a rupee, left on its lines."""
    limits = aggregate.refundable_by_order()
    return {
        key: Returned(limits[key]) if limits[key] - each.paise < MIN_TRANSFER_PAISE else each
        for key, each in shares.items()
    }


def _empties_its_lines(aggregate: CheckoutAggregate, shares: Shares) -> bool:
    limits = aggregate.refundable_by_order()
    return bool(shares) and all(each.paise == limits[order_id] for order_id, each in shares.items())
