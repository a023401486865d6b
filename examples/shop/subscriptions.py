"""Receiving Ekbaar's events."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from .client import Ekbaar, Json


@dataclass
class Subscription:
    id: str
    secret: str
    handle: Callable[[Json], Awaitable[None]]

    async def receive(self, request: web.Request) -> web.Response:
        try:
            event = Webhook(self.secret).verify(await request.read(), dict(request.headers))
        except (WebhookVerificationError, ValueError):
            raise web.HTTPBadRequest(text="The signature is not Ekbaar's.") from None
        await self.handle(event)
        return web.Response(status=204)


async def subscribe(
    ekbaar: Ekbaar, name: str, url: str, types: Sequence[str], handle: Callable[[Json], Awaitable[None]]
) -> Subscription:
    """A real shop does this once, and keeps the secret. This one replaces what a killed run left behind."""
    for old in (await ekbaar.call("GET", "/subscribers?limit=1000"))["items"]:
        if old["url"] == url:
            await ekbaar.call("DELETE", f"/subscribers/{old['id']}")
    added = await ekbaar.call("POST", "/subscribers", {"name": name, "url": url, "types": types})
    return Subscription(added["id"], added["secret"], handle)
