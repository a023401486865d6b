"""A batch and its lines, before either aggregator has put them in its own words."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import Literal

from msgspec import Struct

from ekbaar.sandbox.cues import Instrument
from ekbaar.sandbox.settling.calendar import morning_of

LineKind = Literal["payment", "refund", "refund_reversal", "chargeback", "chargeback_reversal", "adjustment"]


class Sale(Struct, frozen=True, array_like=True, gc=False):
    """The payment that a line is, or is about."""

    payment_id: str
    order_id: str
    reference: str
    method: Instrument


class Line(Struct, frozen=True, array_like=True, gc=False):
    id: str  # nineteen digits, of which the last fourteen are unique too
    kind: LineKind
    subject_id: str | None  # the payment, refund or dispute
    sale: Sale | None  # None for an adjustment
    paise: int  # gross, and negative if it is taken from the merchant
    at: datetime
    due_on: date
    fee_paise: int = 0
    gst_paise: int = 0
    is_planted: bool = False

    @property
    def net_paise(self) -> int:
        return self.paise - self.fee_paise - self.gst_paise


class Totals(Struct, frozen=True):
    payments_paise: int
    fee_paise: int
    gst_paise: int
    others_paise: int  # refunds, chargebacks and adjustments, net
    first_at: datetime
    last_at: datetime

    @classmethod
    def of(cls, lines: list[Line]) -> "Totals":
        return cls(
            payments_paise=sum(line.paise for line in lines if line.kind == "payment"),
            fee_paise=sum(line.fee_paise for line in lines),
            gst_paise=sum(line.gst_paise for line in lines),
            others_paise=sum(line.paise for line in lines if line.kind != "payment"),
            first_at=min(line.at for line in lines),
            last_at=max(line.at for line in lines),
        )

    @property
    def payments_net_paise(self) -> int:
        return self.payments_paise - self.fee_paise - self.gst_paise


class Batch(Struct, kw_only=True):
    id: str
    utr: str
    day: date
    amount_paise: int  # as the aggregator states it
    totals: Totals
    lines: list[Line]
    is_reversed: bool = False

    @property
    def at(self) -> datetime:
        return morning_of(self.day)


def page_of(batches: Iterable[Batch], skip: int, count: int) -> Iterator[tuple[Batch, Line]]:
    """A page costs its own length, however deep it lies."""
    for batch in batches:
        lines = batch.lines[skip : skip + count]
        yield from ((batch, line) for line in lines)
        skip, count = max(skip - len(batch.lines), 0), count - len(lines)
