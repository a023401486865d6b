"""The simulator's `Environment`: two hosts that crash and restart, behind a load balancer that loses replies."""

import asyncio
from collections.abc import Mapping
from datetime import datetime
from itertools import count

from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.devkit.simulation.environment import HOUR, MINUTE, Reply
from ekbaar.devkit.simulation.fault_injection import SimulatedIO
from ekbaar.devkit.simulation.fault_rates import Fault
from ekbaar.devkit.simulation.hosts import Host

_HOSTS = 2
_RESTARTS_SECONDS = (1, 10, 2 * MINUTE)
_DOWNTIMES_SECONDS = (2 * HOUR, 26 * HOUR)
# As far as a clock drifts before it is stepped back, and further than a lease.
_MAX_SKEW_SECONDS = 2 * MINUTE


class Cluster:
    def __init__(self, io: SimulatedIO, vault: Vault) -> None:
        self.io = io
        self._vault = vault
        self._fault_rates = io.fault_rates
        self._host_numbers = count(1)
        self._down_until = 0.0
        self.hosts: list[Host] = []
        io.on_stall = self._wake_all

    def start(self, settings: Settings) -> None:
        self.hosts = [self._new_host(settings) for _ in range(_HOSTS)]
        for index in range(_HOSTS):
            self.io.tasks.create_task(self._supervise(index, settings))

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

    async def _supervise(self, index: int, settings: Settings) -> None:
        while True:
            await asyncio.shield(self.hosts[index].died)
            self._wake_all()
            await asyncio.sleep(self._fault_rates.random.choice(_RESTARTS_SECONDS))
            await asyncio.sleep(max(self._down_until - self.io.loop.time(), 0))
            self.hosts[index] = self._new_host(settings)

    def _new_host(self, settings: Settings) -> Host:
        return Host(f"host {next(self._host_numbers)}", self.io, settings, self._vault)

    def _take_all_down(self, seconds: float) -> None:
        self._down_until = self.io.loop.time() + seconds
        for host in self.hosts:
            host.kill()

    def _wake_all(self) -> None:
        for host in self.hosts:
            host.wake()
