"""The `/control/buyer` page, on which a person acts as the buyer and their bank."""

import asyncio
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct

from ekbaar.core.errors import Conflict
from ekbaar.sandbox.buyer_page import LATE_MINUTES, buyer_page
from ekbaar.sandbox.control_routes import ClockIsNotOurs, ControlRoutes
from ekbaar.sandbox.network import response
from ekbaar.sandbox.scripted_payments import ActionResult, Outcome, Pay, ShortText
from ekbaar.sandbox.wire import decode_text_fields

_OUTCOMES: dict[str, Outcome] = {"approve": "success", "decline": "failure", "hang": "pending"}
_WEEK_MINUTES = 7 * 24 * 60


class _PageQuery(Struct, kw_only=True):
    reference: ShortText
    back: Annotated[str, Meta(pattern=r"^https?://[!-~]+\Z")] | None = None


class _Choice(_PageQuery, kw_only=True):
    choice: Literal["approve", "decline", "hang", "late"]
    minutes: Annotated[int, Meta(ge=1, le=_WEEK_MINUTES)] = LATE_MINUTES
    save_card: bool = False
    saved_card: ShortText | None = None


class BuyerControls(ControlRoutes):
    def routes(self) -> list[web.RouteDef]:
        return [self.route("GET", "buyer", self._show), self.route("POST", "buyer", self._choose)]

    async def _show(self, http: web.Request) -> web.Response:
        return self._page(decode_text_fields(http.query, _PageQuery))

    async def _choose(self, http: web.Request) -> web.Response:
        fields = {name: value for name, value in (await http.post()).items() if isinstance(value, str)}
        choice = decode_text_fields(fields, _Choice)
        try:
            # Shielded, so that a reload cannot leave the clock moved and the payment unmade.
            result = await asyncio.shield(self._act(choice))
        except Conflict as error:
            return self._page(choice, str(error), 409)
        if choice.back:
            return web.Response(status=303, headers={"Location": choice.back})
        return self._page(choice, f"The aggregator now shows this payment as {result.status}.")

    async def _act(self, choice: _Choice) -> ActionResult:
        if choice.choice != "late":
            return await self._play(choice, _OUTCOMES[choice.choice])
        if self.advance_clock is None:
            raise ClockIsNotOurs
        await self._play(choice, "pending")
        await self.advance_clock(choice.minutes * 60)
        return await self._play(choice, "success")

    async def _play(self, choice: _Choice, outcome: Outcome) -> ActionResult:
        action = Pay(
            choice.reference, outcome=outcome, save_card=choice.save_card, saved_card=choice.saved_card
        )
        provider = self.provider_of(choice.reference)
        result = self.fakes[provider].apply(action)
        await self.deliver_webhooks(action, provider, result)
        return result

    def _page(self, query: _PageQuery, notice: str | None = None, status: int = 200) -> web.Response:
        reference = query.reference
        fake = self.fakes[self.provider_of(reference)]
        amount_paise, cards = fake.order_paise(reference), fake.saved_cards(reference)
        return response(
            buyer_page(reference, amount_paise, query.back, cards=cards, notice=notice, status=status)
        )
