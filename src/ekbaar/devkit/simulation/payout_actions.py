"""The marketplace's actions on its sellers' payouts. Each is recorded for the oracle, with its time."""

from collections import Counter
from datetime import datetime
from random import Random

from ekbaar.devkit.oracle.observations import Account, PayoutBlock, Seller
from ekbaar.devkit.simulation.environment import ApiClient, Json

PAUSE_REASON = "Under review"

_CANCEL_ERRORS = ("cannot_cancel", "money_frozen")


class PayoutActions:
    def __init__(self, client: ApiClient, random: Random, actions: Counter[str]) -> None:
        self._client = client
        self._random = random
        self._actions = actions
        self.blocks: list[PayoutBlock] = []
        self.cancelled: dict[str, datetime] = {}

    async def add_account(self, seller: Seller) -> None:
        earlier = list(seller.accounts)
        seller.accounts.append(account := Account(f"{self._random.randrange(10**13, 10**14)}"))
        body = {"account_number": account.number, "ifsc": "HDFC0000001"}
        await self._client.call_ok("PUT", f"/sellers/{seller.id}/bank-account", body)
        for each in earlier:
            each.replaced_at = each.replaced_at or self._client.now()

    async def pause(self, seller: Seller) -> PayoutBlock:
        await self._client.post("/payouts/pause", {"seller_id": seller.id, "reason": PAUSE_REASON})
        return self.record_block("it was paused", seller.id)

    async def resume(self, pause: PayoutBlock) -> None:
        pause.ended_at = self._client.now()
        await self._client.post("/payouts/resume", {"seller_id": pause.seller_id})

    def record_block(self, why: str, seller_id: str | None = None) -> PayoutBlock:
        self.blocks.append(block := PayoutBlock(why, seller_id, self._client.now()))
        return block

    async def cancel(self, payout: Json) -> None:
        if await self._client.api("POST", f"/payouts/{payout['id']}/cancel", tolerate=_CANCEL_ERRORS):
            self._actions["a payout is cancelled"] += 1
            self.cancelled.setdefault(payout["id"], self._client.now())
