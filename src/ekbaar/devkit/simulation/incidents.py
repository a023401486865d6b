"""Trouble that strikes between a payout's booking and its sending, where chance alone would seldom put it.

Each kind has a seller of its own, with one sale. The provider stops taking payouts, a run books theirs, the trouble
strikes, and the provider comes back. The seed draws the sums, the times and the way in which the provider fails.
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
from ekbaar.devkit.oracle.observations import Order, Seller, Stoppage
from ekbaar.devkit.simulation.approvers import Staff
from ekbaar.devkit.simulation.environment import DAY, HOUR, MINUTE, Caller, Json
from ekbaar.devkit.simulation.loop import SteppedLoop
from ekbaar.devkit.simulation.outages import Outages
from ekbaar.devkit.simulation.payout_actions import Payees
from ekbaar.devkit.simulation.shop import Shop
from ekbaar.infra.db.pool import Database
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import rebuild_cache
from ekbaar.providers.freeze import Alarm, raise_alarm

T = TypeVar("T")

CLOSING_NOTE = "We have seen to it."

_PAYER = "razorpay"
# Longer than the hour in which an unanswered request may yet arrive, and than the longest wait between two tries.
_SETTLING_SECONDS = 2 * HOUR
_HOURLY_TRIES = 30


class Incident(StrEnum):
    PAUSE = "a seller is paused in mid-payout"
    CANCELLATION = "a payout is asked to be cancelled"
    ACCOUNT_CHANGE = "a seller changes its account in mid-payout"
    REFUND = "a sale is refunded in mid-payout"
    CORRUPTION = "a corrupted balance hides a refund"
    FREEZE = "money is frozen in mid-payout"
    UNSETTLED = "a capture is never settled"
    TURNING = "a failed transfer is paid after all"


@dataclass(frozen=True, slots=True)
class Backstage:
    """What no API call does: damage to the database, and an administrator's commands."""

    loop: SteppedLoop
    database: Database
    runtime: Runtime

    async def corrupt(self, seller_id: str, paise: int) -> None:
        async with self.loop.turn(), self.database.connection() as connection:
            await connection.execute(
                "INSERT INTO balance_changes (account, amount_paise) VALUES ($1, $2)",
                accounts.seller_payable(seller_id),
                -paise,
            )

    async def freeze(self) -> None:
        async with self.loop.turn(), self.database.connection() as connection:
            await raise_alarm(connection, Alarm.PAYOUT_ID_TAKEN)

    async def audit_and_rebuild(self) -> None:
        async with self.loop.turn():
            verdicts = await audit(self.database)
            async with self.database.transaction() as connection:
                await apply_results(connection, self.runtime, verdicts)
            await rebuild_cache(self.database)


@dataclass(frozen=True, slots=True)
class Incidents:
    caller: Caller
    dice: Random
    shop: Shop
    payees: Payees
    staff: Staff
    outages: Outages
    backstage: Backstage

    async def play(self, sellers: Sequence[Seller]) -> None:
        """Given one seller for each kind. They are paused until their money is payable."""
        cast = dict(zip(Incident, sellers, strict=True))
        pauses = {kind: await self.payees.pause(seller) for kind, seller in cast.items()}
        orders = await self._sell(cast)
        await self.caller.wait(8 * DAY + self.dice.choice((0, 6 * HOUR, 12 * HOUR)))
        unsettled = await self._find_unsettled(orders.get(Incident.UNSETTLED))
        last_pause = pauses.pop(Incident.TURNING)

        await self.outages.hold(_PAYER, "payout", self.dice.choice(("http_429", "http_500")))
        await asyncio.gather(*map(self.payees.resume, pauses.values()))
        await self._run_for(cast[Incident.FREEZE])
        new_pauses = await self._strike(cast, orders)
        await self._freeze_while_the_provider_returns()
        await self.caller.wait(_SETTLING_SECONDS)
        await self._cancel(cast[Incident.CANCELLATION])
        await self._mend_the_books()

        await asyncio.gather(*map(self.payees.resume, new_pauses))
        if unsettled:
            case, withheld = unsettled
            await self._close(case)
            await self.caller.wait(_SETTLING_SECONDS)
            withheld.ended_at = self.caller.world.now()
            for item in orders[Incident.UNSETTLED].items:
                await self.staff.approve("release_order", seller_order_id=item.id)
        await self._turn_a_transfer_round(cast[Incident.TURNING], last_pause)

    async def _sell(self, cast: dict[Incident, Seller]) -> dict[Incident, Order]:
        """Those that were paid for. They are delivered at once."""

        async def sell(seller: Seller) -> list[Order]:
            order = self.shop.sell_plainly(seller, self.dice.randrange(500_00, 5_000_00), "upi_intent")
            await self.caller.wait(HOUR)
            if not order.heard("payment.succeeded"):
                return []
            await self.shop.deliver(order)
            return [order]

        sold = await asyncio.gather(*(self._await(partial(sell, seller)) for seller in cast.values()))
        paid = {kind: order for kind, orders in zip(cast, sold, strict=True) for order in orders}
        if order := paid.get(Incident.UNSETTLED):
            (payment, *_) = order.heard("payment.succeeded")
            self.shop.deeds[Incident.UNSETTLED] += await self.caller.control(
                "differences", provider=payment["provider"], kind="line_missing", reference=payment["id"]
            )
        return paid

    async def _find_unsettled(self, order: Order | None) -> tuple[Json, Stoppage] | None:
        if order is None:
            return None
        path = f"/cases?status=open&kind=not_settled&checkout_id={order.checkout_id}"
        if not (cases := await self._await(lambda: self.caller.every(path))):
            return None
        await self.caller.wait(2 * _SETTLING_SECONDS)  # for a reconciliation that has crashed to be finished
        order.withheld = Stoppage("its capture was overdue", None, self.caller.world.now())
        return cases[0], order.withheld

    async def _run_for(self, seller: Seller) -> None:
        """Until the seller has a payout."""

        async def run() -> list[Json]:
            await self.caller.must("POST", "/payout-runs")
            await self.caller.wait(5 * MINUTE)
            for case in await self.caller.every("/cases?status=open&kind=payout_run_large"):
                await self.staff.approve("large_run", run_id=case["subject"])
            return await self._payouts_of(seller)

        await self._await(run)

    async def _strike(self, cast: dict[Incident, Seller], orders: dict[Incident, Order]) -> list[Stoppage]:
        """Returns the pauses that it has begun. A payout whose request got no answer is paused to be cancelled."""
        self.shop.deeds.update(
            [Incident.PAUSE, Incident.CANCELLATION, Incident.ACCOUNT_CHANGE, Incident.CORRUPTION]
        )
        await self._cancel(cast[Incident.CANCELLATION])
        await self.payees.give_account(cast[Incident.ACCOUNT_CHANGE])
        await self.backstage.corrupt(cast[Incident.CORRUPTION].id, self.dice.randrange(5_000_00, 5_00_000_00))
        for kind in Incident.REFUND, Incident.CORRUPTION:
            if order := orders.get(kind):
                self.shop.deeds[Incident.REFUND] += 1
                await self.shop.refund(order, order.total_paise // self.dice.choice((1, 2, 10)))
        return [await self.payees.pause(cast[kind]) for kind in (Incident.PAUSE, Incident.CANCELLATION)]

    async def _freeze_while_the_provider_returns(self) -> None:
        self.shop.deeds[Incident.FREEZE] += 1
        await self.caller.wait(_SETTLING_SECONDS // 4)
        await self.backstage.freeze()
        freeze = self.payees.note_stoppage("money was frozen")
        await self.outages.release()
        await self.caller.wait(_SETTLING_SECONDS)
        freeze.ended_at = self.caller.world.now()

        async def lift() -> list[Json]:
            await self.staff.approve("lift_freeze", ("cannot_lift",))
            dry_run = await self.caller.must("POST", "/payout-runs", {"dry_run": True})
            return [] if dry_run["status"] == "FROZEN" else [dry_run]

        await self._await(lift)

    async def _mend_the_books(self) -> None:
        await self.backstage.audit_and_rebuild()
        stoppage = self.payees.note_stoppage("the audit had failed")
        await self.caller.must("POST", "/payout-runs")
        await self.caller.wait(self.dice.choice((HOUR, DAY)))
        for kind in "audit_failed", "balance_unproved":
            for case in await self.caller.every(f"/cases?status=open&kind={kind}"):
                await self._close(case)
        stoppage.ended_at = self.caller.world.now()
        await self.staff.approve("resume_payouts")

    async def _turn_a_transfer_round(self, seller: Seller, pause: Stoppage) -> None:
        """Before the next run has paid the seller afresh, or after."""
        await self.caller.must("POST", "/payout-runs")
        await self.caller.wait(_SETTLING_SECONDS)
        await self.caller.control("payouts/mode", provider=_PAYER, outcome="failure")
        await self.payees.resume(pause)
        await self._run_for(seller)
        failed = await self._await(lambda: self.caller.every(f"/payouts?seller_id={seller.id}&status=FAILED"))
        await self.caller.control("payouts/mode", provider=_PAYER, outcome="success")
        await self.caller.wait(self.dice.choice((HOUR, DAY)))
        for payout in failed[:1]:
            self.shop.deeds[Incident.TURNING] += await self.caller.control(
                "payouts/revive", reference=payout["id"]
            )

    async def _cancel(self, seller: Seller) -> None:
        for payout in await self._payouts_of(seller):
            await self.payees.cancel(payout)

    async def _payouts_of(self, seller: Seller) -> list[Json]:
        return await self.caller.every(f"/payouts?seller_id={seller.id}")

    async def _close(self, case: Json) -> None:
        note = {"note": CLOSING_NOTE}
        await self.caller.api("POST", f"/cases/{case['id']}/close", note, refusals=("case_closed",))

    async def _await(self, look: Callable[[], Awaitable[list[T]]]) -> list[T]:
        """Empty if other faults have kept it from happening."""
        for _ in range(_HOURLY_TRIES):
            if found := await look():
                return found
            await self.caller.wait(HOUR)
        return []
