"""Runs jobs and periodic tasks. Any number of workers may run, and any may die at any point."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

import structlog
from prometheus_client import Counter

from ekbaar.core.errors import Unavailable
from ekbaar.core.tracing import begin_trace
from ekbaar.infra.jobs.definitions import Job, PeriodicTask

log = structlog.get_logger()

# Polling slows down while there is no work. Even while there is some, a short wait gathers a batch.
_SHORTEST_POLL_SECONDS = 0.08
_LONGEST_POLL_SECONDS = 0.16
_PAUSE_AFTER_ERROR_SECONDS = 1
# Long enough for one provider call at its usual timeout.
_SHUTDOWN_SECONDS = 6

_FAILURES = Counter("ekbaar_work_failures", "Background work that ended in an unexpected error.", ["work"])


class _JobRunner:
    def __init__(self, job: Job[Any]) -> None:
        self.job = job
        self.in_flight: dict[asyncio.Task[None], object] = {}
        self.handled = 0
        self._claiming = asyncio.Lock()

    async def poll(self) -> int:
        """A runner with no free slot counts as having work."""
        return await self.start_due() or len(self.in_flight) >= self.job.concurrency

    async def start_due(self) -> int:
        async with self._claiming:
            free_slots = self.job.concurrency - len(self.in_flight)
            items = await self.job.claim(free_slots) if free_slots else []
            for item in items:
                task = asyncio.create_task(self._handle(item))
                self.in_flight[task] = item
                task.add_done_callback(self.in_flight.pop)
        return len(items)

    async def stop(self, loop: asyncio.Task[None], grace_seconds: float) -> None:
        async with self._claiming:  # Cancelled in mid-claim, it would leave leased rows that nobody handles.
            await _cancel([loop])
        if self.in_flight and not self.job.end_lease:
            await asyncio.wait(list(self.in_flight), timeout=grace_seconds)
        unfinished = dict(self.in_flight)
        await _cancel(list(unfinished))
        if cancelled := [item for task, item in unfinished.items() if task.cancelled()]:
            log.warning("work cut off", work=self.job.name, items=len(cancelled))
        if self.job.end_lease:
            with suppress(Unavailable):
                await asyncio.gather(*map(self.job.end_lease, cancelled))

    async def _handle(self, item: object) -> None:
        """A row whose handler fails is claimed again when its lease ends."""
        subject_id = getattr(item, "id", item)
        begin_trace(**{"subject_id": subject_id} if isinstance(subject_id, str) else {})
        try:
            await self.job.handle(item)
        except Exception as error:
            _report_failure(self.job.name, error)
        finally:
            self.handled += 1


class Worker:
    def __init__(self, jobs: Sequence[Job[Any]], periodic_tasks: Sequence[PeriodicTask]) -> None:
        self._runners = [_JobRunner(job) for job in jobs]
        self._periodic_tasks = periodic_tasks
        self._task_locks = {task.name: asyncio.Lock() for task in periodic_tasks}
        self._done_by_tasks = 0

    @asynccontextmanager
    async def running(self, grace_seconds: float = _SHUTDOWN_SECONDS) -> AsyncIterator[None]:
        """On exit, work in flight has `grace_seconds` to finish. What does not is claimed again when its lease ends."""
        jobs = {each: asyncio.create_task(_repeat(each.job.name, each.poll, 0)) for each in self._runners}
        periodic_tasks = [
            asyncio.create_task(_repeat(each.name, partial(self._run, each), each.interval_seconds))
            for each in self._periodic_tasks
        ]
        try:
            yield
        finally:
            stops = [runner.stop(loop, grace_seconds) for runner, loop in jobs.items()]
            await asyncio.gather(_cancel(periodic_tasks), *stops)

    async def run_due(self) -> int:
        """Run what is due, and wait for what is in flight. Returns 0 only if there was nothing to do.

        What the worker's own loops do meanwhile counts too, since it may have made a job due after that was polled.
        """
        done_before = self._done()
        await self._run_tasks(with_interval=False)
        await asyncio.gather(*(runner.start_due() for runner in self._runners))
        if in_flight := self._in_flight():
            await asyncio.wait(in_flight)
        if self._done() == done_before:
            await self._run_tasks(with_interval=True)
        return self._done() - done_before + len(self._in_flight())

    async def next_due(self) -> datetime | None:
        times = await asyncio.gather(*(runner.job.next_due() for runner in self._runners))
        return min(filter(None, times), default=None)

    async def _run_tasks(self, *, with_interval: bool) -> None:
        """Nothing waits for a task that has an interval, so those can be left until all else is done."""
        for task in self._periodic_tasks:
            if bool(task.interval_seconds) is with_interval:
                await self._run(task)

    async def _run(self, task: PeriodicTask) -> int:
        async with self._task_locks[task.name]:
            done = await task.run()
            self._done_by_tasks += done
        return done

    def _done(self) -> int:
        return self._done_by_tasks + sum(runner.handled for runner in self._runners)

    def _in_flight(self) -> list[asyncio.Task[None]]:
        return [task for runner in self._runners for task in runner.in_flight]


async def _repeat(name: str, step: Callable[[], Awaitable[int]], interval_seconds: float) -> None:
    _FAILURES.labels(name)  # From zero, or Prometheus would not see the first as an increase.
    poll_seconds = _SHORTEST_POLL_SECONDS
    while True:
        try:
            if await step():
                poll_seconds = _SHORTEST_POLL_SECONDS
                if interval_seconds:
                    continue
        except Exception as error:
            _report_failure(name, error)
            poll_seconds = _PAUSE_AFTER_ERROR_SECONDS
        # All loops wake at the same instants, so that the scheduler batches their polls into one statement.
        await asyncio.sleep(interval_seconds + poll_seconds - time.monotonic() % poll_seconds)
        poll_seconds = min(2 * poll_seconds, _LONGEST_POLL_SECONDS)


def _report_failure(work: str, error: Exception) -> None:
    if isinstance(error, Unavailable):
        log.warning("work put off", work=work, reason=error.code)
    else:
        _FAILURES.labels(work).inc()
        log.exception("work failed", work=work)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
