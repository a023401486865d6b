"""The `/control` routes for payments, refunds, disputes, faults, quirks and the clock."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from ekbaar.core.errors import Conflict
from ekbaar.sandbox.control_routes import control, deliver_webhooks, get_fake, provider_of
from ekbaar.sandbox.faults import Fault, RefundMode
from ekbaar.sandbox.interfaces import FakeGateway, SharedState
from ekbaar.sandbox.network import Network
from ekbaar.sandbox.scripted_payments import (
    ActionResult,
    DashboardRefund,
    MoveDispute,
    Pay,
    ScriptedAction,
    SettleRefund,
    ShortText,
)
from ekbaar.sandbox.wire import decode

AdvanceClock = Callable[[float], Awaitable[None]]

# Enough to pass the end of any financial year.
_MAX_ADVANCE_SECONDS = 400 * 24 * 60 * 60


class ClockIsNotOurs(Conflict):
    code = "clock_is_not_ours"

    def __init__(self) -> None:
        super().__init__("This sandbox runs by itself and cannot move time. Use the one in `ekbaar dev`.")


class _Replay(Struct, forbid_unknown_fields=True):
    reference: ShortText
    times: Annotated[int, Meta(gt=0, le=1000)] = 1
    new_event_ids: bool = False


class _Advance(Struct, forbid_unknown_fields=True):
    advance_seconds: Annotated[float, Meta(ge=0, le=_MAX_ADVANCE_SECONDS)]


class _ForProvider(Struct):
    provider: str


class Controls:
    def __init__(
        self,
        shared: SharedState,
        fakes: Mapping[str, FakeGateway],
        network: Network,
        advance_clock: AdvanceClock | None,
    ) -> None:
        self._shared = shared
        self._fakes = fakes
        self._network = network
        self._advance_clock = advance_clock

    def routes(self) -> list[web.RouteDef]:
        return [
            control(self._shared, "POST", "pay", self._pay),
            control(self._shared, "POST", "refunds", self._refund),
            control(self._shared, "POST", "refunds/mode", self._set_refund_mode),
            control(self._shared, "POST", "refunds/settle", self._settle_refund),
            control(self._shared, "POST", "disputes", self._move_dispute),
            control(self._shared, "POST", "webhooks/replay", self._replay),
            control(self._shared, "POST", "faults", self._add_fault),
            control(self._shared, "DELETE", "faults", self._clear_faults),
            control(self._shared, "POST", "faults/release", self._release_replies),
            control(self._shared, "POST", "quirks", self._change_quirks),
            control(self._shared, "POST", "clock", self._advance),
            control(self._shared, "GET", "books", self._books),
            control(self._shared, "GET", "calls", self._calls),
        ]

    async def _pay(self, body: bytes) -> object:
        action = decode(body, Pay)
        action.effect()  # Validates the action before its reference is looked up.
        return await self._apply(action, lambda fake: fake.pay(action))

    async def _refund(self, body: bytes) -> object:
        action = decode(body, DashboardRefund)
        return await self._apply(action, lambda fake: fake.refund(action))

    async def _settle_refund(self, body: bytes) -> object:
        action = decode(body, SettleRefund)
        return await self._apply(action, lambda fake: fake.settle_refund(action))

    async def _move_dispute(self, body: bytes) -> object:
        action = decode(body, MoveDispute)
        return await self._apply(action, lambda fake: fake.move_dispute(action))

    async def _apply(self, action: ScriptedAction, act: Callable[[FakeGateway], ActionResult]) -> object:
        provider = provider_of(self._fakes, action.reference)
        return await deliver_webhooks(self._shared, action, provider, act(self._fakes[provider]))

    async def _replay(self, body: bytes) -> object:
        replay = decode(body, _Replay)
        if not self._shared.rails.by_reference[replay.reference]:
            provider_of(self._fakes, replay.reference)
        webhooks = self._shared.webhooks
        statuses = await webhooks.replay(replay.reference, replay.times, new_event_ids=replay.new_event_ids)
        return {"statuses": statuses}

    async def _set_refund_mode(self, body: bytes) -> object:
        mode = decode(body, RefundMode)
        get_fake(self._fakes, mode.provider)
        self._shared.faults.set_refund_mode(mode)
        return mode

    async def _add_fault(self, body: bytes) -> object:
        fault = decode(body, Fault)
        get_fake(self._fakes, fault.provider)
        self._shared.faults.add(fault)
        return {"faults": self._shared.faults.in_force()}

    async def _clear_faults(self, body: bytes) -> object:
        self._shared.faults.clear()
        return await self._release_replies(body)

    async def _release_replies(self, body: bytes) -> object:
        return {"released": self._network.release_replies()}

    async def _change_quirks(self, body: bytes) -> object:
        fake = get_fake(self._fakes, decode(body, _ForProvider).provider)
        flags = decode(body, dict[str, object])
        del flags["provider"]
        return fake.change_quirks(flags)

    async def _advance(self, body: bytes) -> object:
        seconds = decode(body, _Advance).advance_seconds
        if self._advance_clock is None:
            raise ClockIsNotOurs
        await self._advance_clock(seconds)
        return {"now": self._shared.runtime.now()}

    async def _books(self, body: bytes) -> object:
        return self._shared.books.read()

    async def _calls(self, body: bytes) -> object:
        return {"items": list(self._network.recent_calls), "total": self._network.total_calls}
