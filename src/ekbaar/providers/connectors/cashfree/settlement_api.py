"""Cashfree's `SettlementSource`. Amounts are in rupees, with GST outside the charge.

Events come from one call. Only a second, the list of batches, gives a batch's total and whether it is pending
or has failed.
"""

from collections.abc import AsyncIterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Literal

import aiohttp
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.clock import start_of_day
from ekbaar.core.settings import ProviderSettings
from ekbaar.infra.files.errors import BadValue
from ekbaar.providers.connectors.cashfree.api import GATEWAY, Api
from ekbaar.providers.connectors.cashfree.settlement_batches import (
    Settlement,
    parse_event_batch,
    parse_listed_batch,
    to_date,
    to_paise,
)
from ekbaar.providers.connectors.cashfree.settlement_lines import line_of
from ekbaar.providers.interface.errors import OutcomeUnknown, Rejected
from ekbaar.providers.interface.settlements import (
    BatchesUnlisted,
    SettlementBatch,
    SettlementItem,
    SettlementLine,
)
from ekbaar.providers.toolkit.fields import Id, MalformedJson, convert, id_text, pick, text
from ekbaar.providers.toolkit.settlements import MAX_PAGES, assign_orphans, unreadable_line
from ekbaar.providers.toolkit.transport import Endpoint, Limiter

_PAGE_SIZE = 1000  # the most that Cashfree allows
# The first version whose list has a row for each batch, with its total and its status.
_LISTS = GATEWAY._replace(version="2026-01-01")

_Filters = Mapping[str, object]


class _Page(Struct):
    data: list[object]
    cursor: str | None = None


class _BatchRef(Struct, frozen=True):
    """The batch that a row is in, which is null until it has one."""

    settlement_details: dict[str, object] | None


class _Event(Struct, frozen=True):
    event_id: Id
    event_type: str
    sale_type: str
    event_amount: Decimal
    event_settlement_amount: Decimal | None
    event_service_charge: Decimal | None = None
    event_service_tax: Decimal | None = None
    event_currency: Literal["INR"] | None = None
    event_status: object = None
    event_time: object = None
    event_remarks: object = None


class _Row(Struct, frozen=True):
    """Its `customer_details` are never read."""

    event_details: _Event
    payment_details: object = None
    order_details: object = None

    def to_line(self, batch_id: str) -> SettlementLine | None:
        event = self.event_details
        fee, tax = event.event_service_charge, event.event_service_tax
        if fee is None and tax is None:
            charges = convert(self.payment_details or {}, _PaymentCharges)
            fee, tax = charges.payment_service_charge, charges.payment_service_tax
        net = event.event_settlement_amount
        mode = pick(self.payment_details, "payment_mode") or pick(self.payment_details, "payment_group")
        return line_of(
            batch_id,
            event.event_type,
            event.sale_type,
            text(event.event_status) or "",
            id_text(event.event_id),
            to_paise(event.event_amount),
            to_paise(fee),
            to_paise(tax),
            None if net is None else to_paise(net),
            text(pick(self.payment_details, "cf_payment_id")),
            text(pick(self.order_details, "order_id")),
            to_date(event.event_time),
            text(mode) or "",
            event.event_remarks,
        )


class _PaymentCharges(Struct, frozen=True):
    payment_service_charge: Decimal | None = None
    payment_service_tax: Decimal | None = None


class _Batches:
    """What one fetch has learned of its batches. It continues without the list if that is unavailable."""

    def __init__(self, api: Api, day: date) -> None:
        self._api = api
        self._day = day
        self.listed: dict[str, Settlement] = {}
        self.of_events: dict[str, Settlement] = {}
        self.orphans: dict[SettlementLine, None] = {}  # an ordered set: both calls may give one row
        self.failure: BatchesUnlisted | None = None

    async def look_up(self, filters: _Filters) -> None:
        if self.failure is None:
            try:
                self.listed = await _list(self._api, filters, self._day) | self.listed
            except BatchesUnlisted as failure:
                self.failure = failure

    async def is_sent(self, batch: Settlement) -> bool:
        """Cashfree does not say that the two calls date a batch alike, so the day's list may lack this one."""
        if batch.id not in self.of_events:
            self.of_events[batch.id] = batch
            if batch.id not in self.listed:
                await self.look_up({"cf_settlement_ids": [batch.id]})
        return self.listed.get(batch.id, batch).is_sent

    def lacking_events(self) -> list[str]:
        listed = self.listed.values()
        return [each.id for each in listed if each.is_sent and each.id not in self.of_events]

    def all(self) -> list[SettlementBatch]:
        known = {key: each for key, each in self.of_events.items() if each.is_sent} | self.listed
        return [self._merged(each) for each in known.values() if not each.is_pending]

    def _merged(self, settlement: Settlement) -> SettlementBatch:
        batch = settlement.to_batch(self._day)
        of_events = self.of_events.get(batch.id, settlement).to_batch(self._day)
        return replace(
            batch,
            utr=batch.utr or of_events.utr,
            fee_paise=batch.fee_paise or of_events.fee_paise,
            gst_paise=batch.gst_paise or of_events.gst_paise,
        )


class CashfreeSettlements:
    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        self._api = Api(settings, session, limiter)
        self._lists = Api(settings, session, limiter, _LISTS)

    async def fetch(self, day: date) -> AsyncIterator[SettlementItem]:
        batches = _Batches(self._lists, day)
        try:
            await batches.look_up(_period(day))
            async for line in self._lines(_period(day), batches):
                yield line
            if lacking := batches.lacking_events():
                async for line in self._lines({"cf_settlement_ids": lacking}, batches):
                    if line.batch_id in lacking:
                        yield line
            found = batches.all()
            orphans = assign_orphans(list(batches.orphans), found, any_row_has_batch=bool(batches.of_events))
            for orphan in orphans:
                yield orphan
            for batch in found:
                yield batch
        except (BadValue, MalformedJson) as error:
            raise OutcomeUnknown("unreadable_reply", str(error)) from error
        if batches.failure:
            raise batches.failure

    async def list_batches(self, day: date) -> list[SettlementBatch]:
        listed = await _list(self._lists, _period(day), day)
        return [each.to_batch(day) for each in listed.values() if not each.is_pending]

    async def _lines(self, filters: _Filters, batches: _Batches) -> AsyncIterator[SettlementLine]:
        async for row in _rows(self._api, "/settlement/recon", filters):
            try:
                batch = _batch_of(row)
            except (BadValue, MalformedJson) as error:
                batches.orphans[_unreadable(row, "", error)] = None
                continue
            if batch.id and await batches.is_sent(batch) and (line := _line_of(row, batch.id)):
                yield line


async def _list(api: Api, filters: _Filters, day: date) -> dict[str, Settlement]:
    listed = {}
    try:
        async for row in _rows(api, "/settlements", filters):
            settlement = parse_listed_batch(row)
            settlement.to_batch(day)  # so that an unreadable amount fails the list
            listed[settlement.id] = settlement
    except (BadValue, MalformedJson) as error:
        raise BatchesUnlisted(f"unreadable_reply: {error}") from error
    except (Rejected, OutcomeUnknown) as error:
        if isinstance(error, Rejected) or error.reason == "unreadable_reply":
            raise BatchesUnlisted(str(error)) from error
        raise
    return listed


async def _rows(api: Api, path: str, filters: _Filters) -> AsyncIterator[object]:
    cursor = None
    for _ in range(MAX_PAGES):
        body = {"pagination": {"limit": _PAGE_SIZE, "cursor": cursor}, "filters": filters}
        page = _as_page((await api.call(Endpoint.SETTLEMENT, "POST", path, body)).read(object))
        if page.data and page.cursor and page.cursor == cursor:
            raise OutcomeUnknown("unreadable_reply", "the cursor does not move on")
        for row in page.data:
            yield row
        if not (page.cursor and page.data):
            return
        cursor = page.cursor
    raise OutcomeUnknown("list_too_long", f"over {MAX_PAGES} pages")


def _as_page(reply: object) -> _Page:
    """Cashfree's documents also give the list of batches as a bare array, and as one object."""
    if isinstance(reply, list):
        if len(reply) >= _PAGE_SIZE:
            raise MalformedJson("a full page has no cursor")
        return _Page(reply)
    if pick(reply, "cf_settlement_id") or pick(reply, "settlement_id"):
        return _Page([reply])
    return convert(reply, _Page)


def _batch_of(row: object) -> Settlement:
    """It has no id if the event is yet to be settled."""
    details = convert(row, _BatchRef).settlement_details or {}
    batch = parse_event_batch(details)
    if not batch.id and (batch.is_sent or (details and "cf_settlement_id" not in details)):
        raise MalformedJson("its settlement has no id")
    batch.to_batch(date.min)  # so that an unreadable charge fails only this row
    return batch


def _line_of(row: object, batch_id: str) -> SettlementLine | None:
    try:
        return convert(row, _Row).to_line(batch_id)
    except (BadValue, MalformedJson) as error:
        return _unreadable(row, batch_id, error)


def _unreadable(row: object, batch_id: str, error: Exception) -> SettlementLine:
    return unreadable_line(batch_id, text(pick(row, "event_details", "event_id")), error)


def _period(day: date) -> _Filters:
    start = start_of_day(day)
    return {"start_date": start.isoformat(), "end_date": (start + timedelta(days=1, seconds=-1)).isoformat()}
