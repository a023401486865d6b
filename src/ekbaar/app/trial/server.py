"""The trial's own small web server: it hands the person over to each aggregator's page, and takes webhooks."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from secrets import token_urlsafe

import jinja2
import segno
from aiohttp import web
from markupsafe import Markup

from ekbaar.app.api.server import listen
from ekbaar.app.pay_page.rendering import PRIVATE_HEADERS, content_security_policy
from ekbaar.providers.interface.gateway import GatewayNextAction
from ekbaar.providers.toolkit.upi_apps import app_links

_HOST = "127.0.0.1"
_MAX_WEBHOOKS = 2000  # A trial causes about fifty, and anybody can post to a tunnel.

_PAGE = jinja2.Environment(
    loader=jinja2.PackageLoader("ekbaar.app.trial"), autoescape=True, undefined=jinja2.StrictUndefined
).get_template("page.html")

Webhook = tuple[dict[str, str], bytes]


@dataclass
class Site:
    url: str
    is_public: bool  # so that webhooks must come
    webhooks: dict[str, list[Webhook]] = field(default_factory=lambda: defaultdict(list))  # by channel
    _pages: dict[str, tuple[GatewayNextAction, str]] = field(default_factory=dict)

    @property
    def return_url(self) -> str:
        return f"{self.url}/trial/return"

    def show(self, handover: GatewayNextAction, script: str) -> str:
        """The address of a page that does with it what the pay page would, under the same policy."""
        token = token_urlsafe(9)
        self._pages[token] = handover, script
        return f"{self.url}/trial/pay/{token}"

    async def _hand_over(self, request: web.Request) -> web.Response:
        if request.match_info["token"] not in self._pages:
            raise web.HTTPNotFound
        handover, script = self._pages[request.match_info["token"]]
        if handover.kind != "upi":
            return _page(handover, script=script)
        code = segno.make_qr(handover.uri, error="m").svg_inline(scale=5, light="#fff")
        return _page(handover, qr_code=Markup(code), app_links=app_links(handover))

    async def _welcome_back(self, request: web.Request) -> web.Response:
        return _page(None)

    async def _receive(self, request: web.Request) -> web.Response:
        if sum(map(len, self.webhooks.values())) >= _MAX_WEBHOOKS:
            raise web.HTTPTooManyRequests
        headers, body = {name.lower(): value for name, value in request.headers.items()}, await request.read()
        self.webhooks[request.match_info["channel"]].append((headers, body))
        return web.json_response({"received": True})


def _page(handover: GatewayNextAction | None, **facts: object) -> web.Response:
    nonce = token_urlsafe(16)
    policy = content_security_policy(nonce, handover if handover and handover.kind != "upi" else None)
    return web.Response(
        text=_PAGE.render(handover=handover, nonce=nonce, **facts),
        content_type="text/html",
        headers={**PRIVATE_HEADERS, "Content-Security-Policy": policy, "Referrer-Policy": "strict-origin"},
    )


@asynccontextmanager
async def run_server(port: int, public_url: str | None) -> AsyncIterator[Site]:
    """`public_url` is of a tunnel or a proxy that leads to the port."""
    with listen(_HOST, port) as listener:
        site = Site(public_url or f"http://{_HOST}:{listener.getsockname()[1]}", public_url is not None)
        app = web.Application()
        app.router.add_get("/trial/pay/{token}", site._hand_over)
        app.router.add_route("*", "/trial/return", site._welcome_back)
        app.router.add_post("/v1/webhooks/{channel:.+}", site._receive)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield site
        finally:
            await runner.cleanup()
