"""Razorpay's `SettlementSource`. Amounts are in paise, with GST inside the fee."""

from collections.abc import AsyncIterator
from datetime import date, timedelta
from typing import Annotated, Literal

import aiohttp
from msgspec import Meta, Struct

from ekbaar.core.clock import IST, start_of_day
from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.connectors.razorpay.api import Api
from ekbaar.providers.connectors.razorpay.settlement_lines import line_of
from ekbaar.providers.interface.errors import OutcomeUnknown
from ekbaar.providers.interface.settlements import SettlementBatch, SettlementItem, SettlementLine
from ekbaar.providers.toolkit.fields import (
    Id,
    MalformedJson,
    Paise,
    code,
    convert,
    id_text,
    pick,
    text,
    unix_time,
)
from ekbaar.providers.toolkit.settlements import MAX_PAGES, assign_orphans, unreadable_line
from ekbaar.providers.toolkit.transport import Endpoint, Limiter

_PAGE_SIZE = 1000  # the most that Razorpay allows

_SignedPaise = Annotated[int, Meta(gt=-(10**17), lt=10**17)]


class _Item(Struct, frozen=True):
    entity_id: Id
    type: str
    amount: Paise
    debit: Paise
    credit: Paise
    currency: Literal["INR"]
    fee: _SignedPaise | None = None
    tax: _SignedPaise | None = None
    created_at: object = None
    order_id: object = None
    dispute_id: object = None
    method: object = None
    description: object = None

    def to_line(self, batch_id: str) -> SettlementLine | None:
        fee_paise, gst_paise = self.fee or 0, self.tax or 0
        return line_of(
            batch_id,
            code(self.type) or "",
            id_text(self.entity_id),
            self.amount,
            fee_paise - gst_paise,
            gst_paise,
            self.credit - self.debit,
            text(self.order_id),
            text(self.dispute_id),
            _day(self.created_at),
            code(self.method),
            self.description,
        )


class _Page(Struct):
    items: list[object]


class _BatchRef(Struct, frozen=True):
    """The batch that a row is in, which is null until it has one."""

    settlement_id: str | None
    settlement_utr: object = None
    settled_at: object = None


class _Settlement(Struct, frozen=True):
    id: Id
    amount: _SignedPaise
    status: object = None
    fees: Paise | None = None
    tax: Paise | None = None
    utr: object = None

    def to_batch(self, settled_on: date, utr: str | None) -> SettlementBatch:
        return SettlementBatch(
            id=id_text(self.id),
            utr=utr or text(self.utr),
            settled_on=settled_on,
            amount_paise=self.amount,
            fee_paise=(self.fees or 0) - (self.tax or 0),
            gst_paise=self.tax or 0,
            is_reversed=self.status == "failed",
        )


class RazorpaySettlements:
    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        self._api = Api(settings, session, limiter)

    async def fetch(self, day: date) -> AsyncIterator[SettlementItem]:
        seen: dict[str, tuple[date, str | None]] = {}  # the day and UTR of each batch, as its lines give them
        orphans = []
        async for row in self._rows(day):
            try:
                batch_ref = _batch_ref(row)
            except MalformedJson as error:
                orphans.append(unreadable_line("", text(pick(row, "entity_id")), error))
                continue
            if not (batch_id := text(batch_ref.settlement_id)):
                continue
            settled_on, utr = seen.get(batch_id) or (_day(batch_ref.settled_at) or day, None)
            seen[batch_id] = settled_on, utr or text(batch_ref.settlement_utr)
            if line := _line_of(row, batch_id):
                yield line

        listed, batches = await self._created_on(day), []
        for batch_id, (settled_on, utr) in seen.items():
            settlement = listed.pop(batch_id, None) or await self._settlement(batch_id)
            batches.append(settlement.to_batch(settled_on, utr))
        # A "created" settlement has not been paid yet.
        batches += [each.to_batch(day, None) for each in listed.values() if each.status != "created"]
        for orphan in assign_orphans(orphans, batches, any_row_has_batch=bool(seen)):
            yield orphan
        for batch in batches:
            yield batch

    async def list_batches(self, day: date) -> list[SettlementBatch]:
        listed = await self._created_on(day)
        return [each.to_batch(day, None) for each in listed.values() if each.status != "created"]

    async def _rows(self, day: date) -> AsyncIterator[object]:
        query = {"year": f"{day:%Y}", "month": f"{day:%m}", "day": f"{day:%d}", "count": str(_PAGE_SIZE)}
        for page in range(MAX_PAGES):
            skip = {"skip": str(page * _PAGE_SIZE)}
            reply = await self._api.call(
                Endpoint.SETTLEMENT, "GET", "/settlements/recon/combined", query=query | skip
            )
            items = reply.read(_Page).items
            for item in items:
                yield item
            if len(items) < _PAGE_SIZE:
                return
        raise OutcomeUnknown("list_too_long", f"over {MAX_PAGES} pages")

    async def _created_on(self, day: date) -> dict[str, _Settlement]:
        start, end = (int(start_of_day(each).timestamp()) for each in (day, day + timedelta(days=1)))
        period = {"from": start, "to": end - 1}
        settlements = await self._api.list_all(Endpoint.SETTLEMENT, "/settlements", _Settlement, **period)
        return {id_text(each.id): each for each in settlements}

    async def _settlement(self, batch_id: str) -> _Settlement:
        return await self._api.get(Endpoint.SETTLEMENT, _Settlement, "settlements", batch_id)


def _batch_ref(row: object) -> _BatchRef:
    if pick(row, "settled") is False:
        return _BatchRef(None)
    batch_ref = convert(row, _BatchRef)
    if not text(batch_ref.settlement_id) and (pick(row, "settled") or text(batch_ref.settlement_utr)):
        raise MalformedJson("it is settled, and has no settlement_id")
    return batch_ref


def _line_of(row: object, batch_id: str) -> SettlementLine | None:
    try:
        return convert(row, _Item).to_line(batch_id)
    except MalformedJson as error:
        return unreadable_line(batch_id, text(pick(row, "entity_id")), error)


def _day(unix_seconds: object) -> date | None:
    time = unix_time(unix_seconds)
    return time.astimezone(IST).date() if time else None
