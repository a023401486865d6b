"""Moves a dev stack's time forward, doing on the way whatever falls due."""

import asyncio
from datetime import timedelta

from ekbaar.devkit.stack.clock import DevClock
from ekbaar.infra.jobs.worker import Worker
from ekbaar.sandbox import Sandbox

# Time stops at each thing that is due. So that skipping a year is quick too, things that are close together
# are done at one stop: those within a tenth of the time gone by, or a hundredth of the whole if that is less.
_OF_TIME_GONE = 10
_OF_WHOLE = 100
# Work begets work, and other callers may be adding more. This is far past the longest real chain.
_MAX_ROUNDS = 1000


class TimeMachine:
    def __init__(self, clock: DevClock, worker: Worker, sandbox: Sandbox) -> None:
        self._clock = clock
        self._worker = worker
        self._sandbox = sandbox
        self._travelling = asyncio.Lock()

    async def advance(self, seconds: float) -> None:
        async with self._travelling:
            span = timedelta(seconds=seconds)
            start = self._clock.now()
            end = start + span
            await self.finish_work()
            while (now := self._clock.now()) < end:
                times = [await self._worker.next_due(), self._sandbox.next_due()]
                due_at = min(filter(None, times), default=end)
                stride = min(max((now - start) / _OF_TIME_GONE, timedelta(seconds=1)), span / _OF_WHOLE)
                self._clock.move_to(min(max(due_at, now + stride), end))
                await self.finish_work()

    async def finish_work(self) -> None:
        for _ in range(_MAX_ROUNDS):
            if not await self._sandbox.run_due() + await self._worker.run_due():
                return
