"""A host's database and HTTP session. Each use of either takes the I/O slot, and may have a fault injected."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any, NoReturn, Protocol
from urllib.parse import urlsplit

import aiohttp

from ekbaar.devkit.oracle.observations import Cause, Injection
from ekbaar.devkit.simulation.database import SimulatedDatabase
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
_PENNY_DROP = re.compile(r".*/(validations|bank-account/sync)")
# From the fault that makes a request late to its arrival, and from a reply to the commit that records it.
_PENNY_DROP_TAKES = timedelta(minutes=5)
_CAN_LOSE_A_REPLY = (Cause.INTERRUPTION, Cause.CALL_LOST, Cause.DOWNTIME, Cause.OUTAGE, Cause.RESTORE)
# These only pass a statement on, so their caller is the place.
_PLUMBING = ("ekbaar.infra.db.pool", "ekbaar.infra.db.rows", "ekbaar.infra.db.shards.", "contextlib")


class Crashable(Protocol):
    @property
    def is_dead(self) -> bool: ...

    def crash(self) -> NoReturn: ...


@dataclass(slots=True)
class SimulatedIO:
    """The loop, connections and callbacks that all hosts share."""

    loop: SteppedLoop
    fault_rates: FaultRates
    database: SimulatedDatabase
    shards: list[Shard]
    session: aiohttp.ClientSession
    sandbox: Sandbox
    sink: MessageSink
    tasks: asyncio.TaskGroup
    on_message: Callable[[Message], None] = lambda message: None
    on_stall: Callable[[], None] = lambda: None
    delays: list[tuple[datetime, datetime]] = field(default_factory=list)  # for the oracle, as each ends
    penny_drops_at: list[datetime] = field(default_factory=list)
    trace: Any = field(default_factory=sha256)

    def spawn_detached(self, work: Coroutine[Any, Any, None]) -> None:
        """Outside any host, so that no crash cancels it."""
        self.tasks.create_task(work, context=Context())

    def record(self, cause: Cause, *subjects: str, seconds: float = 0) -> None:
        now = self.loop.now()
        self.fault_rates.record(cause, now, *subjects, until=now + timedelta(seconds=seconds))

    def interrupted_penny_drops(self) -> list[Injection]:
        faults = [each for each in self.fault_rates.injections if each.cause in _CAN_LOSE_A_REPLY]
        return [
            Injection(Cause.PENNY_DROP_LOST, (), at, at)
            for at in self.penny_drops_at
            if any(each.overlaps(at - _PENNY_DROP_TAKES, at + _PENNY_DROP_TAKES) for each in faults)
        ]

    async def delay(self, seconds: float) -> None:
        began_at = self.loop.now()
        await asyncio.sleep(seconds)
        self.delays.append((began_at, self.loop.now()))

    @asynccontextmanager
    async def call(self, method: str, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self.loop.io_slot():
                if _PENNY_DROP.fullmatch(url):
                    self.penny_drops_at.append(self.loop.now())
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
            seconds = self.fault_rates.random.choice(_STALLS_SECONDS)
            self.record(Cause.INTERRUPTION, seconds=seconds)
            await self.delay(seconds)


class _NeverCommitted(Exception):
    pass


class FaultyDatabase(Database):
    def __init__(self, real: Callable[[], Database], io: SimulatedIO, host: Crashable) -> None:
        self._real = real
        self._io = io
        self._host = host

    def connection(self) -> Any:
        return self._use(lambda: self._real().connection(), _call_site(), can_undo=False)

    def transaction(self) -> Any:
        return self._use(lambda: self._real().transaction(), _call_site(), can_undo=True)

    def snapshot(self) -> Any:
        return self._use(lambda: self._real().snapshot(), _call_site(), can_undo=False)

    def snapshot_by_key(self) -> Any:
        return self._use(lambda: self._real().snapshot_by_key(), _call_site(), can_undo=False)

    @asynccontextmanager
    async def _use(
        self, opening: Callable[[], AbstractAsyncContextManager[Connection]], place: str, *, can_undo: bool
    ) -> AsyncIterator[Connection]:
        """A statement outside a transaction is its own commit."""
        io, fault_rates = self._io, self._io.fault_rates
        if io.loop.is_slot_held:  # nested in another use
            async with opening() as connection:
                yield connection
            return
        await io.before_io(self._host, place)
        will_crash = fault_rates.should_inject(Fault.CRASH_BEFORE_COMMIT, place)
        if will_crash and not can_undo:
            self._host.crash()
        try:
            async with io.loop.io_slot(), opening() as connection:
                yield connection
                if will_crash:
                    raise _NeverCommitted
        except _NeverCommitted:
            self._host.crash()
        if fault_rates.should_inject(Fault.CRASH_AFTER_COMMIT, place):
            self._host.crash()
        if fault_rates.should_inject(Fault.COMMIT_UNANSWERED, place):
            io.record(Cause.INTERRUPTION)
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
        io.record(Cause.CALL_LOST, urlsplit(url).path.split("/")[1])
        if fault_rates.random.random() < 0.5:
            raise aiohttp.ServerDisconnectedError
        await asyncio.sleep(timeout_seconds)
        raise TimeoutError


def _call_site() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals["__name__"].startswith(_PLUMBING):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}.{frame.f_code.co_qualname}"
