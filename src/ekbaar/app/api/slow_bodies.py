"""Deadlines for request bodies. A body may take any time in all, so long as it keeps arriving."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ekbaar.core.errors import ApiError

# The longest pause, as in the nginx configuration. A phone that changes cell towers is back sooner.
_IDLE_SECONDS = 10
# Far below the worst mobile link, and far above a caller who trickles bytes to hold a connection.
_MIN_BYTES_PER_SECOND = 1000
# Each takes about 40 kB, plus the part of its body that has arrived.
_MAX_AWAITED = 2000

Receive = Callable[[], Awaitable[Any]]


class RequestTimeout(ApiError):
    code = "request_timeout"
    message = "The request's body stopped coming, so nothing was done. Send it again."


def has_body(scope: Any) -> bool:
    for name, value in scope["headers"]:
        if name == b"transfer-encoding" or (name == b"content-length" and value != b"0"):
            return True
    return False


class BodyDeadlines:
    def __init__(self) -> None:
        self._deadlines: dict[asyncio.Timeout, None] = {}  # the longest idle first
        self.awaited = 0

    def wrap(self, receive: Receive, send: Any) -> tuple[Receive, Any]:
        """The new `receive` raises `RequestTimeout`, after which the new `send` closes the connection."""
        seconds_left: float = _IDLE_SECONDS
        is_complete = has_timed_out = False

        async def receive_with_deadline() -> Any:
            nonlocal seconds_left, is_complete, has_timed_out
            if is_complete:  # A streaming response is listening for a disconnect.
                return await receive()
            clock = asyncio.get_running_loop().time
            began = clock()
            message = await self._next_chunk(receive, seconds_left)
            if message is None:
                has_timed_out = True
                raise RequestTimeout
            is_complete = not message["more_body"]
            if not is_complete:
                earned_seconds = len(message["body"]) / _MIN_BYTES_PER_SECOND
                seconds_left = min(seconds_left - (clock() - began) + earned_seconds, _IDLE_SECONDS)
            return message

        def send_closing_on_timeout(message: Any) -> Any:
            if has_timed_out and "status" in message:
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            return send(message)

        return receive_with_deadline, send_closing_on_timeout

    async def _next_chunk(self, receive: Receive, seconds: float) -> Any:
        """None if it is late, or the caller has disconnected."""
        if len(self._deadlines) >= _MAX_AWAITED:
            del self._deadlines[oldest := next(iter(self._deadlines))]
            if not oldest.expired():
                oldest.reschedule(0)
        deadline = asyncio.timeout(seconds)
        self._deadlines[deadline] = None
        self.awaited += 1
        try:
            async with deadline:
                message = await receive()
        except TimeoutError:
            return None
        finally:
            self._deadlines.pop(deadline, None)
            self.awaited -= 1
        return message if message["type"] == "http.request" else None
