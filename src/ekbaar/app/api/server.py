"""Serves the application on a socket, for as long as its caller likes."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn
from litestar import Litestar

from ekbaar.app.api.admission import LoadShedder
from ekbaar.app.api.app import create_app
from ekbaar.app.api.coalescing import CoalescingProtocol
from ekbaar.app.api.draining import DrainingServer
from ekbaar.app.api.express import with_express
from ekbaar.app.api.request_log import observed
from ekbaar.app.console.app import create_console, is_for_console
from ekbaar.app.monitoring.health import LIVE, READY, Health
from ekbaar.app.services import Services
from ekbaar.core.errors import SetupError

_BACKLOG = 2048
# uvloop accepts one connection from each listener in each turn of the loop, and in a rush there are few turns a second.
_ACCEPTS_A_TURN = 64
# Longer than proxies and clients keep an idle connection, so that it is always they who close it.
_KEEPALIVE_SECONDS = 75


@dataclass(frozen=True, slots=True)
class ShutdownPlan:
    """The stages of stopping, in order. The defaults suit a server that has no other to take its place."""

    notice_seconds: float = 0  # It works as usual, while load balancers notice that it is not ready.
    last_call_seconds: int = 0  # It refuses new connections, and each open one may carry one more request.
    patience_seconds: int = 15  # It waits for requests in progress: enough for one timeout and a failover.


_ALONE = ShutdownPlan()


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}") from None
    # Connections inherit this. Without it a reply's body can wait 40 ms behind its headers.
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
    shutdown: ShutdownPlan = _ALONE,
) -> AsyncIterator[None]:
    """The socket is listening already, so a caller who comes early waits and is not refused.

    `sandbox_bank_url` is a page that plays the buyer's bank, and `console` replaces the standard one.
    Neither is a setting, so that production cannot be given them.
    """
    api, console = create_app(), console or create_console()

    def with_services(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        scope["state"] = {"services": services, "rehearsal_url": sandbox_bank_url}
        return (console if is_for_console(scope["path"]) else api)(scope, receive, send)

    work = observed(LoadShedder(with_express(with_services, services), services).serve, with_log=log_requests)
    probe = partial(_answer_probe, health or Health(services.database))

    def app(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        """Probes go round the gate, since a process that is only busy must not be taken for dead."""
        return probe(scope, send) if scope["path"] in (LIVE, READY) else work(scope, receive, send)

    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=CoalescingProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEPALIVE_SECONDS,
        timeout_lame_duck=shutdown.last_call_seconds,
        timeout_graceful_shutdown=shutdown.patience_seconds,
    )
    server = DrainingServer(config, listener)
    listeners = [listener.dup() for _ in range(_ACCEPTS_A_TURN)]
    task = asyncio.create_task(server.serve(listeners))
    try:
        yield
        await asyncio.sleep(shutdown.notice_seconds)
    finally:
        server.should_exit = True
        await task


async def _answer_probe(health: Health, scope: Any, send: Any) -> None:
    status, body = await health.answer(scope["path"])
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
