"""Turns requests away when there are too many, before any work is spent on them. New orders go first."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any

import structlog

from ekbaar.app.api.problems import as_bytes, retry_after
from ekbaar.app.api.request import ApiRequest
from ekbaar.app.api.slow_bodies import SlowBodies, has_body
from ekbaar.app.pay_page.rendering import error_page
from ekbaar.app.services import Services
from ekbaar.core.errors import Overloaded, Unavailable

log = structlog.get_logger()

App = Callable[[Any, Any, Any], Awaitable[None]]

TURNED_AWAY = "turned away"  # stands for the route of a request that never reached one

_NEW_ORDERS = ("/v1/checkouts", "/v1/payments")
_STATUS_READS = ("/v1/checkouts/", "/v1/payments/", "/pay/")
_LOOK_EVERY_SECONDS = 0.25
_WARN_EVERY_SECONDS = 5


class Rank(IntEnum):
    """A request is let in while fewer than this many, of any rank, are in progress. Each takes about 40 kB.

    One that is waiting for its caller to send more of its body does not count.
    """

    NEW_ORDER = 1500
    OTHER = 2000  # a buyer who is paying, a refund, the console
    NEWS = 2500  # of money that may have moved: a webhook, or somebody asking how a payment stands


def rank_of(method: str, path: str) -> Rank:
    if method == "GET":
        return Rank.NEWS if path.startswith(_STATUS_READS) else Rank.OTHER
    if path.rstrip("/") in _NEW_ORDERS:
        return Rank.NEW_ORDER
    return Rank.NEWS if path.startswith("/v1/webhooks/") else Rank.OTHER


class LoadShedder:
    def __init__(self, app: App, services: Services) -> None:
        self._app = app
        self._services = services
        self._in_progress = 0
        self._bodies = SlowBodies()
        self._looking: asyncio.Task[None] | None = None
        self._look_at = self._behind_until = self._warn_at = 0.0
        self._turned_away = 0

    async def serve(self, scope: Any, receive: Any, send: Any) -> None:
        if cause := self._why_not(rank_of(scope["method"], scope["path"])):
            await self._turn_away(cause, scope, send)
            return
        if has_body(scope):
            receive, send = self._bodies.with_deadline(receive, send)
        self._in_progress += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._in_progress -= 1

    def _why_not(self, rank: Rank) -> str | None:
        if self._in_progress - self._bodies.awaited >= rank:
            return "too many requests are in progress"
        if rank is not Rank.NEW_ORDER:
            return None
        if self._services.order_limiter.is_overloaded():
            return "the line of new orders is not clearing"
        return "workers are behind with webhooks" if self._are_workers_behind() else None

    def _are_workers_behind(self) -> bool:
        """As of a moment ago. To take more orders then would be to take money and confirm none of it."""
        now = time.monotonic()
        if now >= self._look_at and (self._looking is None or self._looking.done()):
            self._look_at = now + _LOOK_EVERY_SECONDS
            self._looking = asyncio.create_task(self._look())
        return now < self._behind_until

    async def _look(self) -> None:
        with suppress(Unavailable):
            is_behind = await self._services.inbox.is_behind()
            self._behind_until = time.monotonic() + 4 * _LOOK_EVERY_SECONDS if is_behind else 0

    async def _turn_away(self, cause: str, scope: Any, send: Any) -> None:
        scope["path_template"] = TURNED_AWAY
        self._turned_away += 1
        if (now := time.monotonic()) >= self._warn_at:
            log.warning("overloaded", cause=cause, turned_away=self._turned_away)
            self._warn_at, self._turned_away = now + _WARN_EVERY_SECONDS, 0
        # A buyer sees the reply to all but the page's own polling.
        is_seen = scope["path"].startswith("/pay/") and not scope["path"].endswith("/news")
        status, headers, body = self._apology(scope) if is_seen else as_bytes(Overloaded())
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _apology(self, scope: Any) -> tuple[int, list[tuple[bytes, bytes]], bytes]:
        scope["state"] = {"services": self._services}
        page = error_page(ApiRequest(scope), 503, retry_after(Overloaded()))
        body = page.content.encode()
        headers = {
            **page.headers,
            "Content-Type": "text/html; charset=utf-8",
            "Content-Length": str(len(body)),
        }
        return 503, [(name.encode(), value.encode()) for name, value in headers.items()], body
