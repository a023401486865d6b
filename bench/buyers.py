"""The load generator: buyers who each make one whole payment, and the shop that receives its event."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count, cycle
from random import Random
from time import perf_counter
from typing import Any

import msgspec

from bench.installation import SELLERS, Installation
from bench.minimal_http import HOST, Client, listen
from bench.rig import WrongResult, expect, seller_id
from ekbaar.infra.db.batching import Batcher

_STATES = ("29", "27", "07", "33")
_SHED = (429, 503)
_RETRY_SECONDS = 1
_TICK_SECONDS = 0.01
_PAYMENT_TIMEOUT_SECONDS = 60


@dataclass(slots=True)
class LoadStats:
    arrived: int = 0
    paid: int = 0
    shed: Counter[str] = field(default_factory=Counter)  # by call
    pay_seconds: list[float] = field(default_factory=list)
    event_seconds: list[float] = field(default_factory=list)
    refusal_seconds: list[float] = field(default_factory=list)


class Buyers:
    def __init__(self, installation: Installation) -> None:
        self._servers = cycle(installation.servers)
        self._sandbox = installation.sandbox
        self._approver = Batcher(self._approve)
        self._numbers = count()
        self._refused_carts: list[dict[str, object]] = []  # sent again, since making one takes CPU
        self._random = Random(1)
        self._awaited: dict[str, asyncio.Future[None]] = {}
        self.stats = LoadStats()
        self.total_paid = 0

    def take_stats(self) -> LoadStats:
        stats, self.stats = self.stats, LoadStats()
        return stats

    @asynccontextmanager
    async def closed_loop(self, size: int) -> AsyncIterator[None]:
        """Each buyer is followed by another once the shop has its event, so no backlog can grow."""
        is_over = False

        async def keep_buying() -> None:
            while not is_over:
                if not await self._buy():
                    await asyncio.sleep(_RETRY_SECONDS)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(size):
                tasks.create_task(keep_buying())
            yield
            is_over = True

    @asynccontextmanager
    async def open_loop(self, per_second: float) -> AsyncIterator[None]:
        """Buyers arrive at this rate, whether or not earlier ones have finished."""

        async def arrive() -> None:
            started, arrived = perf_counter(), 0
            while True:
                while arrived < (perf_counter() - started) * per_second:
                    tasks.create_task(self._buy())
                    arrived += 1
                await asyncio.sleep(_TICK_SECONDS)

        async with asyncio.TaskGroup() as tasks:
            arrivals = tasks.create_task(arrive())
            yield
            arrivals.cancel()

    def receive_event(self, path: str, event: bytes, answer: Callable[[int, bytes], None]) -> None:
        answer(200, b"")
        if delivered := self._awaited.pop(msgspec.json.decode(event)["data"]["id"], None):
            delivered.set_result(None)

    async def _approve(self, payment_ids: list[str]) -> list[None]:
        await self._sandbox.call("POST", "/approve", payment_ids)
        return [None] * len(payment_ids)

    async def _buy(self) -> bool:
        """False if the checkout was shed. A buyer who has a checkout retries until paid."""
        server, began = next(self._servers), perf_counter()
        cart = self._refused_carts.pop() if self._refused_carts else self._cart(next(self._numbers))
        self.stats.arrived += 1
        status, checkout = await server.call("POST", "/v1/checkouts", cart)
        if status in _SHED:
            self._refused_carts.append(cart)
            self.stats.shed["checkout"] += 1
            self.stats.refusal_seconds.append(perf_counter() - began)
            return False
        expect("A checkout's answer", status == 201 or checkout, True)

        async with asyncio.timeout(_PAYMENT_TIMEOUT_SECONDS):
            began = perf_counter()
            payment_id = await self._pay(server, checkout)
            approved = perf_counter()
            self._awaited[payment_id] = delivered = asyncio.get_running_loop().create_future()
            await self._approver.submit(payment_id)
            await delivered
        self.stats.pay_seconds.append(approved - began)
        self.stats.event_seconds.append(perf_counter() - approved)
        self.stats.paid += 1
        self.total_paid += 1
        return True

    async def _pay(self, server: Client, checkout: Any) -> str:
        path, key = f"/v1/checkouts/{checkout['id']}/payments", f"idempotency-key: {checkout['id']}\r\n"
        body = {"method": "upi_intent", "amount_paise": checkout["amount_paise"]}
        while (reply := await server.call("POST", path, body, key))[0] in _SHED:
            self.stats.shed["pay"] += 1
            await asyncio.sleep(_RETRY_SECONDS)
        if not reply[1].get("next_action"):
            raise WrongResult(f"The buyer was given no way to pay: {reply[1]}")
        return str(reply[1]["id"])

    def _cart(self, number: int) -> dict[str, object]:
        draw = self._random.randrange
        prices = draw(149_00, 3000_00), draw(149_00, 3000_00)
        return {
            "order_id": f"OD-{number:010}",
            "buyer": {
                "id": f"buyer-{draw(10**8)}",
                "phone": f"9{draw(10**9):09}",
                "email": f"buyer{number}@example.com",
                "device_id": f"device-{draw(10**12)}",
                "account_created_at": "2024-01-01T00:00:00Z",
            },
            "ship_to_state": _STATES[number % len(_STATES)],
            "seller_orders": [
                {
                    "seller_id": seller_id(1 + draw(SELLERS)),
                    "amount_paise": paise,
                    "taxable_paise": paise * 50 // 59,
                }
                for paise in prices
            ],
        }


@asynccontextmanager
async def open_shop(installation: Installation) -> AsyncIterator[Buyers]:
    buyers = Buyers(installation)
    server = await listen(buyers.receive_event)
    url = f"http://{HOST}:{server.sockets[0].getsockname()[1]}"
    subscriber = {"name": "shop", "url": url, "is_order_service": True}
    status, _ = await installation.servers[0].call("POST", "/v1/subscribers", subscriber)
    expect("Subscribing", status, 201)
    try:
        yield buyers
    finally:
        server.close()
