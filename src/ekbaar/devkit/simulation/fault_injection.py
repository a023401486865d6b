"""A host's database and HTTP session. Each use of either takes the I/O slot, and may have a fault injected."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any, NoReturn, Protocol
from urllib.parse import urlsplit

import aiohttp

from ekbaar.devkit.simulation.environment import HOUR, MINUTE
from ekbaar.devkit.simulation.fault_rates import Fault, FaultRates
from ekbaar.devkit.simulation.loop import SteppedLoop
from ekbaar.devkit.simulation.webhooks import Message, MessageSink
from ekbaar.infra.db.pool import Connection, Database, DatabaseUnavailable
from ekbaar.infra.db.shards.queries import Shard
from ekbaar.sandbox import Sandbox

_STALLS_SECONDS = (90, 6 * MINUTE, 4 * HOUR)  # one for each length of lease
_LATE_BY_SECONDS = (2, 30, 3 * MINUTE)
_ID_IN_PATH = re.compile(r"/(?=[^/]*[0-9A-Z])[^/]{14,}")


class Crashable(Protocol):
    @property
    def is_dead(self) -> bool: ...

    def crash(self) -> NoReturn: ...


@dataclass(slots=True)
class SimulatedIO:
    """The loop, connections and callbacks that all hosts share."""

    loop: SteppedLoop
    fault_rates: FaultRates
    database: Database
    bulk: Database
    shards: list[Shard]
    session: aiohttp.ClientSession
    sandbox: Sandbox
    sink: MessageSink
    tasks: asyncio.TaskGroup
    on_message: Callable[[Message], None] = lambda message: None
    on_stall: Callable[[], None] = lambda: None
    delays: list[tuple[datetime, datetime]] = field(default_factory=list)  # for the oracle, as each ends
    trace: Any = field(default_factory=sha256)

    def spawn_detached(self, work: Coroutine[Any, Any, None]) -> None:
        """Outside any host, so that no crash cancels it."""
        self.tasks.create_task(work, context=Context())

    async def delay(self, seconds: float) -> None:
        began_at = self.loop.now()
        await asyncio.sleep(seconds)
        self.delays.append((began_at, self.loop.now()))

    @asynccontextmanager
    async def call(self, method: str, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self.loop.io_slot():
                try:
                    async with self.session.request(method, url, **options) as response:
                        yield response
                finally:
                    await self.sandbox.run_due()  # until the call's webhooks are in the sink
        finally:
            for message in self.sink.collect():
                Context().run(self.on_message, message)

    async def before_io(self, host: Crashable, place: str) -> None:
        if host.is_dead:
            host.crash()
        self.trace.update(f"{self.loop.time():.3f} {place}\n".encode())
        if self.fault_rates.should_inject(Fault.STALL, place):
            self.on_stall()
            await self.delay(self.fault_rates.random.choice(_STALLS_SECONDS))


class _NeverCommitted(Exception):
    pass


class FaultyDatabase(Database):
    def __init__(self, real: Database, io: SimulatedIO, host: Crashable) -> None:
        self._real = real
        self._io = io
        self._host = host

    def connection(self) -> Any:
        return self._use(self._real.connection(), _call_site(), can_undo=False)

    def transaction(self) -> Any:
        return self._use(self._real.transaction(), _call_site(), can_undo=True)

    def snapshot(self) -> Any:
        return self._use(self._real.snapshot(), _call_site(), can_undo=False)

    @asynccontextmanager
    async def _use(
        self, opening: AbstractAsyncContextManager[Connection], place: str, *, can_undo: bool
    ) -> AsyncIterator[Connection]:
        """A statement outside a transaction is its own commit."""
        io, fault_rates = self._io, self._io.fault_rates
        if io.loop.is_slot_held:  # nested in another use
            async with opening as connection:
                yield connection
            return
        await io.before_io(self._host, place)
        will_crash = fault_rates.should_inject(Fault.CRASH_BEFORE_COMMIT, place)
        if will_crash and not can_undo:
            self._host.crash()
        try:
            async with io.loop.io_slot(), opening as connection:
                yield connection
                if will_crash:
                    raise _NeverCommitted
        except _NeverCommitted:
            self._host.crash()
        if fault_rates.should_inject(Fault.CRASH_AFTER_COMMIT, place):
            self._host.crash()
        if fault_rates.should_inject(Fault.COMMIT_UNANSWERED, place):
            raise DatabaseUnavailable


@dataclass(frozen=True, slots=True)
class FaultySession:
    """As much of `aiohttp.ClientSession` as Ekbaar uses."""

    io: SimulatedIO
    host: Crashable

    def post(self, url: str, **options: Any) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self.request("POST", url, **options)

    @asynccontextmanager
    async def request(self, method: str, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        io, fault_rates = self.io, self.io.fault_rates
        place = f"{method} {_ID_IN_PATH.sub('/*', urlsplit(url).path)}"
        timeout_seconds = options["timeout"].total

        async def send_unanswered(after_seconds: float = 0) -> None:
            await io.delay(after_seconds)
            with suppress(aiohttp.ClientError):
                async with io.call(method, url, **options) as response:
                    await response.read()

        await io.before_io(self.host, place)
        if fault_rates.should_inject(Fault.CRASH_BEFORE_CALL, place):
            self.host.crash()
        if fault_rates.should_inject(Fault.CRASH_AFTER_CALL, place):
            await send_unanswered()
            self.host.crash()
        if fault_rates.should_inject(Fault.REQUEST_LATE, place):
            io.spawn_detached(send_unanswered(timeout_seconds + fault_rates.random.choice(_LATE_BY_SECONDS)))
        elif fault_rates.should_inject(Fault.REPLY_LOST, place):
            await send_unanswered()
        elif not fault_rates.should_inject(Fault.REQUEST_LOST, place):
            async with io.call(method, url, **options) as response:
                yield response
            return
        if fault_rates.random.random() < 0.5:
            raise aiohttp.ServerDisconnectedError
        await asyncio.sleep(timeout_seconds)
        raise TimeoutError


def _call_site() -> str:
    frame = sys._getframe(2)
    return f"{frame.f_globals['__name__']}.{frame.f_code.co_qualname}"
