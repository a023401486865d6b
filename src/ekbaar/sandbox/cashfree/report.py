"""The downloaded settlement report: two tables in one file, with signs and spellings of its own."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal

from ekbaar.core.clock import IST
from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.cashfree.settlements import PAYMENT_MODES, status_of
from ekbaar.sandbox.cashfree.state import State
from ekbaar.sandbox.settlement.batches import Batch, Line, LineKind
from ekbaar.sandbox.sheets import Row

_BATCH_HEADER = (
    "Id,Total Transaction Amount,Settlement Amount,Adjustment,Net Settlement Amount,From,Till,Status,UTR No.,"
    "Settlement Date,Settlement Type,Settlement Charge,Settlement Tax,Remarks"
)
_EVENT_HEADER = (
    "Event Id,Event Type,Sale Type,Event Currency,Event Time,Processed On,Status,Event Amount,"
    "Event Settlement Amount,Settlement Date,UTR,Refund Type,Refund ARN,Adjustment Remarks,"
    "Merchant Reference Id,Customer Reference Id,CashFree Reference Id,Customer Name,Customer Phone,"
    "Customer Email,Currency,Transaction Amount,Transaction Service Charge,Txn ST/GST,Net Settlement Amount,"
    "Transaction Time,Payment Mode,Bank Name,Auth Id,Card Type (Scheme),"
    + "".join(f"Vendor ID {n},Vendor Amount {n}," for n in range(1, 6))
    + "".join(f"Key_{n},Value_{n}," for n in range(1, 11))
    + "Surcharge Amount,Tax on Surcharge,Payment Mode SubType"
)
_EVENT_TYPES: dict[LineKind, str] = {
    "payment": "PAYMENT",
    "refund": "REFUND",
    "refund_reversal": "REFUND_REVERSAL",
    "chargeback": "CHARGEBACK",
    "chargeback_reversal": "CHARGEBACK_REVERSE",
    "adjustment": "OTHER_ADJUSTMENT",
}

_Cells = Mapping[str, str | Decimal | None]


def report(state: State, batches: Sequence[Batch]) -> Iterator[Row]:
    yield _BATCH_HEADER.split(",")
    yield from map(_batch_row, batches)
    yield []
    yield ["** Settlement Reconciliation Details **"]
    columns = _EVENT_HEADER.split(",")
    yield columns
    for batch in batches:
        of_batch = {"Settlement Date": _time(batch.at), "UTR": batch.utr} if batch.was_sent else {}
        for line in batch.lines:
            cells = {**of_batch, **_event_cells(state, line), **_sale_cells(state, line)}
            yield [cells.get(column) for column in columns]


def _batch_row(batch: Batch) -> Row:
    totals, nothing = batch.totals, rupees_from_paise(0)
    amounts = totals.payments_paise, totals.payments_net_paise, totals.others_paise, batch.amount_paise
    return [
        batch.id,
        *map(rupees_from_paise, amounts),
        _time(totals.first_at),
        _time(totals.last_at),
        status_of(batch),
        batch.utr if batch.was_sent else None,
        _time(batch.at) if batch.was_sent else None,
        "STANDARD",
        nothing,
        nothing,
        None,
    ]


def _event_cells(state: State, line: Line) -> _Cells:
    refund, at = state.refunds.get(line.subject_id or ""), _time(line.at)
    return {
        "Event Id": line.id,
        "Event Type": _EVENT_TYPES[line.kind],
        "Sale Type": "CREDIT" if line.paise > 0 else "DEBIT",
        "Event Currency": "INR",
        "Event Time": at,
        "Processed On": at,
        "Status": "SUCCESS",
        "Event Amount": rupees_from_paise(line.paise),
        "Event Settlement Amount": rupees_from_paise(line.net_paise),
        "Refund Type": ("MERCHANT_INITIATED" if refund.refund_id else "PAYMENT_AUTO_REFUND")
        if refund
        else None,
        "Refund ARN": refund.arn if refund else None,
        "Adjustment Remarks": line.remarks or "Manual adjustment" if line.kind == "adjustment" else None,
    }


def _sale_cells(state: State, line: Line) -> _Cells:
    if (sale := line.sale) is None:
        return {}
    order, payment = state.orders.get(sale.order_id), state.payments.get(sale.payment_id)
    paid_paise = payment.amount_paise if payment and line.kind != "payment" else line.paise
    return {
        "Merchant Reference Id": sale.order_id,
        "Customer Reference Id": order.customer.customer_id if order else None,
        "CashFree Reference Id": sale.payment_id,
        "Customer Name": order.customer.customer_name if order else None,
        "Customer Phone": order.customer.customer_phone if order else None,
        "Customer Email": order.customer.customer_email if order else None,
        "Currency": "INR",
        "Transaction Amount": rupees_from_paise(paid_paise),
        "Transaction Service Charge": rupees_from_paise(line.fee_paise),
        "Txn ST/GST": rupees_from_paise(line.gst_paise),
        "Net Settlement Amount": rupees_from_paise(line.net_paise),
        "Transaction Time": _time(payment.created_at if payment else line.at),
        "Payment Mode": PAYMENT_MODES[sale.method],
    }


def _time(instant: datetime) -> str:
    return f"{instant.astimezone(IST):%Y-%m-%d %H:%M:%S}"
