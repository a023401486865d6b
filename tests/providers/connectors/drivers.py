"""The merchant's side of the sandbox: a connector, an inbox for webhooks, and the controls."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import aiohttp
from aiohttp import web

from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.interface.gateway import GatewayConnector
from ekbaar.providers.registry import build_gateway_connector
from ekbaar.sandbox import SAMPLE_ACCOUNTS, Sandbox
from tests.providers.stub import REFERENCE, REFUND_REFERENCE, NoLimiter, an_attempt


@dataclass
class Shop:
    """One attempt at one aggregator, and the webhooks that have come for it."""

    name: str
    http: aiohttp.ClientSession
    sandbox: Sandbox = field(init=False)
    connector: GatewayConnector = field(init=False)
    webhooks: list = field(default_factory=list)
    order_id: str | None = None
    skipped: timedelta = timedelta()

    def __post_init__(self):
        self.sandbox = Sandbox(runtime=Runtime(clock=self), webhook_url="")

    def now(self):
        return datetime.now(UTC) + self.skipped

    async def wait(self, span):
        """Skip ahead, and let the aggregator do what has fallen due."""
        self.skipped += span
        await self.sandbox.run_due()

    def connect(self, **changes):
        account = SAMPLE_ACCOUNTS[self.name]
        settings = {
            "key_id": account.key_id,
            "key_secret": account.key_secret,
            "webhook_secrets": [account.webhook_secret],
            "base_url": f"{self.sandbox.url}/{self.name}",
        }
        return build_gateway_connector(
            self.name, ProviderSettings(**settings | changes), self.http, NoLimiter()
        )

    async def receive(self, request):
        self.webhooks.append(({k.lower(): v for k, v in request.headers.items()}, await request.read()))
        return web.Response()

    async def webhook_updates(self):
        """What the webhooks since the last call have said."""
        await self.sandbox.run_due()
        envelopes = [self.connector.verify_webhook(*webhook) for webhook in self.webhooks]
        self.webhooks.clear()
        return [self.connector.parse_webhook(verified.body) for verified in envelopes]

    async def control(self, path, **body):
        async with self.http.post(f"{self.sandbox.url}/control/{path}", json=body) as response:
            assert response.ok, await response.text()
            return await response.json()

    async def play(self, path, **cue):
        return await self.control(path, reference=REFERENCE, **cue)

    async def fail_next(self, call, fault):
        await self.control("faults", provider=self.name, call=call, fault=fault, times=1)

    async def provider_amounts(self, book):
        async with self.http.get(f"{self.sandbox.url}/control/books") as response:
            return [entry["amount_paise"] for entry in (await response.json())[book]]

    async def start_payment(self, method=Method.UPI_INTENT):
        attempt = an_attempt(method=method, started_at=self.now())
        order = await self.connector.create_order(attempt)
        self.order_id = order.id
        return await self.connector.create_next_action(attempt, order)

    async def capture_payment(self, method=Method.UPI_INTENT):
        await self.start_payment(method)
        charge_id = (await self.play("pay", outcome="success"))["id"]
        await self.webhook_updates()
        return charge_id

    async def check(self, *, in_full=False):
        return await self.connector.check_order(REFERENCE, self.order_id, in_full=in_full)

    async def refund(self, charge_id, amount_paise=60_10, reference=REFUND_REFERENCE):
        body = self.connector.refund_body(reference, amount_paise)
        (refund,) = (await self.connector.send_refund(self.order_id, charge_id, reference, body)).refunds
        return refund

    async def dispute(self, dispute_id):
        (dispute,) = (await self.connector.check_dispute(self.order_id, dispute_id)).disputes
        return dispute
