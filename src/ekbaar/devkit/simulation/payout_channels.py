"""Where sellers' money leaves: a provider's API, or a bank's portal. The workload plays the far side of each."""

from dataclasses import dataclass
from random import Random
from typing import Protocol

from ekbaar.devkit.simulation.environment import ApiClient, Json
from ekbaar.devkit.simulation.fault_rates import FaultRates
from ekbaar.devkit.simulation.outages import Outages


class PayoutChannel(Protocol):
    async def work(self) -> None:
        """Do whatever people must do for booked payouts to leave."""

    async def finish_pending(self) -> None:
        """End the transfers that have left and have no result."""

    async def misbehave(self) -> None:
        """Let the next few transfers fail, or wait."""

    async def hold(self) -> None:
        """Let nothing leave until `release`."""

    async def release(self) -> None: ...

    async def set_failing(self, is_failing: bool) -> None:
        """While it is, payouts fail in a way that `revive` can undo."""

    async def revive(self, payout: Json) -> bool: ...

    async def send_back(self, payout: Json) -> bool: ...

    async def transfers(self) -> list[Json]:
        """Every one that left, for the oracle."""


@dataclass(frozen=True, slots=True)
class ProviderChannel:
    provider: str
    client: ApiClient
    fault_rates: FaultRates
    random: Random
    outages: Outages

    async def work(self) -> None:
        """Ekbaar's workers do it all."""

    async def finish_pending(self) -> None:
        for payout in await self.client.list_all("/payouts?status=PENDING"):
            outcome = "success" if self.fault_rates.are_off else self.random.choice(("success", "failure"))
            await self.client.control("payouts/settle", reference=payout["id"], outcome=outcome)

    async def misbehave(self) -> None:
        outcome = self.random.choice(("failure", "pending"))
        await self.client.control("payouts/mode", provider=self.provider, outcome=outcome, times=2)

    async def hold(self) -> None:
        await self.outages.hold(self.provider, "payout", self.random.choice(("http_429", "http_500")))

    async def release(self) -> None:
        await self.outages.release()

    async def set_failing(self, is_failing: bool) -> None:
        outcome = "failure" if is_failing else "success"
        await self.client.control("payouts/mode", provider=self.provider, outcome=outcome)

    async def revive(self, payout: Json) -> bool:
        return await self.client.control("payouts/revive", reference=payout["id"])

    async def send_back(self, payout: Json) -> bool:
        return await self.client.control("payouts/return", reference=payout["id"])

    async def transfers(self) -> list[Json]:
        items: list[Json] = (await self.client.read("payouts")).json["items"]
        return items
