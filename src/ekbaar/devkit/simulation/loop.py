"""An event loop on which real I/O is deterministic.

A task must hold the single I/O slot to touch a socket. The slot is granted only when every task is blocked, to
a waiter that the seed picks. Virtual time stands still while it is held, and jumps to the next timer when
nobody wants it. So the seed alone decides how transactions and calls interleave.
"""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context
from datetime import datetime, timedelta
from itertools import count
from random import Random
from selectors import DefaultSelector, SelectorKey
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_SLOT_SECONDS = 0.001
# Real time. The slot is held longest by a day's reconciliation.
_DEADLOCK_SECONDS = 300


class Deadlock(Exception):
    pass


class _Selector(DefaultSelector):
    """The loop calls `select` with a timeout only when every task is blocked."""

    def __init__(self, advance: Callable[[], bool]) -> None:
        super().__init__()
        self._advance = advance

    def select(self, timeout: float | None = None) -> list[tuple[SelectorKey, int]]:
        if timeout == 0 or self._advance():
            return []
        if not (events := super().select(_DEADLOCK_SECONDS)):
            raise Deadlock("The task that holds the I/O slot waits for another that needs it.")
        return events


class SteppedLoop(asyncio.SelectorEventLoop):
    def __init__(self, random: Random, start: datetime) -> None:
        super().__init__(_Selector(self._advance))
        self._random = random
        self._start = start
        self._seconds = 0.0
        self._timers: list[tuple[float, int, Callable[[], None], Context | None]] = []
        self._arrivals = count()
        self._queue: list[asyncio.Future[None]] = []
        self.is_slot_held = False

    @asynccontextmanager
    async def io_slot(self) -> AsyncIterator[None]:
        if self.is_slot_held:  # No other task runs while it is held, so this is its holder.
            yield
            return
        self._queue.append(granted := self.create_future())
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self.is_slot_held = False
                self._seconds += _SLOT_SECONDS

    def time(self) -> float:
        return self._seconds

    def now(self) -> datetime:
        return self._start + timedelta(seconds=self._seconds)

    def call_at(
        self, when: float, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> asyncio.TimerHandle:
        """A timer set while the slot is held is a driver's timeout or keep-alive, and never fires."""
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def fire() -> None:
            if not handle.cancelled():
                callback(*args)

        if not self.is_slot_held:
            heapq.heappush(self._timers, (when, next(self._arrivals), fire, context))
        return handle

    def run_in_executor(self, executor: Any, func: Callable[[*Ts], T], *args: *Ts) -> asyncio.Future[T]:
        """Runs inline, since a thread would finish at a nondeterministic moment."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def _advance(self) -> bool:
        """Fire the next timers or grant the slot. False if the loop must wait for a socket."""
        if self.is_slot_held:
            return False
        if self._timers and (self._timers[0][0] <= self._seconds or not self._queue):
            self._seconds = max(self._seconds, self._timers[0][0])
            while self._timers and self._timers[0][0] <= self._seconds:
                _, _, fire, context = heapq.heappop(self._timers)
                self.call_soon(fire, context=context)
        elif not self._queue:
            raise Deadlock("Every task waits, and none for a timer or the I/O slot.")
        elif not (granted := self._queue.pop(self._random.randrange(len(self._queue)))).cancelled():
            self.is_slot_held = True
            granted.set_result(None)
        return True
