"""An aggregator's account of what it has paid us, in the same words whether it came by API or as a file."""

from collections.abc import AsyncIterator, Iterator
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.providers.interface.errors import OutcomeUnknown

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
    UNREADABLE = "unreadable"  # it has no amounts, and its note says what is wrong with it


class SettlementLine(Struct, frozen=True, kw_only=True, gc=False):
    """One event in a batch. It added `net_paise` to what the bank gets.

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
    # Charged, but not taken from the batch: a fee that is billed separately, or a refund paid from credits.
    billed_paise: int = 0
    # What the aggregator's net for the line has beyond all that, such as a share sent to a vendor.
    unexplained_paise: int = 0
    occurred_on: date | None = None  # in IST
    method: str | None = None  # upi, card, netbanking or wallet; or the aggregator's own word for another
    note: str | None = None
    row: int = 0  # in the file, from 1

    @property
    def net_paise(self) -> int:
        return (
            self.amount_paise - self.fee_paise - self.gst_paise + self.billed_paise + self.unexplained_paise
        )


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
SettlementItem = SettlementBatch | SettlementLine


class SettlementSource(Protocol):
    def fetch(self, day: date) -> AsyncIterator[SettlementItem]:
        """Everything settled on that day, page by page. Raises a `ProviderError` and never ends short.

        A row that is odd or unreadable is given as a line like any other, so that it cannot stop the day.
        """

    async def list_batches(self, day: date) -> list[SettlementBatch]:
        """That day's batches as they now stand, without their lines. None that is still pending."""


class ReportReader(Protocol):
    def __call__(self, file: Path) -> Iterator[SettlementItem]:
        """In bounded memory. Raises `BadFile` with the row and the cause."""


class ReversalReader(Protocol):
    def __call__(self, body: bytes) -> SettlementBatch | None:
        """The batch that a webhook says has failed or come back, or None for any other. Raises `Unreadable`."""


class BatchesUnlisted(OutcomeUnknown):
    """The list of batches is refused or unreadable. `fetch` raises it last, and what it gave before is whole."""

    REASON = "batches_unlisted"

    def __init__(self, detail: str) -> None:
        super().__init__(self.REASON, detail)


def billed_and_unexplained(
    kind: LineKind, amount_paise: int, charges_paise: int, net_paise: int
) -> tuple[int, int]:
    """Why a line's net is not its amount less its fee and GST, which are `charges_paise`."""
    gap_paise = net_paise - (amount_paise - charges_paise)
    is_fee_billed = net_paise == amount_paise
    is_paid_from_credits = kind is LineKind.REFUND and net_paise in (0, -charges_paise)
    return (gap_paise, 0) if is_fee_billed or is_paid_from_credits else (0, gap_paise)


def unreadable_line(batch_id: str, event_id: str | None, problem: Exception | str) -> SettlementLine:
    return SettlementLine(
        batch_id=batch_id,
        kind=LineKind.UNREADABLE,
        event_id=event_id or "unnamed",
        amount_paise=0,
        note=str(problem),
    )


def assign_orphans(
    orphans: list[SettlementLine], batches: list[SettlementBatch], *, any_row_has_batch: bool
) -> list[SettlementLine]:
    """Unreadable rows that name no batch are kept with the day's first. They have no amounts, so its sum stands.

    If no row at all named its batch, the reply is of a shape that we do not know.
    """
    if orphans and not (any_row_has_batch and batches):
        raise OutcomeUnknown("unreadable_reply", f"no row can be placed in a settlement: {orphans[0].note}")
    first = min(batches, key=lambda each: (each.is_reversed, each.id), default=None)
    return [replace(each, batch_id=first.id) for each in orphans] if first else []
