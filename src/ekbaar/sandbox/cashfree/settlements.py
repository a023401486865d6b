"""Settlements by API. Amounts have no sign here, and the service charge is without its tax."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from ekbaar.core.clock import IST
from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.cashfree import entities
from ekbaar.sandbox.cashfree.conventions import body_of
from ekbaar.sandbox.cashfree.events import publish
from ekbaar.sandbox.cashfree.state import NAME, State
from ekbaar.sandbox.settlement.batches import Batch, Line, page_of
from ekbaar.sandbox.wire import BadField, Json, Request

PAYMENT_MODES = {"upi": "UPI", "card": "CREDIT_CARD", "netbanking": "NET_BANKING", "wallet": "WALLET"}

_NEWER_VERSION = "2026-01-01"


class _Pagination(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 10
    cursor: str | None = None

    @property
    def skip(self) -> int:
        try:
            return abs(int(urlsafe_b64decode(self.cursor))) if self.cursor else 0
        except ValueError:
            raise BadField("pagination.cursor", "is not one that was given out") from None

    def reply(self, rows: list[Json], total: int) -> Json:
        given = self.skip + len(rows)
        cursor = urlsafe_b64encode(str(given).encode()).decode() if given < total else None
        return {"cursor": cursor, "limit": self.limit, "data": rows}


class _Filters(Struct):
    cf_settlement_ids: list[int | str] | None = None
    settlement_utrs: list[str] | None = None
    # Cashfree does not say which time the plain pair is of. Here it is when the batch was initiated.
    start_date: datetime | None = None
    end_date: datetime | None = None
    start_date_processed_on: datetime | None = None
    end_date_processed_on: datetime | None = None
    start_date_initiated_on: datetime | None = None
    end_date_initiated_on: datetime | None = None

    def select(self, state: State) -> list[Batch]:
        start = self.start_date or self.start_date_processed_on or self.start_date_initiated_on
        end = self.end_date or self.end_date_processed_on or self.end_date_initiated_on
        ids, utrs = set(map(str, self.cf_settlement_ids or [])), self.settlement_utrs
        if bool(start) != bool(end) or not (start or ids or utrs):
            raise BadField("filters", "should hold settlement ids, UTRs, or both a start and an end date")
        return [
            batch
            for batch in state.cycle.batches.values()
            if (not ids or batch.id in ids)
            and (not utrs or batch.utr in utrs)
            and (start is None or end is None or _in_ist(start) <= self._time_of(batch) <= _in_ist(end))
            and (batch.was_sent or not self.start_date_processed_on)
        ]

    def _time_of(self, batch: Batch) -> datetime:
        return batch.at if self.start_date_processed_on else batch.made_at


class _Search(Struct):
    pagination: _Pagination
    filters: _Filters


class _Period(Struct):
    start_date: datetime
    end_date: datetime


class _EventSearch(Struct):
    pagination: _Pagination
    filters: _Period


def events(state: State, request: Request) -> Json:
    """The account's events, settled or not, without the fees and batches that `recon` gives."""
    asked = body_of(request, _EventSearch)
    start, end, page = _in_ist(asked.filters.start_date), _in_ist(asked.filters.end_date), asked.pagination
    found = [each for each in _account_events(state) if start <= each[0].replace(microsecond=0) <= end]
    found.sort(key=lambda each: each[0])
    rows = [row for _, row in found[page.skip :][: page.limit]]
    is_nested = state.quirks.now.recon_rows == "nested" or request.headers["x-api-version"] >= _NEWER_VERSION
    return page.reply(rows if is_nested else list(map(_flat, rows)), len(found))


def _flat(row: Json) -> Json:
    """Such a row has no field for the order's tags."""
    groups = (each for each in row.values() if isinstance(each, dict))
    return {name: value for group in groups for name, value in group.items() if name != "order_tags"}


def _account_events(state: State) -> Iterator[tuple[datetime, Json]]:
    def row(kind: str, event_id: str, status: str, paise: int, at: datetime, payment_id: str) -> Json:
        order = state.orders[state.payments[payment_id].order_id]
        return {
            "event_details": {
                "event_id": event_id,
                "event_type": kind,
                "sale_type": "CREDIT" if kind == "PAYMENT" else "DEBIT",
                "event_status": status,
                "event_amount": rupees_from_paise(paise),
                "event_currency": "INR",
                "event_time": entities.time(at),
                "entity": "recon",
            },
            "order_details": {"order_id": order.id, "order_tags": order.tags},
            "payment_details": {"cf_payment_id": payment_id},
        }

    for paid in state.payments.values():
        if paid.status == "SUCCESS":
            at = paid.completed_at or paid.created_at
            yield at, row("PAYMENT", paid.id, "SUCCESS", paid.amount_paise, at, paid.id)
    for refund in state.refunds.values():
        at, status = (
            refund.created_at,
            "PENDING" if refund.status in ("ONHOLD", "PENDING_APPROVAL") else refund.status,
        )
        event = row("REFUND", refund.id, status, refund.amount_paise, at, refund.payment_id)
        yield at, {**event, "refund_details": {"refund_id": refund.refund_id, "refund_arn": refund.arn}}
    for dispute in state.disputes.values():
        if paise := dispute.deducted_paise:
            at = dispute.created_at
            yield at, row("CHARGEBACK", dispute.id, "SUCCESS", paise, at, dispute.payment_id)


def search(state: State, request: Request) -> Json:
    """Before 2026-01-01 Cashfree's documents disagree on this list, and each row here is as in its webhook."""
    asked = body_of(request, _Search)
    batches, page = asked.filters.select(state), asked.pagination
    row = _in_list if request.headers["x-api-version"] >= _NEWER_VERSION else _in_webhook
    return page.reply([row(each) for each in batches[page.skip :][: page.limit]], len(batches))


def recon(state: State, request: Request) -> Json:
    asked = body_of(request, _Search)
    batches, page = asked.filters.select(state), asked.pagination
    rows = [
        {**_event(state, line), "settlement_details": _settlement_details(batch, line)}
        for batch, line in page_of(batches, page.skip, page.limit)
    ]
    return page.reply(rows, sum(len(batch.lines) for batch in batches))


def emit_failure(state: State, batch: Batch) -> None:
    event = {"data": {"settlement": _in_webhook(batch)}, "event_time": entities.time(state.now())}
    publish(state.shared, NAME, batch.id, {**event, "type": f"SETTLEMENT_{status_of(batch)}"})


def status_of(batch: Batch) -> str:
    if batch.is_reversed:
        return "FAILED" if batch.is_failed else "REVERSED"
    return "PENDING" if batch.is_pending else "SUCCESS"


def _in_list(batch: Batch) -> Json:
    """This list has no status for a reversed batch."""
    totals = batch.totals
    return {
        **_sums(batch),
        "status": "FAILED" if batch.is_reversed else "PENDING_WITH_BANK" if batch.is_pending else "SUCCESS",
        "settlement_utr": _utr(batch),
        "settlement_processed_on": _processed_at(batch),
        "pg_service_charge": rupees_from_paise(totals.fee_paise),
        "pg_service_tax": rupees_from_paise(totals.gst_paise),
        "split_service_charge": 0,
        "split_service_tax": 0,
        "vendor_commission": rupees_from_paise(totals.split_paise),
        "charge_type": "POSTPAID" if totals.is_postpaid else "PREPAID",
        "settlement_type": "NORMAL_SETTLEMENT",
    }


def _in_webhook(batch: Batch) -> Json:
    return {
        **_sums(batch),
        "settlement_id": int(batch.id),
        "status": status_of(batch),
        "utr": _utr(batch),
        "settled_on": _processed_at(batch),
        "settlement_amount": rupees_from_paise(batch.totals.payments_net_paise),
        "service_charge": rupees_from_paise(batch.totals.fee_paise),
        "service_tax": rupees_from_paise(batch.totals.gst_paise),
        "settlement_type": "STANDARD",
        "reason": "Returned by the bank" if batch.is_reversed else None,
    }


def _sums(batch: Batch) -> Json:
    return {
        "cf_settlement_id": batch.id,
        "settlement_initiated_on": entities.time(batch.made_at),
        "payment_from": entities.time(batch.totals.first_at),
        "payment_till": entities.time(batch.totals.last_at),
        "payment_amount": rupees_from_paise(batch.totals.payments_paise),
        "adjustment": rupees_from_paise(batch.totals.others_paise),
        "settlement_charge": 0,
        "settlement_tax": 0,
        "amount_settled": rupees_from_paise(batch.amount_paise),
    }


def _settlement_details(batch: Batch, line: Line) -> Json:
    """An event says which batch it is in, and nothing of that batch's totals."""
    return {
        "cf_settlement_id": batch.id,
        "utr": _utr(batch),
        "settlement_date": _processed_at(batch),
        "settlement_initiated_on": entities.time(batch.made_at),
        "split_service_charge": 0,
        "split_service_tax": 0,
        "vendor_commission": rupees_from_paise(line.split_paise),
        **dict.fromkeys(
            ("settlement_type", "payment_from", "payment_till", "reason", "remarks", "adjustment")
        ),
        **dict.fromkeys(
            ("service_charge", "service_tax", "settlement_charge", "settlement_tax", "amount_settled")
        ),
    }


def _utr(batch: Batch) -> str | None:
    return batch.utr if batch.was_sent else None


def _processed_at(batch: Batch) -> str | None:
    return entities.time(batch.at) if batch.was_sent else None


def _event(state: State, line: Line) -> Json:
    event = {
        "event_id": line.id,
        "event_type": "OTHER_ADJUSTMENT" if line.kind == "adjustment" else line.kind.upper(),
        "sale_type": "CREDIT" if line.paise > 0 else "DEBIT",
        "event_status": "SUCCESS",
        "event_amount": rupees_from_paise(abs(line.paise)),
        "event_settlement_amount": rupees_from_paise(abs(line.net_paise)),
        "event_service_charge": rupees_from_paise(line.fee_paise),
        "event_service_tax": rupees_from_paise(line.gst_paise),
        "event_currency": "INR",
        "event_time": entities.time(line.at),
        "event_remarks": line.remarks,  # seldom given: Cashfree's SDK for 2025-01-01 fails on text here
        "entity": "recon",
    }
    refund = state.refunds.get(line.subject_id or "")
    is_dispute = line.kind in ("chargeback", "chargeback_reversal")
    return {
        "event_details": event,
        **_sale_details(state, line),
        "refund_details": {
            "refund_id": refund.refund_id if refund else None,
            "refund_arn": refund.arn if refund else None,
            "refund_note": refund.note if refund else None,
            "refund_processed_at": entities.time(refund.processed_at) if refund else None,
        },
        "dispute_details": {
            "closed_in_favor_of": "Merchant" if line.kind == "chargeback_reversal" else None,
            "dispute_resolved_on": entities.time(line.at) if line.kind == "chargeback_reversal" else None,
            "dispute_category": "Chargeback" if is_dispute else None,
            "dispute_note": None,
        },
    }


def _sale_details(state: State, line: Line) -> Json:
    if (sale := line.sale) is None:
        return {
            "order_details": {"order_id": None},
            "payment_details": {"cf_payment_id": None},
            "customer_details": {"customer_id": None},
        }
    # Neither exists for a planted payment that the merchant never made.
    order, payment = state.orders.get(sale.order_id), state.payments.get(sale.payment_id)
    is_payment = line.kind == "payment"
    paid_paise = payment.amount_paise if payment and not is_payment else line.paise
    return {
        "order_details": {
            "order_id": sale.order_id,
            "order_amount": rupees_from_paise(order.amount_paise if order else paid_paise),
            "order_currency": "INR",
            "order_tags": order.tags if order else None,
        },
        "payment_details": {
            "cf_payment_id": sale.payment_id,
            "payment_amount": rupees_from_paise(paid_paise),
            "payment_currency": "INR",
            "bank_reference": payment.bank_reference if payment else None,
            "payment_time": entities.time(payment.created_at if payment else line.at),
            "payment_mode": PAYMENT_MODES[sale.method],
            "payment_service_charge": rupees_from_paise(line.fee_paise) if is_payment else None,
            "payment_service_tax": rupees_from_paise(line.gst_paise) if is_payment else None,
            "status": "SUCCESS",
        },
        "customer_details": order.customer if order else {"customer_id": None},
    }


def _in_ist(instant: datetime) -> datetime:
    return instant if instant.tzinfo else instant.replace(tzinfo=IST)
