"""Faults at the aggregators. The sandbox can only clear them all, so none is cleared while one is held."""

from ekbaar.devkit.oracle.observations import Cause, Injection
from ekbaar.devkit.simulation.environment import ApiClient
from ekbaar.devkit.simulation.fault_rates import FaultRates


class Outages:
    def __init__(self, client: ApiClient, fault_rates: FaultRates) -> None:
        self._client = client
        self._fault_rates = fault_rates
        self._in_force: list[Injection] = []
        self._is_held = False

    async def run_for(self, provider: str, call: str, fault: str, rate: float, seconds: float) -> None:
        await self._begin(provider, call, fault, rate)
        await self._client.wait(seconds)
        if not self._is_held:
            await self.release()

    async def hold(self, provider: str, call: str, fault: str) -> None:
        self._is_held = True
        await self._begin(provider, call, fault, 1)

    async def release(self) -> None:
        self._is_held = False
        await self._client.control("faults", "DELETE")
        while self._in_force:
            self._in_force.pop().ended_at = self._client.now()

    async def _begin(self, provider: str, call: str, fault: str, rate: float) -> None:
        cause = Cause.LOW_BALANCE if fault == "low_balance" else Cause.OUTAGE
        injection = self._fault_rates.record(cause, self._client.now(), provider)
        await self._client.control("faults", provider=provider, fault=fault, call=call, rate=rate)
        self._in_force.append(injection)
