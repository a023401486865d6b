"""Runs an ASGI application on uvicorn, in the caller's event loop.

Only this module uses uvicorn's internals. pyproject.toml pins its version, and they are checked at start-up.
Granian needs no subclassing, but on stopping it closes connections that are about to send a request, and it cannot
take a socket that is already listening.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any, cast

import uvicorn
from litestar.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ekbaar.core.errors import SetupError

BACKLOG = 2048
# uvloop accepts one connection per listener in each iteration of the loop, and under load iterations are slow.
_LISTENER_COPIES = 64
# Longer than proxies and clients keep an idle connection, so that they are always the ones to close it.
_KEEPALIVE_SECONDS = 75


@asynccontextmanager
async def running_uvicorn(
    app: ASGIApp, listener: socket.socket, *, lame_duck_seconds: int, grace_seconds: int
) -> AsyncIterator[None]:
    def with_whole_body(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        """Most bodies arrive with their headers. `ApiRequest.body` then takes it from here, with nothing to await."""
        if not (cycle := receive.__self__).more_body:
            scope["whole_body"] = cycle.body
        return app(scope, receive, send)

    config = uvicorn.Config(
        with_whole_body,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEPALIVE_SECONDS,
        timeout_lame_duck=lame_duck_seconds,
        timeout_graceful_shutdown=grace_seconds,
    )
    try:
        server = _DrainingServer(config, listener)
    except (AttributeError, TypeError) as error:
        raise SetupError(f"uvicorn {uvicorn.__version__} is not supported: {error}") from None
    await server.start_accepting()
    task = asyncio.create_task(server.serve(sockets=[]))
    try:
        yield
    finally:
        server.should_exit = True
        await task


class _DrainingServer(uvicorn.Server):
    """Refuses new connections before it drains the open ones.

    Uvicorn alone goes on accepting while it drains, and then drops each connection that has not sent its request.
    A proxy cannot tell that from a request that was carried out, but it can safely retry a refused connection.
    """

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        """Raises if an internal that we use has changed. An override of a missing method would fail silently."""
        super().__init__(config)
        self._listener = listener
        self._acceptors: list[asyncio.Server] = []
        self._protocol = partial(
            _CoalescingProtocol, config=config, server_state=self.server_state, app_state={}
        )
        self._protocol()
        for overridden in ("capture_signals", "shutdown"):
            getattr(uvicorn.Server, overridden)

    async def start_accepting(self) -> None:
        loop = asyncio.get_running_loop()
        self._acceptors = [
            await loop.create_server(self._protocol, sock=self._listener.dup(), backlog=BACKLOG)
            for _ in range(_LISTENER_COPIES)
        ]

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Signals belong to the command, which may have a worker and a database to stop as well."""
        return nullcontext()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for acceptor in self._acceptors:
            acceptor.close()
        queued = []  # Closing the listener would reset the connections that wait to be accepted.
        self._listener.setblocking(False)
        with self._listener, suppress(OSError):
            while True:
                queued.append(self._listener.accept()[0])
        for connection in queued:
            with suppress(OSError):  # Its caller has gone.
                await asyncio.get_running_loop().connect_accepted_socket(self._protocol, connection)
        await super().shutdown(sockets)


class _CoalescingProtocol(HttpToolsProtocol):
    """Uvicorn writes a response's head and body separately, which costs a system call and wakes the caller twice."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _CoalescingTransport(transport)))


class _CoalescingTransport:
    """Writes made in one iteration of the loop go out together, at the start of the next."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._chunks: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._chunks:
            self._loop.call_soon(self._flush)
        self._chunks.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _flush(self) -> None:
        chunks, self._chunks = self._chunks, []
        if chunks and not self.is_closing():
            self._transport.write(b"".join(chunks))
