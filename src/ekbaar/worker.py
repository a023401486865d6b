"""Runs the domains' background work. Any number of workers may run, and any may die at any point."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any

import structlog

from ekbaar.core.errors import Unavailable
from ekbaar.core.work import Chore, Job

log = structlog.get_logger()

# Work is looked for less often the longer there has been none. Even while there is some, a short wait gathers a batch.
_SHORTEST_POLL_SECONDS = 0.08
_LONGEST_POLL_SECONDS = 0.16
_PAUSE_AFTER_ERROR_SECONDS = 1
# Long enough for a provider call at its usual timeout. Whatever is cut off is finished after its lease.
_SHUTDOWN_SECONDS = 6


class _Runner:
    def __init__(self, job: Job[Any]) -> None:
        self.job = job
        self.in_flight: set[asyncio.Task[None]] = set()
        self._claiming = asyncio.Lock()

    async def keep_busy(self) -> int:
        """Having no room for more counts as having work."""
        return await self.start_due() or len(self.in_flight) >= self.job.concurrency

    async def start_due(self) -> int:
        async with self._claiming:
            room = self.job.concurrency - len(self.in_flight)
            items = await self.job.claim(room) if room else []
            for item in items:
                task = asyncio.create_task(self._handle(item))
                self.in_flight.add(task)
                task.add_done_callback(self.in_flight.discard)
        return len(items)

    async def _handle(self, item: object) -> None:
        """A row whose handling fails comes round again when its lease ends."""
        try:
            await self.job.handle(item)
        except Unavailable as error:
            log.warning("work put off", work=self.job.name, reason=error.code)
        except Exception:
            log.exception("work failed", work=self.job.name)


class Worker:
    def __init__(self, jobs: Sequence[Job[Any]], chores: Sequence[Chore]) -> None:
        self._runners = [_Runner(job) for job in jobs]
        self._chores = chores

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loops = [
            *(asyncio.create_task(_repeat(each.job.name, each.keep_busy, 0)) for each in self._runners),
            *(asyncio.create_task(_repeat(each.name, each.run, each.rest_seconds)) for each in self._chores),
        ]
        try:
            yield
        finally:
            await _cancel(loops)
            if in_flight := self._in_flight():
                await asyncio.wait(in_flight, timeout=_SHUTDOWN_SECONDS)
            await _cancel(self._in_flight())

    async def run_due(self) -> int:
        """Do what is due, and wait for what is in flight. Zero means that all was quiet already."""
        done = len(self._in_flight()) + await self._run_chores(resting=False)
        done += sum(await asyncio.gather(*(runner.start_due() for runner in self._runners)))
        if in_flight := self._in_flight():
            await asyncio.wait(in_flight)
        return done + len(in_flight) or await self._run_chores(resting=True)

    async def next_due(self) -> datetime | None:
        times = await asyncio.gather(*(runner.job.next_due() for runner in self._runners))
        return min(filter(None, times), default=None)

    async def _run_chores(self, *, resting: bool) -> int:
        """Nothing waits for one that rests between turns, so those can be left until all else is done."""
        return sum([await chore.run() for chore in self._chores if bool(chore.rest_seconds) is resting])

    def _in_flight(self) -> list[asyncio.Task[None]]:
        return [task for runner in self._runners for task in runner.in_flight]


async def _repeat(name: str, step: Callable[[], Awaitable[int]], rest_seconds: float) -> None:
    poll_seconds = _SHORTEST_POLL_SECONDS
    while True:
        try:
            if await step():
                poll_seconds = _SHORTEST_POLL_SECONDS
                if rest_seconds:
                    continue
        except Unavailable as error:
            log.warning("work put off", work=name, reason=error.code)
            poll_seconds = _PAUSE_AFTER_ERROR_SECONDS
        except Exception:
            log.exception("work failed", work=name)
            poll_seconds = _PAUSE_AFTER_ERROR_SECONDS
        # Every loop wakes on the same beat, so that their questions to the database share a statement.
        await asyncio.sleep(rest_seconds + poll_seconds - time.monotonic() % poll_seconds)
        poll_seconds = min(2 * poll_seconds, _LONGEST_POLL_SECONDS)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
