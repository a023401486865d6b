"""The demo's background traffic: buyers, deliveries, returns, and each morning's statement import."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, time, timedelta
from random import Random
from secrets import token_hex

from ekbaar.core.clock import IST, day_of
from ekbaar.devkit.demo.sellers import OTHER_SELLERS
from ekbaar.devkit.stack.client import Client, Json

# The percentage of the day's buyers at each peak hour, in IST. The statement is imported at the first.
_STATEMENT_HOUR = 6
_PEAKS = {_STATEMENT_HOUR: 6, 10: 20, 13: 24, 17: 18, 21: 32}
_WEEKEND_FACTOR = 1.4
# Stopping the clock for each buyer is slow, so only those whom the console shows first come one by one.
_ONE_BY_ONE = timedelta(days=1)
_LONGEST_PEAK = timedelta(hours=3)
_METHODS = {"upi_intent": 58, "upi_qr": 16, "card": 18, "netbanking": 5, "wallet": 3}
_DECLINE_RATES = {"upi_intent": 0.07, "upi_qr": 0.09, "card": 0.14, "netbanking": 0.2, "wallet": 0.05}
_REASONS = ("insufficient_funds", "incorrect_pin", "payment_timed_out")
_STATES = ("29", "29", "27", "27", "33", "07", "36", "19", "24", "09")
_FREE_DELIVERY_PAISE = 499_00
_RETRY_RATE = 0.7
_RETURN_RATE = 0.04


class BackgroundTraffic:
    def __init__(self, client: Client, orders_a_day: int) -> None:
        self._client = client
        self._orders_a_day = orders_a_day
        self._random = Random()
        self._deliveries_due: list[tuple[datetime, Json, Json]] = []
        self._returns_due: list[tuple[datetime, Json, Json]] = []
        self.paid: list[Json] = []
        self.counts: Counter[str] = Counter()

    async def run_for(self, span: timedelta) -> None:
        await self.run_until(await self._client.wait() + span)

    async def run_until(self, end: datetime) -> None:
        now = await self._client.wait()
        while (peak := _next_peak(now)) < end:
            peak_end = min(peak + timedelta(minutes=self._random.randrange(50)), end)
            now = await self._client.wait((peak_end - now).total_seconds())
            if peak.hour == _STATEMENT_HOUR:
                imported = await self._client.import_statement(day_of(now) - timedelta(days=1))
                if imported["closing_paise"]:
                    await self.set_funds(max(imported["closing_paise"], 0))
            expected = self._orders_a_day * _PEAKS[peak.hour] / 100 * self._random.uniform(0.7, 1.3)
            buyers = round(expected * (_WEEKEND_FACTOR if peak.weekday() >= 5 else 1))
            if abs(datetime.now(UTC) - now) < _ONE_BY_ONE:
                now = await self._serve_one_by_one(buyers, now, end)
            else:
                await self.serve(buyers, now)
        await self._client.wait(max((end - now).total_seconds(), 0))

    async def serve(self, buyers: int, now: datetime) -> None:
        await asyncio.gather(
            *(self._buy(now) for _ in range(buyers)),
            *(self._deliver(payment, order, now) for payment, order in _take_due(self._deliveries_due, now)),
            *(self._refund(payment, order) for payment, order in _take_due(self._returns_due, now)),
        )

    async def set_funds(self, amount_paise: int) -> None:
        """Set the payout account's balance, which the sandbox does not derive from its bank statement."""
        await self._client.control("funds", provider="razorpay", amount_paise=amount_paise)

    async def open_checkout(self) -> Json:
        random = self._random
        sellers = random.sample(OTHER_SELLERS, random.choices((1, 2, 3), (60, 30, 10))[0])
        orders = [seller.order(random.choice(seller.prices_rupees)) for seller in sellers]
        is_small = sum(order["amount_paise"] for order in orders) < _FREE_DELIVERY_PAISE
        buyer = random.randrange(1000)
        body = {
            "order_id": f"OD-{token_hex(4).upper()}",
            "buyer": {"id": f"buyer-{buyer}", "phone": f"9000000{buyer:03}", "email": f"{buyer}@example.com"},
            "ship_to_state": _STATES[buyer % len(_STATES)],
            "seller_orders": orders,
            "fees": [{"kind": "delivery", "amount_paise": 40_00}] if is_small else [],
        }
        return await self._client.api("POST", "/checkouts", body)

    async def _serve_one_by_one(self, buyers: int, now: datetime, end: datetime) -> datetime:
        """Buyers who would arrive after `end` are dropped."""
        span = min(_next_peak(now) - now, _LONGEST_PEAK)
        arrivals = [now + span * self._random.random() for _ in range(buyers)]
        for at in sorted(each for each in arrivals if each < end):
            now = await self._client.wait(max((at - now).total_seconds(), 0))
            await self.serve(1, now)
        return now

    async def _buy(self, now: datetime) -> None:
        random, checkout = self._random, await self.open_checkout()
        self.counts["checkouts"] += 1
        for method in random.choices(list(_METHODS), list(_METHODS.values()), k=2):
            payment = await self._client.api(
                "POST", f"/checkouts/{checkout['id']}/payments", {"method": method}
            )
            if random.random() > _DECLINE_RATES[method]:
                await self._client.control("pay", reference=payment["id"], outcome="success")
                self.paid.append(payment)
                for order in checkout["seller_orders"]:
                    self._deliveries_due.append((now + timedelta(days=random.uniform(1, 4)), payment, order))
                return
            self.counts["declines"] += 1
            await self._client.control(
                "pay", reference=payment["id"], outcome="failure", reason=random.choice(_REASONS)
            )
            if random.random() > _RETRY_RATE:
                return

    async def _deliver(self, payment: Json, order: Json, now: datetime) -> None:
        await self._client.api("POST", f"/seller-orders/{order['id']}/delivered", {})
        if self._random.random() < _RETURN_RATE:
            await self._client.api("POST", f"/seller-orders/{order['id']}/hold", {})
            self._returns_due.append((now + timedelta(days=self._random.uniform(2, 5)), payment, order))

    async def _refund(self, payment: Json, order: Json) -> None:
        body = {"amount_paise": order["amount_paise"], "seller_order_id": order["id"], "reason": "Returned."}
        await self._client.api("POST", f"/payments/{payment['id']}/refunds", body)
        await self._client.api("DELETE", f"/seller-orders/{order['id']}/hold")
        self.counts["returns"] += 1


def _next_peak(now: datetime) -> datetime:
    days = day_of(now), day_of(now) + timedelta(days=1)
    rushes = (datetime.combine(day, time(hour), IST) for day in days for hour in _PEAKS)
    return next(peak for peak in rushes if peak > now)


def _take_due(waiting: list[tuple[datetime, Json, Json]], now: datetime) -> list[tuple[Json, Json]]:
    due = [(payment, order) for at, payment, order in waiting if at <= now]
    waiting[:] = [each for each in waiting if each[0] > now]
    return due
