"""A host's database and HTTP session. Each use of either takes the turn, and is a place for a fault to strike."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any, NoReturn, Protocol
from urllib.parse import urlsplit

import aiohttp

from ekbaar.devkit.simulation.environment import HOUR, MINUTE
from ekbaar.devkit.simulation.fault_rates import Fault, Luck
from ekbaar.devkit.simulation.loop import SteppedLoop
from ekbaar.infra.db.pool import Connection, Database, DatabaseUnavailable

_STALLS_SECONDS = (90, 6 * MINUTE, 4 * HOUR)  # one for each length of lease
_LATE_BY_SECONDS = (2, 30, 3 * MINUTE)
_ID_IN_PATH = re.compile(r"/(?=[^/]*[0-9A-Z])[^/]{14,}")


class Mortal(Protocol):
    @property
    def is_dead(self) -> bool: ...

    def crash(self) -> NoReturn: ...


@dataclass(slots=True)
class Wiring:
    """What all hosts share."""

    loop: SteppedLoop
    luck: Luck
    start: datetime
    database: Database
    bulk: Database
    session: aiohttp.ClientSession
    await_post: Callable[[], Awaitable[object]]  # until all that a call has set off is in the letterbox
    hand_out_post: Callable[[], None]
    on_stall: Callable[[], None]
    apart: Callable[[Awaitable[None]], None]  # runs it outside any host
    delays: list[tuple[datetime, datetime]] = field(default_factory=list)  # for the judge, as each ends
    trace: Any = field(default_factory=sha256)

    def now(self) -> datetime:
        return self.start + timedelta(seconds=self.loop.time())

    async def delay(self, seconds: float) -> None:
        began_at = self.now()
        await asyncio.sleep(seconds)
        self.delays.append((began_at, self.now()))

    @asynccontextmanager
    async def call(self, method: str, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self.loop.turn():
                try:
                    async with self.session.request(method, url, **options) as response:
                        yield response
                finally:
                    await self.await_post()
        finally:
            self.hand_out_post()

    async def approach(self, host: Mortal, place: str) -> None:
        if host.is_dead:
            host.crash()
        self.trace.update(f"{self.loop.time():.3f} {place}\n".encode())
        if self.luck.strikes(Fault.STALL, place):
            self.on_stall()
            await self.delay(self.luck.random.choice(_STALLS_SECONDS))


class _NeverCommitted(Exception):
    pass


class FaultyDatabase(Database):
    def __init__(self, real: Database, wiring: Wiring, host: Mortal) -> None:
        self._real = real
        self._wiring = wiring
        self._host = host

    def connection(self) -> Any:
        return self._use(self._real.connection(), _caller(), can_undo=False)

    def transaction(self) -> Any:
        return self._use(self._real.transaction(), _caller(), can_undo=True)

    def snapshot(self) -> Any:
        return self._use(self._real.snapshot(), _caller(), can_undo=False)

    @asynccontextmanager
    async def _use(
        self, opening: AbstractAsyncContextManager[Connection], place: str, *, can_undo: bool
    ) -> AsyncIterator[Connection]:
        """A statement that stands alone is its own commit."""
        wiring, luck = self._wiring, self._wiring.luck
        if wiring.loop.is_turn_held:  # inside another
            async with opening as connection:
                yield connection
            return
        await wiring.approach(self._host, place)
        is_doomed = luck.strikes(Fault.CRASH_BEFORE_COMMIT, place)
        if is_doomed and not can_undo:
            self._host.crash()
        try:
            async with wiring.loop.turn(), opening as connection:
                yield connection
                if is_doomed:
                    raise _NeverCommitted
        except _NeverCommitted:
            self._host.crash()
        if luck.strikes(Fault.CRASH_AFTER_COMMIT, place):
            self._host.crash()
        if luck.strikes(Fault.COMMIT_UNANSWERED, place):
            raise DatabaseUnavailable


@dataclass(frozen=True, slots=True)
class FaultySession:
    """As much of `aiohttp.ClientSession` as Ekbaar uses."""

    wiring: Wiring
    host: Mortal

    def post(self, url: str, **options: Any) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self.request("POST", url, **options)

    @asynccontextmanager
    async def request(self, method: str, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        wiring, luck = self.wiring, self.wiring.luck
        place = f"{method} {_ID_IN_PATH.sub('/*', urlsplit(url).path)}"
        timeout_seconds = options["timeout"].total

        async def send_unheard(after_seconds: float = 0) -> None:
            await wiring.delay(after_seconds)
            with suppress(aiohttp.ClientError):
                async with wiring.call(method, url, **options) as response:
                    await response.read()

        await wiring.approach(self.host, place)
        if luck.strikes(Fault.CRASH_BEFORE_CALL, place):
            self.host.crash()
        if luck.strikes(Fault.CRASH_AFTER_CALL, place):
            await send_unheard()
            self.host.crash()
        if luck.strikes(Fault.REQUEST_LATE, place):
            wiring.apart(send_unheard(timeout_seconds + luck.random.choice(_LATE_BY_SECONDS)))
        elif luck.strikes(Fault.REPLY_LOST, place):
            await send_unheard()
        elif not luck.strikes(Fault.REQUEST_LOST, place):
            async with wiring.call(method, url, **options) as response:
                yield response
            return
        if luck.random.random() < 0.5:
            raise aiohttp.ServerDisconnectedError
        await asyncio.sleep(timeout_seconds)
        raise TimeoutError


def _caller() -> str:
    frame = sys._getframe(2)
    return f"{frame.f_globals['__name__']}.{frame.f_code.co_qualname}"
