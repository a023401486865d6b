"""Cashfree's settlements by API: in rupees, with GST outside the charge."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import Generic, Literal, TypeVar

import aiohttp
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.clock import start_of_day
from ekbaar.core.settings import ProviderSettings
from ekbaar.files.errors import BadValue
from ekbaar.files.values import read_date, read_paise
from ekbaar.providers.cashfree.api import Api
from ekbaar.providers.cashfree.settlement_lines import is_reversed, line_of
from ekbaar.providers.errors import OutcomeUnknown, Rejected
from ekbaar.providers.fields import Id, Malformed, convert, id_text, pick, text
from ekbaar.providers.settlement_interface import (
    MAX_PAGES,
    DoesNotAddUp,
    Settled,
    SettlementBatch,
    SettlementLine,
)
from ekbaar.providers.transport import Budget, Endpoint

T = TypeVar("T")

_PAGE_SIZE = 1000  # the most that Cashfree allows


class _Page(Struct, Generic[T]):
    data: list[T]
    cursor: str | None = None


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


class _Settlement(Struct, frozen=True):
    """An event's batch, or a row of the list of batches, where some fields go by a second name."""

    cf_settlement_id: Id | None = None
    settlement_id: Id | None = None
    amount_settled: Decimal | None = None
    settlement_charge: Decimal | None = None
    settlement_tax: Decimal | None = None
    settlement_date: object = None
    settled_on: object = None
    utr: object = None
    settlement_utr: object = None
    status: object = None  # only the list has this

    @property
    def id(self) -> str:
        return id_text(self.cf_settlement_id or self.settlement_id or "")

    @property
    def day(self) -> date | None:
        return _day(self.settlement_date or self.settled_on)

    def to_batch(self, day_asked: date) -> SettlementBatch:
        return SettlementBatch(
            id=self.id,
            utr=text(self.utr) or text(self.settlement_utr),
            settled_on=self.day or day_asked,
            amount_paise=None if self.amount_settled is None else _paise(self.amount_settled),
            fee_paise=_paise(self.settlement_charge),
            gst_paise=_paise(self.settlement_tax),
            is_reversed=is_reversed(self.status),
        )


class _Row(Struct, frozen=True):
    """Its `customer_details` are never read."""

    event_details: _Event
    settlement_details: _Settlement | None = None
    payment_details: object = None
    order_details: object = None

    def to_line(self, batch_id: str) -> SettlementLine | None:
        event = self.event_details
        fee, tax = event.event_service_charge, event.event_service_tax
        if fee is None and tax is None:
            charges = convert(self.payment_details or {}, _PaymentCharges)
            fee, tax = charges.payment_service_charge, charges.payment_service_tax
        return line_of(
            batch_id,
            event.event_type,
            event.sale_type,
            text(event.event_status) or "",
            id_text(event.event_id),
            _paise(event.event_amount),
            _paise(fee),
            _paise(tax),
            _paise(event.event_settlement_amount),
            text(pick(self.payment_details, "cf_payment_id")),
            text(pick(self.order_details, "order_id")),
            _day(event.event_time),
            text(pick(self.payment_details, "payment_mode")) or "",
            event.event_remarks,
        )


class _PaymentCharges(Struct, frozen=True):
    payment_service_charge: Decimal | None = None
    payment_service_tax: Decimal | None = None


class CashfreeSettlements:
    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, budget: Budget) -> None:
        self._api = Api(settings, session, budget)

    async def fetch(self, day: date) -> AsyncIterator[Settled]:
        batches: dict[str, SettlementBatch] = {}
        try:
            async for row in self._pages("/settlement/recon", day, _Row):
                settlement = row.settlement_details
                if settlement is None or not (batch_id := settlement.id):
                    continue
                if batch_id not in batches:
                    batches[batch_id] = settlement.to_batch(day)
                if line := row.to_line(batch_id):
                    yield line
            for batch in await self._listed(day):
                batches[batch.id] = _merged(batch, batches.get(batch.id, batch))
        except (BadValue, DoesNotAddUp, Malformed) as error:
            raise OutcomeUnknown("unreadable_reply", str(error)) from error
        for batch in batches.values():
            yield batch

    async def list_batches(self, day: date) -> list[SettlementBatch]:
        try:
            return await self._listed(day)
        except BadValue as error:
            raise OutcomeUnknown("unreadable_reply", str(error)) from error

    async def _listed(self, day: date) -> list[SettlementBatch]:
        """Only this list says that a batch failed, and an event may leave out its batch's amount.

        Cashfree's own documents disagree on its shape. If it is refused or has another, the events suffice.
        """
        try:
            listed = [each async for each in self._pages("/settlements", day, _Settlement)]
        except (Rejected, OutcomeUnknown) as error:
            if isinstance(error, Rejected) or error.reason == "unreadable_reply":
                return []
            raise
        return [each.to_batch(day) for each in listed if each.id and each.day]

    async def _pages(self, path: str, day: date, shape: type[T]) -> AsyncIterator[T]:
        start = start_of_day(day)
        end = start + timedelta(days=1, seconds=-1)
        filters = {"start_date": start.isoformat(), "end_date": end.isoformat()}
        cursor = None
        for _ in range(MAX_PAGES):
            body = {"pagination": {"limit": _PAGE_SIZE, "cursor": cursor}, "filters": filters}
            reply = await self._api.call(Endpoint.SETTLEMENT, "POST", path, body)
            page = reply.read(_Page[shape])  # type: ignore[valid-type]
            if page.data and page.cursor and page.cursor == cursor:
                raise OutcomeUnknown("unreadable_reply", "the cursor does not move on")
            for item in page.data:
                yield item
            if not (page.cursor and page.data):
                return
            cursor = page.cursor
        raise OutcomeUnknown("list_too_long", f"over {MAX_PAGES} pages")


def _merged(listed: SettlementBatch, of_events: SettlementBatch) -> SettlementBatch:
    return replace(
        listed,
        utr=listed.utr or of_events.utr,
        amount_paise=of_events.amount_paise if listed.amount_paise is None else listed.amount_paise,
        fee_paise=listed.fee_paise or of_events.fee_paise,
        gst_paise=listed.gst_paise or of_events.gst_paise,
    )


def _paise(rupees: Decimal | None) -> int:
    return 0 if rupees is None else read_paise(str(rupees), ".")


def _day(iso_8601: object) -> date | None:
    with suppress(BadValue):
        return read_date(text(iso_8601) or "")
    return None
