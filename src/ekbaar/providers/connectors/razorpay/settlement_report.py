"""Razorpay's Settlement Recon report: one table, in rupees, whose fee is without GST."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from ekbaar.infra.files.amounts import read_paise, read_paise_or_zero, require_rupees
from ekbaar.infra.files.dates import read_date
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.ids import read_id, require_id
from ekbaar.infra.files.records import TableFormat, detect_date_order, read_records
from ekbaar.providers.connectors.razorpay.settlement_lines import line_of
from ekbaar.providers.interface.settlements import SettlementBatch, SettlementItem
from ekbaar.providers.toolkit.fields import code
from ekbaar.providers.toolkit.settlements import check_batch_count

IDENTIFYING_LABELS = ("entity_id", "settlement_id")

_FORMAT = TableFormat(
    required=(
        *("entity_id", "amount", "transaction_entity", "fee (exclusive tax)", "tax", "debit", "credit"),
        *("settlement_id", "settled_at"),
    ),
    optional=(
        *("settlement_utr", "currency", "order_id", "dispute_id", "entity_created_at", "payment_method"),
        "entity_description",
    ),
)

_cached_code = lru_cache(maxsize=256)(code)


def read_report(file: Path) -> Iterator[SettlementItem]:
    """The batches come last, since a batch's UTR is not on every one of its rows."""
    order = detect_date_order(file, [_FORMAT], ("entity_created_at", "settled_at"))
    batches: dict[str, SettlementBatch] = {}
    batch_id, last_batch_cells = None, ("", "", "")
    for _, row, cells in read_records(file, _FORMAT):
        (
            entity_id, amount, entity, fee, tax, debit, credit, settlement_id, settled_at,
            utr, currency, order_id, dispute_id, created_at, method, description,
        ) = cells  # fmt: skip
        try:
            if (settlement_id, settled_at, utr) != last_batch_cells:
                last_batch_cells = settlement_id, settled_at, utr
                batch_id = read_id(settlement_id)
                if batch_id:
                    day = read_date(settled_at, order)
                    batch = SettlementBatch(id=batch_id, utr=read_id(utr), settled_on=day, amount_paise=None)
                    _add_batch(batches, batch)
                elif read_id(utr):
                    raise BadValue(utr, "is the UTR of a row that has no settlement_id.")
            if batch_id is None:
                continue
            require_rupees(currency)
            line = line_of(
                batch_id,
                _cached_code(entity) or "",
                require_id(entity_id),
                abs(read_paise(amount)),
                read_paise_or_zero(fee),
                read_paise_or_zero(tax),
                read_paise_or_zero(credit) - abs(read_paise_or_zero(debit))
                if (credit + debit).strip()
                else None,
                read_id(order_id),
                read_id(dispute_id),
                read_date(created_at, order) if created_at.strip() else None,
                _cached_code(method),
                description,
                row,
            )
        except BadValue as error:
            raise BadFile(str(error), row) from error
        if line:
            yield line
    yield from batches.values()


def _add_batch(batches: dict[str, SettlementBatch], batch: SettlementBatch) -> None:
    known = batches.setdefault(batch.id, batch)
    check_batch_count(len(batches), batch.id)
    if known.utr and batch.utr and known.utr.upper() != batch.utr.upper():
        raise BadValue(batch.utr, f"is not the UTR that earlier rows give {batch.id}, which is {known.utr}.")
    if known != batch:
        first_day = min(known.settled_on, batch.settled_on)
        batches[batch.id] = replace(known, utr=known.utr or batch.utr, settled_on=first_day)
