"""Scripted incidents between a payout's booking and its sending, where random faults would seldom land.

Each kind has its own seller, with one sale. The provider stops taking payouts, or nobody releases the bank file. A run
books theirs, the incident happens, and payouts go again. The seed picks the amounts, the times and the way that the
provider fails.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from random import Random

from ekbaar.devkit.oracle.observations import Cause, Order, PayoutBlock, Seller, Terms
from ekbaar.devkit.simulation.admin import AdminAccess
from ekbaar.devkit.simulation.carts import HOME_STATE, plain_item
from ekbaar.devkit.simulation.environment import DAY, HOUR, Json
from ekbaar.devkit.simulation.marketplace import Marketplace

# Longer than the hour in which an unanswered request may yet arrive, and than the longest wait between two tries.
_QUIESCE_SECONDS = 2 * HOUR
# Two working days can span a long weekend, and a case may be two days later if settlements were not fetched.
_OVERDUE_WITHIN_DAYS = 9


class Incident(StrEnum):
    PAUSE = "a seller is paused in mid-payout"
    CANCELLATION = "a payout is asked to be cancelled"
    ACCOUNT_CHANGE = "a seller changes its account in mid-payout"
    REFUND = "a sale is refunded in mid-payout"
    CORRUPTION = "a corrupted balance hides a refund"
    FREEZE = "money is frozen in mid-payout"
    UNSETTLED = "a capture is never settled"
    REVIVAL = "a failed transfer is paid after all"


def seller_for(incident: Incident) -> Seller:
    return Seller(incident.name.lower(), 1000, HOME_STATE, terms=Terms(return_window_days=1))


@dataclass(frozen=True, slots=True)
class Incidents:
    marketplace: Marketplace
    admin: AdminAccess
    random: Random
    stage: asyncio.Lock  # held while the channel or all payouts are stopped

    async def play(self, one_per_kind: Sequence[Seller]) -> None:
        """The sellers are paused until their money is payable."""
        marketplace, client = self.marketplace, self.marketplace.client
        sellers = dict(zip(Incident, one_per_kind, strict=True))
        pauses = {kind: await marketplace.payouts.pause(seller) for kind, seller in sellers.items()}
        orders = await self._sell(sellers)
        await client.wait(2 * DAY + self.random.choice((0, 6 * HOUR, 12 * HOUR)))
        unsettled = await self._find_unsettled(orders.get(Incident.UNSETTLED))
        last_pause = pauses.pop(Incident.REVIVAL)

        async with self.stage:
            await marketplace.channel.hold()
            await asyncio.gather(*map(marketplace.payouts.resume, pauses.values()))
            await marketplace.run_until_booked(sellers[Incident.FREEZE])
            corruption = marketplace.fault_rates.record(Cause.CORRUPTION, client.now())
            new_pauses = await self._cause_incidents(sellers, orders)
            await self._freeze_while_the_channel_returns()
            await marketplace.channel.work()
            await client.wait(_QUIESCE_SECONDS)
            await client.poll(partial(self._cancel, sellers[Incident.CANCELLATION]))
            await self._repair_books()
            corruption.ended_at = client.now()

            await asyncio.gather(*map(marketplace.payouts.resume, new_pauses))
            if unsettled:
                case, withheld = unsettled
                await marketplace.close(case)
                await client.wait(_QUIESCE_SECONDS)
                withheld.ended_at = client.now()
                for item in orders[Incident.UNSETTLED].items:
                    await marketplace.approvers.approve("release_order", seller_order_id=item.id)
            await self._revive_a_transfer(sellers[Incident.REVIVAL], last_pause)

    async def _sell(self, sellers: dict[Incident, Seller]) -> dict[Incident, Order]:
        """Returns the orders that were paid for. They are delivered at once."""
        shop, client = self.marketplace.shop, self.marketplace.client

        async def sell(kind: Incident, seller: Seller) -> Order | None:
            if order := await shop.sell([plain_item(seller, self.random.randrange(500_00, 5_000_00))]):
                if kind is Incident.UNSETTLED:
                    (payment, *_) = order.received("payment.succeeded")
                    self.marketplace.fault_rates.record(Cause.NEVER_SETTLED, client.now(), payment["id"])
                    shop.actions[kind] += await client.control(
                        "differences",
                        provider=payment["provider"],
                        kind="line_missing",
                        reference=payment["id"],
                    )
                await shop.deliver(order)
            return order

        sold = await asyncio.gather(*(sell(*each) for each in sellers.items()))
        return {kind: order for kind, order in zip(sellers, sold, strict=True) if order}

    async def _find_unsettled(self, order: Order | None) -> tuple[Json, PayoutBlock] | None:
        client = self.marketplace.client
        if order is None:
            return None
        for _ in range(_OVERDUE_WITHIN_DAYS):
            if cases := await client.list_all(
                f"/cases?status=open&kind=not_settled&checkout_id={order.checkout_id}"
            ):
                await client.wait(
                    3 * _QUIESCE_SECONDS
                )  # for a reconciliation that has crashed to be finished
                order.withheld = PayoutBlock("its capture was overdue", None, client.now())
                return cases[0], order.withheld
            await client.wait(DAY)
        return None

    async def _cause_incidents(
        self, sellers: dict[Incident, Seller], orders: dict[Incident, Order]
    ) -> list[PayoutBlock]:
        """Returns the pauses that it began. A payout whose request got no reply is paused, to be cancelled later."""
        shop, payouts = self.marketplace.shop, self.marketplace.payouts
        shop.actions.update(
            [Incident.PAUSE, Incident.CANCELLATION, Incident.ACCOUNT_CHANGE, Incident.CORRUPTION]
        )
        await self._cancel(sellers[Incident.CANCELLATION])
        await payouts.add_account(sellers[Incident.ACCOUNT_CHANGE])
        await self.admin.corrupt(
            sellers[Incident.CORRUPTION].id, self.random.randrange(5_000_00, 5_00_000_00)
        )
        for kind in Incident.REFUND, Incident.CORRUPTION:
            if order := orders.get(kind):
                shop.actions[Incident.REFUND] += 1
                await shop.refund(order, order.total_paise // self.random.choice((1, 2, 10)))
        return [await payouts.pause(sellers[kind]) for kind in (Incident.PAUSE, Incident.CANCELLATION)]

    async def _freeze_while_the_channel_returns(self) -> None:
        marketplace, client = self.marketplace, self.marketplace.client
        marketplace.shop.actions[Incident.FREEZE] += 1
        await client.wait(_QUIESCE_SECONDS // 4)
        injection = marketplace.fault_rates.record(Cause.FREEZE, client.now())
        await self.admin.freeze()
        freeze = marketplace.payouts.record_block("money was frozen")
        await marketplace.channel.release()
        await marketplace.channel.work()
        await client.wait(_QUIESCE_SECONDS)
        await self.admin.recovery_status()
        freeze.ended_at = client.now()
        await client.poll(marketplace.lift_freeze)
        injection.ended_at = client.now()

    async def _repair_books(self) -> None:
        marketplace, client = self.marketplace, self.marketplace.client
        await self.admin.audit_and_rebuild()
        block = marketplace.payouts.record_block("the audit had failed")
        await client.post("/payout-runs")
        await client.wait(self.random.choice((HOUR, DAY)))
        for kind in "audit_failed", "balance_unproved":
            await marketplace.close_cases(kind)
        block.ended_at = client.now()
        await marketplace.approvers.approve("resume_payouts")

    async def _revive_a_transfer(self, seller: Seller, pause: PayoutBlock) -> None:
        """A failed transfer is paid after all, before or after the next run has paid the seller again."""
        marketplace, client = self.marketplace, self.marketplace.client

        async def find_failed() -> list[Json]:
            await marketplace.channel.work()
            return [each for each in await marketplace.payouts_of(seller) if each["status"] == "FAILED"]

        await marketplace.run_payouts()
        await client.wait(_QUIESCE_SECONDS)
        await marketplace.channel.work()
        await marketplace.channel.set_failing(True)
        await marketplace.payouts.resume(pause)
        await marketplace.run_until_booked(seller)
        failed = await client.poll(find_failed)
        await marketplace.channel.set_failing(False)
        await client.wait(self.random.choice((HOUR, DAY)))
        for payout in failed[:1]:
            marketplace.shop.actions[Incident.REVIVAL] += await marketplace.channel.revive(payout)

    async def _cancel(self, seller: Seller) -> list[Json]:
        """Returns the payouts that have ended. A fault in the provider's look-up leaves one pending."""
        for payout in await self.marketplace.payouts_of(seller):
            await self.marketplace.payouts.cancel(payout)
        return [each for each in await self.marketplace.payouts_of(seller) if each["status"] != "PENDING"]
