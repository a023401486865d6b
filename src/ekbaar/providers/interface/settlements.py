"""The settlement interface: what an aggregator has paid us, in one form for both its API and its report file."""

from collections.abc import AsyncIterator
from datetime import date
from enum import StrEnum
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.providers.interface.errors import OutcomeUnknown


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

    The API and the file must give equal `comparable` lines, so leave out an id that only one of them has.
    """

    batch_id: str
    kind: LineKind
    # The aggregator's own id for the event. With the batch and the kind, it identifies the line.
    event_id: str
    charge_id: str | None = None  # of the payment that it is, or that it concerns
    order_id: str | None = None  # as in `OrderUpdate`
    refund_id: str | None = None  # as in `RefundUpdate`
    dispute_id: str | None = None  # as in `DisputeUpdate`
    amount_paise: int  # gross: positive if it is paid to us, negative if it is taken from us
    fee_paise: int = 0  # without GST
    gst_paise: int = 0
    # Charged, but not taken from the batch: a fee that is billed separately, or a refund paid from credits.
    billed_paise: int = 0
    # Any other part of the aggregator's net for the line, such as a share sent to a vendor.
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

    def comparable(self) -> "SettlementLine":
        """Without the fields that may differ between the API and the file."""
        return replace(self, row=0, method=None, note=None)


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
        """Everything settled on that day, page by page. Raises a `ProviderError` rather than end early.

        An odd or unreadable row is yielded as a line, so that it cannot block the rest of the day.
        """

    async def list_batches(self, day: date) -> list[SettlementBatch]:
        """That day's batches in their current state, without their lines. Pending batches are left out."""


class BatchesUnlisted(OutcomeUnknown):
    """The list of batches is rejected or unreadable. `fetch` raises it last, after yielding every line."""

    REASON = "batches_unlisted"

    def __init__(self, detail: str) -> None:
        super().__init__(self.REASON, detail)
