"""Runs an ASGI application on uvicorn, in the caller's event loop. No other module touches uvicorn.

We own the listening socket, because uvicorn goes on accepting while it drains, and then drops each connection that
has not sent its request. A proxy cannot tell that from a request that was carried out, but it can safely retry a
refused connection. That takes three of uvicorn's internals, so pyproject.toml pins its version, and `_create_server`
checks them at start-up.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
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
    loop = asyncio.get_running_loop()
    server, protocol = _create_server(app, lame_duck_seconds, grace_seconds)
    acceptors = [
        await loop.create_server(protocol, sock=listener.dup(), backlog=BACKLOG)
        for _ in range(_LISTENER_COPIES)
    ]
    task = asyncio.create_task(server.serve(sockets=[]))
    try:
        yield
    finally:
        for acceptor in acceptors:
            acceptor.close()
        for connection in list(_drain_and_close(listener)):
            with suppress(OSError):  # Its caller has gone.
                await loop.connect_accepted_socket(protocol, connection)
        server.should_exit = True
        await task


def _create_server(
    app: ASGIApp, lame_duck_seconds: int, grace_seconds: int
) -> tuple[uvicorn.Server, Callable[[], asyncio.Protocol]]:
    config = uvicorn.Config(
        app,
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
    server = _ServerWithoutSignals(config)
    try:
        protocol = partial(_CoalescingProtocol, config=config, server_state=server.server_state, app_state={})
        protocol()
        uvicorn.Server.capture_signals  # noqa: B018  # Our override would otherwise be ignored in silence.
    except (AttributeError, TypeError) as error:
        raise SetupError(f"uvicorn {uvicorn.__version__} is not supported: {error}") from None
    return server, protocol


def _drain_and_close(listener: socket.socket) -> Iterator[socket.socket]:
    """The connections still in the accept queue, which closing would reset."""
    with listener, suppress(OSError):
        listener.setblocking(False)
        while True:
            yield listener.accept()[0]


class _ServerWithoutSignals(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Signals belong to the command, which may have a worker and a database to stop as well."""
        return nullcontext()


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
