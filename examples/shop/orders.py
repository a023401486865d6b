"""The shop's stock and orders, and what each of Ekbaar's events does to them."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

from .client import ApiError, Ekbaar, Json

# A real shop takes these from the buyer's account and address.
BUYER = {"id": "buyer-17", "phone": "9000000001", "email": "buyer@example.com"}
SHIP_TO_STATE = "29"
SHIPPING_PAISE, SHIPPING_TAXABLE_PAISE = 42_00, 40_00


@dataclass
class Product:
    name: str
    seller_id: str
    price_paise: int
    taxable_paise: int
    in_stock: int


class Status(StrEnum):
    RESERVED = "Awaiting payment"
    ACCEPTING = "Accepting a late payment"
    CONFIRMED = "Confirmed"
    RELEASED = "Not paid in time"  # the only one that holds no stock


@dataclass
class Order:
    product: Product
    status: Status = Status.RELEASED
    pay_url: str | None = None
    # Events arrive concurrently. A real shop locks the order's row.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def move_to(self, status: Status) -> None:
        """Stock follows the status, so making the same move twice does no harm."""
        self.product.in_stock += (status is Status.RELEASED) - (self.status is Status.RELEASED)
        self.status = status


class SoldOut(Exception):
    pass


class Shop:
    EVENT_TYPES = ("payment.succeeded", "checkout.expired", "payment.late")

    def __init__(self, ekbaar: Ekbaar, products: dict[str, Product], return_url: str) -> None:
        self._ekbaar = ekbaar
        self._return_url = return_url
        self.products = products
        self.orders: dict[str, Order] = {}
        self.handled: set[str] = set()

    async def buy(self, order_id: str, sku: str, language: str) -> str:
        """Reserve one, and open its checkout. The same `order_id` gives the same pay URL."""
        order = self.orders.setdefault(order_id, Order(self.products[sku]))
        async with order.lock:
            if order.pay_url is None:
                if order.product.in_stock < 1:
                    raise SoldOut
                order.move_to(Status.RESERVED)
                try:
                    order.pay_url = await self._open_checkout(order_id, sku, language)
                except Exception:
                    order.move_to(Status.RELEASED)  # Nobody has its pay URL, so nobody can pay it.
                    raise
            return order.pay_url

    async def handle(self, event: Json) -> None:
        """Events come in any order, and some come twice. If this raises, Ekbaar sends the event again."""
        order = self.orders.get(event["data"]["order_id"])
        if order is None:
            return  # Another application's.
        async with order.lock:
            if event["id"] in self.handled:
                return
            match event["type"]:
                case "payment.succeeded":
                    order.move_to(Status.CONFIRMED)
                case "checkout.expired" if order.status is Status.RESERVED:
                    order.move_to(Status.RELEASED)
                case "payment.late" if event["data"]["decide_by"]:
                    await self._decide(order, event["data"]["id"])
            # Last, so that a failure above is tried again. A real shop commits it with the order's change.
            self.handled.add(event["id"])

    async def _open_checkout(self, order_id: str, sku: str, language: str) -> str:
        product = self.products[sku]
        # Each line's reference and description come back in events, the console and the seller's statement.
        item = {
            "seller_id": product.seller_id,
            "reference": f"{order_id}/1",
            "description": product.name,
            "metadata": {"sku": sku},
            "amount_paise": product.price_paise,
            "taxable_paise": product.taxable_paise,
        }
        shipping = {
            "seller_id": product.seller_id,
            "reference": f"{order_id}/2",
            "description": "Shipping",
            "supply": "shipping",
            "amount_paise": SHIPPING_PAISE,
            "taxable_paise": SHIPPING_TAXABLE_PAISE,
        }
        cart = {
            "order_id": order_id,
            "buyer": {**BUYER, "language": language},  # for the pay page and the SMS
            "ship_to_state": SHIP_TO_STATE,
            "seller_orders": [item, shipping],
            "return_url": self._return_url,
        }
        return str((await self._ekbaar.call("POST", "/checkouts", cart))["pay_url"])

    async def _decide(self, order: Order, payment_id: str) -> None:
        if order.status is Status.CONFIRMED:
            return  # Ekbaar refunds a second payment by itself.
        if order.status is Status.RELEASED and order.product.in_stock < 1:
            with suppress(ApiError):  # It has been decided already.
                await self._ekbaar.call("POST", f"/payments/{payment_id}/decline")
            return

        # The stock first, so that nobody buys it while we accept. `payment.succeeded` then confirms the order.
        order.move_to(Status.ACCEPTING)
        try:
            await self._ekbaar.call("POST", f"/payments/{payment_id}/accept")
        except ApiError as error:
            # `checkout_paid` means that an earlier try worked. Otherwise the money is on its way back.
            if error.code != "checkout_paid":
                order.move_to(Status.RELEASED)
