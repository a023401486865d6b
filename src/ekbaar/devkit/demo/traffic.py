"""The ordinary trade that goes on around the story: buyers, deliveries, returns, and each morning's statement."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, time, timedelta
from random import Random
from secrets import token_hex

from ekbaar.core.clock import IST, day_of
from ekbaar.devkit.demo.sellers import BAZAAR
from ekbaar.devkit.stack.client import Client, Json

# By the hour in IST, how many in a hundred of the day's buyers come then. At the first, finance fetches the statement.
_STATEMENT_HOUR = 6
_RUSHES = {_STATEMENT_HOUR: 6, 10: 20, 13: 24, 17: 18, 21: 32}
_WEEKEND_TIMES = 1.4
# Stopping the clock for each buyer is slow, so only those whom the console shows first come one by one.
_ONE_BY_ONE = timedelta(days=1)
_LONGEST_RUSH = timedelta(hours=3)
_METHODS = {"upi_intent": 58, "upi_qr": 16, "card": 18, "netbanking": 5, "wallet": 3}
_DECLINED = {"upi_intent": 0.07, "upi_qr": 0.09, "card": 0.14, "netbanking": 0.2, "wallet": 0.05}
_REASONS = ("insufficient_funds", "incorrect_pin", "payment_timed_out")
_STATES = ("29", "29", "27", "27", "33", "07", "36", "19", "24", "09")
_FREE_DELIVERY_PAISE = 499_00
_TRIES_AGAIN = 0.7
_RETURNED = 0.04


class Trade:
    def __init__(self, client: Client, orders_a_day: int) -> None:
        self._client = client
        self._orders_a_day = orders_a_day
        self._random = Random()
        self._on_the_road: list[tuple[datetime, Json, Json]] = []
        self._coming_back: list[tuple[datetime, Json, Json]] = []
        self.paid: list[Json] = []
        self.counts: Counter[str] = Counter()

    async def go_on_for(self, span: timedelta) -> None:
        await self.go_on_until(await self._client.wait() + span)

    async def go_on_until(self, end: datetime) -> None:
        now = await self._client.wait()
        while (rush := _next_rush(now)) < end:
            rush_end = min(rush + timedelta(minutes=self._random.randrange(50)), end)
            now = await self._client.wait((rush_end - now).total_seconds())
            if rush.hour == _STATEMENT_HOUR:
                imported = await self._client.import_statement(day_of(now) - timedelta(days=1))
                if imported["closing_paise"]:
                    await self.set_funds(max(imported["closing_paise"], 0))
            expected = self._orders_a_day * _RUSHES[rush.hour] / 100 * self._random.uniform(0.7, 1.3)
            buyers = round(expected * (_WEEKEND_TIMES if rush.weekday() >= 5 else 1))
            if abs(datetime.now(UTC) - now) < _ONE_BY_ONE:
                now = await self._trickle(buyers, now, end)
            else:
                await self.serve(buyers, now)
        await self._client.wait(max((end - now).total_seconds(), 0))

    async def serve(self, buyers: int, now: datetime) -> None:
        await asyncio.gather(
            *(self._buy(now) for _ in range(buyers)),
            *(self._deliver(payment, order, now) for payment, order in _take_due(self._on_the_road, now)),
            *(self._refund(payment, order) for payment, order in _take_due(self._coming_back, now)),
        )

    async def set_funds(self, amount_paise: int) -> None:
        """What the payout account can spend, which the sandbox does not take from its own statement."""
        await self._client.control("funds", provider="razorpay", amount_paise=amount_paise)

    async def open_checkout(self) -> Json:
        draw = self._random
        shops = draw.sample(BAZAAR, draw.choices((1, 2, 3), (60, 30, 10))[0])
        orders = [shop.order(draw.choice(shop.prices_rupees)) for shop in shops]
        is_small = sum(order["amount_paise"] for order in orders) < _FREE_DELIVERY_PAISE
        buyer = draw.randrange(1000)
        body = {
            "order_id": f"OD-{token_hex(4).upper()}",
            "buyer": {"id": f"buyer-{buyer}", "phone": f"9000000{buyer:03}", "email": f"{buyer}@example.com"},
            "ship_to_state": _STATES[buyer % len(_STATES)],
            "seller_orders": orders,
            "fees": [{"kind": "delivery", "amount_paise": 40_00}] if is_small else [],
        }
        return await self._client.api("POST", "/checkouts", body)

    async def _trickle(self, buyers: int, now: datetime, end: datetime) -> datetime:
        """Those who would come after `end` do not come."""
        span = min(_next_rush(now) - now, _LONGEST_RUSH)
        arrivals = [now + span * self._random.random() for _ in range(buyers)]
        for at in sorted(each for each in arrivals if each < end):
            now = await self._client.wait(max((at - now).total_seconds(), 0))
            await self.serve(1, now)
        return now

    async def _buy(self, now: datetime) -> None:
        draw, checkout = self._random, await self.open_checkout()
        self.counts["checkouts"] += 1
        for method in draw.choices(list(_METHODS), list(_METHODS.values()), k=2):
            payment = await self._client.api(
                "POST", f"/checkouts/{checkout['id']}/payments", {"method": method}
            )
            if draw.random() > _DECLINED[method]:
                await self._client.control("pay", reference=payment["id"], outcome="success")
                self.paid.append(payment)
                for order in checkout["seller_orders"]:
                    self._on_the_road.append((now + timedelta(days=draw.uniform(1, 4)), payment, order))
                return
            self.counts["declines"] += 1
            await self._client.control(
                "pay", reference=payment["id"], outcome="failure", reason=draw.choice(_REASONS)
            )
            if draw.random() > _TRIES_AGAIN:
                return

    async def _deliver(self, payment: Json, order: Json, now: datetime) -> None:
        await self._client.api("POST", f"/seller-orders/{order['id']}/delivered", {})
        if self._random.random() < _RETURNED:
            await self._client.api("POST", f"/seller-orders/{order['id']}/hold", {})
            self._coming_back.append((now + timedelta(days=self._random.uniform(2, 5)), payment, order))

    async def _refund(self, payment: Json, order: Json) -> None:
        body = {"amount_paise": order["amount_paise"], "seller_order_id": order["id"], "reason": "Returned."}
        await self._client.api("POST", f"/payments/{payment['id']}/refunds", body)
        await self._client.api("DELETE", f"/seller-orders/{order['id']}/hold")
        self.counts["returns"] += 1


def _next_rush(now: datetime) -> datetime:
    days = day_of(now), day_of(now) + timedelta(days=1)
    rushes = (datetime.combine(day, time(hour), IST) for day in days for hour in _RUSHES)
    return next(rush for rush in rushes if rush > now)


def _take_due(waiting: list[tuple[datetime, Json, Json]], now: datetime) -> list[tuple[Json, Json]]:
    due = [(payment, order) for at, payment, order in waiting if at <= now]
    waiting[:] = [each for each in waiting if each[0] > now]
    return due
