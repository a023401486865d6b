"""The sellers of a run, and the carts that their buyers fill."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from ekbaar.core.gst import STATES, check_character
from ekbaar.devkit.oracle.observations import Item, Order, Seller, Terms
from ekbaar.devkit.simulation.environment import Json

HOME_STATE = "29"

_STATES = (HOME_STATE, "27", "07")
_CART_RATES = {
    "two lines from one seller": 0.15,
    "a line with its own commission": 0.1,
    "a line with its own return window": 0.2,
    "an exempt line": 0.1,
    "a line under section 9(5)": 0.1,
    "a shipping line": 0.15,
    "the marketplace's own goods": 0.1,
    "a delivery fee": 0.15,
    "a coupon": 0.1,
    "store credit": 0.15,
}


def ordinary_seller(number: int) -> Seller:
    terms = (
        Terms(),
        Terms(return_window_days=2, minimum_paise=1_500_00),
        Terms(return_window_days=3, weekdays=("mon", "thu"), reserve_bps=1000, reserve_days=3),
    )
    return Seller(
        f"s{number}",
        500 + number * 137 % 1500,
        (*_STATES, HOME_STATE, _STATES[number // 5 % 2])[number % 5],
        is_registered=number % 5 != 4,
        is_individual=number % 5 == 3,
        terms=terms[number % 3],
    )


def seller_request(seller: Seller, number: int) -> Json:
    terms = seller.terms
    details: Json = {
        "name": f"Seller {seller.id}",
        "legal_name": f"Seller {seller.id}",
        "address": {
            "street": "1 Market Road",
            "city": "Sample",
            "pin": f"{STATES[seller.state].pin_prefixes[0]}0001",
        },
        "state": seller.state,
        "commission_bps": seller.commission_bps,
        "payout_terms": {
            "return_window_days": terms.return_window_days,
            "weekdays": terms.weekdays or None,
            "minimum_paise": terms.minimum_paise,
            "reserve_bps": terms.reserve_bps,
            "reserve_days": terms.reserve_days,
        },
    }
    if seller.is_registered:
        gstin = f"{seller.state}ZZZ{'P' if seller.is_individual else 'C'}Z{number + 1:04}Z1Z"
        details["gstin"] = gstin + check_character(gstin)
    return details


def plain_item(seller: Seller, paise: int, return_window_days: int | None = None) -> Item:
    supply = "goods" if seller.is_registered else "service"
    return Item(seller, paise, paise, supply=supply, return_window_days=return_window_days)


def fill_cart(order_id: str, sellers: Sequence[Seller], random: Random, actions: Counter[str]) -> Order:
    def has(what: str) -> bool:
        actions[f"a cart has {what}"] += (happens := random.random() < _CART_RATES[what])
        return happens

    items = [_item(seller, random) for seller in random.sample(sellers, random.choice((1, 1, 2, 3)))]
    order, first = Order(order_id, random.choice(_STATES), items), items[0]
    if first.seller and has("two lines from one seller"):
        items.append(_item(first.seller, random))
    if has("a line with its own commission"):
        first.commission_paise = random.randrange(first.price_paise // 4)
    if has("a line with its own return window"):
        first.return_window_days = random.choice((0, 1, 4))
    if first.seller and first.seller.is_registered:
        if has("an exempt line"):
            paise = random.randrange(49_00, 900_00)
            items.append(Item(first.seller, paise, 0, exempt_paise=paise))
        if has("a line under section 9(5)"):
            paise = 40 * random.randrange(2_00, 20_00)  # so that each half of its 5% is whole
            items.append(Item(first.seller, paise * 105 // 100, paise, supply="operator_taxed"))
        if has("a shipping line"):
            items.append(Item(first.seller, 59_00, 50_00, supply="shipping"))
    if has("the marketplace's own goods"):
        items.append(Item(None, 30_00, 25_42))
    if has("a delivery fee"):
        items.append(Item(None, random.randrange(19_00, 99_00), 0, supply="delivery"))
    elif has("a coupon") and not any(item.discount_paise for item in items):
        order.coupon_paise = random.randrange(1_00, order.total_paise // 4)
    if has("store credit"):
        order.store_credit_paise = order.total_paise * random.choice((1, 2, 3, 4)) // 4
    return order


def checkout_request(order: Order) -> Json:
    return {
        "order_id": order.id,
        "buyer": {"id": f"buyer-of-{order.id}", "phone": "9000000001", "email": "buyer@example.com"},
        "ship_to_state": order.ship_to_state,
        "seller_orders": [
            {
                "seller_id": item.seller and item.seller.id,
                "amount_paise": item.price_paise,
                "taxable_paise": item.taxable_paise,
                "discount_paise": 0 if order.coupon_paise else item.discount_paise,
                "commission_paise": item.commission_paise,
                "return_window_days": item.return_window_days,
                "supply": item.supply,
            }
            for item in order.items
            if not item.is_fee
        ],
        "fees": [
            {"kind": item.supply, "amount_paise": item.price_paise} for item in order.items if item.is_fee
        ],
        "discount_paise": order.coupon_paise,
        "store_credit_paise": order.store_credit_paise,
    }


def _item(seller: Seller, random: Random) -> Item:
    is_dear = random.random() < (0.2 if seller.is_individual else 0.02)
    item = plain_item(
        seller, random.randrange(50_000_00, 90_000_00) if is_dear else random.randrange(49_00, 5_000_00)
    )
    item.taxable_paise = (
        item.price_paise * 100 // (100 + (random.choice((5, 18)) if seller.is_registered else 0))
    )
    item.discount_paise = item.price_paise // 10 if random.random() < 0.1 else 0
    return item
