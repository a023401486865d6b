"""Just enough HTTP/1.1 for the buyers, the shop and the aggregator, which share the machine and so must cost little."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import msgspec

HOST = "127.0.0.1"
_LENGTH = b"\r\ncontent-length: "
# Well short of the server's limit, so that a connection is not used just as the server closes it.
_IDLE_SECONDS = 45

# Given a request's path, its body, and a function to answer with, which takes a status and a body.
Handler = Callable[[str, bytes, Callable[[int, bytes], None]], None]


class _Messages(asyncio.Protocol):
    """Every body here has a stated length, and no request is sent before the last is answered."""

    def __init__(self, receive: Callable[["_Messages", bytes, bytes], None]) -> None:
        self._receive = receive
        self._data = b""
        self.used_at = 0.0
        self.reply: asyncio.Future[tuple[int, bytes]] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._data += data
        head, is_whole, body = self._data.partition(b"\r\n\r\n")
        if is_whole and len(body) >= int(head.lower().partition(_LENGTH)[2].partition(b"\r")[0] or 0):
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
        self._idle: list[_Messages] = []

    async def call(self, method: str, path: str, body: object = None, headers: str = "") -> tuple[int, Any]:
        loop = asyncio.get_running_loop()
        stale_at = loop.time() - _IDLE_SECONDS
        while self._idle and (self._idle[-1].used_at < stale_at or self._idle[-1].transport.is_closing()):
            self._idle.pop().transport.close()
        if self._idle:
            line = self._idle.pop()
        else:
            _, line = await loop.create_connection(lambda: _Messages(_answered), HOST, self._port)
        content = b"" if body is None else body if isinstance(body, bytes) else msgspec.json.encode(body)
        head = f"{method} {path} HTTP/1.1\r\n{self._headers}{headers}content-length: {len(content)}\r\n\r\n"
        line.reply = loop.create_future()
        line.transport.write(head.encode() + content)
        status, reply = await line.reply
        line.used_at = loop.time()
        self._idle.append(line)
        return status, msgspec.json.decode(reply)

    def close(self) -> None:
        for line in self._idle:
            line.transport.close()


async def listen(handle: Handler, port: int = 0) -> asyncio.Server:
    def receive(line: _Messages, head: bytes, body: bytes) -> None:
        handle(head.split(maxsplit=2)[1].decode(), body, line.answer)

    return await asyncio.get_running_loop().create_server(
        lambda: _Messages(receive), HOST, port, backlog=2048
    )


def _answered(line: _Messages, head: bytes, body: bytes) -> None:
    if line.reply and not line.reply.done():
        line.reply.set_result((int(head.split(maxsplit=2)[1]), body))
