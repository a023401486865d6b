"""A concurrency limit on writing new orders, so that under load they yield to buyers who are already paying.

The limit needs no tuning. As other work slows each write, fewer finish in a second, until the intake matches what
can be served. A burst waits in the queue, and only a standing queue causes rejections, as in CoDel.
`app/api/admission.py` lists every such limit.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ekbaar.core.errors import Overloaded

# Enough to fill a batch, and few enough that each holds its slot for a fraction of a second.
_MAX_CONCURRENT = 128
# A queue whose oldest entry has waited this long is more than a burst.
_STANDING_QUEUE_SECONDS = 2
# After a rejection, the queue is kept short until there has been none for this long.
_COOLDOWN_SECONDS = 1


class NewOrderLimiter:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT)
        self._waiting_since: deque[float] = deque()
        self._cooldown_until = 0.0

    def is_overloaded(self) -> bool:
        """The load shedder asks before it reads a request, when rejecting it costs least."""
        if len(self._waiting_since) < _MAX_CONCURRENT:
            return False
        now = asyncio.get_running_loop().time()
        if now >= self._cooldown_until and now - self._waiting_since[0] < _STANDING_QUEUE_SECONDS:
            return False
        self._cooldown_until = now + _COOLDOWN_SECONDS
        return True

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        if self._slots.locked():
            await self._wait_for_slot()
        else:
            await self._slots.acquire()
        try:
            yield
        finally:
            self._slots.release()

    async def _wait_for_slot(self) -> None:
        self._waiting_since.append(now := asyncio.get_running_loop().time())
        try:
            async with asyncio.timeout(2 * _STANDING_QUEUE_SECONDS):
                await self._slots.acquire()
        except TimeoutError:
            raise Overloaded from None
        finally:
            self._waiting_since.remove(now)
