"""Admission control: every reason that a request is turned away for load, in the order that it meets them.

    Step                      Limit                                      Error                Enforced by
    Before anything is read   Requests in progress, by `Priority`        overloaded           LoadShedder
                              A standing queue of new orders             overloaded           LoadShedder
                              Unread webhooks (stops new orders)         overloaded           LoadShedder
    Authorisation             Each API key's calls a minute              rate_limited         KeyRateLimiter
    Reading the body          A deadline, and bodies awaited at once     request_timeout      BodyDeadlines
    Opening a checkout        New checkouts a minute, if that is set     waiting_room_full    WaitingRoom
                              New orders being written at once           overloaded           NewOrderLimiter
    Starting a payment        The checkout's waiting-room slot           waiting_room         attempts.start
                              Each buyer's and device's attempts         too_many_tries       Screening
                              Each aggregator's rate limit and breaker   no_route             Router
                              Buyers waiting on one aggregator           no_route             RouteReservation
    Any database work         Items queued for the next batch            database_busy        Batcher

The first three need only the method and path, so they are here. Each of the others lives with the data that it needs.
"""

import asyncio
import time
from contextlib import suppress
from enum import IntEnum
from typing import Any

import structlog
from litestar.types import ASGIApp

from ekbaar.app.api.problems import problem_response
from ekbaar.app.api.request import ApiRequest
from ekbaar.app.api.slow_bodies import BodyDeadlines, has_body
from ekbaar.app.pay_page.rendering import error_page
from ekbaar.app.services import Services
from ekbaar.core.errors import Overloaded, Unavailable

log = structlog.get_logger()

SHED_ROUTE = "turned away"  # the `route` label of a request that never reached one

_NEW_ORDERS = ("/v1/checkouts", "/v1/payments")
_STATUS_READS = ("/v1/checkouts/", "/v1/payments/", "/pay/")
_BACKLOG_POLL_SECONDS = 0.25
_WARN_EVERY_SECONDS = 5


class Priority(IntEnum):
    """A request is admitted while fewer than this many, of any priority, are in progress. Each takes about 40 kB.

    A request that is waiting for more of its body does not count.
    """

    NEW_ORDER = 1500
    NORMAL = 2000  # paying, refunds, the console
    PAYMENT_STATUS = 2500  # webhooks and status reads, which concern money that may have moved


def _priority_of(method: str, path: str) -> Priority:
    if method == "GET":
        return Priority.PAYMENT_STATUS if path.startswith(_STATUS_READS) else Priority.NORMAL
    if path.rstrip("/") in _NEW_ORDERS:
        return Priority.NEW_ORDER
    return Priority.PAYMENT_STATUS if path.startswith("/v1/webhooks/") else Priority.NORMAL


class LoadShedder:
    """ASGI middleware that answers 503 before any work is spent on a request. New orders are shed first."""

    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services
        self._in_progress = 0
        self._bodies = BodyDeadlines()
        self._backlog_poll: asyncio.Task[None] | None = None
        self._poll_at = self._backlog_until = self._warn_at = 0.0
        self._shed_since_warning = 0

    async def serve(self, scope: Any, receive: Any, send: Any) -> None:
        if cause := self._cause_to_shed(_priority_of(scope["method"], scope["path"])):
            await self._shed(cause, scope, receive, send)
            return
        if has_body(scope):
            receive, send = self._bodies.wrap(receive, send)
        self._in_progress += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._in_progress -= 1

    def _cause_to_shed(self, priority: Priority) -> str | None:
        if self._in_progress - self._bodies.awaited >= priority:
            return "too many requests are in progress"
        if priority is not Priority.NEW_ORDER:
            return None
        if self._services.order_limiter.is_overloaded():
            return "the line of new orders is not clearing"
        return "workers are behind with webhooks" if self._has_webhook_backlog() else None

    def _has_webhook_backlog(self) -> bool:
        """As of the last poll. Taking more orders during a backlog would take money and confirm none of it."""
        now = time.monotonic()
        if now >= self._poll_at and (self._backlog_poll is None or self._backlog_poll.done()):
            self._poll_at = now + _BACKLOG_POLL_SECONDS
            self._backlog_poll = asyncio.create_task(self._poll_backlog())
        return now < self._backlog_until

    async def _poll_backlog(self) -> None:
        with suppress(Unavailable):
            is_behind = await self._services.inbox.is_behind()
            self._backlog_until = time.monotonic() + 4 * _BACKLOG_POLL_SECONDS if is_behind else 0

    async def _shed(self, cause: str, scope: Any, receive: Any, send: Any) -> None:
        self._shed_since_warning += 1
        if (now := time.monotonic()) >= self._warn_at:
            log.warning("overloaded", cause=cause, turned_away=self._shed_since_warning)
            self._warn_at, self._shed_since_warning = now + _WARN_EVERY_SECONDS, 0
        scope.update(path_template=SHED_ROUTE, state={"services": self._services})
        request = ApiRequest(scope)
        response = problem_response(request, Overloaded())
        # A buyer sees every reply under /pay/, except those to the page's own polling.
        if scope["path"].startswith("/pay/") and not scope["path"].endswith("/news"):
            response = error_page(request, 503, response.headers["Retry-After"])
        await response.to_asgi_response(None, request)(scope, receive, send)
