"""One simulated Ekbaar process, with its API and its worker.

It is the real code, given a database and an HTTP session that inject faults. A crash cancels all of its tasks
and refuses it any further I/O, so its clean-up code has no effect.
"""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NoReturn, TypeVar, cast

import aiohttp

from ekbaar.app.api.app import create_app
from ekbaar.app.services import Services
from ekbaar.core.errors import Unavailable
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.devkit.oracle.observations import Cause
from ekbaar.devkit.simulation.environment import MINUTE, Reply
from ekbaar.devkit.simulation.fault_injection import FaultyDatabase, FaultySession, SimulatedIO
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.infra.jobs.worker import Worker

T = TypeVar("T")

# A worker that has been idle for long is slower to wake, so that work which falls due over an hour takes few wakes.
_LATENESS_RATIO = 0.25
_MAX_LATENESS_SECONDS = 15 * MINUTE

_HOST = ContextVar["Host | None"]("host", default=None)


def task_factory(
    loop: asyncio.AbstractEventLoop, work: Any, context: Context | None = None, **more: Any
) -> Any:
    """A task started by one of a host's tasks belongs to that host, and dies with it."""
    task = asyncio.Task(work, loop=loop, context=context, **more)
    if host := context.get(_HOST) if context is not None else _HOST.get():
        host.tasks[task] = None
        task.add_done_callback(host.tasks.pop)
    return task


@dataclass(slots=True)
class SkewedClock:
    io: SimulatedIO
    skew_seconds: float = 0

    def now(self) -> datetime:
        return self.io.loop.now() + timedelta(seconds=self.skew_seconds)


class Host:
    def __init__(self, name: str, io: SimulatedIO, settings: Settings, vault: Vault) -> None:
        self.clock = SkewedClock(io)
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self.died: asyncio.Future[None] = io.loop.create_future()
        self._io = io
        self._loop = io.loop
        self._wakeup = asyncio.Event()
        self._woken_at = io.loop.time()
        database = FaultyDatabase(lambda: io.database.service, io, self)
        self.services = Services(
            database,
            FaultyDatabase(lambda: io.database.bulk, io, self),
            Runtime(self.clock, io.fault_rates.random_for(name)),
            settings,
            vault,
            cast(aiohttp.ClientSession, FaultySession(io, self)),
            shards=ShardRouter(database, io.shards),
        )
        prompt = [each for each in self.services.periodic_tasks if not each.interval_seconds]
        self._spawn(self._work(Worker(self.services.jobs, prompt)))

    @property
    def is_dead(self) -> bool:
        return self.died.done()

    def kill(self) -> None:
        if not self.is_dead:
            self._io.record(Cause.INTERRUPTION)
            self.died.set_result(None)
            for task in list(self.tasks):
                task.cancel()

    def crash(self) -> NoReturn:
        """For one of its own tasks to call."""
        self.kill()
        raise asyncio.CancelledError

    def wake(self) -> None:
        """Stands in for a real worker's polling, which over simulated weeks would dominate the run."""
        self._woken_at = self._loop.time()
        self._wakeup.set()

    async def handle(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> Reply | None:
        if self.is_dead:
            return None
        await asyncio.wait([task := self._spawn(self._handle(method, target, headers, body))])
        return None if task.cancelled() or self.is_dead else task.result()

    async def run_housekeeping(self, only: str | None = None) -> bool:
        """Run the periodic tasks that nothing waits for, such as compacting balances. False if it was cut short."""
        tasks = [
            each
            for each in self.services.periodic_tasks
            if each.interval_seconds and only in (None, each.name)
        ]
        await asyncio.wait([task := self._spawn(_run_once(Worker([], tasks)))])
        return not task.cancelled() and task.result()

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        context = Context()
        context.run(_HOST.set, self)
        return self._loop.create_task(work, context=context)

    async def _work(self, worker: Worker) -> None:
        while True:
            self._wakeup.clear()
            try:
                while await worker.run_due():
                    pass
                due_at = await worker.next_due()
            except Unavailable:
                due_at = self.clock.now()
            lateness = min((self._loop.time() - self._woken_at) * _LATENESS_RATIO, _MAX_LATENESS_SECONDS)
            rest_seconds = max((due_at - self.clock.now()).total_seconds(), lateness) if due_at else None
            with suppress(TimeoutError):
                async with asyncio.timeout(rest_seconds):
                    await self._wakeup.wait()
            await asyncio.sleep(1.5 - self._loop.time() % 1)

    async def _handle(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> Reply:
        path, _, query = target.partition("?")
        scope: Any = {
            "type": "http",
            "method": method,
            "path": path,
            "query_string": query.encode(),
            "headers": [(name.lower().encode(), value.encode()) for name, value in headers.items()],
            "state": {"services": self.services},
        }
        sent: list[Any] = []

        async def receive() -> Any:
            return {"type": "http.request", "body": body}

        async def send(message: Any) -> None:
            sent.append(message)

        await create_app()(scope, receive, send)
        return Reply(sent[0]["status"], b"".join(message["body"] for message in sent[1:]))


async def _run_once(worker: Worker) -> bool:
    with suppress(Unavailable):
        await worker.run_due()
        return True
    return False
