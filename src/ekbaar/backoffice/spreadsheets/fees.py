"""Charge fees from a spreadsheet. A row's seller and reference are its idempotency key, so no file charges it twice."""

from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from ekbaar.backoffice.spreadsheets.cells import (
    BadRows,
    Cells,
    Layout,
    in_chunks,
    read_amount,
    read_cells,
    read_text,
    read_total,
    read_word,
)
from ekbaar.backoffice.spreadsheets.seller_columns import read_seller_id
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import ApiError, Invalid
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Database, advisory_lock
from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.ids import read_id
from ekbaar.payouts.fees import FeeKeyReused, NewFee, SellerFeeRequest, SellerFees

LAYOUT = Layout(
    {
        "seller_id": "Seller id",
        "reference": "Reference",
        "kind": "Kind",
        "amount_paise": "Amount",
        "description": "Description",
        "seller_order_id": "Seller order id",
        "notes": "Notes",
    },
    5,
)
# No application's name can be empty, so these keys are the files' own.
_APPLICATION = ""


class ImportedFees(Struct):
    charged: int = 0
    already_charged: int = 0
    total_paise: int = 0  # of those that it charged, with GST

    @property
    def summary(self) -> str:
        total = format_paise(self.total_paise)
        return (
            f"Fees charged: {self.charged:,}, of {total} with GST. Charged before: {self.already_charged:,}."
        )


@dataclass(frozen=True, slots=True)
class FeeImports:
    database: Database
    runtime: Runtime
    fees: SellerFees

    async def import_file(self, actor: str, path: Path) -> ImportedFees:
        imported, bad, rows = ImportedFees(), BadRows(), dict[str, int]()
        async with (
            transaction_as(self.database, actor, self.runtime.now()) as connection,
            aclosing(in_chunks(read_cells(path, [LAYOUT], bad))) as chunks,
        ):
            await advisory_lock(connection, "spreadsheets")  # Each locks sellers in its own order.
            async for chunk in chunks:
                wanted = []
                for cells in chunk:
                    with bad.collecting(cells):
                        fee = _parse(cells)
                        if fee.key in rows:
                            raise Invalid("reference", f"this seller has the same on row {rows[fee.key]}")
                        rows[fee.key] = cells.row.number
                        wanted.append(fee)
                outcomes = await self.fees.charge_within(connection, _APPLICATION, wanted)
                for fee, outcome in zip(wanted, outcomes, strict=True):
                    if isinstance(outcome, FeeKeyReused):
                        bad.add(
                            rows[fee.key],
                            "Reference: an earlier file gave it to a different fee of this seller.",
                        )
                    elif isinstance(outcome, ApiError):
                        bad.add_error(rows[fee.key], outcome, LAYOUT)
                    elif outcome[1]:
                        imported.already_charged += 1
                    else:
                        imported.charged += 1
                        imported.total_paise += outcome[0].amount_paise + outcome[0].gst_paise
            bad.refuse()
        if not rows:
            raise BadFile(f"The file has no fees. Its columns are: {', '.join(LAYOUT.labels.values())}.")
        return imported


def _parse(cells: Cells) -> NewFee:
    seller_id, reference = read_seller_id(cells), cells.read("reference", read_id)
    if reference is None:
        raise Invalid("reference", "is required, so that the fee is not charged twice")
    paise, is_sided = cells.read("amount_paise", read_amount) or (0, False)
    if paise <= 0 or is_sided:
        raise Invalid("amount_paise", "must be above zero, with no Cr or Dr. To give a fee back, reverse it")
    readers = {
        "kind": read_word,
        "amount_paise": read_total,
        "description": read_text,
        "seller_order_id": read_id,
    }
    # A spreadsheet drops a number's leading zeros, and people vary its case.
    key = f"{seller_id} {reference.lstrip('0').upper()}"
    return NewFee(key, seller_id, build_request(SellerFeeRequest, **cells.given(readers)))
