"""The `/control` calls, with which a user plays the buyer, the bank and bad luck."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct, structs

from ekbaar.core.errors import Conflict, Invalid, NotFound, Refusal
from ekbaar.sandbox.cues import Cue, DashboardRefund, MoveDispute, Pay, Played, SettleRefund, Word
from ekbaar.sandbox.faults import Fault, RefundMode
from ekbaar.sandbox.network import Network, response
from ekbaar.sandbox.twin import Stage, Twin
from ekbaar.sandbox.wire import BadField, decode, json_reply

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
            self._route("POST", "pay", self._pay),
            self._route("POST", "refunds", self._refund),
            self._route("POST", "refunds/mode", self._set_refund_mode),
            self._route("POST", "refunds/settle", self._settle_refund),
            self._route("POST", "disputes", self._move_dispute),
            self._route("POST", "webhooks/replay", self._replay),
            self._route("POST", "faults", self._add_fault),
            self._route("DELETE", "faults", self._clear_faults),
            self._route("POST", "faults/release", self._release_replies),
            self._route("POST", "quirks", self._change_quirks),
            self._route("POST", "clock", self._advance),
            self._route("GET", "books", self._books),
            self._route("GET", "calls", self._calls),
        ]

    def _route(self, method: str, name: str, control: Callable[[bytes], Awaitable[object]]) -> web.RouteDef:
        async def handle(http: web.Request) -> web.Response:
            try:
                document = await control(await http.read())
            except Refusal as refusal:
                status = (
                    400 if isinstance(refusal, Invalid) else 404 if isinstance(refusal, NotFound) else 409
                )
                problem = {"code": refusal.code, "detail": str(refusal), **refusal.facts}
                return response(json_reply(problem, status))
            self._stage.store.commit()
            return response(json_reply(document))

        return web.route(method, f"/control/{name}", handle)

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
        provider = self._provider_of(cue.reference)
        played = act(self._twins[provider])
        deliveries = self._stage.webhooks.commit(withhold=not cue.webhooks)
        # Shielded, so that a caller who hangs up does not take the webhooks with it.
        statuses = await asyncio.gather(*map(asyncio.shield, deliveries))
        return {"provider": provider, **structs.asdict(played), "statuses": statuses}

    async def _replay(self, body: bytes) -> object:
        replay = decode(body, _Replay)
        self._provider_of(replay.reference)
        webhooks = self._stage.webhooks
        statuses = await webhooks.replay(replay.reference, replay.times, new_event_ids=replay.new_event_ids)
        return {"statuses": statuses}

    async def _set_refund_mode(self, body: bytes) -> object:
        mode = decode(body, RefundMode)
        self._twin_named(mode.provider)
        self._stage.faults.set_refund_mode(mode)
        return mode

    async def _add_fault(self, body: bytes) -> object:
        fault = decode(body, Fault)
        self._twin_named(fault.provider)
        self._stage.faults.add(fault)
        return {"faults": self._stage.faults.in_force()}

    async def _clear_faults(self, body: bytes) -> object:
        self._stage.faults.clear()
        return await self._release_replies(body)

    async def _release_replies(self, body: bytes) -> object:
        return {"released": self._network.release_replies()}

    async def _change_quirks(self, body: bytes) -> object:
        twin = self._twin_named(decode(body, _ForProvider).provider)
        switches = decode(body, dict[str, object])
        del switches["provider"]
        return twin.change_quirks(switches)

    async def _advance(self, body: bytes) -> object:
        seconds = decode(body, _Advance).advance_seconds
        if self._advance_clock is None:
            raise ClockIsNotOurs
        await self._advance_clock(seconds)
        return {"now": self._stage.sources.now()}

    async def _books(self, body: bytes) -> object:
        return self._stage.books.read()

    async def _calls(self, body: bytes) -> object:
        return {"items": list(self._network.recent_calls), "total": self._network.total_calls}

    def _provider_of(self, reference: str) -> str:
        for provider, twin in self._twins.items():
            if twin.knows(reference):
                return provider
        raise NotFound("order with the reference", reference)

    def _twin_named(self, provider: str) -> Twin:
        if provider not in self._twins:
            raise BadField("provider", f"must be one of {', '.join(self._twins)}")
        return self._twins[provider]
