"""Serves the application on a socket, for as long as its caller likes."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn

from ekbaar.api.app import create_app
from ekbaar.api.gate import Gate
from ekbaar.api.request_log import observed
from ekbaar.console.app import create_console, is_for_console
from ekbaar.core.errors import SetupError
from ekbaar.services import Services

_BACKLOG = 2048
# uvloop accepts one connection from each listener in each turn of the loop, and in a rush there are few turns a second.
_ACCEPTS_A_TURN = 64
# Longer than proxies and clients keep an idle connection, so that it is always they who close it.
_KEEPALIVE_SECONDS = 75
# Long enough for a payment in progress to meet one timeout and fail over.
_SHUTDOWN_SECONDS = 15


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the command, which may have a worker and a database to stop as well."""
        yield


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
    rehearsal_url: str | None = None,
    dev_links: Mapping[str, str] | None = None,
    log_requests: bool = False,
) -> AsyncIterator[None]:
    """The socket is listening already, so a caller who comes early waits and is not refused.

    `rehearsal_url` is a page that plays the buyer's bank, and `dev_links` are tokens that each sign an operator in.
    Neither is a setting, so that production cannot be given them.
    """
    api, console = create_app(), create_console()

    def with_services(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        scope["state"] = {"services": services, "rehearsal_url": rehearsal_url, "dev_links": dev_links or {}}
        return (console if is_for_console(scope["path"]) else api)(scope, receive, send)

    config = uvicorn.Config(
        observed(Gate(with_services, services).serve, with_log=log_requests),
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEPALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = _Server(config)
    listeners = [listener, *(listener.dup() for _ in range(_ACCEPTS_A_TURN - 1))]
    task = asyncio.create_task(server.serve(listeners))
    try:
        yield
    finally:
        server.should_exit = True
        await task
