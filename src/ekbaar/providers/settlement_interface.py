"""An aggregator's account of what it has paid us, in the same words whether it came by API or as a file."""

from collections.abc import AsyncIterator, Iterator
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from ekbaar.core.money import format_paise

# A crore of lines a day at 1,000 a page, and far more batches than a report of any period holds.
MAX_PAGES = 10_000
MAX_BATCHES = 100_000


class LineKind(StrEnum):
    PAYMENT = "payment"
    REFUND = "refund"
    REFUND_REVERSAL = "refund_reversal"
    CHARGEBACK = "chargeback"
    CHARGEBACK_REVERSAL = "chargeback_reversal"
    ADJUSTMENT = "adjustment"  # anything else that moved money, including a kind that we do not know


class SettlementLine(Struct, frozen=True, kw_only=True, gc=False):
    """What one event added to a batch: `amount_paise - fee_paise - gst_paise`.

    Every field but `row`, `method` and `note` is the same from the API as from the file, so an id that only
    one of the two gives is left out of both.
    """

    batch_id: str
    kind: LineKind
    # The aggregator's own id for the event. With the batch and the kind, it tells one line from another.
    event_id: str
    charge_id: str | None = None  # of the payment that it is, or that it is about
    order_id: str | None = None  # the aggregator's order, as `Report.order_id` has it
    refund_id: str | None = None  # as `RefundReport.id` has it
    dispute_id: str | None = None  # as `DisputeReport.id` has it
    amount_paise: int  # gross: positive if it is paid to us, negative if it is taken from us
    fee_paise: int = 0  # without GST
    gst_paise: int = 0
    occurred_on: date | None = None  # in IST
    method: str | None = None  # upi, card, netbanking or wallet; or the aggregator's own word for another
    note: str | None = None
    row: int = 0  # in the file, from 1


class SettlementBatch(Struct, frozen=True, kw_only=True):
    id: str
    utr: str | None
    settled_on: date  # in IST
    # What the aggregator says that it sent to the bank. None if this source does not say.
    amount_paise: int | None
    fee_paise: int = 0  # charged on the batch itself, as for an instant settlement
    gst_paise: int = 0
    is_reversed: bool = False  # it failed or came back, so the bank has or keeps nothing


# A batch comes at least once, before or after its lines.
Settled = SettlementBatch | SettlementLine


class SettlementSource(Protocol):
    def fetch(self, day: date) -> AsyncIterator[Settled]:
        """Everything settled on that day, page by page. Raises a `ProviderError` and never ends short."""

    async def list_batches(self, day: date) -> list[SettlementBatch]:
        """That day's batches as they now stand, without their lines."""


class ReportReader(Protocol):
    def __call__(self, file: Path) -> Iterator[Settled]:
        """In bounded memory. Raises `BadFile` with the row and the cause."""


class DoesNotAddUp(ValueError):
    """A line whose own figures disagree, so that none of them can be booked."""

    def __init__(
        self, event_id: str, gross_paise: int, fee_paise: int, gst_paise: int, net_paise: int
    ) -> None:
        gross, fee, gst, net = map(format_paise, (gross_paise, fee_paise, gst_paise, net_paise))
        super().__init__(
            f"{event_id} does not add up: {gross}, with a fee of {fee} and GST of {gst}, is not {net}."
        )
