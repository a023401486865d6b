"""The demo's order service: it acknowledges every event, for as long as the demo runs."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from ekbaar.devkit.stack.client import Client
from ekbaar.devkit.stack.folder import HOST


@asynccontextmanager
async def order_service(client: Client) -> AsyncIterator[None]:
    async def acknowledge(_: web.BaseRequest) -> web.Response:
        return web.Response(status=204)

    runner = web.ServerRunner(web.Server(acknowledge, access_log=None))
    async with AsyncExitStack() as parts:
        await runner.setup()
        parts.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, HOST, 0).start()
        body = {
            "name": "demo-shop",
            "url": f"http://{HOST}:{runner.addresses[0][1]}/events",
            "is_order_service": True,
        }
        subscriber = await client.api("POST", "/subscribers", body)
        parts.push_async_callback(client.api, "DELETE", f"/subscribers/{subscriber['id']}")
        yield
