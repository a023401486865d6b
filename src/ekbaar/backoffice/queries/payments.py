"""Lists of payments, risk refusals, refunds and disputes."""

from datetime import date, datetime

from msgspec import Struct

from ekbaar.backoffice.queries.listing import AFTER_ALL_IDS, PAGE_ROWS, fetch_records, filtered_page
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


def upper_bound(prefix: str, cursor: str | None, until: date | datetime | None) -> str:
    """The id that a page starts below: the cursor, or else the first id after an instant or a day."""
    if cursor or until is None:
        return cursor or AFTER_ALL_IDS
    return first_id_at(prefix, until if isinstance(until, datetime) else end_of_day(until))


async def get_aggregate(connection: Connection, record_id: str) -> CheckoutAggregate:
    """By the id of its checkout, or of any of its seller orders, payments, refunds and disputes."""
    for aggregate in await store.read(connection, [record_id]):
        return aggregate
    raise NotFound("payment, refund or dispute", record_id)


async def list_payments(
    connection: Connection, start: str, status: str | None, method: Method | None, provider: str | None
) -> Page[PaymentRow]:
    return await filtered_page(
        connection,
        PaymentRow,
        "payments",
        start,
        columns=_WITH_ORDER,
        condition="surplus_reason IS NOT NULL" if status == "SURPLUS" else "true",
        filters={"replace(status, 'CREATED', 'PENDING')": status, "method": method, "provider": provider},
    )


async def list_refusals(
    connection: Connection, start: str, rule: Rule | None, order_id: str | None
) -> Page[RiskRefusal]:
    condition, arguments = ("order_id = $2", [order_id]) if order_id else ("true", [])
    return await filtered_page(
        connection,
        RiskRefusal,
        "risk_refusals",
        start,
        condition=condition,
        arguments=arguments,
        filters={"rule": rule},
    )


async def list_refunds(
    connection: Connection, start: str, status: str | None, provider: str | None
) -> Page[RefundRow]:
    return await filtered_page(
        connection,
        RefundRow,
        "refunds",
        start,
        columns=_WITH_ORDER,
        condition="status IN ('PENDING', 'FAILED')" if status in ("PENDING", "FAILED") else "true",
        filters={"status": status, "provider": provider},
    )


async def list_disputes(connection: Connection, cursor: str | None, status: str | None) -> Page[DisputeRow]:
    """Open ones come by deadline, the nearest first. Any others come newest first."""
    if status != "OPEN":
        start = cursor or AFTER_ALL_IDS
        return await filtered_page(
            connection, DisputeRow, "disputes", start, columns=_WITH_ORDER, filters={"status": status}
        )
    found = await fetch_records(
        connection,
        DisputeRow,
        f"""
        SELECT {_WITH_ORDER} FROM disputes WHERE status = 'OPEN' AND (coalesce(respond_by, 'infinity'), id) > (
            coalesce((SELECT coalesce(respond_by, 'infinity') FROM disputes WHERE id = $1), '-infinity'), $1
        )
        ORDER BY coalesce(respond_by, 'infinity'), id LIMIT {PAGE_ROWS + 1}
        """,
        cursor or "",
    )
    return to_page(found, PAGE_ROWS, lambda row: row.id)


async def list_evidence(connection: Connection, dispute_id: str) -> list[EvidenceRow]:
    return await fetch_records(
        connection,
        EvidenceRow,
        """
        SELECT id, kind, filename, length(content) AS size_bytes FROM dispute_evidence
        WHERE dispute_id = $1 ORDER BY id
        """,
        dispute_id,
    )
