"""A restore that loses some hours of trade, and the steps that docs/disaster-recovery.md then asks for.

Lost for certain are a payment on a known checkout, a whole order, deliveries, refunds and a payout run. So is whatever
Ekbaar's workers and the other orders did meanwhile. No witness survives, which leaves Ekbaar the least to go on.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ekbaar.devkit.oracle.observations import Cause, Order, Seller
from ekbaar.devkit.simulation.admin import AdminAccess
from ekbaar.devkit.simulation.bank_files import BankFileChannel
from ekbaar.devkit.simulation.carts import plain_item
from ekbaar.devkit.simulation.environment import HOUR, MINUTE, Json, UnexpectedReply
from ekbaar.devkit.simulation.marketplace import Marketplace
from ekbaar.devkit.simulation.request_log import SentRequest

# Until the aggregator has said that it has the payment.
_NOT_YET_FOUND = ("not_found", "payment_not_refundable", "checkout_not_paid")


@dataclass(frozen=True, slots=True)
class Restore:
    marketplace: Marketplace
    admin: AdminAccess
    seller: Seller  # which sells nothing else
    everyone: Sequence[Seller]

    async def play(self) -> None:
        marketplace, client = self.marketplace, self.marketplace.client
        random = marketplace.fault_rates.random_for("restore")

        def cart() -> Order:
            paise = [random.randrange(500_00, 5_000_00) for _ in range(2)]
            items = [plain_item(self.seller, paise[0], 0), plain_item(self.everyone[1], paise[1], 0)]
            return marketplace.shop.plain_order(
                items[: random.choice((1, 2))], credit_paise=random.choice((0, 200_00))
            )

        with client.requests.taken_over():
            await marketplace.shop.buy(kept := cart())
            await client.requests.start_recording()
            await marketplace.shop.open_checkout(known := cart())
            restore = marketplace.fault_rates.record(Cause.RESTORE, client.now())
            await self.admin.back_up()

            await marketplace.shop.pay(known)
            await marketplace.shop.buy(lost := cart())
            for order in (each for each in (kept, known, lost) if each.received("payment.succeeded")):
                await marketplace.shop.refund(order, order.items[0].price_paise // random.choice((2, 3, 10)))
                await marketplace.shop.deliver(order)
            await marketplace.run_until_booked(self.seller)
            await client.poll(self._has_sent)
            await client.wait(random.choice((1, 10 * MINUTE, 3 * HOUR)))
            sent = await client.requests.stop_recording()

            await self.admin.restore(random.choice((10 * MINUTE, 2 * HOUR)))
            marketplace.shop.actions["the database is restored"] += 1
            frozen = marketplace.payouts.record_block("the database had been restored")
            if random.random() < 0.5:
                await self._await_search()
            await self._send_again(lost, sent)
            await self._await_search()
            if isinstance(marketplace.channel, BankFileChannel):
                await marketplace.channel.recover(self.admin)
            await self._adopt_orphaned_payouts()
            frozen.ended_at = client.now()
            if not await client.poll(marketplace.lift_freeze):
                raise UnexpectedReply("The freeze after the restore could not be lifted.")
            await marketplace.close_cases("database_restored")
            restore.ended_at = client.now()

    async def _has_sent(self) -> bool:
        """Or else there is no payout to wait for."""
        await self.marketplace.channel.work()
        payouts = await self.marketplace.payouts_of(self.seller)
        return all(each["status"] != "PENDING" or each["provider_payout_id"] for each in payouts)

    async def _await_search(self) -> None:
        async def has_ended() -> bool:
            status = await self.admin.recovery_status()
            return status.freeze is None or (status.freeze.stage == "waiting" and not status.unfinished)

        if not await self.marketplace.client.poll(has_ended):
            raise UnexpectedReply(
                f"The search after the restore never ended: {await self.admin.recovery_status()}"
            )
        await self._accept_payments_in_doubt()

    async def _adopt_orphaned_payouts(self) -> None:
        """The provider's id for a payee may have been lost too. Its dashboard shows the account that was paid."""
        marketplace = self.marketplace
        orphans = {each.id for each in (await self.admin.recovery_status()).orphans}
        for transfer in (
            each for each in await marketplace.channel.transfers() if each["reference"] in orphans
        ):
            marketplace.shop.actions["an orphaned payout is adopted"] += 1
            payee = await self._payee_of(transfer["account_number"])
            await marketplace.approvers.approve("adopt_payout", (), payout_id=transfer["reference"], **payee)

    async def _payee_of(self, account_number: str) -> dict[str, str]:
        for seller in self.everyone:
            if any(each.number == account_number for each in seller.accounts):
                return {"seller_id": seller.id}
        order = next(each for each in self.marketplace.shop.orders if account_number in each.accounts)
        checkout = await self.marketplace.client.get(f"/checkouts/{order.checkout_id}")
        refunds = [each for payment in checkout["payments"] for each in payment["refunds"]]
        return {"refund_id": next(each["id"] for each in refunds if each["status"] != "SUCCEEDED")}

    async def _accept_payments_in_doubt(self) -> None:
        for case in await self.marketplace.client.list_all("/cases?status=open&kind=late_payment_in_doubt"):
            await self.marketplace.shop.decide_again(case["checkout_id"], case["subject"])

    async def _send_again(self, lost: Order, sent: list[SentRequest]) -> None:
        """In their first order. A checkout that is opened again has new ids, as may a refund."""
        shop, client = self.marketplace.shop, self.marketplace.client
        old_ids = [item.id for item in lost.items]
        await shop.open_checkout(lost)
        new_ids = dict(zip(old_ids, (item.id for item in lost.items), strict=True))
        for request in sent:
            path, body = request.path, request.body.decode()
            for old, new in new_ids.items():
                path, body = path.replace(old, new), body.replace(old, new)
            reply = await client.poll(partial(self._send, request, path, body.encode()))
            if reply is None:
                raise UnexpectedReply(f"{request.method} {path} was refused for a day after the restore.")
            if path.endswith("/refunds"):
                shop.actions["a lost refund is asked for again"] += 1
                shop.replace_refund(json.loads(request.reply), reply)

    async def _send(self, request: SentRequest, path: str, body: bytes) -> Json | None:
        reply = await self.marketplace.client.api(
            request.method, path, body, request.key, tolerate=_NOT_YET_FOUND
        )
        if reply is None:
            await self._await_search()
        return reply
