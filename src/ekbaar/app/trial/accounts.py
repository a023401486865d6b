"""The provider accounts under trial, with the state that earlier checks leave for later ones."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from math import inf
from typing import Generic, TypeVar

from msgspec.structs import replace

from ekbaar.app.trial.calls import CallLog
from ekbaar.app.trial.checks import DoesNotHold, NotTried, Prompter, Step, require
from ekbaar.app.trial.server import TrialServer
from ekbaar.core.methods import Method
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import PayoutSettings
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.interface.gateway import (
    Attempt,
    ChargeState,
    ChargeUpdate,
    DisputeUpdate,
    GatewayConnector,
    GatewayNextAction,
    Order,
    OrderUpdate,
)
from ekbaar.providers.interface.payouts import Destination, PayoutConnector, PayoutUpdate
from ekbaar.providers.interface.plugins import GatewayPlugin
from ekbaar.providers.interface.settlements import SettlementItem, SettlementSource
from ekbaar.providers.next_actions import get_next_action
from ekbaar.providers.redaction import ReceivesWebhooks

T = TypeVar("T")
U = TypeVar("U", OrderUpdate, PayoutUpdate)

AMOUNT_PAISE = 100_00
BUYER_PHONE, BUYER_EMAIL = "9000090000", "trial@example.com"
_ORDER_LIFE = timedelta(hours=1)
# Cashfree's test host allows as few as 20 calls of a kind in a minute.
_POLL_SECONDS = 3


@dataclass
class Account(Generic[U]):
    name: str
    runtime: Runtime
    prompter: Prompter
    server: TrialServer
    calls: CallLog
    wait_seconds: float
    channel: str  # where its webhooks come
    connector: ReceivesWebhooks[U]

    async def answer(self, step: Step) -> bool:
        if (answer := await self.prompter.answer(step)) is None:
            raise NotTried("You skipped it.")
        return answer

    async def confirm(self, step: Step, otherwise: str) -> None:
        """For a step that must be possible if the claim holds."""
        require(await self.answer(step), otherwise)

    async def arrange(self, step: Step, otherwise: str) -> None:
        """For a step that a test mode may not support."""
        if not await self.answer(step):
            raise NotTried(otherwise)

    async def poll(
        self,
        fetch: Callable[[], Awaitable[T]],
        is_ready: Callable[[T], object] = bool,
        max_seconds: float = inf,
    ) -> T:
        """Returns the last result, whether it is ready or the time is up."""
        deadline = time.monotonic() + min(self.wait_seconds, max_seconds)
        while True:
            seen = await fetch()
            if is_ready(seen) or (left_seconds := deadline - time.monotonic()) <= 0:
                return seen
            await asyncio.sleep(min(_POLL_SECONDS, left_seconds))


@dataclass
class Payment:
    attempt: Attempt
    order: Order
    next_action: GatewayNextAction
    upi_rejection: ProviderError | None  # if it fell back to the hosted page
    charge_id: str = ""  # once it is paid


@dataclass(kw_only=True)
class GatewayAccount(Account[OrderUpdate]):
    plugin: GatewayPlugin
    connector: GatewayConnector
    settlements: SettlementSource
    began_at: datetime
    payments: list[Payment] = field(default_factory=list)
    refunds: dict[str, Payment] = field(default_factory=dict)  # by our reference
    disputes: dict[str, DisputeUpdate] = field(default_factory=dict)  # by their payment's purpose
    has_refund_ended: bool = False
    customer_id: str | None = None  # of a buyer who has saved a card
    settled: list[SettlementItem] | None = None
    purposes: dict[str, Payment] = field(default_factory=dict)

    @property
    def usual_method(self) -> Method:
        return Method.CARD if Method.CARD in self.plugin.methods else min(self.plugin.methods)

    def attempt(self, method: Method | None = None, customer_id: str | None = None) -> Attempt:
        method = method or self.usual_method
        if method not in self.plugin.methods:
            raise NotTried(f"Its connector does not take {method}.")
        now = self.runtime.now()
        return Attempt(
            reference=self.runtime.new_id("pmt"),
            shop_order_id="ekbaar-trial",
            method=method,
            amount_paise=AMOUNT_PAISE,
            customer_id=customer_id,
            buyer_phone=BUYER_PHONE,
            buyer_email=BUYER_EMAIL,
            shop_name="Ekbaar trial",
            return_url=self.server.return_url,
            started_at=now,
            expires_at=now + _ORDER_LIFE,
        )

    async def start(
        self, method: Method | None = None, customer_id: str | None = None, *, hosts_upi: bool = False
    ) -> Payment:
        attempt = replace(self.attempt(method, customer_id), hosts_upi=hosts_upi)
        order = await self.connector.create_order(attempt)
        return Payment(attempt, order, *await get_next_action(self.connector, attempt, order))

    def page_step(self, name: str, payment: Payment, prompt: str) -> Step:
        url = self.server.show(payment.next_action, self.connector.launch_script)
        return Step(name, f"Open {url}\n{prompt}", payment.attempt.reference)

    async def check(self, payment: Payment, *, in_full: bool = False) -> OrderUpdate:
        reference, order_id = payment.attempt.reference, payment.order.id
        return require_known_statuses(await self.connector.check_order(reference, order_id, in_full=in_full))

    async def pay(self, payment: Payment, how: str = "", step_name: str = "pay") -> Payment:
        how = how or f"by {'UPI' if payment.attempt.method.is_upi else payment.attempt.method}"
        prompt = (
            f"Pay {format_paise(AMOUNT_PAISE)} {how}, with {self.name}'s test details. Did it go through?"
        )
        await self.confirm(self.page_step(step_name, payment, prompt), "You could not pay.")
        update = await self.poll(lambda: self.check(payment), charges)
        states = ", ".join(charge.state for charge in update.charges) or "no payment"
        require(charges(update), f"After {self.wait_seconds:g} s, the order shows {states}.")
        charge = charges(update)[0]
        require(charge.amount_paise == AMOUNT_PAISE, f"It took {format_paise(charge.amount_paise)}.")
        payment.charge_id = charge.id
        self.payments.append(payment)
        return payment

    async def payment_for(self, purpose: str) -> Payment:
        """One that no other check has used, so that checks cannot interfere. The user pays if none is left."""
        if purpose not in self.purposes:
            spare = [each for each in self.payments if each not in self.purposes.values()]
            spare.sort(key=lambda each: each.attempt.method is not self.usual_method)
            try:
                self.purposes[purpose] = spare[0] if spare else await self.pay(await self.start())
            except (NotTried, DoesNotHold) as why:
                raise NotTried(f"It needs a payment. {why}") from None
        return self.purposes[purpose]


@dataclass(kw_only=True)
class PayoutAccount(Account[PayoutUpdate]):
    settings: PayoutSettings
    connector: PayoutConnector
    private: list[str]  # values to scrub from the report; each account number that the user types is added
    destination: Destination | None = None
    has_asked_for_destination: bool = False
    request: tuple[str, str] | None = None  # the first payout's reference and body
    payout: PayoutUpdate | None = None


def charges(update: OrderUpdate, state: ChargeState = ChargeState.CAPTURED) -> list[ChargeUpdate]:
    return [charge for charge in update.charges if charge.state is state]


def require_known_statuses(update: U) -> U:
    require(not update.unknown_statuses, f"Ekbaar would open a case: {'; '.join(update.unknown_statuses)}.")
    return update
