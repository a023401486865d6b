"""A shop and its buyers. Each order is one task, from the cart to the last return, and records what it observes."""

import asyncio
from asyncio import TaskGroup
from collections import Counter
from collections.abc import Sequence
from random import Random

from ekbaar.core.clock import IST
from ekbaar.devkit.oracle.observations import Item, Order, Seller
from ekbaar.devkit.simulation.environment import DAY, HOUR, MINUTE, ApiClient, Json
from ekbaar.devkit.simulation.fault_rates import FaultRates

_METHODS = {"upi_intent": 55, "upi_qr": 20, "card": 15, "netbanking": 5, "wallet": 5}
_STATES = ("29", "27", "07")
_CHECKOUT_ERRORS = ("checkout_paid", "checkout_expired", "checkout_cancelled", "no_route")
_ACCEPT_ERRORS = ("checkout_paid", "checkout_cancelled", "refund_begun", "payment_not_late")
_REFUND_ERRORS = ("refund_too_large", "payment_disputed")
_TRIES = 3
# The outcomes of one payment attempt, with their weights.
_OUTCOMES = {
    "pays": 76,
    "is declined": 8,
    "is declined, and debited after all": 2,
    "tires of waiting, and is debited later": 5,
    "pays after the checkout has expired": 3,
    "is debited, and the aggregator sends it back": 1,
    "pays twice on one attempt": 1,
    "pays the wrong amount": 1,
    "walks away": 3,
}


class Shop:
    def __init__(self, client: ApiClient, fault_rates: FaultRates, tasks: TaskGroup) -> None:
        self._client = client
        self._fault_rates = fault_rates
        self._tasks = tasks
        self._scripts: dict[str, _OrderScript] = {}
        self.actions = Counter[str]()

    @property
    def orders(self) -> list[Order]:
        return [script.order for script in self._scripts.values()]

    def add_buyer(self, sellers: Sequence[Seller]) -> None:
        name = f"order-{len(self._scripts) + 1}"
        random = self._fault_rates.random_for(name)
        items = [_item(seller, random) for seller in random.sample(sellers, random.choice((1, 1, 2, 3)))]
        order = Order(name, random.choice(_STATES), items)
        self._vary_cart(order, self._fault_rates.random_for(f"{name}'s cart"))
        self._tasks.create_task(self._add_script(order, random).buy())

    def _vary_cart(self, order: Order, random: Random) -> None:
        if random.random() < 0.15:
            self.actions["a cart has two lines from one seller"] += 1
            order.items.append(_item(order.items[0].seller, random))
        if random.random() < 0.1:
            self.actions["the buyer uses store credit"] += 1
            order.store_credit_paise = order.total_paise * random.choice((1, 2, 3, 4)) // 4

    def add_plain_sale(self, seller: Seller, paise: int, method: str) -> Order:
        """A sale to which nothing happens by itself, not even delivery."""
        order = Order(f"order-{len(self._scripts) + 1}", _STATES[0], [Item(seller, paise, paise, 0)])
        script = self._add_script(order, self._fault_rates.random_for(order.id))
        script.is_plain = True
        self._tasks.create_task(script.buy_without_incident(method))
        return order

    async def deliver(self, order: Order) -> None:
        await self._scripts[order.id].deliver()

    async def refund(self, order: Order, paise: int) -> None:
        await self._scripts[order.id].refund(
            order.received("payment.succeeded")[0]["id"], [(order.items[0], paise)]
        )

    def on_event(self, event: Json) -> None:
        script = self._scripts.get(event["data"].get("order_id", ""))
        if script is None or event["id"] in script.order.events:
            return
        is_first = not script.order.received("payment.succeeded")
        script.order.events[event["id"]] = event
        script.log_step(f"The shop hears {event['type']} of {event['data']['id']}.")
        if event["type"] == "payment.late":
            self._tasks.create_task(script.decide_late(event["data"]["id"]))
        elif event["type"] == "payment.succeeded" and is_first and not script.is_plain:
            self._tasks.create_task(script.fulfil(event["data"]["id"]))

    def _add_script(self, order: Order, random: Random) -> "_OrderScript":
        self._scripts[order.id] = _OrderScript(self._client, self._tasks, order, random, self.actions)
        return self._scripts[order.id]


def _item(seller: Seller, random: Random) -> Item:
    is_dear = random.random() < (0.2 if seller.is_individual else 0.02)
    price_paise = random.randrange(50_000_00, 90_000_00) if is_dear else random.randrange(49_00, 5_000_00)
    gst_percent = 0 if seller.state is None else random.choice((5, 18))
    discount_paise = price_paise // 10 if random.random() < 0.1 else 0
    return Item(seller, price_paise, price_paise * 100 // (100 + gst_percent), discount_paise)


class _OrderScript:
    def __init__(
        self, client: ApiClient, tasks: TaskGroup, order: Order, random: Random, actions: Counter[str]
    ) -> None:
        self._client = client
        self._tasks = tasks
        self._random = random
        self._actions = actions
        self._keys = 0
        self._has_paid_twice = False
        self._opened = asyncio.Event()
        self.order = order
        self.is_plain = False

    def log_step(self, line: str) -> None:
        self.order.log.append(f"{self._client.now().astimezone(IST):%d %b %H:%M:%S}  {line}")

    async def buy(self) -> None:
        await self._open_checkout()
        if not self.order.due_paise:
            return
        for _ in range(_TRIES):
            (method,) = self._random.choices(list(_METHODS), list(_METHODS.values()))
            reference = await self._start_payment(method)
            await self._client.wait(self._random.choice((5, 30)))
            if reference and await self._play_outcome(reference):
                return
        if self._chance("the shop cancels", 0.5):
            await self._client.api(
                "POST", f"/checkouts/{self.order.checkout_id}/cancel", tolerate=_CHECKOUT_ERRORS
            )

    async def buy_without_incident(self, method: str) -> None:
        await self._open_checkout()
        if reference := await self._start_payment(method):
            await self._bank(reference, "success")

    async def decide_late(self, payment_id: str) -> None:
        await self._client.wait(self._random.choice((1, 5 * MINUTE, 30 * MINUTE)))
        if decision := self._random.choice(("accept", "decline", None)):
            self._count(f"the shop decides to {decision} a late payment")
            await self._client.api("POST", f"/payments/{payment_id}/{decision}", tolerate=_ACCEPT_ERRORS)

    async def fulfil(self, payment_id: str) -> None:
        random, items = self._random, self.order.items
        await self._opened.wait()  # With nothing to pay, the event can overtake the reply.
        if self._chance("the buyer cancels at once", 0.02):
            await self.refund(payment_id, [(item, self._left_paise(item)) for item in items[:2]])
        await self._client.wait(random.uniform(1, 2) * DAY)
        await self.deliver()
        if self._chance("the buyer returns something", 0.1):
            await self._client.wait(random.uniform(0.5, 9) * DAY)
            await self._return(payment_id, random.choice(items))
        elif self._chance("the buyer disputes", 0.03) and not (
            self._has_paid_twice or self.order.store_credit_paise
        ):
            await self._client.wait(random.uniform(0.5, 8) * DAY)
            await self._dispute(payment_id)

    async def deliver(self) -> None:
        for item in self.order.items:
            item.delivered_at = self._client.now()
            await self._client.post(f"/seller-orders/{item.id}/delivered", {})
            item.is_delivered = True
        self.log_step("It is delivered.")

    async def _open_checkout(self) -> None:
        order = self.order
        body = {
            "order_id": order.id,
            "buyer": {"id": f"buyer-of-{order.id}", "phone": "9000000001", "email": "buyer@example.com"},
            "ship_to_state": order.ship_to_state,
            "seller_orders": [
                {
                    "seller_id": item.seller.id,
                    "amount_paise": item.price_paise,
                    "taxable_paise": item.taxable_paise,
                    "discount_paise": item.discount_paise,
                    "supply": "goods" if item.seller.state else "service",
                }
                for item in order.items
            ],
            "store_credit_paise": order.store_credit_paise,
        }
        checkout = await self._client.post("/checkouts", body)
        order.checkout_id = checkout["id"]
        for item, seller_order in zip(order.items, checkout["seller_orders"], strict=True):
            item.id = seller_order["id"]
        self._opened.set()
        self.log_step(f"{order.checkout_id} is opened for {order.total_paise}.")

    async def _start_payment(self, method: str) -> str | None:
        """The id of the payment that the buyer can complete, if they are given one."""
        keys = [self._new_key()]
        if self._chance("the buyer taps twice", 0.1):
            keys.append(self._random.choice((keys[0], self._new_key())))
        path, body = f"/checkouts/{self.order.checkout_id}/payments", {"method": method}
        replies = await asyncio.gather(
            *(self._client.api("POST", path, body, key, tolerate=_CHECKOUT_ERRORS) for key in keys)
        )
        offered = [reply["id"] for reply in replies if reply and reply["next_action"]]
        self.order.references.update(offered)
        self.log_step(f"The buyer chooses {method}, and is given {' and '.join(offered) or 'no way to pay'}.")
        return offered[0] if offered else None

    async def _play_outcome(self, reference: str) -> bool:
        """Returns whether the buyer stops trying."""
        (outcome,) = self._random.choices(list(_OUTCOMES), list(_OUTCOMES.values()))
        self._count(f"the buyer {outcome}")
        later = self._random.choice((20, 3 * MINUTE, 20 * MINUTE, 5 * HOUR, 2 * DAY))
        match outcome:
            case "pays":
                await self._bank(reference, "success")
            case "is declined":
                await self._bank(reference, "failure")
                return False
            case "is declined, and debited after all":
                await self._bank(reference, "failure")
                self._tasks.create_task(self._bank(reference, "success", after_seconds=later))
                return False
            case "tires of waiting, and is debited later":
                await self._bank(reference, "pending")
                self._tasks.create_task(self._bank(reference, "success", after_seconds=later))
                return False
            case "pays after the checkout has expired":
                await self._bank(reference, "pending")
                await self._bank(reference, "success", after_seconds=14 * MINUTE + later)
            case "is debited, and the aggregator sends it back":
                await self._bank(reference, "authorized")
                self._tasks.create_task(self._bank(reference, "returned", after_seconds=later))
                return False
            case "pays twice on one attempt":
                self._has_paid_twice = True
                await self._bank(reference, "success")
                await self._bank(reference, "success", again=True)
            case "pays the wrong amount":
                await self._bank(reference, "success", amount_paise=self.order.due_paise - 1_00)
                return False
        return True

    async def _bank(self, reference: str, outcome: str, after_seconds: float = 0, **more: object) -> None:
        if after_seconds:
            await self._client.wait(after_seconds)
        if outcome in ("failure", "returned"):
            self.order.declined.add(reference)
        happened = await self._client.control("pay", reference=reference, outcome=outcome, **more)
        self.log_step(
            f"At the bank, {reference} is {outcome}{'' if happened else ', which the aggregator refuses'}."
        )

    async def _return(self, payment_id: str, item: Item) -> None:
        is_held = self._chance("the shop holds an order", 0.3)
        if is_held:
            await self._client.post(f"/seller-orders/{item.id}/hold", {})
        if self._chance("the shop refunds in parts", 0.5) and self._left_paise(item):
            await self.refund(payment_id, [(item, self._random.randrange(1_00, self._left_paise(item) // 2))])
            await self._client.wait(self._random.choice((0, HOUR)))
        if (left_paise := self._left_paise(item)) and self._random.random() < 0.7:
            agents = 2 if self._chance("two agents refund at once", 0.5) else 1
            await asyncio.gather(*(self.refund(payment_id, [(item, left_paise)]) for _ in range(agents)))
        if is_held:
            await self._client.call_ok("DELETE", f"/seller-orders/{item.id}/hold")
        if self._chance("a refund bounces", 0.1):
            await self._client.wait(DAY)
            await self._client.control("refunds/settle", reference=payment_id, outcome="failure")

    async def refund(self, payment_id: str, returned: Sequence[tuple[Item, int]]) -> None:
        lines = [{"seller_order_id": item.id, "amount_paise": paise} for item, paise in returned]
        path, body = f"/payments/{payment_id}/refunds", {"lines": lines} if lines[1:] else lines[0]
        keys = [self._new_key()] * (2 if self._chance("the shop sends a refund twice", 0.3) else 1)
        replies = await asyncio.gather(
            *(self._client.api("POST", path, body, key, tolerate=_REFUND_ERRORS) for key in keys)
        )
        credited = {reply["id"]: reply["store_credit_paise"] for reply in replies if reply}
        for item, paise in returned if credited else ():
            item.refunds_paise.append(paise)
            item.refund_ids.append(min(credited))
            item.refunded_at.append(self._client.now())
        self.order.refund_ids |= credited.keys()
        self.order.credit_returned_paise |= credited
        what = " and ".join(f"{paise} of {item.id}" for item, paise in returned)
        self.log_step(f"The shop refunds {what}: {' and '.join(sorted(credited)) or 'refused'}.")

    async def _dispute(self, payment_id: str) -> None:
        if not (paise := self.order.total_paise - self.order.refunded_paise):
            return
        for status in self._random.choice((("open", "lost"), ("open", "won"), ("lost",), ("lost", "won"))):
            if await self._client.control(
                "disputes", reference=payment_id, status=status, amount_paise=paise
            ):
                self.order.is_charged_back = status == "lost"
                self.log_step(f"A dispute of {paise} is {status}.")
            await self._client.wait(DAY)

    def _left_paise(self, item: Item) -> int:
        return item.price_paise - item.discount_paise - sum(item.refunds_paise)

    def _chance(self, action: str, rate: float) -> bool:
        if happens := self._random.random() < rate:
            self._count(action)
        return happens

    def _count(self, action: str) -> None:
        self._actions[action] += 1
        self.log_step(f"{action[0].upper()}{action[1:]}.")

    def _new_key(self) -> str:
        self._keys += 1
        return f"{self.order.id}:{self._keys}"
