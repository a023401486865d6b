"""The simulator's `Environment`: two hosts that crash and restart, behind a load balancer that loses replies."""

import asyncio
from collections.abc import Mapping
from datetime import datetime
from itertools import count

from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.devkit.oracle.observations import Cause
from ekbaar.devkit.simulation.environment import HOUR, MINUTE, Reply
from ekbaar.devkit.simulation.fault_injection import SimulatedIO
from ekbaar.devkit.simulation.fault_rates import Fault
from ekbaar.devkit.simulation.hosts import Host

_HOSTS = 2
_RESTARTS_SECONDS = (1, 10, 2 * MINUTE)
_DOWNTIMES_SECONDS = (2 * HOUR, 26 * HOUR)
_HOUSEKEEPING_SECONDS = 8 * HOUR
# As far as a clock drifts before it is stepped back, and further than a lease.
_MAX_SKEW_SECONDS = 2 * MINUTE


class Cluster:
    def __init__(self, io: SimulatedIO, settings: Settings, vault: Vault) -> None:
        self.io = io
        self.settings = settings
        self.vault = vault
        self._fault_rates = io.fault_rates
        self._host_numbers = count(1)
        self._down_until = 0.0
        self.hosts: list[Host] = []
        io.on_stall = self._wake_all

    async def start(self) -> None:
        """Books that came before the first heartbeat would look like an upgrade, and freeze money."""
        self.hosts = [self._new_host() for _ in range(_HOSTS)]
        for index in range(_HOSTS):
            self.io.tasks.create_task(self._supervise(index))
        await self.run_housekeeping()
        self.io.tasks.create_task(self._keep_house())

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
                random.uniform(0, 2 * MINUTE), self.take_all_down, random.choice(_DOWNTIMES_SECONDS)
            )

    def take_all_down(self, seconds: float) -> None:
        self.io.record(Cause.DOWNTIME, seconds=seconds)
        self._down_until = max(self._down_until, self.io.loop.time() + seconds)
        for host in self.hosts:
            host.kill()

    async def run_heartbeat(self) -> None:
        """A real worker does so every few seconds. Here it is only for when that matters."""
        await self.run_housekeeping("heartbeat")
        self._wake_all()

    def now(self) -> datetime:
        return self.io.loop.now()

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
        async with self.io.call(method, self.io.sandbox.url + path, data=body) as response:
            return Reply(response.status, await response.read())

    async def _supervise(self, index: int) -> None:
        while True:
            await asyncio.shield(self.hosts[index].died)
            self._wake_all()
            await asyncio.sleep(self._fault_rates.random.choice(_RESTARTS_SECONDS))
            await self._until_up()
            self.hosts[index] = self._new_host()

    def _new_host(self) -> Host:
        return Host(f"host {next(self._host_numbers)}", self.io, self.settings, self.vault)

    async def _until_up(self) -> None:
        if (seconds := self._down_until - self.io.loop.time()) > _RESTARTS_SECONDS[0]:
            await asyncio.sleep(seconds)
            await self._until_up()  # Another downtime may have begun.

    async def _keep_house(self) -> None:
        """One host does it, and seldom. Otherwise it would be a quarter of a short run's work."""
        while True:
            await asyncio.sleep(_HOUSEKEEPING_SECONDS)
            await self.run_housekeeping()

    async def run_housekeeping(self, only: str | None = None) -> None:
        while True:
            await self._until_up()
            alive = [host for host in self.hosts if not host.is_dead]
            if alive and await self._fault_rates.random.choice(alive).run_housekeeping(only):
                return
            await asyncio.sleep(_RESTARTS_SECONDS[-1])

    def _wake_all(self) -> None:
        for host in self.hosts:
            host.wake()
