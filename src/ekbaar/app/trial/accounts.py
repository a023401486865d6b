"""The provider accounts under trial, with the state that earlier checks leave for later ones."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from ekbaar.app.trial.calls import CallLog
from ekbaar.app.trial.checks import DoesNotHold, NotTried, require
from ekbaar.app.trial.prompts import Prompter, Step, confirm
from ekbaar.app.trial.server import TrialServer
from ekbaar.core.methods import Method
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import PayoutSettings
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.interface.gateway import (
    Attempt,
    ChargeState,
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

T = TypeVar("T")

AMOUNT_PAISE = 100_00
BUYER_PHONE, BUYER_EMAIL = "9000090000", "trial@example.com"
_ORDER_LIFE = timedelta(hours=1)
# Cashfree's test host allows as few as 20 calls of a kind in a minute.
_POLL_SECONDS = 3


@dataclass(kw_only=True)
class Account:
    name: str
    channel: str  # where its webhooks come
    runtime: Runtime
    prompter: Prompter
    server: TrialServer
    calls: CallLog
    wait_seconds: float

    async def poll(
        self,
        fetch: Callable[[], Awaitable[T]],
        is_ready: Callable[[T], object],
        max_seconds: float = math.inf,
    ) -> T:
        """Returns the last result, whether it is ready or the time is up."""
        deadline = time.monotonic() + min(self.wait_seconds, max_seconds)
        while True:
            seen = await fetch()
            if is_ready(seen) or (left_seconds := deadline - time.monotonic()) <= 0:
                return seen
            await asyncio.sleep(min(_POLL_SECONDS, left_seconds))


@dataclass(frozen=True, slots=True)
class StartedAttempt:
    attempt: Attempt
    order: Order
    next_action: GatewayNextAction
    upi_rejection: ProviderError | None  # if it fell back to the hosted page


@dataclass(frozen=True, slots=True)
class Payment:
    started: StartedAttempt
    charge_id: str

    @property
    def reference(self) -> str:
        return self.started.attempt.reference

    @property
    def order_id(self) -> str:
        return self.started.order.id


@dataclass(kw_only=True)
class GatewayAccount(Account):
    plugin: GatewayPlugin
    connector: GatewayConnector
    settlements: SettlementSource
    began_at: datetime
    payments: list[Payment] = field(default_factory=list)
    refunds: dict[str, Payment] = field(default_factory=dict)  # by our reference
    disputes: dict[str, DisputeUpdate] = field(default_factory=dict)  # by their payment's purpose
    has_refund_ended: bool = False
    customer_id: str | None = None  # of a buyer who has saved a card
    settlement_items: list[SettlementItem] | None = None
    _purposes: dict[str, Payment] = field(default_factory=dict)

    @property
    def usual_method(self) -> Method:
        return Method.CARD if Method.CARD in self.plugin.methods else min(self.plugin.methods)

    def attempt(self, method: Method, customer_id: str | None = None) -> Attempt:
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

    async def start(self, attempt: Attempt) -> StartedAttempt:
        order = await self.connector.create_order(attempt)
        return StartedAttempt(attempt, order, *await get_next_action(self.connector, attempt, order))

    def step_on_page(self, name: str, started: StartedAttempt, prompt: str) -> Step:
        url = self.server.show(started.next_action, self.connector.launch_script)
        return Step(name, f"Open {url}\n{prompt}", started.attempt.reference)

    async def check(self, started: StartedAttempt, *, in_full: bool = False) -> OrderUpdate:
        update = await self.connector.check_order(
            started.attempt.reference, started.order.id, in_full=in_full
        )
        require_known_statuses(update.unknown_statuses)
        return update

    async def pay(self, started: StartedAttempt, how: str = "", step_name: str = "pay") -> Payment:
        how = how or f"by {'UPI' if started.attempt.method.is_upi else started.attempt.method}"
        prompt = (
            f"Pay {format_paise(AMOUNT_PAISE)} {how}, with {self.name}'s test details. Did it go through?"
        )
        await confirm(self.prompter, self.step_on_page(step_name, started, prompt), "You could not pay.")
        update = await self.poll(lambda: self.check(started), captured_ids)
        states = ", ".join(charge.state for charge in update.charges) or "no payment"
        require(captured_ids(update), f"After {self.wait_seconds:g} s, the order shows {states}.")
        charge = next(each for each in update.charges if each.state is ChargeState.CAPTURED)
        require(charge.amount_paise == AMOUNT_PAISE, f"It took {format_paise(charge.amount_paise)}.")
        self.payments.append(Payment(started, charge.id))
        return self.payments[-1]

    async def payment_for(self, purpose: str) -> Payment:
        """One that no other check has used, so that checks cannot interfere. The user pays if none is left."""
        if purpose not in self._purposes:
            spare = [each for each in self.payments if each not in self._purposes.values()]
            spare.sort(key=lambda each: each.started.attempt.method is not self.usual_method)
            try:
                payment = (
                    spare[0] if spare else await self.pay(await self.start(self.attempt(self.usual_method)))
                )
            except (NotTried, DoesNotHold) as why:
                raise NotTried(f"It needs a payment. {why}") from None
            self._purposes[purpose] = payment
        return self._purposes[purpose]

    def used_for(self, purpose: str) -> Payment | None:
        return self._purposes.get(purpose)


@dataclass(kw_only=True)
class PayoutAccount(Account):
    settings: PayoutSettings
    connector: PayoutConnector
    private: list[str]  # values to scrub from the report; each account number that the user types is added
    destination: Destination | None = None
    has_asked_for_destination: bool = False
    request: tuple[str, str] | None = None  # the first payout's reference and body
    payout: PayoutUpdate | None = None


def captured_ids(update: OrderUpdate) -> list[str]:
    return [charge.id for charge in update.charges if charge.state is ChargeState.CAPTURED]


def require_known_statuses(unknown_statuses: tuple[str, ...]) -> None:
    require(not unknown_statuses, f"Ekbaar would open a case: {'; '.join(unknown_statuses)}.")
