"""Stocks the shop, subscribes to events and serves, on loopback."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from .client import Ekbaar
from .orders import Product, Shop
from .sms import SandboxSms
from .storefront import storefront
from .subscriptions import subscribe

_SELLER = {
    "name": "Kutch Looms Pvt Ltd",
    "commission_bps": 1000,
    "pan": "ZZZCZ9999Z",
    "gstin": "29ZZZCZ9999Z1ZF",
}


@asynccontextmanager
async def running_shop(ekbaar: Ekbaar, sandbox_url: str, port: int) -> AsyncIterator[tuple[str, Shop]]:
    await ekbaar.call("PUT", "/sellers/kutch-looms", _SELLER)
    products = {
        "stole": Product("Cotton stole", "kutch-looms", 840_00, taxable_paise=800_00, in_stock=5),
        "shawl": Product("Handwoven shawl", "kutch-looms", 2_100_00, taxable_paise=2_000_00, in_stock=1),
    }
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        shop = Shop(ekbaar, products, return_url=url)
        subscription = await subscribe(ekbaar, "example shop", f"{url}/events", shop.EVENT_TYPES, shop.handle)

        app = web.Application()
        app.add_routes(storefront(shop, SandboxSms(ekbaar.session, sandbox_url)))
        app.add_routes([web.post("/events", subscription.receive)])
        runner = web.AppRunner(app)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        try:
            yield url, shop
        finally:
            await runner.cleanup()
            await ekbaar.call("DELETE", f"/subscribers/{subscription.id}")
