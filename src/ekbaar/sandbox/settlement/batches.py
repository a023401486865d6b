"""Settlement batches and their lines, in a form that is neutral between aggregators."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import Literal

from msgspec import Struct

from ekbaar.sandbox.scripted_payments import Instrument
from ekbaar.sandbox.settlement.calendar import morning_of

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
    billed_paise: int = 0  # a fee, or a whole refund, that is not taken from the batch
    split_paise: int = 0  # sent to somebody else, and no part of the fee
    remarks: str | None = None

    @property
    def net_paise(self) -> int:
        return self.paise - self.fee_paise - self.gst_paise + self.billed_paise - self.split_paise


class Totals(Struct, frozen=True):
    payments_paise: int
    fee_paise: int  # as deducted
    gst_paise: int
    others_paise: int  # refunds, chargebacks and adjustments, net
    first_at: datetime
    last_at: datetime
    split_paise: int = 0
    is_postpaid: bool = False

    @classmethod
    def of(cls, lines: list[Line]) -> "Totals":
        deducted = [line for line in lines if not line.billed_paise]
        return cls(
            payments_paise=sum(line.paise for line in lines if line.kind == "payment"),
            fee_paise=sum(line.fee_paise for line in deducted),
            gst_paise=sum(line.gst_paise for line in deducted),
            others_paise=sum(line.net_paise for line in lines if line.kind != "payment"),
            first_at=min(line.at for line in lines),
            last_at=max(line.at for line in lines),
            split_paise=sum(line.split_paise for line in lines),
            is_postpaid=any(line.billed_paise for line in lines if line.kind == "payment"),
        )

    @property
    def payments_net_paise(self) -> int:
        return self.payments_paise - self.fee_paise - self.gst_paise - self.split_paise


class Batch(Struct, kw_only=True):
    id: str
    utr: str
    day: date
    amount_paise: int  # as the aggregator states it
    totals: Totals
    lines: list[Line]
    is_reversed: bool = False
    is_failed: bool = False  # the bank refused it, so it was never credited
    is_pending: bool = False
    made_on: date | None = None  # if it was pending from then until its `day`

    @property
    def made_at(self) -> datetime:
        return morning_of(self.made_on or self.day)

    @property
    def was_sent(self) -> bool:
        return not (self.is_pending or self.is_failed)

    @property
    def at(self) -> datetime:
        return morning_of(self.day)


def page_of(batches: Iterable[Batch], skip: int, count: int) -> Iterator[tuple[Batch, Line]]:
    """A page costs its own length, however deep it lies."""
    for batch in batches:
        lines = batch.lines[skip : skip + count]
        yield from ((batch, line) for line in lines)
        skip, count = max(skip - len(batch.lines), 0), count - len(lines)
