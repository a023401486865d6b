"""Chhota's settlements, by API and from its report. Both give the same lines."""

from collections.abc import AsyncIterator, Iterator
from datetime import date
from pathlib import Path

import aiohttp
from msgspec import Struct

from ekbaar.core.settings import ProviderSettings
from ekbaar.infra.files.amounts import read_paise
from ekbaar.infra.files.dates import read_date
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.ids import read_id, require_id
from ekbaar.infra.files.records import TableFormat, detect_date_order, read_records
from ekbaar.providers.interface.settlements import LineKind, SettlementBatch, SettlementItem, SettlementLine
from ekbaar.providers.toolkit.fields import Paise
from ekbaar.providers.toolkit.transport import Endpoint, Limiter

from .api import Api

_FORMAT = TableFormat(
    ("Chhota event", "Amount", "Chhota batch", "Kind", "Order", "Payment", "Fee", "GST", "Day", "UTR")
)
_KINDS = {"payment": LineKind.PAYMENT, "refund": LineKind.REFUND}


class _Line(Struct):
    id: str
    kind: str
    order: str | None
    payment: str | None
    paise: int
    fee_paise: Paise
    gst_paise: Paise

    def to_line(self, batch_id: str, row: int = 0) -> SettlementLine:
        kind = _KINDS.get(self.kind.lower(), LineKind.ADJUSTMENT)
        return SettlementLine(
            batch_id=batch_id,
            kind=kind,
            event_id=self.id,
            charge_id=self.payment,
            order_id=self.order,
            refund_id=self.id if kind is LineKind.REFUND else None,
            amount_paise=self.paise,
            fee_paise=self.fee_paise,
            gst_paise=self.gst_paise,
            row=row,
        )


class _Batch(Struct):
    id: str
    utr: str
    paise: int
    lines: list[_Line]


class ChhotaSettlements:
    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        self._api = Api(settings, session, limiter)

    async def fetch(self, day: date) -> AsyncIterator[SettlementItem]:
        for batch in await self._api.call(Endpoint.SETTLEMENT, "list_batches", list[_Batch], day=str(day)):
            yield SettlementBatch(id=batch.id, utr=batch.utr, settled_on=day, amount_paise=batch.paise)
            for line in batch.lines:
                yield line.to_line(batch.id)

    async def list_batches(self, day: date) -> list[SettlementBatch]:
        return [each async for each in self.fetch(day) if isinstance(each, SettlementBatch)]


def read_report(file: Path) -> Iterator[SettlementItem]:
    """`ekbaar.infra.files` reads CSV and workbooks alike, however a spreadsheet has saved them."""
    date_order = detect_date_order(file, [_FORMAT], ["Day"])
    for _, row, (event, amount, batch, kind, order, payment, fee, gst, day, utr) in read_records(
        file, _FORMAT
    ):
        try:
            batch_id, settled_on = require_id(batch), read_date(day, date_order)
            figures = map(read_paise, (amount, fee, gst))
            line = _Line(require_id(event), kind.strip(), read_id(order), read_id(payment), *figures)
            yield SettlementBatch(id=batch_id, utr=read_id(utr), settled_on=settled_on, amount_paise=None)
        except BadValue as error:
            raise BadFile(str(error), row) from error
        yield line.to_line(batch_id, row)
