"""Lists of payments, risk refusals, refunds and disputes."""

from datetime import date, datetime

from msgspec import Struct

from ekbaar.backoffice.queries.listing import PAGE_ROWS, Listing, fetch_records
from ekbaar.core.clock import end_of_day
from ekbaar.core.errors import NotFound
from ekbaar.core.methods import Method
from ekbaar.core.paging import Page, to_page
from ekbaar.core.runtime import first_id_at
from ekbaar.infra.db.pool import Connection
from ekbaar.payments import store
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Dispute, Payment, Refund
from ekbaar.risk.refusal_log import RiskRefusal
from ekbaar.risk.verdicts import Rule

_WITH_ORDER = "*, (SELECT order_id FROM checkouts WHERE id = checkout_id) AS order_id"


class PaymentRow(Payment, frozen=True, kw_only=True):
    order_id: str


class RefundRow(Refund, frozen=True, kw_only=True):
    order_id: str


class DisputeRow(Dispute, frozen=True, kw_only=True):
    order_id: str


class EvidenceRow(Struct, frozen=True):
    id: str
    kind: str
    filename: str
    size_bytes: int


_PAYMENTS = Listing(PaymentRow, "payments", columns=_WITH_ORDER)
_REFUNDS = Listing(RefundRow, "refunds", columns=_WITH_ORDER)
_DISPUTES = Listing(DisputeRow, "disputes", columns=_WITH_ORDER)
_REFUSALS = Listing(RiskRefusal, "risk_refusals")


def cursor_at(prefix: str, until: date | datetime | None) -> str | None:
    """The cursor of a page that starts at an instant, or at the end of a day. Ids sort by time."""
    if until is None:
        return None
    return first_id_at(prefix, until if isinstance(until, datetime) else end_of_day(until))


async def get_aggregate(connection: Connection, record_id: str) -> CheckoutAggregate:
    """By the id of its checkout, or of any of its seller orders, payments, refunds and disputes."""
    for aggregate in await store.read(connection, [record_id]):
        return aggregate
    raise NotFound("payment, refund or dispute", record_id)


async def list_payments(
    connection: Connection,
    cursor: str | None,
    status: str | None,
    method: Method | None,
    provider: str | None,
) -> Page[PaymentRow]:
    where = "surplus_reason IS NOT NULL" if status == "SURPLUS" else "true"
    filters = {"replace(status, 'CREATED', 'PENDING')": status, "method": method, "provider": provider}
    return await _PAYMENTS.page(connection, cursor, where, **filters)


async def list_refusals(
    connection: Connection, cursor: str | None, rule: Rule | None, order_id: str | None
) -> Page[RiskRefusal]:
    if order_id:
        return await _REFUSALS.page(connection, cursor, "order_id = $2", order_id, rule=rule)
    return await _REFUSALS.page(connection, cursor, rule=rule)


async def list_refunds(
    connection: Connection, cursor: str | None, status: str | None, provider: str | None
) -> Page[RefundRow]:
    where = "status IN ('PENDING', 'FAILED')" if status in ("PENDING", "FAILED") else "true"
    return await _REFUNDS.page(connection, cursor, where, status=status, provider=provider)


async def list_disputes(connection: Connection, cursor: str | None, status: str | None) -> Page[DisputeRow]:
    """Open ones come by deadline, the nearest first. Any others come newest first."""
    if status != "OPEN":
        return await _DISPUTES.page(connection, cursor, status=status)
    query = f"""
        SELECT {_WITH_ORDER} FROM disputes WHERE status = 'OPEN' AND (coalesce(respond_by, 'infinity'), id) > (
            coalesce((SELECT coalesce(respond_by, 'infinity') FROM disputes WHERE id = $1), '-infinity'), $1
        )
        ORDER BY coalesce(respond_by, 'infinity'), id LIMIT {PAGE_ROWS + 1}
    """
    found = await fetch_records(connection, DisputeRow, query, cursor or "")
    return to_page(found, PAGE_ROWS, lambda row: row.id)


async def list_evidence(connection: Connection, dispute_id: str) -> list[EvidenceRow]:
    query = """
        SELECT id, kind, filename, size_bytes FROM dispute_evidence
        WHERE dispute_id = $1 ORDER BY id
    """
    return await fetch_records(connection, EvidenceRow, query, dispute_id)
