"""One line for each request. It names the route, and not the path, which may hold a secret."""

import time
from typing import Any

import structlog

from ekbaar.api.gate import App


def logged(app: App) -> App:
    log = structlog.get_logger().bind()  # Bound once, so that it is not made afresh for each line.

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        began, status = time.monotonic(), None

        def noting(message: Any) -> Any:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        await app(scope, receive, noting)
        milliseconds = round((time.monotonic() - began) * 1000)
        log.info(
            "request",
            method=scope["method"],
            route=scope.get("path_template"),
            status=status,
            ms=milliseconds,
        )

    return serve
