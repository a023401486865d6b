"""The merchant's side of the gateway's contract: one attempt, a connector, and the webhooks that have come."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import ClassVar, Generic, TypeVar

import pytest
import pytest_asyncio

from ekbaar.core.clock import Clock
from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import GatewaySettings
from ekbaar.devkit.contract.fakes import GatewayFake
from ekbaar.devkit.contract.harness import Harness, open_harness
from ekbaar.providers.interface.gateway import (
    Attempt,
    GatewayConnector,
    GatewayNextAction,
    OrderUpdate,
    RefundUpdate,
)
from ekbaar.providers.next_actions import get_next_action
from ekbaar.providers.registry import GATEWAYS, build_gateway_connector

S = TypeVar("S", bound=GatewayFake)

AMOUNT_PAISE = 159_20
REFUND_PAISE = 60_10


class GatewayDriver(Generic[S]):
    def __init__(self, harness: Harness, fake: S) -> None:
        self.harness, self.fake = harness, fake
        self.plugin = GATEWAYS.load(harness.provider)
        self.method = next(each for each in Method if each in self.plugin.methods)
        self.connector = self.connect()
        self.reference = Runtime().new_id("pmt")
        self.refund_reference = Runtime().new_id("ref") + "r999"  # as long as any that we make
        self.order_id = ""

    def settings(self, **changes: object) -> GatewaySettings:
        return GatewaySettings.model_validate(self.harness.settings_for(self.fake) | changes)

    def connect(self, **changes: object) -> GatewayConnector:
        harness = self.harness
        return build_gateway_connector(harness.provider, self.settings(**changes), harness.session, harness)

    def attempt(self, method: Method | None = None) -> Attempt:
        now = self.harness.now()
        return Attempt(
            reference=self.reference,
            shop_order_id="OD-1001",
            method=method or self.method,
            amount_paise=AMOUNT_PAISE,
            buyer_phone="9000000001",
            buyer_email="asha@example.com",
            shop_name="Mandi",
            return_url="http://127.0.0.1/pay/return",
            started_at=now,
            expires_at=now + timedelta(minutes=15),
        )

    async def start_payment(self, method: Method | None = None) -> GatewayNextAction:
        attempt = self.attempt(method)
        order = await self.connector.create_order(attempt)
        self.order_id = order.id
        next_action, upi_refusal = await get_next_action(self.connector, attempt, order)
        if upi_refusal and next_action.kind == "upi":
            raise AssertionError("An attempt with `hosts_upi` must be paid on the hosted page.")
        return next_action

    async def capture_payment(self, method: Method | None = None) -> str:
        """The charge's id."""
        await self.start_payment(method)
        charge_id = await self.fake.pay(self.reference, "success")
        await self.webhook_updates()
        return charge_id

    async def check(self, *, in_full: bool = False) -> OrderUpdate:
        return await self.connector.check_order(self.reference, self.order_id or None, in_full=in_full)

    async def refund(
        self, charge_id: str, amount_paise: int = REFUND_PAISE, reference: str | None = None
    ) -> RefundUpdate:
        reference = reference or self.refund_reference
        body = self.connector.refund_body(reference, amount_paise)
        (refund,) = (await self.connector.send_refund(self.order_id, charge_id, reference, body)).refunds
        return refund

    async def refunds(self, charge_id: str) -> tuple[RefundUpdate, ...]:
        return (await self.connector.check_refunds(self.order_id, charge_id)).refunds

    async def wait(self, span: timedelta) -> None:
        self.harness.skipped += span
        await self.fake.run_due()

    async def webhook_updates(self) -> list[OrderUpdate]:
        """What the webhooks since the last call have said, read as Ekbaar stores them."""
        await self.fake.run_due()
        return self.harness.parse_webhooks(self.connector)


class GatewayFixtures(Generic[S]):
    pytestmark = pytest.mark.asyncio
    name: ClassVar[str]  # of the entry point

    def open_fake(self, clock: Clock, webhook_url: str) -> AbstractAsyncContextManager[S]:
        """A new stand-in with empty books, which tells the time by `clock` and posts to `webhook_url`."""
        raise NotImplementedError

    @pytest_asyncio.fixture
    async def driver(self) -> AsyncIterator[GatewayDriver[S]]:
        async with (
            open_harness(self.name, f"/{self.name}") as harness,
            self.open_fake(harness, harness.webhook_url) as fake,
        ):
            yield GatewayDriver(harness, fake)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "method" in metafunc.fixturenames:
            metafunc.parametrize("method", sorted(GATEWAYS.load(self.name).methods))
