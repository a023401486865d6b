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
from ekbaar.devkit.contract.stand_ins import GatewayStandIn
from ekbaar.devkit.contract.wiring import Wiring, wired
from ekbaar.providers.interface.gateway import (
    Attempt,
    GatewayConnector,
    GatewayNextAction,
    OrderUpdate,
    RefundUpdate,
)
from ekbaar.providers.next_actions import get_next_action
from ekbaar.providers.registry import GATEWAYS, build_gateway_connector

S = TypeVar("S", bound=GatewayStandIn)

AMOUNT_PAISE = 159_20
REFUND_PAISE = 60_10


class Shop(Generic[S]):
    def __init__(self, wiring: Wiring, stand_in: S) -> None:
        self.wiring, self.stand_in = wiring, stand_in
        self.plugin = GATEWAYS.load(wiring.provider)
        self.method = next(each for each in Method if each in self.plugin.methods)
        self.connector = self.connect()
        self.reference = Runtime().new_id("pmt")
        self.refund_reference = Runtime().new_id("ref") + "r999"  # as long as any that we make
        self.order_id = ""

    def settings(self, **changes: object) -> GatewaySettings:
        return GatewaySettings.model_validate(self.wiring.settings_for(self.stand_in) | changes)

    def connect(self, **changes: object) -> GatewayConnector:
        wiring = self.wiring
        return build_gateway_connector(wiring.provider, self.settings(**changes), wiring.session, wiring)

    def attempt(self, method: Method | None = None) -> Attempt:
        now = self.wiring.now()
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

    async def offer(self, method: Method | None = None) -> GatewayNextAction:
        attempt = self.attempt(method)
        order = await self.connector.create_order(attempt)
        self.order_id = order.id
        handover, upi_refusal = await get_next_action(self.connector, attempt, order)
        if upi_refusal and handover.kind == "upi":
            raise AssertionError("An attempt with `hosts_upi` must be paid on the hosted page.")
        return handover

    async def sell(self, method: Method | None = None) -> str:
        """The charge's id."""
        await self.offer(method)
        charge_id = await self.stand_in.pay(self.reference, "success")
        await self.heard()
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
        self.wiring.skipped += span
        await self.stand_in.catch_up()

    async def heard(self) -> list[OrderUpdate]:
        """What the webhooks since the last call have said, read as Ekbaar stores them."""
        await self.stand_in.catch_up()
        return self.wiring.read_webhooks(self.connector)


class WithShop(Generic[S]):
    pytestmark = pytest.mark.asyncio
    name: ClassVar[str]  # of the entry point

    def open_stand_in(self, clock: Clock, webhook_url: str) -> AbstractAsyncContextManager[S]:
        """A new stand-in with empty books, which tells the time by `clock` and posts to `webhook_url`."""
        raise NotImplementedError

    @pytest_asyncio.fixture
    async def shop(self) -> AsyncIterator[Shop[S]]:
        async with (
            wired(self.name, f"/{self.name}") as wiring,
            self.open_stand_in(wiring, wiring.webhook_url) as stand_in,
        ):
            yield Shop(wiring, stand_in)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "method" in metafunc.fixturenames:
            metafunc.parametrize("method", sorted(GATEWAYS.load(self.name).methods))
