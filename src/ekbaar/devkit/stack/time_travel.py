"""Advances a dev stack's clock, running each job as it falls due."""

import asyncio
from datetime import timedelta

from ekbaar.devkit.stack.clock import DevClock
from ekbaar.infra.jobs.worker import Worker
from ekbaar.sandbox import Sandbox

# The clock stops at each due time. So that skipping a year is quick too, nearby times share one step:
# those within a tenth of the time elapsed, or a hundredth of the whole span if that is less.
_ELAPSED_STEPS = 10
_SPAN_STEPS = 100
# One job can queue another, and other callers may be adding more. This is far past the longest real chain.
_MAX_ROUNDS = 1000


class TimeMachine:
    def __init__(self, clock: DevClock, worker: Worker, sandbox: Sandbox) -> None:
        self._clock = clock
        self._worker = worker
        self._sandbox = sandbox
        self._lock = asyncio.Lock()

    async def advance(self, seconds: float) -> None:
        async with self._lock:
            span = timedelta(seconds=seconds)
            start = self._clock.now()
            end = start + span
            await self.finish_work()
            while (now := self._clock.now()) < end:
                times = [await self._worker.next_due(), self._sandbox.next_due()]
                due_at = min(filter(None, times), default=end)
                stride = min(max((now - start) / _ELAPSED_STEPS, timedelta(seconds=1)), span / _SPAN_STEPS)
                self._clock.move_to(min(max(due_at, now + stride), end))
                await self.finish_work()

    async def finish_work(self) -> None:
        for _ in range(_MAX_ROUNDS):
            if not await self._sandbox.run_due() + await self._worker.run_due():
                return
