"""The `/control` routes for payments, refunds, disputes, faults, quirks and the clock."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from ekbaar.sandbox.control_routes import ClockIsNotOurs, ControlRoutes
from ekbaar.sandbox.faults import Fault, RefundMode
from ekbaar.sandbox.interfaces import PaymentAction
from ekbaar.sandbox.scripted_payments import DashboardRefund, MoveDispute, Pay, SettleRefund, ShortText
from ekbaar.sandbox.wire import decode

# Enough to pass the end of any financial year.
_MAX_ADVANCE_SECONDS = 400 * 24 * 60 * 60


class _Replay(Struct, forbid_unknown_fields=True):
    reference: ShortText
    times: Annotated[int, Meta(gt=0, le=1000)] = 1
    new_event_ids: bool = False


class _Advance(Struct, forbid_unknown_fields=True):
    advance_seconds: Annotated[float, Meta(ge=0, le=_MAX_ADVANCE_SECONDS)]


class _ForProvider(Struct):
    provider: str


class Controls(ControlRoutes):
    def routes(self) -> list[web.RouteDef]:
        return [
            self.post("pay", Pay, self._pay),
            self.post("refunds", DashboardRefund, self._apply),
            self.post("refunds/mode", RefundMode, self._set_refund_mode),
            self.post("refunds/settle", SettleRefund, self._apply),
            self.post("disputes", MoveDispute, self._apply),
            self.post("webhooks/replay", _Replay, self._replay),
            self.post("faults", Fault, self._add_fault),
            self.json_route("DELETE", "faults", self._clear_faults),
            self.json_route("POST", "faults/release", self._release_replies),
            self.json_route("POST", "quirks", self._change_quirks),
            self.post("clock", _Advance, self._advance),
            self.json_route("GET", "books", self._books),
            self.json_route("GET", "calls", self._calls),
        ]

    async def _pay(self, action: Pay) -> object:
        action.effect()  # Validates the action before its reference is looked up.
        return await self._apply(action)

    async def _apply(self, action: PaymentAction) -> object:
        provider = self.provider_of(action.reference)
        return await self.deliver_webhooks(action, provider, self.fakes[provider].apply(action))

    async def _replay(self, replay: _Replay) -> object:
        if not self.shared.rails.by_reference[replay.reference]:
            self.provider_of(replay.reference)
        webhooks = self.shared.webhooks
        statuses = await webhooks.replay(replay.reference, replay.times, new_event_ids=replay.new_event_ids)
        return {"statuses": statuses}

    async def _set_refund_mode(self, mode: RefundMode) -> object:
        self.get_fake(mode.provider)
        self.shared.faults.set_refund_mode(mode)
        return mode

    async def _add_fault(self, fault: Fault) -> object:
        self.get_fake(fault.provider)
        self.shared.faults.add(fault)
        return {"faults": self.shared.faults.in_force()}

    async def _clear_faults(self, body: bytes) -> object:
        self.shared.faults.clear()
        return await self._release_replies(body)

    async def _release_replies(self, body: bytes) -> object:
        return {"released": self.network.release_replies()}

    async def _change_quirks(self, body: bytes) -> object:
        fake = self.get_fake(decode(body, _ForProvider).provider)
        flags = decode(body, dict[str, object])
        del flags["provider"]
        return fake.quirks.change(flags)

    async def _advance(self, asked: _Advance) -> object:
        if self.advance_clock is None:
            raise ClockIsNotOurs
        await self.advance_clock(asked.advance_seconds)
        return {"now": self.shared.runtime.now()}

    async def _books(self, body: bytes) -> object:
        return self.shared.books.read()

    async def _calls(self, body: bytes) -> object:
        return {"items": list(self.network.recent_calls), "total": self.network.total_calls}
