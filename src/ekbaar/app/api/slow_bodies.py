"""Waiting for requests' bodies. A body may take as long as it needs, so long as it keeps coming."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ekbaar.core.errors import ApiError

# The longest pause, as in the nginx front. A phone that changes masts is back sooner.
_SILENCE_SECONDS = 10
# Far below the worst mobile link, and far above a caller who sends a byte now and then to keep its place.
_LEAST_BYTES_A_SECOND = 1000
# Each takes about 40 kB, and what has come of its body.
_MOST_AWAITED = 2000

Receive = Callable[[], Awaitable[Any]]


class RequestTimeout(ApiError):
    code = "request_timeout"

    def __init__(self) -> None:
        super().__init__("The request's body stopped coming, so nothing was done. Send it again.")


def has_body(scope: Any) -> bool:
    return any(
        name == b"transfer-encoding" or (name == b"content-length" and value != b"0")
        for name, value in scope["headers"]
    )


class SlowBodies:
    def __init__(self) -> None:
        self._deadlines: dict[asyncio.Timeout, None] = {}  # the longest silent first
        self.awaited = 0

    def with_deadline(self, receive: Receive, send: Any) -> tuple[Receive, Any]:
        """The new `receive` raises `RequestTimeout`, after which the new `send` closes the connection."""
        seconds_left: float = _SILENCE_SECONDS
        is_whole = is_cut_off = False

        async def receive_in_time() -> Any:
            nonlocal seconds_left, is_whole, is_cut_off
            if is_whole:  # A long reply listens for its caller to hang up.
                return await receive()
            clock = asyncio.get_running_loop().time
            began = clock()
            message = await self._next_part(receive, seconds_left)
            if message is None:
                is_cut_off = True
                raise RequestTimeout
            earned_seconds = len(message["body"]) / _LEAST_BYTES_A_SECOND
            seconds_left = min(seconds_left - (clock() - began) + earned_seconds, _SILENCE_SECONDS)
            is_whole = not message["more_body"]
            return message

        def send_and_close(message: Any) -> Any:
            if is_cut_off and "status" in message:
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            return send(message)

        return receive_in_time, send_and_close

    async def _next_part(self, receive: Receive, seconds: float) -> Any:
        """None if it is late, or its caller has hung up."""
        if len(self._deadlines) >= _MOST_AWAITED:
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
