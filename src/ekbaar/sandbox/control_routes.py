"""What the `/control` routes share: JSON handling, error replies, and finding the right fake."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web
from msgspec import structs

from ekbaar.core.errors import ApiError, Invalid, NotFound
from ekbaar.sandbox.interfaces import FakeGateway, SharedState
from ekbaar.sandbox.network import response
from ekbaar.sandbox.scripted_payments import ActionResult, ScriptedAction
from ekbaar.sandbox.wire import BadField, json_reply


def control(
    shared: SharedState, method: str, name: str, act: Callable[[bytes], Awaitable[object]]
) -> web.RouteDef:
    """A route that takes and returns JSON."""

    async def answer(http: web.Request) -> web.Response:
        document = await act(await http.read())
        shared.store.commit()
        return response(json_reply(document))

    return route(shared, method, name, answer)


def route(
    shared: SharedState,
    method: str,
    name: str,
    answer: Callable[[web.Request], Awaitable[web.StreamResponse]],
) -> web.RouteDef:
    async def handle(http: web.Request) -> web.StreamResponse:
        await http.read()  # first, so that no time passes between catching up and acting
        shared.clearing.catch_up()
        shared.store.commit()
        try:
            return await answer(http)
        except ApiError as error:
            status = 400 if isinstance(error, Invalid) else 404 if isinstance(error, NotFound) else 409
            return response(json_reply({"code": error.code, "detail": str(error), **error.facts}, status))

    return web.route(method, f"/control/{name}", handle)


async def deliver_webhooks(
    shared: SharedState, action: ScriptedAction, provider: str, result: ActionResult
) -> object:
    """Send the webhooks that the action emitted, and wait for the first attempt at each."""
    deliveries = shared.webhooks.commit(withhold=not action.webhooks)
    # Shielded, so that a client's disconnect does not cancel the deliveries.
    statuses = await asyncio.gather(*map(asyncio.shield, deliveries))
    return {"provider": provider, **structs.asdict(result), "statuses": statuses}


def get_fake(fakes: Mapping[str, FakeGateway], provider: str) -> FakeGateway:
    if provider not in fakes:
        raise BadField("provider", f"must be one of {', '.join(fakes)}")
    return fakes[provider]


def provider_of(fakes: Mapping[str, FakeGateway], reference: str) -> str:
    for provider, fake in fakes.items():
        if fake.has_order(reference):
            return provider
    raise NotFound("order with the reference", reference)
