"""An event loop on which real I/O gives the same run every time.

Whatever touches a socket must first take the turn, which one task holds at a time. The turn is given only when
no task has anything else to do, to a task that the seed picks. Time stands still while it is held, and leaps to
the next timer when nobody wants it. So the seed alone decides how transactions and calls interleave.
"""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context
from itertools import count
from random import Random
from selectors import DefaultSelector, SelectorKey
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_TURN_SECONDS = 0.001
# Of real time. The longest turn is a morning's reconciliation.
_PATIENCE_SECONDS = 300


class Deadlock(Exception):
    pass


class _Selector(DefaultSelector):
    """The loop comes here to wait, which is how we know that every task is waiting too."""

    def __init__(self, move_on: Callable[[], bool]) -> None:
        super().__init__()
        self._move_on = move_on

    def select(self, timeout: float | None = None) -> list[tuple[SelectorKey, int]]:
        if timeout == 0 or self._move_on():
            return []
        if not (events := super().select(_PATIENCE_SECONDS)):
            raise Deadlock("The task that holds the turn waits for another that needs it.")
        return events


class SteppedLoop(asyncio.SelectorEventLoop):
    def __init__(self, random: Random) -> None:
        super().__init__(_Selector(self._move_on))
        self._random = random
        self._seconds = 0.0
        self._timers: list[tuple[float, int, Callable[[], None], Context | None]] = []
        self._arrivals = count()
        self._queue: list[asyncio.Future[None]] = []
        self.is_turn_held = False

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self.is_turn_held:  # No other task runs during a turn, so this is its holder.
            yield
            return
        self._queue.append(granted := self.create_future())
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self.is_turn_held = False
                self._seconds += _TURN_SECONDS

    def time(self) -> float:
        return self._seconds

    def call_at(
        self, when: float, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> asyncio.TimerHandle:
        """A timer that is set during a turn is a driver's timeout or keep-alive, and never fires."""
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def fire() -> None:
            if not handle.cancelled():
                callback(*args)

        if not self.is_turn_held:
            heapq.heappush(self._timers, (when, next(self._arrivals), fire, context))
        return handle

    def run_in_executor(self, executor: Any, func: Callable[[*Ts], T], *args: *Ts) -> asyncio.Future[T]:
        """There and then: a thread would finish at a moment of its own choosing."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def _move_on(self) -> bool:
        """False if only a socket can move things on."""
        if self.is_turn_held:
            return False
        if self._timers and (self._timers[0][0] <= self._seconds or not self._queue):
            self._seconds = max(self._seconds, self._timers[0][0])
            while self._timers and self._timers[0][0] <= self._seconds:
                _, _, fire, context = heapq.heappop(self._timers)
                self.call_soon(fire, context=context)
        elif not self._queue:
            raise Deadlock("Every task waits, and none for a timer or the turn.")
        elif not (granted := self._queue.pop(self._random.randrange(len(self._queue)))).cancelled():
            self.is_turn_held = True
            granted.set_result(None)
        return True
