"""The people of a run, and what the scripts have them do together."""

from asyncio import TaskGroup
from dataclasses import dataclass

from ekbaar.devkit.oracle.observations import Seller
from ekbaar.devkit.simulation.approvers import Approvers
from ekbaar.devkit.simulation.environment import MINUTE, ApiClient, Json
from ekbaar.devkit.simulation.fault_rates import FaultRates
from ekbaar.devkit.simulation.payout_actions import PayoutActions
from ekbaar.devkit.simulation.payout_channels import PayoutChannel
from ekbaar.devkit.simulation.shop import Shop

CLOSING_NOTE = "We have seen to it."


@dataclass(frozen=True, slots=True)
class Marketplace:
    client: ApiClient
    fault_rates: FaultRates
    tasks: TaskGroup
    shop: Shop
    approvers: Approvers
    payouts: PayoutActions
    channel: PayoutChannel

    async def run_payouts(self) -> None:
        await self.client.post("/payout-runs")
        await self.client.wait(5 * MINUTE)
        for case in await self.client.list_all("/cases?status=open&kind=payout_run_large"):
            await self.approvers.approve("large_run", run_id=case["subject"])
        await self.channel.work()

    async def run_until_booked(self, seller: Seller) -> list[Json]:
        async def run() -> list[Json]:
            await self.run_payouts()
            return await self.payouts_of(seller)

        return await self.client.poll(run)

    async def payouts_of(self, seller: Seller) -> list[Json]:
        return await self.client.list_all(f"/payouts?seller_id={seller.id}")

    async def close_cases(self, kind: str) -> None:
        for case in await self.client.list_all(f"/cases?status=open&kind={kind}"):
            await self.close(case)

    async def close(self, case: Json) -> None:
        await self.client.api(
            "POST", f"/cases/{case['id']}/close", {"note": CLOSING_NOTE}, tolerate=("case_closed",)
        )

    async def lift_freeze(self) -> bool:
        """False if it must wait."""
        await self.approvers.approve("lift_freeze", ("cannot_lift",))
        return bool((await self.client.post("/payout-runs", {"dry_run": True}))["status"] != "FROZEN")
