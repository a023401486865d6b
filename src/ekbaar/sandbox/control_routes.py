"""What all the `/control` calls have in common."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web
from msgspec import structs

from ekbaar.core.errors import ApiError, Invalid, NotFound
from ekbaar.sandbox.interfaces import Stage, Twin
from ekbaar.sandbox.network import response
from ekbaar.sandbox.scripted_payments import Cue, Played
from ekbaar.sandbox.wire import BadField, json_reply


def control(stage: Stage, method: str, name: str, act: Callable[[bytes], Awaitable[object]]) -> web.RouteDef:
    """A call that takes JSON and gives JSON."""

    async def answer(http: web.Request) -> web.Response:
        document = await act(await http.read())
        stage.store.commit()
        return response(json_reply(document))

    return route(stage, method, name, answer)


def route(
    stage: Stage, method: str, name: str, answer: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.RouteDef:
    async def handle(http: web.Request) -> web.StreamResponse:
        await http.read()  # first, so that no time passes between catching up and acting
        stage.clearing.catch_up()
        stage.store.commit()
        try:
            return await answer(http)
        except ApiError as refusal:
            status = 400 if isinstance(refusal, Invalid) else 404 if isinstance(refusal, NotFound) else 409
            return response(
                json_reply({"code": refusal.code, "detail": str(refusal), **refusal.facts}, status)
            )

    return web.route(method, f"/control/{name}", handle)


async def tell(stage: Stage, cue: Cue, provider: str, played: Played) -> object:
    """Send the webhooks of what was just played, and wait for their first delivery."""
    deliveries = stage.webhooks.commit(withhold=not cue.webhooks)
    # Shielded, so that a caller who hangs up does not take the webhooks with it.
    statuses = await asyncio.gather(*map(asyncio.shield, deliveries))
    return {"provider": provider, **structs.asdict(played), "statuses": statuses}


def twin_named(twins: Mapping[str, Twin], provider: str) -> Twin:
    if provider not in twins:
        raise BadField("provider", f"must be one of {', '.join(twins)}")
    return twins[provider]


def provider_of(twins: Mapping[str, Twin], reference: str) -> str:
    for provider, twin in twins.items():
        if twin.knows(reference):
            return provider
    raise NotFound("order with the reference", reference)
