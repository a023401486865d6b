"""The trial's web server, which sends the user to each aggregator's page and receives webhooks."""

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
class TrialServer:
    url: str
    is_public: bool  # so that webhooks must come
    webhooks: dict[str, list[Webhook]] = field(default_factory=lambda: defaultdict(list))  # by channel
    _pages: dict[str, tuple[GatewayNextAction, str]] = field(default_factory=dict)

    @property
    def return_url(self) -> str:
        return f"{self.url}/trial/return"

    def show(self, next_action: GatewayNextAction, script: str) -> str:
        """The URL of a page that acts on it as the pay page would, under the same content security policy."""
        token = token_urlsafe(9)
        self._pages[token] = next_action, script
        return f"{self.url}/trial/pay/{token}"

    async def _pay_page(self, request: web.Request) -> web.Response:
        if request.match_info["token"] not in self._pages:
            raise web.HTTPNotFound
        next_action, script = self._pages[request.match_info["token"]]
        if next_action.kind != "upi":
            return _page(next_action, script=script)
        code = segno.make_qr(next_action.uri, error="m").svg_inline(scale=5, light="#fff")
        return _page(next_action, qr_code=Markup(code), app_links=app_links(next_action))

    async def _return_page(self, request: web.Request) -> web.Response:
        return _page(None)

    async def _receive(self, request: web.Request) -> web.Response:
        if sum(map(len, self.webhooks.values())) >= _MAX_WEBHOOKS:
            raise web.HTTPTooManyRequests
        headers, body = {name.lower(): value for name, value in request.headers.items()}, await request.read()
        self.webhooks[request.match_info["channel"]].append((headers, body))
        return web.json_response({"received": True})


def _page(next_action: GatewayNextAction | None, **context: object) -> web.Response:
    nonce = token_urlsafe(16)
    is_hosted = next_action and next_action.kind != "upi"
    policy = content_security_policy(nonce, next_action if is_hosted else None)
    return web.Response(
        text=_PAGE.render(next_action=next_action, nonce=nonce, **context),
        content_type="text/html",
        headers={**PRIVATE_HEADERS, "Content-Security-Policy": policy, "Referrer-Policy": "strict-origin"},
    )


@asynccontextmanager
async def run_server(port: int, public_url: str | None) -> AsyncIterator[TrialServer]:
    """`public_url` is of a tunnel or a proxy that leads to the port."""
    with listen(_HOST, port) as listener:
        url = public_url or f"http://{_HOST}:{listener.getsockname()[1]}"
        server = TrialServer(url, is_public=public_url is not None)
        app = web.Application()
        app.router.add_get("/trial/pay/{token}", server._pay_page)
        app.router.add_route("*", "/trial/return", server._return_page)
        app.router.add_post("/v1/webhooks/{channel:.+}", server._receive)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield server
        finally:
            await runner.cleanup()
