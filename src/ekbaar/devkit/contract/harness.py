"""What lies between a connector and its fake: a clock, a fault-injecting proxy, and a receiver for webhooks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from ekbaar.devkit.contract.fakes import Fake
from ekbaar.providers.toolkit.transport import Endpoint

# The request reaches the fake only with `drop_reply` and `http_502`. `garbled` is a 200 with an irrelevant body.
Fault = Literal["drop_request", "drop_reply", "timeout", "http_429", "http_500", "http_502", "garbled"]
Webhook = tuple[dict[str, str], bytes]

_NOT_FORWARDED = {"host", "connection", "content-length", "content-encoding", "transfer-encoding"}


@dataclass
class Harness:
    """It is also the connector's `Limiter`, which is how it knows what kind of call comes next."""

    provider: str
    session: aiohttp.ClientSession
    webhook_url: str = ""
    webhooks: list[Webhook] = field(default_factory=list)
    skipped: timedelta = timedelta()
    unlimited_calls: list[str] = field(default_factory=list)
    _proxy_url: str = ""
    _target: str = ""
    _planned_faults: dict[Endpoint, Fault] = field(default_factory=dict)
    _standing_fault: Fault | None = None
    _current_fault: Fault | None = None
    _calls_allowed: int = 0

    def now(self) -> datetime:
        return datetime.now(UTC) + self.skipped

    def settings_for(self, fake: Fake) -> dict[str, object]:
        self._target = str(fake.settings["base_url"])
        return {**fake.settings, "base_url": self._proxy_url}

    def fail_next(self, endpoint: Endpoint, fault: Fault) -> None:
        self._planned_faults[endpoint] = fault

    def fail_all(self, fault: Fault) -> None:
        self._standing_fault = fault

    async def acquire(self, endpoint: Endpoint) -> None:
        self._current_fault = self._planned_faults.pop(endpoint, self._standing_fault)
        self._calls_allowed += 1

    async def pause(self, endpoint: Endpoint, seconds: float) -> None:
        """The tests never wait."""

    async def _receive(self, request: web.BaseRequest) -> web.Response:
        if request.path == URL(self.webhook_url).path:
            headers = {name.lower(): value for name, value in request.headers.items()}
            self.webhooks.append((headers, await request.read()))
        return web.Response()

    async def _relay(self, request: web.BaseRequest) -> web.Response:
        fault, body = self._current_fault, await request.read()
        # After a fault, the HTTP client may send a GET again by itself.
        if self._calls_allowed == 0 and fault is None:
            self.unlimited_calls.append(f"{request.method} {request.path}")
        self._calls_allowed = max(self._calls_allowed - 1, 0)

        if fault in (None, "drop_reply", "http_502"):
            reply = await self._forward(request, body)
            if fault is None:
                return reply
        if fault == "timeout":
            await asyncio.Event().wait()  # until the caller hangs up
        if fault in ("drop_request", "drop_reply") and request.transport:
            request.transport.abort()
        if fault == "garbled":
            return web.json_response({"notice": "under maintenance"})
        status = {"http_429": 429, "http_500": 500}.get(fault or "", 502)
        return web.Response(status=status, text="<html>Something went wrong</html>", content_type="text/html")

    async def _forward(self, request: web.BaseRequest, body: bytes) -> web.Response:
        async with self.session.request(
            request.method,
            URL(self._target + request.raw_path, encoded=True),
            headers={k: v for k, v in request.headers.items() if k.lower() not in _NOT_FORWARDED},
            data=body or None,
            allow_redirects=False,
        ) as response:
            headers = {k: v for k, v in response.headers.items() if k.lower() not in _NOT_FORWARDED}
            return web.Response(status=response.status, headers=headers, body=await response.read())


@asynccontextmanager
async def open_harness(provider: str, webhook_path: str) -> AsyncIterator[Harness]:
    async with aiohttp.ClientSession() as session:
        harness = Harness(provider, session)
        async with (
            RawTestServer(harness._receive, host="127.0.0.1") as inbox,
            RawTestServer(harness._relay, host="127.0.0.1") as proxy,
        ):
            harness.webhook_url = f"http://127.0.0.1:{inbox.port}{webhook_path}"
            harness._proxy_url = f"http://127.0.0.1:{proxy.port}"
            yield harness
    if harness.unlimited_calls:
        raise AssertionError(f"These calls bypassed the limiter: {harness.unlimited_calls}")
