"""Serves the API, the pay page and the console on one socket.

A request passes through `request_log`, `admission`, `dispatch` or Litestar, and `guard`, and then reaches its handler.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from litestar import Litestar
from litestar.response.base import ASGIResponse

from ekbaar.app.api.admission import LoadShedder
from ekbaar.app.api.app import create_app
from ekbaar.app.api.dispatch import with_direct_dispatch
from ekbaar.app.api.request_log import instrumented
from ekbaar.app.api.uvicorn_server import BACKLOG, running_uvicorn
from ekbaar.app.console.app import create_console, is_for_console
from ekbaar.app.monitoring.health import LIVE, READY, Health
from ekbaar.app.services import Services
from ekbaar.core.errors import SetupError


@dataclass(frozen=True, slots=True)
class ShutdownPlan:
    """The stages of a graceful shutdown, in order. The defaults suit a server that has no peer to take over."""

    notice_seconds: float = 0  # Serve as usual, while load balancers notice that we are not ready.
    lame_duck_seconds: int = 0  # Refuse new connections. Each open one may carry one more request.
    grace_seconds: int = 15  # Wait for requests in progress: enough for one timeout and a failover.


_DEFAULT_SHUTDOWN = ShutdownPlan()


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}") from None
    # Connections inherit this. Without it a response's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serving(
    services: Services,
    listener: socket.socket,
    *,
    sandbox_bank_url: str | None = None,
    console: Litestar | None = None,
    log_requests: bool = False,
    health: Health | None = None,
    shutdown: ShutdownPlan = _DEFAULT_SHUTDOWN,
) -> AsyncIterator[None]:
    """The socket is listening already, so a caller who comes early waits and is not refused.

    `sandbox_bank_url` is a page that plays the buyer's bank, and `console` replaces the standard one.
    Neither is a setting, so that production cannot be given them.
    """
    api, console = with_direct_dispatch(create_app()), console or create_console()

    def with_services(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        scope["state"] = {"services": services, "sandbox_bank_url": sandbox_bank_url}
        return (console if is_for_console(scope["path"]) else api)(scope, receive, send)

    work = instrumented(LoadShedder(with_services, services).serve, with_log=log_requests)
    probe = partial(_answer_probe, health or Health(services.database))

    def app(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        """Health probes bypass the load shedder, so that a busy process is not taken for a dead one."""
        return (probe if scope["path"] in (LIVE, READY) else work)(scope, receive, send)

    async with running_uvicorn(
        app, listener, lame_duck_seconds=shutdown.lame_duck_seconds, grace_seconds=shutdown.grace_seconds
    ):
        yield
        await asyncio.sleep(shutdown.notice_seconds)


async def _answer_probe(health: Health, scope: Any, receive: Any, send: Any) -> None:
    status, body = await health.answer(scope["path"])
    await ASGIResponse(status_code=status, body=body)(scope, receive, send)
