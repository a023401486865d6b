"""Just enough HTTP/1.1 for the buyers, the shop and the aggregator, which share the machine and so must cost little."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any, cast

import msgspec

HOST = "127.0.0.1"
_LENGTH = b"\r\ncontent-length: "
# Well short of the server's limit, so that a connection is not used just as the server closes it.
_IDLE_SECONDS = 45

# Given a request's path, its body, and a function to answer with, which takes a status and a body.
Handler = Callable[[str, bytes, Callable[[int, bytes], None]], None]


class _Connection(asyncio.Protocol):
    """Every body here has a stated length, and no request is sent before the last is answered."""

    def __init__(self, receive: Callable[["_Connection", bytes, bytes], None]) -> None:
        self._receive = receive
        self._data = b""
        self.used_at = 0.0
        self.reply: asyncio.Future[tuple[int, bytes]] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._data += data
        head, has_head, body = self._data.partition(b"\r\n\r\n")
        if has_head and len(body) >= int(head.lower().partition(_LENGTH)[2].partition(b"\r")[0] or 0):
            self._data = b""
            self._receive(self, head, body)

    def answer(self, status: int, body: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(b"HTTP/1.1 %d -\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body))

    def connection_lost(self, error: Exception | None) -> None:
        if self.reply and not self.reply.done():
            self.reply.set_exception(ConnectionResetError())


class Client:
    def __init__(self, port: int, headers: str = "") -> None:
        self._port = port
        self._headers = f"host: {HOST}:{port}\r\ncontent-type: application/json\r\n{headers}"
        self._idle: list[_Connection] = []

    async def call(self, method: str, path: str, body: object = None, headers: str = "") -> tuple[int, Any]:
        loop = asyncio.get_running_loop()
        stale_at = loop.time() - _IDLE_SECONDS
        while self._idle and (self._idle[-1].used_at < stale_at or self._idle[-1].transport.is_closing()):
            self._idle.pop().transport.close()
        if self._idle:
            connection = self._idle.pop()
        else:
            _, connection = await loop.create_connection(
                lambda: _Connection(_deliver_reply), HOST, self._port
            )
        content = b"" if body is None else body if isinstance(body, bytes) else msgspec.json.encode(body)
        head = f"{method} {path} HTTP/1.1\r\n{self._headers}{headers}content-length: {len(content)}\r\n\r\n"
        connection.reply = loop.create_future()
        connection.transport.write(head.encode() + content)
        status, reply = await connection.reply
        connection.used_at = loop.time()
        self._idle.append(connection)
        return status, msgspec.json.decode(reply)

    def close(self) -> None:
        for connection in self._idle:
            connection.transport.close()


async def listen(handle: Handler, port: int = 0) -> asyncio.Server:
    def receive(connection: _Connection, head: bytes, body: bytes) -> None:
        handle(head.split(maxsplit=2)[1].decode(), body, connection.answer)

    return await asyncio.get_running_loop().create_server(
        lambda: _Connection(receive), HOST, port, backlog=2048
    )


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _deliver_reply(connection: _Connection, head: bytes, body: bytes) -> None:
    if connection.reply and not connection.reply.done():
        connection.reply.set_result((int(head.split(maxsplit=2)[1]), body))
