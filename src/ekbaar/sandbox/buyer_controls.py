"""Playing the buyer and their bank by hand, from a browser."""

import asyncio
from collections.abc import Mapping
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct

from ekbaar.core.errors import Conflict
from ekbaar.sandbox.buyer_page import LATE_MINUTES, buyer_page
from ekbaar.sandbox.control_routes import provider_of, route, tell
from ekbaar.sandbox.controls import AdvanceClock, ClockIsNotOurs
from ekbaar.sandbox.interfaces import Stage, Twin
from ekbaar.sandbox.network import response
from ekbaar.sandbox.scripted_payments import Outcome, Pay, Played, Word
from ekbaar.sandbox.wire import decode_text_fields

_OUTCOMES: dict[str, Outcome] = {"approve": "success", "decline": "failure", "hang": "pending"}
_WEEK_MINUTES = 7 * 24 * 60


class _Visit(Struct, kw_only=True):
    reference: Word
    back: Annotated[str, Meta(pattern=r"^https?://[!-~]+\Z")] | None = None


class _Choice(_Visit, kw_only=True):
    choice: Literal["approve", "decline", "hang", "late"]
    minutes: Annotated[int, Meta(ge=1, le=_WEEK_MINUTES)] = LATE_MINUTES
    save_card: bool = False
    saved_card: Word | None = None


class BuyerControls:
    def __init__(self, stage: Stage, twins: Mapping[str, Twin], advance_clock: AdvanceClock | None) -> None:
        self._stage = stage
        self._twins = twins
        self._advance_clock = advance_clock

    def routes(self) -> list[web.RouteDef]:
        return [
            route(self._stage, "GET", "buyer", self._show),
            route(self._stage, "POST", "buyer", self._choose),
        ]

    async def _show(self, http: web.Request) -> web.Response:
        return self._page(decode_text_fields(http.query, _Visit))

    async def _choose(self, http: web.Request) -> web.Response:
        fields = {name: value for name, value in (await http.post()).items() if isinstance(value, str)}
        choice = decode_text_fields(fields, _Choice)
        try:
            # Shielded, so that a reload cannot leave the clock moved and the payment unmade.
            played = await asyncio.shield(self._act(choice))
        except Conflict as refusal:
            return self._page(choice, str(refusal), 409)
        if choice.back:
            return web.Response(status=303, headers={"Location": choice.back})
        return self._page(choice, f"The aggregator now shows this payment as {played.status}.")

    async def _act(self, choice: _Choice) -> Played:
        if choice.choice != "late":
            return await self._play(choice, _OUTCOMES[choice.choice])
        if self._advance_clock is None:
            raise ClockIsNotOurs
        await self._play(choice, "pending")
        await self._advance_clock(choice.minutes * 60)
        return await self._play(choice, "success")

    async def _play(self, choice: _Choice, outcome: Outcome) -> Played:
        cue = Pay(choice.reference, outcome=outcome, save_card=choice.save_card, saved_card=choice.saved_card)
        provider = provider_of(self._twins, choice.reference)
        played = self._twins[provider].pay(cue)
        await tell(self._stage, cue, provider, played)
        return played

    def _page(self, visit: _Visit, notice: str | None = None, status: int = 200) -> web.Response:
        reference = visit.reference
        twin = self._twins[provider_of(self._twins, reference)]
        amount_paise, cards = twin.asked_paise(reference), twin.saved_cards(reference)
        return response(
            buyer_page(reference, amount_paise, visit.back, cards=cards, notice=notice, status=status)
        )
