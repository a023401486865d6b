"""A server that stops without cutting off any request, even one that is only just arriving."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import uvicorn


class DrainingServer(uvicorn.Server):
    """Serve it copies of `listener`.

    Uvicorn goes on accepting through its lame duck, and at the end drops every connection that has not sent its
    request yet. A proxy cannot tell that from a request that was carried out. So this refuses new connections
    first, which a proxy can safely take elsewhere.
    """

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the command, which may have a worker and a database to stop as well."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        protocol = partial(
            self.config.http_protocol_class,  # type: ignore[call-arg]
            config=self.config,
            server_state=self.server_state,
            app_state=self.lifespan.state,
        )
        for connection in self._stop_listening():
            with suppress(OSError):  # Its caller has gone.
                await asyncio.get_running_loop().connect_accepted_socket(protocol, connection)
        await super().shutdown(sockets)

    def _stop_listening(self) -> list[socket.socket]:
        """Returns the connections that were waiting to be accepted, which closing would have reset."""
        for server in self.servers:
            server.close()
        waiting = []
        self._listener.setblocking(False)
        with self._listener, suppress(OSError):
            while True:
                waiting.append(self._listener.accept()[0])
        return waiting
