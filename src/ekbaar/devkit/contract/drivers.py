"""Drivers, which call a connector as Ekbaar would, and the fixture that gives one to each contract test."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import ClassVar, Generic, TypeVar

import pytest
import pytest_asyncio

from ekbaar.core.clock import Clock
from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import GatewaySettings, PayoutSettings
from ekbaar.devkit.contract.fakes import Fake, GatewayFake, PayoutFake, Transfer
from ekbaar.devkit.contract.harness import Harness, open_harness
from ekbaar.providers.interface.gateway import (
    Attempt,
    GatewayConnector,
    GatewayNextAction,
    OrderUpdate,
    RefundUpdate,
)
from ekbaar.providers.interface.payouts import (
    Destination,
    PayoutConnector,
    PayoutUpdate,
    PennyDropState,
    PennyDropUpdate,
    Rail,
)
from ekbaar.providers.interface.settlements import SettlementSource
from ekbaar.providers.next_actions import get_next_action
from ekbaar.providers.redaction import ReceivesWebhooks, parse_as_stored
from ekbaar.providers.registry import GATEWAYS, build_gateway_connector, build_payout_connector

F = TypeVar("F", bound=Fake)
U = TypeVar("U")
S = TypeVar("S", bound=GatewayFake)

AMOUNT_PAISE = 159_20
REFUND_PAISE = 60_10
PAYOUT_PAISE = 1_034_76
ACCOUNT_NUMBER = "50100234567891"


class _Driver(Generic[F, U]):
    harness: Harness
    fake: F
    connector: ReceivesWebhooks[U]

    async def wait(self, span: timedelta) -> None:
        self.harness.skipped += span
        await self.fake.run_due()

    async def webhook_updates(self) -> list[U]:
        """From the webhooks that have come since the last call."""
        await self.fake.run_due()
        updates = [parse_as_stored(self.connector, *each) for each in self.harness.webhooks]
        self.harness.webhooks.clear()
        return [each for each in updates if each is not None]


class GatewayDriver(_Driver[S, OrderUpdate]):
    """One attempt, and its refunds."""

    connector: GatewayConnector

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

    def settlements(self, **changes: object) -> SettlementSource:
        return self.plugin.settlements(self.settings(**changes), self.harness.session, self.harness)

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
        next_action, upi_rejection = await get_next_action(self.connector, attempt, order)
        if upi_rejection and next_action.kind == "upi":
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


def destination(name: str = "Asha Rao", number: str = ACCOUNT_NUMBER) -> Destination:
    return Destination(name=name, account_number=number, ifsc="HDFC0000053")


class PayoutDriver(_Driver[PayoutFake, PayoutUpdate]):
    """One payout to one account."""

    connector: PayoutConnector

    def __init__(self, harness: Harness, fake: PayoutFake) -> None:
        self.harness, self.fake = harness, fake
        self.connector = self.connect()
        self.reference, self.account_id = Runtime().new_id("pyt"), Runtime().new_id("ban")
        self.transfer = Transfer(self.reference, PAYOUT_PAISE, ACCOUNT_NUMBER)

    def connect(self, **changes: object) -> PayoutConnector:
        harness = self.harness
        settings = PayoutSettings.model_validate(harness.settings_for(self.fake) | changes)
        return build_payout_connector(harness.provider, settings, harness.session, harness)

    async def register(self, name: str = "Asha Rao", number: str = ACCOUNT_NUMBER) -> str:
        return await self.connector.register(self.account_id, destination(name, number))

    async def verify(self, name: str = "Asha Rao") -> PennyDropUpdate:
        payee_id = await self.register(name) if self.connector.penny_drop_needs_payee else ""
        update = await self.connector.send_penny_drop(destination(name), payee_id)
        if update.state is PennyDropState.PENDING and update.id is not None:
            await self.fake.run_due()
            return await self.connector.check_penny_drop(update.id)
        return update

    async def body(self, amount_paise: int = PAYOUT_PAISE, rail: Rail = Rail.IMPS) -> str:
        payee_id, narration = await self.register(), f"Mandi & Co. payout #{self.reference} ₹"
        return self.connector.payout_body(self.reference, payee_id, amount_paise, rail, narration)

    async def send(self, amount_paise: int = PAYOUT_PAISE, rail: Rail = Rail.IMPS) -> PayoutUpdate:
        return await self.connector.send_payout(self.reference, await self.body(amount_paise, rail))

    async def check(self, payout_id: str | None = None) -> PayoutUpdate | None:
        return await self.connector.check_payout(self.reference, payout_id)


class _Fixtures(Generic[F]):
    pytestmark = pytest.mark.asyncio
    name: ClassVar[str]  # of the entry point

    def open_fake(self, clock: Clock, webhook_url: str) -> AbstractAsyncContextManager[F]:
        """A new, empty fake, which takes the time from `clock` and posts webhooks to `webhook_url`."""
        raise NotImplementedError


class GatewayFixtures(_Fixtures[S]):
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


class PayoutFixtures(_Fixtures[PayoutFake]):
    @pytest_asyncio.fixture
    async def driver(self) -> AsyncIterator[PayoutDriver]:
        async with (
            open_harness(self.name, f"/{self.name}/payouts") as harness,
            self.open_fake(harness, harness.webhook_url) as fake,
        ):
            yield PayoutDriver(harness, fake)
