"""Faults at the aggregators. The sandbox can only clear them all, so none is cleared while one is held."""

from ekbaar.devkit.simulation.environment import ApiClient


class Outages:
    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._is_held = False

    async def run_for(self, provider: str, call: str, fault: str, rate: float, seconds: float) -> None:
        await self._client.control("faults", provider=provider, fault=fault, call=call, rate=rate)
        await self._client.wait(seconds)
        if not self._is_held:
            await self._client.control("faults", "DELETE")

    async def hold(self, provider: str, call: str, fault: str) -> None:
        self._is_held = True
        await self._client.control("faults", provider=provider, fault=fault, call=call)

    async def release(self) -> None:
        self._is_held = False
        await self._client.control("faults", "DELETE")
