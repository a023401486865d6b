"""Scripted incidents between a payout's booking and its sending, where random faults would seldom land.

Each kind has its own seller, with one sale. The provider stops taking payouts, a run books theirs, the incident
happens, and the provider recovers. The seed picks the amounts, the times and the way that the provider fails.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from random import Random
from typing import TypeVar

from ekbaar.backoffice.audit.results import apply_results
from ekbaar.backoffice.audit.run import audit
from ekbaar.core.runtime import Runtime
from ekbaar.devkit.oracle.observations import Order, PayoutBlock, Seller
from ekbaar.devkit.simulation.approvers import Approvers
from ekbaar.devkit.simulation.environment import DAY, HOUR, MINUTE, ApiClient, Json
from ekbaar.devkit.simulation.loop import SteppedLoop
from ekbaar.devkit.simulation.outages import Outages
from ekbaar.devkit.simulation.payout_actions import PayoutActions
from ekbaar.devkit.simulation.shop import Shop
from ekbaar.infra.db.pool import Database
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import rebuild_cache
from ekbaar.providers.freeze import Alarm, raise_alarm

T = TypeVar("T")

CLOSING_NOTE = "We have seen to it."

_PAYOUT_PROVIDER = "razorpay"
# Longer than the hour in which an unanswered request may yet arrive, and than the longest wait between two tries.
_QUIESCE_SECONDS = 2 * HOUR
_HOURLY_TRIES = 30


class Incident(StrEnum):
    PAUSE = "a seller is paused in mid-payout"
    CANCELLATION = "a payout is asked to be cancelled"
    ACCOUNT_CHANGE = "a seller changes its account in mid-payout"
    REFUND = "a sale is refunded in mid-payout"
    CORRUPTION = "a corrupted balance hides a refund"
    FREEZE = "money is frozen in mid-payout"
    UNSETTLED = "a capture is never settled"
    REVIVAL = "a failed transfer is paid after all"


@dataclass(frozen=True, slots=True)
class AdminAccess:
    """What no API call does: damage to the database, and an administrator's commands."""

    loop: SteppedLoop
    database: Database
    runtime: Runtime

    async def corrupt(self, seller_id: str, paise: int) -> None:
        async with self.loop.io_slot(), self.database.connection() as connection:
            await connection.execute(
                "INSERT INTO balance_changes (account, amount_paise) VALUES ($1, $2)",
                accounts.seller_payable(seller_id),
                -paise,
            )

    async def freeze(self) -> None:
        async with self.loop.io_slot(), self.database.connection() as connection:
            await raise_alarm(connection, Alarm.PAYOUT_ID_TAKEN)

    async def audit_and_rebuild(self) -> None:
        async with self.loop.io_slot():
            verdicts = await audit(self.database)
            async with self.database.transaction() as connection:
                await apply_results(connection, self.runtime, verdicts)
            await rebuild_cache(self.database)


@dataclass(frozen=True, slots=True)
class Incidents:
    client: ApiClient
    random: Random
    shop: Shop
    payout_actions: PayoutActions
    approvers: Approvers
    outages: Outages
    admin: AdminAccess

    async def play(self, one_per_kind: Sequence[Seller]) -> None:
        """The sellers are paused until their money is payable."""
        sellers = dict(zip(Incident, one_per_kind, strict=True))
        pauses = {kind: await self.payout_actions.pause(seller) for kind, seller in sellers.items()}
        orders = await self._sell(sellers)
        await self.client.wait(8 * DAY + self.random.choice((0, 6 * HOUR, 12 * HOUR)))
        unsettled = await self._find_unsettled(orders.get(Incident.UNSETTLED))
        last_pause = pauses.pop(Incident.REVIVAL)

        await self.outages.hold(_PAYOUT_PROVIDER, "payout", self.random.choice(("http_429", "http_500")))
        await asyncio.gather(*map(self.payout_actions.resume, pauses.values()))
        await self._run_for(sellers[Incident.FREEZE])
        new_pauses = await self._cause_incidents(sellers, orders)
        await self._freeze_while_the_provider_returns()
        await self.client.wait(_QUIESCE_SECONDS)
        await self._poll(partial(self._cancel, sellers[Incident.CANCELLATION]))
        await self._repair_books()

        await asyncio.gather(*map(self.payout_actions.resume, new_pauses))
        if unsettled:
            case, withheld = unsettled
            await self._close(case)
            await self.client.wait(_QUIESCE_SECONDS)
            withheld.ended_at = self.client.now()
            for item in orders[Incident.UNSETTLED].items:
                await self.approvers.approve("release_order", seller_order_id=item.id)
        await self._revive_a_transfer(sellers[Incident.REVIVAL], last_pause)

    async def _sell(self, sellers: dict[Incident, Seller]) -> dict[Incident, Order]:
        """Returns the orders that were paid for. They are delivered at once."""

        async def sell(seller: Seller) -> list[Order]:
            order = self.shop.add_plain_sale(seller, self.random.randrange(500_00, 5_000_00), "upi_intent")
            await self.client.wait(HOUR)
            if not order.received("payment.succeeded"):
                return []
            await self.shop.deliver(order)
            return [order]

        sold = await asyncio.gather(*(self._poll(partial(sell, seller)) for seller in sellers.values()))
        paid = {kind: order for kind, orders in zip(sellers, sold, strict=True) for order in orders}
        if order := paid.get(Incident.UNSETTLED):
            (payment, *_) = order.received("payment.succeeded")
            self.shop.actions[Incident.UNSETTLED] += await self.client.control(
                "differences", provider=payment["provider"], kind="line_missing", reference=payment["id"]
            )
        return paid

    async def _find_unsettled(self, order: Order | None) -> tuple[Json, PayoutBlock] | None:
        if order is None:
            return None
        path = f"/cases?status=open&kind=not_settled&checkout_id={order.checkout_id}"
        if not (cases := await self._poll(lambda: self.client.list_all(path))):
            return None
        await self.client.wait(2 * _QUIESCE_SECONDS)  # for a reconciliation that has crashed to be finished
        order.withheld = PayoutBlock("its capture was overdue", None, self.client.now())
        return cases[0], order.withheld

    async def _run_for(self, seller: Seller) -> None:
        """Start payout runs until the seller has a payout."""

        async def run() -> list[Json]:
            await self.client.post("/payout-runs")
            await self.client.wait(5 * MINUTE)
            for case in await self.client.list_all("/cases?status=open&kind=payout_run_large"):
                await self.approvers.approve("large_run", run_id=case["subject"])
            return await self._payouts_of(seller)

        await self._poll(run)

    async def _cause_incidents(
        self, sellers: dict[Incident, Seller], orders: dict[Incident, Order]
    ) -> list[PayoutBlock]:
        """Returns the pauses that it began. A payout whose request got no reply is paused, to be cancelled later."""
        self.shop.actions.update(
            [Incident.PAUSE, Incident.CANCELLATION, Incident.ACCOUNT_CHANGE, Incident.CORRUPTION]
        )
        await self._cancel(sellers[Incident.CANCELLATION])
        await self.payout_actions.add_account(sellers[Incident.ACCOUNT_CHANGE])
        await self.admin.corrupt(
            sellers[Incident.CORRUPTION].id, self.random.randrange(5_000_00, 5_00_000_00)
        )
        for kind in Incident.REFUND, Incident.CORRUPTION:
            if order := orders.get(kind):
                self.shop.actions[Incident.REFUND] += 1
                await self.shop.refund(order, order.total_paise // self.random.choice((1, 2, 10)))
        return [
            await self.payout_actions.pause(sellers[kind]) for kind in (Incident.PAUSE, Incident.CANCELLATION)
        ]

    async def _freeze_while_the_provider_returns(self) -> None:
        self.shop.actions[Incident.FREEZE] += 1
        await self.client.wait(_QUIESCE_SECONDS // 4)
        await self.admin.freeze()
        freeze = self.payout_actions.record_block("money was frozen")
        await self.outages.release()
        await self.client.wait(_QUIESCE_SECONDS)
        freeze.ended_at = self.client.now()

        async def lift() -> list[Json]:
            await self.approvers.approve("lift_freeze", ("cannot_lift",))
            dry_run = await self.client.post("/payout-runs", {"dry_run": True})
            return [] if dry_run["status"] == "FROZEN" else [dry_run]

        await self._poll(lift)

    async def _repair_books(self) -> None:
        await self.admin.audit_and_rebuild()
        block = self.payout_actions.record_block("the audit had failed")
        await self.client.post("/payout-runs")
        await self.client.wait(self.random.choice((HOUR, DAY)))
        for kind in "audit_failed", "balance_unproved":
            for case in await self.client.list_all(f"/cases?status=open&kind={kind}"):
                await self._close(case)
        block.ended_at = self.client.now()
        await self.approvers.approve("resume_payouts")

    async def _revive_a_transfer(self, seller: Seller, pause: PayoutBlock) -> None:
        """A failed transfer is paid after all, before or after the next run has paid the seller again."""
        await self.client.post("/payout-runs")
        await self.client.wait(_QUIESCE_SECONDS)
        await self.client.control("payouts/mode", provider=_PAYOUT_PROVIDER, outcome="failure")
        await self.payout_actions.resume(pause)
        await self._run_for(seller)
        failed = await self._poll(
            lambda: self.client.list_all(f"/payouts?seller_id={seller.id}&status=FAILED")
        )
        await self.client.control("payouts/mode", provider=_PAYOUT_PROVIDER, outcome="success")
        await self.client.wait(self.random.choice((HOUR, DAY)))
        for payout in failed[:1]:
            self.shop.actions[Incident.REVIVAL] += await self.client.control(
                "payouts/revive", reference=payout["id"]
            )

    async def _cancel(self, seller: Seller) -> list[Json]:
        """Returns the payouts that have ended. A fault in the provider's look-up leaves one pending."""
        for payout in await self._payouts_of(seller):
            await self.payout_actions.cancel(payout)
        return [each for each in await self._payouts_of(seller) if each["status"] != "PENDING"]

    async def _payouts_of(self, seller: Seller) -> list[Json]:
        return await self.client.list_all(f"/payouts?seller_id={seller.id}")

    async def _close(self, case: Json) -> None:
        note = {"note": CLOSING_NOTE}
        await self.client.api("POST", f"/cases/{case['id']}/close", note, tolerate=("case_closed",))

    async def _poll(self, find: Callable[[], Awaitable[list[T]]]) -> list[T]:
        """Retry hourly until something is found. Empty if other faults kept it from happening."""
        for _ in range(_HOURLY_TRIES):
            if found := await find():
                return found
            await self.client.wait(HOUR)
        return []
