"""What the `/control` routes share: JSON handling, error replies, and finding the right fake."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from aiohttp import web
from msgspec import structs

from ekbaar.core.errors import ApiError, Conflict, Invalid, NotFound
from ekbaar.sandbox.interfaces import FakeGateway
from ekbaar.sandbox.network import Network, response
from ekbaar.sandbox.scripted_payments import ActionResult, ScriptedAction
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.wire import BadField, decode, json_reply

T = TypeVar("T")
AdvanceClock = Callable[[float], Awaitable[None]]
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class ClockIsNotOurs(Conflict):
    code = "clock_is_not_ours"
    message = "This sandbox runs by itself and cannot move time. Use the one in `ekbaar dev`."


@dataclass
class ControlRoutes:
    shared: SharedState
    fakes: Mapping[str, FakeGateway]
    network: Network
    advance_clock: AdvanceClock | None

    def route(self, method: str, name: str, handler: _Handler) -> web.RouteDef:
        async def handle(http: web.Request) -> web.StreamResponse:
            await http.read()  # first, so that no time passes between settling and acting
            self.shared.settle_due()
            self.shared.store.commit()
            try:
                return await handler(http)
            except ApiError as error:
                status = 400 if isinstance(error, Invalid) else 404 if isinstance(error, NotFound) else 409
                return response(json_reply({"code": error.code, "detail": str(error), **error.facts}, status))

        return web.route(method, f"/control/{name}", handle)

    def json_route(self, method: str, name: str, act: Callable[[bytes], Awaitable[object]]) -> web.RouteDef:
        async def handle(http: web.Request) -> web.Response:
            document = await act(await http.read())
            self.shared.store.commit()
            return response(json_reply(document))

        return self.route(method, name, handle)

    def post(self, name: str, shape: type[T], act: Callable[[T], Awaitable[object]]) -> web.RouteDef:
        return self.json_route("POST", name, lambda body: act(decode(body, shape)))

    async def deliver_webhooks(self, action: ScriptedAction, provider: str, result: ActionResult) -> object:
        """Send the webhooks that the action emitted, and wait for the first attempt at each."""
        deliveries = self.shared.webhooks.commit(withhold=not action.webhooks)
        # Shielded, so that a client's disconnect does not cancel the deliveries.
        statuses = await asyncio.gather(*map(asyncio.shield, deliveries))
        return {"provider": provider, **structs.asdict(result), "statuses": statuses}

    def get_fake(self, provider: str) -> FakeGateway:
        if provider not in self.fakes:
            raise BadField("provider", f"must be one of {', '.join(self.fakes)}")
        return self.fakes[provider]

    def provider_of(self, reference: str) -> str:
        for provider, fake in self.fakes.items():
            if fake.has_order(reference):
                return provider
        raise NotFound("order with the reference", reference)
