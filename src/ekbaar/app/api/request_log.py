"""A request id, metrics and a log line for each request. They name the route, since a path may hold a secret."""

import re
import time
from functools import cache
from random import getrandbits
from typing import Any

import structlog
from litestar.types import ASGIApp
from prometheus_client import Counter, Histogram

from ekbaar.app.api.admission import SHED_ROUTE
from ekbaar.core.tracing import begin_trace

_HEADER = b"x-request-id"
# Room for a UUID or a traceparent. The nginx configuration passes on the same pattern.
_WELL_FORMED = re.compile(rb"[A-Za-z0-9._-]{1,64}")
_METHODS = frozenset({"GET", "POST", "PUT", "DELETE"})

_REQUESTS = Counter("ekbaar_requests", "Requests answered.", ["method", "route", "status"])
_SECONDS = Histogram(
    "ekbaar_request_seconds",
    "Time to answer a request that was let in.",
    ["route"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
_requests, _seconds = cache(_REQUESTS.labels), cache(_SECONDS.labels)


def instrumented(app: ASGIApp, *, with_log: bool) -> ASGIApp:
    log = structlog.get_logger().bind()  # Bound once, and not for each line.

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        began, status, request_id = time.monotonic(), 500, _request_id(scope)
        begin_trace(request_id=request_id.decode())

        def send_with_id(message: Any) -> Any:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (_HEADER, request_id)]
            return send(message)

        try:
            await app(scope, receive, send_with_id)
        finally:
            seconds, route = time.monotonic() - began, scope.get("path_template", "unknown")
            method = scope["method"] if scope["method"] in _METHODS else "other"
            _requests(method, route, status).inc()
            if route != SHED_ROUTE:  # The load shedder logs those in bulk.
                _seconds(route).observe(seconds)
                if with_log:
                    log.info("request", method=method, route=route, status=status, ms=round(seconds * 1000))

    return serve


def _request_id(scope: Any) -> bytes:
    for name, value in scope["headers"]:
        if name == _HEADER and _WELL_FORMED.fullmatch(value):
            return bytes(value)
    return b"%032x" % getrandbits(128)
