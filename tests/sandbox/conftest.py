"""A sandbox on loopback, a clock that stands still, and an inbox for its webhooks."""

import asyncio
import csv
import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Any

import aiohttp
import pytest
from aiohttp import web

from ekbaar.core.runtime import Runtime
from ekbaar.sandbox import SAMPLE_ACCOUNTS, Sandbox


@dataclass
class Message:
    """A reply from the sandbox, or a webhook."""

    headers: Mapping[str, str]
    text: str
    status: int = 0
    port: int = 0

    @property
    def json(self) -> Any:
        return json.loads(self.text, parse_float=Decimal)


def paise(rupees: str | Decimal) -> int:
    return int(Decimal(rupees) * 100)


class StillClock:
    instant = datetime(2026, 3, 4, 5, 0, tzinfo=UTC)

    def now(self) -> datetime:
        return self.instant


class Inbox:
    def __init__(self) -> None:
        self.webhooks: list[Message] = []
        self.status = 200
        self.answering = asyncio.Event()
        self.answering.set()
        self._arrived = asyncio.Event()

    async def receive(self, request: web.Request) -> web.Response:
        port = request.transport.get_extra_info("peername")[1]
        self.webhooks.append(Message(request.headers, await request.text(), port=port))
        self._arrived.set()
        await self.answering.wait()
        return web.Response(status=self.status)

    async def has(self, count: int) -> None:
        async with asyncio.timeout(10):
            while len(self.webhooks) < count:
                self._arrived.clear()
                await self._arrived.wait()

    def types(self) -> list[str]:
        """Sorted, because no order is promised."""
        return sorted(map(_type, self.webhooks))

    def last(self, event_type: str) -> Message:
        return [each for each in self.webhooks if _type(each) == event_type][-1]


def _type(webhook: Message) -> str:
    return webhook.json.get("event") or webhook.json["type"]


class Rig:
    def __init__(self, http: aiohttp.ClientSession, inbox: Inbox, inbox_url: str, state_file: Path) -> None:
        self.http = http
        self.inbox = inbox
        self.inbox_url = inbox_url
        self.state_file = state_file
        self.clock = StillClock()

    async def start(self) -> None:
        """Always from the same seed, so that ids which relied on randomness would collide after a restart."""
        self.sandbox = Sandbox(
            runtime=Runtime(self.clock, Random(1)),
            webhook_url=self.inbox_url,
            state_file=self.state_file,
            advance_clock=self.advance,
        )
        self.url = await self.sandbox.start()

    async def crash(self) -> None:
        """Start again from the file as it is now, with nothing that a clean stop might add."""
        left_behind = self.state_file.read_bytes()
        await self.sandbox.stop()
        self.state_file.write_bytes(left_behind)
        await self.start()

    async def advance(self, seconds: float) -> None:
        until = self.clock.instant + timedelta(seconds=seconds)
        await self.sandbox.run_due()
        while (due := self.sandbox.next_due()) and due <= until:
            self.clock.instant = due
            await self.sandbox.run_due()
        self.clock.instant = until

    async def send(self, method: str, path: str, **options: Any) -> Message:
        async with self.http.request(method, self.url + path, **options) as response:
            return Message(response.headers, await response.text(), response.status)

    async def try_control(self, name: str, **fields: Any) -> Message:
        return await self.send("POST", f"/control/{name}", json=fields)

    async def control(self, name: str, **fields: Any) -> Any:
        reply = await self.try_control(name, **fields)
        assert reply.status == 200, reply.text
        return reply.json

    async def provider_amounts(self, book: str) -> list[tuple[str, int]]:
        books = (await self.send("GET", "/control/books")).json
        return [(entry["reference"], entry["amount_paise"]) for entry in books[book]]

    async def file(self, owner: str, **query: str) -> list[list[str]]:
        reply = await self.send("GET", f"/control/files/{owner}", params=query)
        assert reply.status == 200, reply.text
        return list(csv.reader(reply.text.splitlines()))

    async def statement(self, **query: str) -> list[tuple[str, int, str]]:
        """Each line's day and month, signed paise and narration."""
        rows = [row for row in await self.file("bank", **query) if len(row) == 8][1:]
        return [(row[0][:5], paise(row[4]) * (1 if row[5] == "CR" else -1), row[3]) for row in rows]

    async def calls(self) -> Any:
        return (await self.send("GET", "/control/calls")).json


class RazorpayMerchant:
    name = "razorpay"
    paid_webhooks = 3

    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    async def call(self, method: str, path: str, body: Any = None, key: str | None = None) -> Message:
        account = SAMPLE_ACCOUNTS[self.name]
        headers = {"Authorization": aiohttp.encode_basic_auth(account.key_id, account.key_secret)}
        headers |= {"X-Refund-Idempotency": key} if key else {}
        return await self._rig.send(method, f"/razorpay/v1{path}", json=body, headers=headers)

    async def order(self, reference: str, **fields: Any) -> Message:
        body = {"amount": 50000, "currency": "INR", "receipt": reference, **fields}
        return await self.call("POST", "/orders", body)

    async def has_order(self, reference: str) -> bool:
        return (await self.call("GET", f"/orders?receipt={reference}")).json["count"] > 0

    async def payments(self, reference: str) -> Any:
        order = (await self.call("GET", f"/orders?receipt={reference}")).json["items"][0]
        return (await self.call("GET", f"/orders/{order['id']}/payments")).json["items"]

    async def refund(self, reference: str, rupees: int, key: str = "refund_0001") -> Message:
        payment = (await self.payments(reference))[-1]
        return await self.call("POST", f"/payments/{payment['id']}/refund", {"amount": rupees * 100}, key)


class CashfreeMerchant:
    name = "cashfree"
    paid_webhooks = 1

    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    async def call(self, method: str, path: str, body: Any = None, key: str | None = None) -> Message:
        account = SAMPLE_ACCOUNTS[self.name]
        headers = {
            "x-client-id": account.key_id,
            "x-client-secret": account.key_secret,
            "x-api-version": "2025-01-01",
        }
        headers |= {"x-idempotency-key": key} if key else {}
        return await self._rig.send(method, f"/cashfree/pg{path}", json=body, headers=headers)

    async def order(self, reference: str, key: str | None = None, **fields: Any) -> Message:
        body = {
            "order_id": reference,
            "order_amount": 500,
            "order_currency": "INR",
            "customer_details": {"customer_id": "buyer1", "customer_phone": "9000000001"},
        }
        return await self.call("POST", "/orders", body | fields, key)

    async def has_order(self, reference: str) -> bool:
        return (await self.call("GET", f"/orders/{reference}")).status == 200

    async def payments(self, reference: str) -> Any:
        return (await self.call("GET", f"/orders/{reference}/payments")).json

    async def refund(self, reference: str, rupees: int, key: str = "refund_0001") -> Message:
        return await self.call(
            "POST", f"/orders/{reference}/refunds", {"refund_id": key, "refund_amount": rupees}
        )


@pytest.fixture
async def rig(tmp_path: Path) -> AsyncIterator[Rig]:
    inbox = Inbox()
    app = web.Application()
    app.router.add_post("/hooks/{channel:.+}", inbox.receive)
    runner = web.AppRunner(app, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession() as http:
        rig = Rig(http, inbox, f"http://127.0.0.1:{runner.addresses[0][1]}/hooks", tmp_path / "sandbox.jsonl")
        await rig.start()
        yield rig
        await rig.sandbox.stop()
    await runner.cleanup()


@pytest.fixture
def razorpay(rig: Rig) -> RazorpayMerchant:
    return RazorpayMerchant(rig)


@pytest.fixture
def cashfree(rig: Rig) -> CashfreeMerchant:
    return CashfreeMerchant(rig)


@pytest.fixture(params=list(SAMPLE_ACCOUNTS))
def merchant(request: pytest.FixtureRequest) -> RazorpayMerchant | CashfreeMerchant:
    """Each aggregator in turn, for what they all must do. An order is for ₹500."""
    return request.getfixturevalue(request.param)


@pytest.fixture
async def sale(rig: Rig, merchant: RazorpayMerchant | CashfreeMerchant) -> str:
    """The reference of a paid order, of which no webhook has been sent."""
    await merchant.order("sale_1")
    await rig.control("pay", reference="sale_1", outcome="success", webhooks=False)
    return "sale_1"
