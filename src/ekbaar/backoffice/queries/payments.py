"""Lists of payments, risk refusals and refunds."""

from datetime import date, datetime, timedelta

from msgspec import Struct

from ekbaar.backoffice.queries.listing import Listing, ShardedListing, Where
from ekbaar.core.clock import end_of_day
from ekbaar.core.errors import NotFound
from ekbaar.core.methods import Method
from ekbaar.core.paging import Page
from ekbaar.core.runtime import first_id_at
from ekbaar.infra.db.pool import Connection
from ekbaar.payments import store
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Payment, Refund
from ekbaar.risk.refusal_log import RiskRefusal
from ekbaar.risk.verdicts import Rule

WITH_ORDER = "*, (SELECT order_id FROM shard.checkouts WHERE id = checkout_id) AS order_id"
# An id is made a moment after its row's `created_at`.
_ID_SLACK = timedelta(seconds=10)

# For each status that the list of payments offers: the condition that an index serves, and any that is left to check.
# PENDING, PAID and FAILED are as the trigger `tally_attempt` counts them for the rollups.
_PAID = "method IS NOT NULL AND charge_id IS NOT NULL"
PAYMENT_STATUSES: dict[str, tuple[tuple[str, ...], str | None]] = {
    "SUCCEEDED": (("true",), "status = 'SUCCEEDED'"),
    "PENDING": (("status = 'CREATED'", "status = 'PENDING'"), None),
    "FAILED": (("status = 'FAILED'",), None),
    "SURPLUS": (("surplus_reason IS NOT NULL",), None),
    "PAID": (("true",), _PAID),
    "ENDED": (("true",), f"{_PAID} OR status = 'FAILED'"),
}


class PaymentFilters(Struct, frozen=True, kw_only=True):
    status: str | None = None
    method: Method | None = None
    provider: str | None = None
    since: datetime | None = None  # by when it began
    before: datetime | None = None


class PaymentRow(Payment, frozen=True, kw_only=True):
    order_id: str


class RefundRow(Refund, frozen=True, kw_only=True):
    order_id: str


_PAYMENTS = ShardedListing(Listing(PaymentRow, "shard.payments", columns=WITH_ORDER))
_REFUNDS = ShardedListing(Listing(RefundRow, "shard.refunds", columns=WITH_ORDER))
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
    connection: Connection, cursor: str | None, wanted: PaymentFilters
) -> Page[PaymentRow]:
    last_id, where, first_id, filters = _select_payments(wanted)
    return await _PAYMENTS.page(connection, cursor or last_id, where, first_id, **filters)


async def count_payments(connection: Connection, wanted: PaymentFilters) -> int:
    last_id, where, first_id, filters = _select_payments(wanted)
    return await _PAYMENTS.count(connection, last_id, where, first_id, **filters)


def _select_payments(wanted: PaymentFilters) -> tuple[str | None, Where, str, dict[str, object]]:
    indexed, unindexed = PAYMENT_STATUSES[wanted.status] if wanted.status else (("true",), None)
    filters: dict[str, object] = {
        f"({unindexed})": True if unindexed else None,
        "method": wanted.method,
        "provider": wanted.provider,
        "created_at >= {}": wanted.since,
        "created_at < {}": wanted.before,
    }
    first_id = first_id_at("pmt", wanted.since - _ID_SLACK) if wanted.since else ""
    last_id = first_id_at("pmt", wanted.before + _ID_SLACK) if wanted.before else None
    return last_id, tuple(f"{each} AND id >= $2" for each in indexed), first_id, filters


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
