"""What the marketplace's staff do each afternoon, and the actions that take two of them."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from ekbaar.devkit.oracle.observations import Fee, Order, PayoutBlock, Seller
from ekbaar.devkit.simulation.carts import plain_item
from ekbaar.devkit.simulation.environment import DAY, HOUR, Json, UnexpectedReply
from ekbaar.devkit.simulation.marketplace import Marketplace

_FEE_KINDS = ("advertising", "logistics", "subscription", "penalty")
_RETURN_RATE = 0.2  # of the newest payouts, each day


class BackOffice:
    def __init__(
        self, marketplace: Marketplace, sellers: Sequence[Seller], everyone: Sequence[Seller]
    ) -> None:
        """Only `sellers` are disturbed at random. The rest of `everyone` have scripts of their own."""
        self._marketplace = marketplace
        self._client = marketplace.client
        self._actions = marketplace.shop.actions
        self._random = marketplace.fault_rates.random_for("back office")
        self._sellers = sellers
        self._everyone = everyone
        self.paused = set[str]()
        self.granted_paise: dict[str, int] = {}

    async def work(self, day: int) -> None:
        marketplace = self._marketplace
        if not marketplace.fault_rates.are_off:
            await self._disturb_payouts()
            await self._charge_a_fee(f"fee-of-day-{day}")
        await marketplace.channel.finish_pending()
        cases = await self._client.list_all("/cases?status=open")
        unpayable = {case["subject"] for case in cases if case["kind"].startswith("bank_account_")}
        await asyncio.gather(
            *(marketplace.payouts.add_account(each) for each in self._everyone if each.id in unpayable)
        )
        for case in cases:
            if case["kind"] == "payout_run_large":
                await marketplace.approvers.approve("large_run", run_id=case["subject"])
            elif case["kind"] == "payout_stuck" and await self._is_too_old_to_resend(case["subject"]):
                await marketplace.approvers.approve(
                    "give_up_payout", ("money_frozen",), payout_id=case["subject"]
                )
            elif case["kind"] == "refund_failed":
                await self._refund_by_transfer(case)
        await marketplace.channel.work()

    async def play_approvals(self, seller: Seller) -> None:
        """`seller` has a minimum that keeps runs from paying it."""
        marketplace, random = self._marketplace, self._random
        items = [plain_item(seller, random.randrange(500_00, 2_000_00), 0) for _ in range(3)]
        # This method goes to Cashfree, which tells of a bounced refund at once. Razorpay only settles it.
        kept, regretted, returned = await asyncio.gather(
            *(marketplace.shop.sell([each], "upi_qr") for each in items)
        )
        if kept:
            await marketplace.shop.deliver(kept)
            await self._client.poll(partial(self._pay_by_hand, seller, kept.total_paise // 4))
        if regretted:
            await self._give_goodwill(regretted, random.randrange(1_00, 100_00))
        if returned:
            await marketplace.shop.refund(returned, returned.total_paise)
            await self._client.poll(partial(marketplace.shop.bounce_until_given_up, returned))

    async def _disturb_payouts(self) -> None:
        marketplace, random = self._marketplace, self._random
        ordinary = {seller.id for seller in self._sellers}
        for payout in await self._client.list_all("/payouts?status=PENDING"):
            if payout["seller_id"] in ordinary and random.random() < 0.3:
                await marketplace.payouts.cancel(payout)
        for payout in (await self._client.get("/payouts?status=PAID&limit=2"))["items"]:
            if random.random() < _RETURN_RATE:
                self._actions["a bank returns a payout"] += await marketplace.channel.send_back(payout)
        if random.random() < 0.3:
            self._actions["a seller changes its account"] += 1
            await marketplace.payouts.add_account(random.choice(self._sellers))
        if random.random() < 0.3 and (seller := random.choice(self._sellers)).id not in self.paused:
            self.paused.add(seller.id)
            self._actions["a seller is paused for a day"] += 1
            marketplace.tasks.create_task(
                self._resume_tomorrow(await marketplace.payouts.pause(seller), seller)
            )

    async def _is_too_old_to_resend(self, subject: str) -> bool:
        return (
            subject.startswith("pyt_")
            and (await self._client.get(f"/payouts/{subject}"))["reason"] == "key_expired"
        )

    async def _resume_tomorrow(self, pause: PayoutBlock, seller: Seller) -> None:
        await self._client.wait(DAY - 3 * HOUR)
        await self._marketplace.payouts.resume(pause)
        self.paused.remove(seller.id)

    async def _charge_a_fee(self, key: str) -> None:
        random, seller = self._random, self._random.choice(self._sellers)
        kind, paise = random.choice(_FEE_KINDS), random.randrange(5_00, 300_00)
        path, body = f"/sellers/{seller.id}/fees", {"kind": kind, "amount_paise": paise, "description": key}
        replies = await asyncio.gather(*(self._client.api("POST", path, body, key) for _ in range(2)))
        charged = next(filter(None, replies))
        seller.fees.append(fee := Fee(kind, paise, datetime.fromisoformat(charged["created_at"])))
        self._actions["a fee is sent twice"] += 1
        if random.random() < 0.3:
            self._marketplace.tasks.create_task(
                self._reverse(fee, charged["id"], random.choice((1, 4 * DAY)))
            )

    async def _reverse(self, fee: Fee, fee_id: str, after_seconds: float) -> None:
        await self._client.wait(after_seconds)
        fee.reversed_at = datetime.fromisoformat(
            (await self._client.post(f"/fees/{fee_id}/reverse"))["reversed_at"]
        )
        self._actions["a fee is reversed"] += 1

    async def _pay_by_hand(self, seller: Seller, paise: int) -> bool:
        """A first request is one that its maker cannot approve, and that the checker rejects."""
        approvers = self._marketplace.approvers
        if not (
            unwanted := await approvers.ask(
                "payout", ("cannot_pay",), seller_id=seller.id, amount_paise=paise + 1
            )
        ):
            return False
        path = f"/approvals/{unwanted['id']}"
        if await approvers.maker.api("POST", f"{path}/approve", {}, tolerate=("not_allowed",)):
            raise UnexpectedReply(f"{unwanted['id']} was approved by its own maker.")
        await approvers.checker.api("POST", f"{path}/reject", {}, tolerate=("already_decided",))
        if granted := await approvers.approve(
            "payout", ("cannot_pay",), seller_id=seller.id, amount_paise=paise
        ):
            self.granted_paise[granted["id"]] = paise
        return granted is not None

    async def _give_goodwill(self, order: Order, paise: int) -> None:
        request = {"payment_id": order.received("payment.succeeded")[0]["id"], "borne_by": "marketplace"}
        if granted := await self._marketplace.approvers.approve("refund", amount_paise=paise, **request):
            self._actions["an operator refunds as goodwill"] += 1
            order.goodwill_paise += paise
            order.refund_ids.add(granted["result_id"])

    async def _refund_by_transfer(self, case: Json) -> None:
        order = next(
            each for each in self._marketplace.shop.orders if each.checkout_id == case["checkout_id"]
        )
        order.accounts.append(number := f"{self._random.randrange(10**11, 10**12)}")
        account = {"holder_name": "A Buyer", "account_number": number, "ifsc": "SBIN0000001"}
        refusals = ("cannot_pay", "wrong_refund_state", "money_frozen")
        await self._marketplace.approvers.approve(
            "refund_by_transfer", refusals, refund_id=case["subject"], **account
        )
