"""The simulator's `Environment`: two hosts that crash and restart, behind a load balancer that loses replies."""

import asyncio
from asyncio import TaskGroup
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from datetime import datetime
from itertools import count

import aiohttp

from ekbaar.core.settings import Settings
from ekbaar.devkit.simulation.environment import HOUR, MINUTE, Reply
from ekbaar.devkit.simulation.fault_injection import SimulatedIO
from ekbaar.devkit.simulation.fault_rates import Fault, FaultRates
from ekbaar.devkit.simulation.hosts import Host
from ekbaar.devkit.simulation.loop import SteppedLoop
from ekbaar.devkit.simulation.webhooks import Message, MessageSink
from ekbaar.infra.db.pool import Database
from ekbaar.sandbox import Sandbox

_HOSTS = 2
_RESTARTS_SECONDS = (1, 10, 2 * MINUTE)
_DOWNTIMES_SECONDS = (2 * HOUR, 26 * HOUR)
# As far as a clock drifts before it is stepped back, and further than a lease.
_MAX_SKEW_SECONDS = 2 * MINUTE


class Cluster:
    def __init__(
        self,
        loop: SteppedLoop,
        fault_rates: FaultRates,
        start: datetime,
        tasks: TaskGroup,
        pools: tuple[Database, Database],
        session: aiohttp.ClientSession,
        sandbox: Sandbox,
        sink: MessageSink,
    ) -> None:
        self._fault_rates = fault_rates
        self._tasks = tasks
        self._sandbox = sandbox
        self._sink = sink
        self._host_numbers = count(1)
        self._down_until = 0.0
        self.hosts: list[Host] = []
        self.forward: Callable[[Message], None] = lambda message: None
        self.io = SimulatedIO(
            loop,
            fault_rates,
            start,
            *pools,
            session,
            sandbox.run_due,
            self._forward_messages,
            self._wake_all,
            self._spawn_detached,
        )

    def start(self, settings: Settings) -> None:
        self.hosts = [self._new_host(settings) for _ in range(_HOSTS)]
        for index in range(_HOSTS):
            self._tasks.create_task(self._supervise(index, settings))

    def inject_host_faults(self) -> None:
        random = self._fault_rates.random
        if self._fault_rates.are_off:
            for host in self.hosts:
                host.clock.skew_seconds = 0
        if self._fault_rates.should_inject(Fault.CLOCK_JUMP):
            skew_seconds = random.uniform(-_MAX_SKEW_SECONDS, _MAX_SKEW_SECONDS)
            clock = random.choice(self.hosts).clock
            self.io.loop.call_later(
                random.uniform(0, 2 * MINUTE), setattr, clock, "skew_seconds", skew_seconds
            )
        if self._fault_rates.should_inject(Fault.DOWNTIME):
            self.io.loop.call_later(
                random.uniform(0, 2 * MINUTE), self._take_all_down, random.choice(_DOWNTIMES_SECONDS)
            )

    def now(self) -> datetime:
        return self.io.now()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def to_ekbaar(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> Reply | None:
        random = self._fault_rates.random
        host = random.choice([host for host in self.hosts if not host.is_dead] or self.hosts)
        reply = await host.handle(method, path, headers, body)
        if method != "GET":
            random.choice(self.hosts).wake()
        return None if self._fault_rates.should_inject(Fault.SHOP_REPLY_LOST) else reply

    async def to_sandbox(self, method: str, path: str, body: bytes) -> Reply:
        async with self.io.call(method, self._sandbox.url + path, data=body) as response:
            return Reply(response.status, await response.read())

    async def _supervise(self, index: int, settings: Settings) -> None:
        while True:
            await asyncio.shield(self.hosts[index].died)
            self._wake_all()
            await asyncio.sleep(self._fault_rates.random.choice(_RESTARTS_SECONDS))
            await asyncio.sleep(max(self._down_until - self.io.loop.time(), 0))
            self.hosts[index] = self._new_host(settings)

    def _new_host(self, settings: Settings) -> Host:
        return Host(f"host {next(self._host_numbers)}", self.io, settings)

    def _take_all_down(self, seconds: float) -> None:
        self._down_until = self.io.loop.time() + seconds
        for host in self.hosts:
            host.kill()

    def _wake_all(self) -> None:
        for host in self.hosts:
            host.wake()

    def _forward_messages(self) -> None:
        for message in self._sink.collect():
            Context().run(self.forward, message)

    def _spawn_detached(self, work: Awaitable[None]) -> None:
        async def run() -> None:
            await work

        self._tasks.create_task(run(), context=Context())
