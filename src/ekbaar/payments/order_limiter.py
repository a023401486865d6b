"""The door for new orders. Only so many are worked on at once, so in a rush they yield to buyers already inside.

The number needs no tuning. As other work slows each turn, fewer turns are taken in a second, until what comes in is
what can be finished. A burst waits in line, and only a line that does not clear turns anybody away.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ekbaar.core.errors import Overloaded

# Enough to fill a batch, and few enough that a turn takes a fraction of a second.
_PLACES = 128
# A line whose first has waited this long is no burst.
_PATIENCE_SECONDS = 2
# Once one is turned away, the line is kept short until none has been for this long.
_STRICT_SECONDS = 1


class NewOrderLimiter:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_PLACES)
        self._waiting_since: deque[float] = deque()
        self._strict_until = 0.0

    def is_overloaded(self) -> bool:
        """For asking before a request is read, when refusing it costs least."""
        if len(self._waiting_since) < _PLACES:
            return False
        now = asyncio.get_running_loop().time()
        if now >= self._strict_until and now - self._waiting_since[0] < _PATIENCE_SECONDS:
            return False
        self._strict_until = now + _STRICT_SECONDS
        return True

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        if self._places.locked():
            await self._wait_in_line()
        else:
            await self._places.acquire()
        try:
            yield
        finally:
            self._places.release()

    async def _wait_in_line(self) -> None:
        self._waiting_since.append(now := asyncio.get_running_loop().time())
        try:
            async with asyncio.timeout(2 * _PATIENCE_SECONDS):
                await self._places.acquire()
        except TimeoutError:
            raise Overloaded from None
        finally:
            self._waiting_since.remove(now)
