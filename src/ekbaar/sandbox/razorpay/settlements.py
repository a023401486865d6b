"""Settlements, by API and as the downloaded report.

The two disagree on purpose, as Razorpay's do: the API gives paise and a fee with the tax inside it, and the
report gives rupees and the fee without.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple

from msgspec import Meta

from ekbaar.core.clock import IST
from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.razorpay.conventions import Fields, Paging, collection, find
from ekbaar.sandbox.razorpay.state import State
from ekbaar.sandbox.settlement.batches import Batch, Line, LineKind, page_of
from ekbaar.sandbox.sheets import Row
from ekbaar.sandbox.wire import Json, Request, decode_text_fields

_COLUMNS = (
    "transaction_entity,entity_id,amount,currency,fee (exclusive tax),tax,debit,credit,payment_method,"
    "card_type,issuer_name,entity_created_at,payment_captured_at,payment_notes,refund_notes,arn,"
    "entity_description,order_id,order_receipt,order_notes,dispute_id,dispute_created_at,dispute_reason,"
    "settlement_id,settled_at,settlement_utr,settled_by"
)
_DESCRIPTIONS: dict[LineKind, str] = {
    "refund_reversal": "Refund failed and was credited back",
    "chargeback": "Dispute lost",
    "chargeback_reversal": "Dispute won",
    "adjustment": "Manual adjustment",
}


class _Period(Fields):
    year: Annotated[int, Meta(ge=2000, le=9999)]
    # Razorpay's samples pad these with a zero, and its SDK does not.
    month: Annotated[str, Meta(pattern=r"^(0?[1-9]|1[0-2])\Z")]
    day: Annotated[str, Meta(pattern=r"^(0?[1-9]|[12][0-9]|3[01])\Z")] | None = None
    count: Annotated[int, Meta(ge=1, le=1000)] = 10
    skip: Annotated[int, Meta(ge=0, lt=2**31)] = 0

    def holds(self, batch: Batch) -> bool:
        is_the_month = (batch.day.year, batch.day.month) == (self.year, int(self.month))
        return is_the_month and (self.day is None or batch.day.day == int(self.day))


class _Settlement(NamedTuple):
    batch: Batch
    created_at: int


class _RowIds(NamedTuple):
    type: str
    entity_id: str | None
    dispute_id: str | None = None


def search(state: State, request: Request) -> Json:
    newest_first = map(_dated, state.cycle.batches.newest_first())
    return decode_text_fields(request.query, Paging).page(newest_first, _entity)


def fetch(state: State, request: Request) -> Json:
    return _entity(_dated(find(state.cycle.batches, request.params["id"])))


def recon(state: State, request: Request) -> Json:
    asked = decode_text_fields(request.query, _Period)
    batches = (each for each in state.cycle.batches.values() if each.was_sent and asked.holds(each))
    return collection([_recon_row(batch, line) for batch, line in page_of(batches, asked.skip, asked.count)])


def report(state: State, batches: Sequence[Batch]) -> Iterator[Row]:
    columns = _COLUMNS.split(",")
    yield columns
    for batch in (each for each in batches if each.was_sent):
        settled_at = _time(batch.at)
        for line in batch.lines:
            row_ids, sale, created_at = _row_ids(line), line.sale, _time(line.at)
            refund = state.refunds.get(line.subject_id or "")
            is_card = sale is not None and sale.method == "card"
            cells = {
                "transaction_entity": row_ids.type,
                "entity_id": row_ids.entity_id,
                "currency": "INR",
                "payment_method": sale.method if sale else None,
                "card_type": "credit" if is_card else None,
                "issuer_name": "HDFC" if is_card else None,
                "entity_created_at": created_at,
                "payment_captured_at": created_at if line.kind == "payment" else None,
                "arn": refund.arn if refund else None,
                "entity_description": line.remarks or _DESCRIPTIONS.get(line.kind),
                "order_id": sale.order_id if sale else None,
                "order_receipt": _receipt(line),
                "dispute_id": row_ids.dispute_id,
                "settlement_id": batch.id,
                "settled_at": settled_at,
                "settlement_utr": batch.utr,
                "settled_by": "Razorpay",
            }
            paise = {
                "amount": abs(line.paise),
                "fee (exclusive tax)": line.fee_paise,
                "tax": line.gst_paise,
                "debit": max(-line.net_paise, 0),
                "credit": max(line.net_paise, 0),
            }
            yield [rupees_from_paise(paise[each]) if each in paise else cells.get(each) for each in columns]


def _dated(batch: Batch) -> _Settlement:
    return _Settlement(batch, int(batch.made_at.timestamp()))


def _entity(settlement: _Settlement) -> Json:
    batch = settlement.batch
    return {
        "id": batch.id,
        "entity": "settlement",
        "amount": batch.amount_paise,
        "status": "failed" if batch.is_reversed else "created" if batch.is_pending else "processed",
        "fees": 0,  # these are on the rows
        "tax": 0,
        "utr": batch.utr if batch.was_sent else None,
        "created_at": settlement.created_at,
    }


def _recon_row(batch: Batch, line: Line) -> Json:
    row_ids, sale = _row_ids(line), line.sale
    is_card = sale is not None and sale.method == "card"
    return {
        "entity_id": row_ids.entity_id,
        "type": row_ids.type,
        "debit": max(-line.net_paise, 0),
        "credit": max(line.net_paise, 0),
        "amount": abs(line.paise),
        "currency": "INR",
        "fee": line.fee_paise + line.gst_paise,
        "tax": line.gst_paise,
        "on_hold": False,
        "settled": True,
        "created_at": int(line.at.timestamp()),
        "settled_at": int(batch.at.timestamp()),
        "settlement_id": batch.id,
        "posted_at": None,
        "credit_type": "default",
        "description": line.remarks or _DESCRIPTIONS.get(line.kind),
        "notes": None,
        "payment_id": sale.payment_id if sale and line.kind != "payment" else None,
        "settlement_utr": None if row_ids.type == "adjustment" else batch.utr,  # as in Razorpay's sample
        "order_id": sale.order_id if sale else None,
        "order_receipt": _receipt(line),
        "method": sale.method if sale else None,
        "card_network": "Visa" if is_card else None,
        "card_issuer": "HDFC" if is_card else None,
        "card_type": "credit" if is_card else None,
        "dispute_id": row_ids.dispute_id,
    }


def _row_ids(line: Line) -> _RowIds:
    """Razorpay documents no row for a dispute or a bounced refund, so these two forms are guesses."""
    match line.kind:
        case "payment":
            return _RowIds("payment", line.subject_id)
        case "refund" | "refund_reversal":
            return _RowIds("refund", line.subject_id)
        case _:
            return _RowIds("adjustment", f"adj_{line.id[-14:]}", dispute_id=line.subject_id)


def _receipt(line: Line) -> str | None:
    """An order with no receipt goes by its own id."""
    return line.sale.reference if line.sale and line.sale.reference != line.sale.order_id else None


def _time(instant: datetime) -> str:
    return f"{instant.astimezone(IST):%d/%m/%Y %H:%M:%S}"
