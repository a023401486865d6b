"""A form's fields for the lines of a cart: how much of each came back."""

from dataclasses import dataclass

from ekbaar.app.console.context import Fields
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import SellerOrder
from ekbaar.payments.rules.withholding import values_left


@dataclass(frozen=True, slots=True)
class RefundableLine:
    id: str
    label: str
    refundable_paise: int
    is_mixed: bool  # It has both taxable and exempt goods.


def refundable_lines(aggregate: CheckoutAggregate) -> list[RefundableLine]:
    lines = []
    for key, paise in aggregate.refundable_by_order().items():
        order = aggregate.get(SellerOrder, key)
        owner, item = order.seller_id or f"Our {order.kind}", order.description or order.reference
        label = f"{owner}, {item}" if item else owner
        lines.append(RefundableLine(key, label, paise, all(values_left(aggregate, key))))
    return lines


def parse_lines(form: Fields) -> list[dict[str, str | int | None]]:
    """As `ShareRequest`s, for the lines whose amount is filled in."""
    keys = [name.removeprefix("share.") for name in form if name.startswith("share.") and form.text(name)]
    return [
        {
            "seller_order_id": key,
            "amount_paise": form.hundredths(f"share.{key}"),
            "taxable_paise": form.hundredths(f"taxable.{key}"),
        }
        for key in keys
    ]


def total_paise(form: Fields) -> int:
    return sum(form.hundredths(name) or 0 for name in form if name.startswith("share."))
