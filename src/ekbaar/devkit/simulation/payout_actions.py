"""What the marketplace does about its sellers' payouts. Each act is noted for the judge, with its time."""

from collections import Counter
from datetime import datetime
from random import Random

from ekbaar.devkit.oracle.observations import Account, Seller, Stoppage
from ekbaar.devkit.simulation.environment import Caller, Json

_NOT_TO_CANCEL = ("cannot_cancel", "money_frozen")


class Payees:
    def __init__(self, caller: Caller, dice: Random, deeds: Counter[str]) -> None:
        self._caller = caller
        self._dice = dice
        self._deeds = deeds
        self.stoppages: list[Stoppage] = []
        self.cancelled: dict[str, datetime] = {}

    async def give_account(self, seller: Seller) -> None:
        earlier = list(seller.accounts)
        seller.accounts.append(account := Account(f"{self._dice.randrange(10**13, 10**14)}"))
        body = {"account_number": account.number, "ifsc": "HDFC0000001"}
        await self._caller.must("PUT", f"/sellers/{seller.id}/bank-account", body)
        for each in earlier:
            each.replaced_at = each.replaced_at or self._now()

    async def pause(self, seller: Seller) -> Stoppage:
        await self._caller.must("POST", "/payouts/pause", {"seller_id": seller.id, "reason": "Under review"})
        return self.note_stoppage("it was paused", seller.id)

    async def resume(self, pause: Stoppage) -> None:
        pause.ended_at = self._now()
        await self._caller.must("POST", "/payouts/resume", {"seller_id": pause.seller_id})

    def note_stoppage(self, why: str, seller_id: str | None = None) -> Stoppage:
        self.stoppages.append(stoppage := Stoppage(why, seller_id, self._now()))
        return stoppage

    async def cancel(self, payout: Json) -> None:
        if await self._caller.api("POST", f"/payouts/{payout['id']}/cancel", refusals=_NOT_TO_CANCEL):
            self._deeds["a payout is cancelled"] += 1
            self.cancelled.setdefault(payout["id"], self._now())

    def _now(self) -> datetime:
        return self._caller.world.now()
