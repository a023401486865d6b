"""A shop and its buyers. Each order is one task, from the cart to the last return, and records what it observes."""

import asyncio
from asyncio import TaskGroup
from collections import Counter
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from typing import Any

from ekbaar.core.clock import IST
from ekbaar.devkit.oracle.observations import Cause, Item, Order, Seller
from ekbaar.devkit.simulation.carts import HOME_STATE, checkout_request, fill_cart
from ekbaar.devkit.simulation.environment import DAY, HOUR, MINUTE, ApiClient, Json
from ekbaar.devkit.simulation.fault_rates import FaultRates

_METHODS = {"upi_intent": 55, "upi_qr": 20, "card": 15, "netbanking": 5, "wallet": 5}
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
        self._running = set[asyncio.Task[None]]()
        self.actions = Counter[str]()

    @property
    def orders(self) -> list[Order]:
        return [script.order for script in self._scripts.values()]

    @property
    def is_busy(self) -> bool:
        """Whether a buyer may yet pay, return or dispute something."""
        return bool(self._running)

    def add_buyer(self, sellers: Sequence[Seller]) -> None:
        name = f"order-{len(self._scripts) + 1}"
        order = fill_cart(name, sellers, self._fault_rates.random_for(f"{name}'s cart"), self.actions)
        self._start(self._add_script(order).buy())

    def plain_order(self, items: list[Item], credit_paise: int = 0) -> Order:
        """One to which nothing happens by itself, not even delivery."""
        order = Order(f"order-{len(self._scripts) + 1}", HOME_STATE, items, store_credit_paise=credit_paise)
        self._add_script(order).is_plain = True
        return order

    async def sell(self, items: list[Item], method: str = "upi_intent") -> Order | None:
        """A plain order that was paid for. None if faults stopped every try."""

        async def try_once() -> Order | None:
            order = self.plain_order(
                [replace(item, refunds_paise=[], refund_ids=[], refunded_at=[]) for item in items]
            )
            return order if await self.buy(order, method) else None

        return await self._client.poll(try_once)

    async def buy(self, order: Order, method: str = "upi_intent") -> bool:
        await self.open_checkout(order)
        return await self.pay(order, method)

    async def open_checkout(self, order: Order) -> None:
        await self._scripts[order.id].open_checkout()

    async def pay(self, order: Order, method: str = "upi_intent") -> bool:
        """Whether the shop hears that it is paid."""
        return await self._scripts[order.id].pay_without_incident(method)

    async def deliver(self, order: Order) -> None:
        await self._scripts[order.id].deliver()

    async def refund(self, order: Order, paise: int) -> None:
        await self._scripts[order.id].refund(
            order.received("payment.succeeded")[0]["id"], [(order.items[0], paise)]
        )

    async def bounce_until_given_up(self, order: Order) -> bool:
        """Bounce its refund, if that has gone out. True once Ekbaar has stopped trying."""
        payment_id = order.received("payment.succeeded")[0]["id"]
        (refund, *_) = (await self._client.get(f"/payments/{payment_id}"))["refunds"]
        if refund["payout_id"] or (refund["status"] == "FAILED" and not refund["next_try_at"]):
            return True
        await self._scripts[order.id].bounce(payment_id)
        return False

    async def decide_again(self, checkout_id: str, payment_id: str) -> None:
        """After a restore, a payment that the shop has fulfilled may look late."""
        script = next(each for each in self._scripts.values() if each.order.checkout_id == checkout_id)
        await script.decide(payment_id, "accept" if script.has_heard_of(payment_id) else "decline")

    def replace_refund(self, lost: Json, refund: Json) -> None:
        """After a restore, the same request may be answered with another id."""
        order = self._scripts[lost["order_id"]].order
        order.refund_ids = order.refund_ids - {lost["id"]} | {refund["id"]}
        order.credit_returned_paise.pop(lost["id"], None)
        order.credit_returned_paise[refund["id"]] = lost["store_credit_paise"]  # which the buyer has had
        for item in order.items:
            item.refund_ids = [refund["id"] if each == lost["id"] else each for each in item.refund_ids]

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
            self._start(script.fulfil(event["data"]["id"]))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._running.add(task := self._tasks.create_task(work))
        task.add_done_callback(self._running.remove)

    def _add_script(self, order: Order) -> "_OrderScript":
        self._scripts[order.id] = _OrderScript(
            self._client, self._tasks, order, self._fault_rates, self.actions
        )
        return self._scripts[order.id]


class _OrderScript:
    def __init__(
        self,
        client: ApiClient,
        tasks: TaskGroup,
        order: Order,
        fault_rates: FaultRates,
        actions: Counter[str],
    ) -> None:
        self._client = client
        self._tasks = tasks
        self._fault_rates = fault_rates
        self._random = fault_rates.random_for(order.id)
        self._actions = actions
        self._keys = 0
        self._has_paid_twice = False
        self._opened = asyncio.Event()
        self.order = order
        self.is_plain = False

    def has_heard_of(self, payment_id: str) -> bool:
        return any(each["id"] == payment_id for each in self.order.received("payment.succeeded"))

    def log_step(self, line: str) -> None:
        self.order.log.append(f"{self._client.now().astimezone(IST):%d %b %H:%M:%S}  {line}")

    async def buy(self) -> None:
        await self.open_checkout()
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

    async def pay_without_incident(self, method: str) -> bool:
        async def has_heard() -> bool:
            return bool(self.order.received("payment.succeeded") or self.order.received("checkout.expired"))

        if reference := await self._start_payment(method):
            await self._bank(reference, "success")
            await self._client.poll(has_heard)
        return bool(self.order.received("payment.succeeded"))

    async def decide_late(self, payment_id: str) -> None:
        await self._client.wait(self._random.choice((1, 5 * MINUTE, 30 * MINUTE)))
        # A script that was told of the expiry has gone on without its order.
        decision = "decline" if self.is_plain else self._random.choice(("accept", "decline", None))
        if decision := "accept" if self.has_heard_of(payment_id) else decision:
            await self.decide(payment_id, decision)

    async def decide(self, payment_id: str, decision: str) -> None:
        self._count(f"the shop decides to {decision} a late payment")
        await self._client.api("POST", f"/payments/{payment_id}/{decision}", tolerate=_ACCEPT_ERRORS)

    async def bounce(self, payment_id: str) -> None:
        now = self._client.now()
        if await self._client.control("refunds/settle", reference=payment_id, outcome="failure"):
            self._fault_rates.record(Cause.REFUND_FAILS, now, payment_id, until=now)

    async def fulfil(self, payment_id: str) -> None:
        random, items = self._random, self.order.items
        await self._opened.wait()  # With nothing to pay, the event can overtake the reply.
        if self._chance("the buyer cancels at once", 0.02):
            await self.refund(payment_id, [(item, item.left_paise) for item in items[:2]])
        await self._client.wait(random.uniform(1, 2) * DAY)
        await self.deliver()
        if self._chance("the buyer returns something", 0.15):
            await self._client.wait(random.uniform(0.5, 9) * DAY)
            await self._return(payment_id, random.choice(items))
        elif self._chance("the buyer disputes", 0.06) and not (
            self._has_paid_twice or self.order.store_credit_paise
        ):
            await self._client.wait(random.uniform(0.5, 8) * DAY)
            await self._dispute(payment_id)

    async def deliver(self) -> None:
        for item in (each for each in self.order.items if not each.is_fee):
            item.delivered_at = self._client.now()
            await self._client.post(f"/seller-orders/{item.id}/delivered", {})
            item.is_delivered = True
        self.log_step("It is delivered.")

    async def open_checkout(self) -> None:
        order = self.order
        checkout = await self._client.post("/checkouts", checkout_request(order))
        order.checkout_id = checkout["id"]
        for item, line in zip(order.items, (*checkout["seller_orders"], *checkout["fees"]), strict=True):
            item.id = line["id"]
            if order.coupon_paise:
                item.discount_paise = line["discount_paise"]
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
        is_hosted = any(
            reply and reply["next_action"] and reply["next_action"]["type"] == "redirect" for reply in replies
        )
        if is_hosted and method.startswith("upi"):
            self._count("the buyer is sent to the aggregator's page for UPI")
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
                self._fault_rates.record(Cause.PAID_TWICE, self._client.now(), reference)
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
        elif reference in self.order.declined:
            self._fault_rates.record(Cause.PAID_AFTER_FAILING, self._client.now(), reference)
        happened = await self._client.control("pay", reference=reference, outcome=outcome, **more)
        self.log_step(
            f"At the bank, {reference} is {outcome}{'' if happened else ', which the aggregator refuses'}."
        )

    async def _return(self, payment_id: str, item: Item) -> None:
        is_held = not item.is_fee and self._chance("the shop holds an order", 0.3)
        if is_held:
            await self._client.post(f"/seller-orders/{item.id}/hold", {})
        if self._chance("the shop refunds in parts", 0.5) and item.left_paise and not item.is_fee:
            await self.refund(payment_id, [(item, self._random.randrange(1_00, item.left_paise // 2))])
            await self._client.wait(self._random.choice((0, HOUR)))
        if (left_paise := item.left_paise) and self._random.random() < 0.7:
            agents = 2 if self._chance("two agents refund at once", 0.5) else 1
            await asyncio.gather(*(self.refund(payment_id, [(item, left_paise)]) for _ in range(agents)))
        if is_held:
            await self._client.call_ok("DELETE", f"/seller-orders/{item.id}/hold")
        if self._chance("a refund bounces", 0.1):
            await self._client.wait(DAY)
            await self.bounce(payment_id)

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
        self._fault_rates.record(Cause.DISPUTE, self._client.now(), payment_id)
        for status in self._random.choice((("open", "lost"), ("open", "won"), ("lost",), ("lost", "won"))):
            if await self._client.control(
                "disputes", reference=payment_id, status=status, amount_paise=paise
            ):
                self.order.is_charged_back = status == "lost"
                self.log_step(f"A dispute of {paise} is {status}.")
            await self._client.wait(DAY)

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
