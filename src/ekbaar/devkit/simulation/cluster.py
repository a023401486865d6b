"""The simulated world: two hosts that crash and come back, behind a balancer that loses replies."""

import asyncio
from asyncio import TaskGroup
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from datetime import datetime
from itertools import count

import aiohttp

from ekbaar.core.settings import Settings
from ekbaar.devkit.simulation.environment import HOUR, MINUTE, Reply
from ekbaar.devkit.simulation.fault_injection import Wiring
from ekbaar.devkit.simulation.fault_rates import Fault, Luck
from ekbaar.devkit.simulation.hosts import Host
from ekbaar.devkit.simulation.loop import SteppedLoop
from ekbaar.devkit.simulation.webhooks import Letter, Letterbox
from ekbaar.infra.db.pool import Database
from ekbaar.sandbox import Sandbox

_HOSTS = 2
_RESTARTS_SECONDS = (1, 10, 2 * MINUTE)
_DOWNTIMES_SECONDS = (2 * HOUR, 26 * HOUR)
# As far as a clock drifts before it is stepped back, and further than a lease.
_MOST_SKEW_SECONDS = 2 * MINUTE


class Cluster:
    def __init__(
        self,
        loop: SteppedLoop,
        luck: Luck,
        start: datetime,
        tasks: TaskGroup,
        pools: tuple[Database, Database],
        session: aiohttp.ClientSession,
        sandbox: Sandbox,
        letterbox: Letterbox,
    ) -> None:
        self._luck = luck
        self._tasks = tasks
        self._sandbox = sandbox
        self._letterbox = letterbox
        self._births = count(1)
        self._down_until = 0.0
        self.hosts: list[Host] = []
        self.carry: Callable[[Letter], None] = lambda letter: None
        self.wiring = Wiring(
            loop,
            luck,
            start,
            *pools,
            session,
            sandbox.run_due,
            self._hand_out_post,
            self._rouse_all,
            self._apart,
        )

    def start(self, settings: Settings) -> None:
        self.hosts = [self._new_host(settings) for _ in range(_HOSTS)]
        for place in range(_HOSTS):
            self._tasks.create_task(self._supervise(place, settings))

    def upset(self) -> None:
        dice = self._luck.random
        if self._luck.is_calm:
            for host in self.hosts:
                host.clock.skew_seconds = 0
        if self._luck.strikes(Fault.CLOCK_JUMP):
            skew_seconds = dice.uniform(-_MOST_SKEW_SECONDS, _MOST_SKEW_SECONDS)
            clock = dice.choice(self.hosts).clock
            self.wiring.loop.call_later(
                dice.uniform(0, 2 * MINUTE), setattr, clock, "skew_seconds", skew_seconds
            )
        if self._luck.strikes(Fault.DOWNTIME):
            self.wiring.loop.call_later(
                dice.uniform(0, 2 * MINUTE), self._black_out, dice.choice(_DOWNTIMES_SECONDS)
            )

    def now(self) -> datetime:
        return self.wiring.now()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def to_ekbaar(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> Reply | None:
        dice = self._luck.random
        host = dice.choice([host for host in self.hosts if not host.is_dead] or self.hosts)
        reply = await host.answer(method, path, headers, body)
        if method != "GET":
            dice.choice(self.hosts).rouse()
        return None if self._luck.strikes(Fault.SHOP_REPLY_LOST) else reply

    async def to_sandbox(self, method: str, path: str, body: bytes) -> Reply:
        async with self.wiring.call(method, self._sandbox.url + path, data=body) as response:
            return Reply(response.status, await response.read())

    async def _supervise(self, place: int, settings: Settings) -> None:
        while True:
            await asyncio.shield(self.hosts[place].death)
            self._rouse_all()
            await asyncio.sleep(self._luck.random.choice(_RESTARTS_SECONDS))
            await asyncio.sleep(max(self._down_until - self.wiring.loop.time(), 0))
            self.hosts[place] = self._new_host(settings)

    def _new_host(self, settings: Settings) -> Host:
        return Host(f"host {next(self._births)}", self.wiring, settings)

    def _black_out(self, seconds: float) -> None:
        self._down_until = self.wiring.loop.time() + seconds
        for host in self.hosts:
            host.kill()

    def _rouse_all(self) -> None:
        for host in self.hosts:
            host.rouse()

    def _hand_out_post(self) -> None:
        for letter in self._letterbox.collect():
            Context().run(self.carry, letter)

    def _apart(self, work: Awaitable[None]) -> None:
        async def run() -> None:
            await work

        self._tasks.create_task(run(), context=Context())
