"""Cashfree's Settlement Recon report: a table of batches, then one of events that name theirs by its UTR."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ekbaar.infra.files.amounts import is_blank_cell, read_paise, read_paise_or_zero, require_rupees
from ekbaar.infra.files.dates import DateOrder, read_date
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.ids import read_id, require_id
from ekbaar.infra.files.records import TableFormat, detect_date_order, read_records
from ekbaar.providers.connectors.cashfree.settlement_lines import is_pending, is_reversed, line_of
from ekbaar.providers.interface.settlements import SettlementBatch, SettlementItem
from ekbaar.providers.toolkit.settlements import check_batch_count

IDENTIFYING_LABELS = ("Net Settlement Amount", "Settlement Date")

_BATCHES = TableFormat(
    required=("Id", "Net Settlement Amount", "UTR No.", "Settlement Date"),
    optional=("Status", "Settlement Charge", "Settlement Tax"),
)
_EVENTS = TableFormat(
    required=(
        *("Event Id", "Event Amount", "Event Type", "Sale Type", "Event Settlement Amount"),
        *("Settlement Date", "UTR"),
    ),
    optional=(
        *("Transaction Service Charge", "Txn ST/GST", "CashFree Reference Id", "Merchant Reference Id"),
        *("Status", "Event Currency", "Event Time", "Payment Mode", "Adjustment Remarks"),
    ),
)


def read_report(file: Path) -> Iterator[SettlementItem]:
    order = detect_date_order(file, (_BATCHES, _EVENTS), ("Settlement Date", "Event Time"))
    batches = _Batches(order)
    batch_id, last_batch_cells = None, None
    for form, row, cells in read_records(file, _BATCHES, _EVENTS):
        try:
            if form is _BATCHES:
                last_batch_cells = None
                if batch := batches.add(cells):
                    yield batch
                continue
            (
                event_id, amount, event_type, sale_type, net, settled_at, utr, fee, tax,
                charge_id, order_id, status, currency, event_time, mode, remarks,
            ) = cells  # fmt: skip
            if (utr, settled_at) != last_batch_cells:
                batch_id, last_batch_cells = batches.find(utr, settled_at), (utr, settled_at)
            if batch_id is None:
                continue
            require_rupees(currency)
            line = line_of(
                batch_id,
                event_type,
                sale_type,
                status,
                require_id(event_id),
                read_paise(amount),
                read_paise_or_zero(fee),
                read_paise_or_zero(tax),
                read_paise_or_zero(net) if net.strip() else None,
                read_id(charge_id),
                read_id(order_id),
                read_date(event_time, order) if event_time.strip() else None,
                mode,
                remarks,
                row,
            )
        except BadValue as error:
            raise BadFile(str(error), row) from error
        if line:
            yield line


class _Batches:
    def __init__(self, order: DateOrder) -> None:
        self._order = order
        self._count = 0
        # Each one's id and the cell with its time. A batch that sent nothing to the bank has no UTR.
        self._by_utr: dict[str, dict[str, str]] = defaultdict(dict)
        self._pending: set[str] = set()

    def add(self, cells: Sequence[str]) -> SettlementBatch | None:
        """None for one that is not yet settled."""
        batch_id, net, utr, settled_at, status, fee, tax = cells
        if is_blank_cell(settled_at.strip()) and not read_id(utr):
            return None
        batch = SettlementBatch(
            id=require_id(batch_id),
            utr=read_id(utr),
            settled_on=read_date(settled_at, self._order),
            amount_paise=read_paise(net),
            fee_paise=read_paise_or_zero(fee),
            gst_paise=read_paise_or_zero(tax),
            is_reversed=is_reversed(status),
        )
        self._count += 1
        check_batch_count(self._count, batch.id)
        self._by_utr[(batch.utr or "").upper()][batch.id] = settled_at.strip()
        if is_pending(status):
            self._pending.add(batch.id)
            return None
        return batch

    def find(self, utr_cell: str, settled_at: str) -> str | None:
        """The id of an event's batch, or None if the event is not yet settled."""
        batch_id = self._named_by(utr_cell, settled_at)
        return None if batch_id in self._pending else batch_id

    def _named_by(self, utr_cell: str, settled_at: str) -> str | None:
        utr, settled_at = read_id(utr_cell), settled_at.strip()
        if utr is None and is_blank_cell(settled_at):
            return None
        times = self._by_utr.get((utr or "").upper(), {})
        if utr and len(times) == 1:
            return next(iter(times))
        day = read_date(settled_at, self._order)
        ids = [each for each, time in times.items() if time == settled_at]
        ids = ids or [each for each, time in times.items() if read_date(time, self._order) == day]
        if len(ids) != 1:
            raise BadValue(
                utr or settled_at, "does not name one settlement of the table at the top of the file."
            )
        return ids[0]
