"""Faults at the aggregators. The sandbox ends them all at once, so one that is held outlasts any other's end."""

from ekbaar.devkit.simulation.environment import Caller


class Outages:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._is_held = False

    async def spell(self, provider: str, call: str, fault: str, rate: float, seconds: float) -> None:
        await self._caller.control("faults", provider=provider, fault=fault, call=call, rate=rate)
        await self._caller.wait(seconds)
        if not self._is_held:
            await self._caller.control("faults", "DELETE")

    async def hold(self, provider: str, call: str, fault: str) -> None:
        self._is_held = True
        await self._caller.control("faults", provider=provider, fault=fault, call=call)

    async def release(self) -> None:
        self._is_held = False
        await self._caller.control("faults", "DELETE")
