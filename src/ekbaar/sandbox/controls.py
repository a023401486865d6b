"""The `/control` calls, with which a user plays the buyer, the bank and bad luck."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from ekbaar.core.errors import Conflict
from ekbaar.sandbox.control_routes import control, provider_of, tell, twin_named
from ekbaar.sandbox.faults import Fault, RefundMode
from ekbaar.sandbox.interfaces import Stage, Twin
from ekbaar.sandbox.network import Network
from ekbaar.sandbox.scripted_payments import (
    Cue,
    DashboardRefund,
    MoveDispute,
    Pay,
    Played,
    SettleRefund,
    Word,
)
from ekbaar.sandbox.wire import decode

AdvanceClock = Callable[[float], Awaitable[None]]

# Past the turn of any financial year.
_MAX_ADVANCE_SECONDS = 400 * 24 * 60 * 60


class ClockIsNotOurs(Conflict):
    code = "clock_is_not_ours"

    def __init__(self) -> None:
        super().__init__("This sandbox runs by itself and cannot move time. Use the one in `ekbaar dev`.")


class _Replay(Struct, forbid_unknown_fields=True):
    reference: Word
    times: Annotated[int, Meta(gt=0, le=1000)] = 1
    new_event_ids: bool = False


class _Advance(Struct, forbid_unknown_fields=True):
    advance_seconds: Annotated[float, Meta(ge=0, le=_MAX_ADVANCE_SECONDS)]


class _ForProvider(Struct):
    provider: str


class Controls:
    def __init__(
        self, stage: Stage, twins: Mapping[str, Twin], network: Network, advance_clock: AdvanceClock | None
    ) -> None:
        self._stage = stage
        self._twins = twins
        self._network = network
        self._advance_clock = advance_clock

    def routes(self) -> list[web.RouteDef]:
        return [
            control(self._stage, "POST", "pay", self._pay),
            control(self._stage, "POST", "refunds", self._refund),
            control(self._stage, "POST", "refunds/mode", self._set_refund_mode),
            control(self._stage, "POST", "refunds/settle", self._settle_refund),
            control(self._stage, "POST", "disputes", self._move_dispute),
            control(self._stage, "POST", "webhooks/replay", self._replay),
            control(self._stage, "POST", "faults", self._add_fault),
            control(self._stage, "DELETE", "faults", self._clear_faults),
            control(self._stage, "POST", "faults/release", self._release_replies),
            control(self._stage, "POST", "quirks", self._change_quirks),
            control(self._stage, "POST", "clock", self._advance),
            control(self._stage, "GET", "books", self._books),
            control(self._stage, "GET", "calls", self._calls),
        ]

    async def _pay(self, body: bytes) -> object:
        cue = decode(body, Pay)
        cue.effect()  # a cue that is wrong in itself is refused before its reference is looked up
        return await self._play(cue, lambda twin: twin.pay(cue))

    async def _refund(self, body: bytes) -> object:
        cue = decode(body, DashboardRefund)
        return await self._play(cue, lambda twin: twin.refund(cue))

    async def _settle_refund(self, body: bytes) -> object:
        cue = decode(body, SettleRefund)
        return await self._play(cue, lambda twin: twin.settle_refund(cue))

    async def _move_dispute(self, body: bytes) -> object:
        cue = decode(body, MoveDispute)
        return await self._play(cue, lambda twin: twin.move_dispute(cue))

    async def _play(self, cue: Cue, act: Callable[[Twin], Played]) -> object:
        provider = provider_of(self._twins, cue.reference)
        return await tell(self._stage, cue, provider, act(self._twins[provider]))

    async def _replay(self, body: bytes) -> object:
        replay = decode(body, _Replay)
        if not self._stage.rails.by_reference[replay.reference]:
            provider_of(self._twins, replay.reference)
        webhooks = self._stage.webhooks
        statuses = await webhooks.replay(replay.reference, replay.times, new_event_ids=replay.new_event_ids)
        return {"statuses": statuses}

    async def _set_refund_mode(self, body: bytes) -> object:
        mode = decode(body, RefundMode)
        twin_named(self._twins, mode.provider)
        self._stage.faults.set_refund_mode(mode)
        return mode

    async def _add_fault(self, body: bytes) -> object:
        fault = decode(body, Fault)
        twin_named(self._twins, fault.provider)
        self._stage.faults.add(fault)
        return {"faults": self._stage.faults.in_force()}

    async def _clear_faults(self, body: bytes) -> object:
        self._stage.faults.clear()
        return await self._release_replies(body)

    async def _release_replies(self, body: bytes) -> object:
        return {"released": self._network.release_replies()}

    async def _change_quirks(self, body: bytes) -> object:
        twin = twin_named(self._twins, decode(body, _ForProvider).provider)
        switches = decode(body, dict[str, object])
        del switches["provider"]
        return twin.change_quirks(switches)

    async def _advance(self, body: bytes) -> object:
        seconds = decode(body, _Advance).advance_seconds
        if self._advance_clock is None:
            raise ClockIsNotOurs
        await self._advance_clock(seconds)
        return {"now": self._stage.runtime.now()}

    async def _books(self, body: bytes) -> object:
        return self._stage.books.read()

    async def _calls(self, body: bytes) -> object:
        return {"items": list(self._network.recent_calls), "total": self._network.total_calls}
