"""The API's lists of checkouts, payments, refunds and seller orders, newest first.

Ids sort by age, so a period is a range of them. An index gives the candidates in order. Where it cannot also check the
status, a page reads a bounded number of them, and may come back short with a cursor to go on from.
"""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from ekbaar.core.paging import Page
from ekbaar.core.runtime import first_id_at
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import each_shard, fetch_all, merge_descending
from ekbaar.ledger.statements import Period
from ekbaar.payments import store
from ekbaar.payments.aggregate import CheckoutAggregate, R
from ekbaar.payments.records import Checkout, Payment, Refund, SellerOrder

# Some tens of milliseconds.
_MAX_SCAN_ROWS = 10_000

_PREFIXES: dict[type[Any], str] = {Checkout: "chk", Payment: "pmt", Refund: "ref", SellerOrder: "sor"}

# As `views.seller_order_status`.
_SELLER_ORDER_STATUS = """CASE
    WHEN (SELECT status <> 'PAID' FROM shard.checkouts WHERE id = found.checkout_id) THEN 'UNPAID'
    WHEN amount_paise > 0 AND amount_paise = (
        SELECT sum(refunded_paise + reversals.discount_paise) FROM shard.reversals
        WHERE checkout_id = found.checkout_id AND seller_order_id = found.id
    ) THEN 'REFUNDED'
    WHEN hold_reason IS NOT NULL OR unsettled_case_id IS NOT NULL THEN 'ON_HOLD'
    WHEN released_paise <> 0 THEN 'RELEASED'
    WHEN delivered_at IS NOT NULL THEN 'DELIVERED'
    ELSE 'PAID'
END"""


# What a line's own columns must say for it to have the status. That saves two look-ups for each line that fails it.
_LINE_MAY_BE = {
    "ON_HOLD": "(hold_reason IS NOT NULL OR unsettled_case_id IS NOT NULL)",
    "RELEASED": "released_paise <> 0",
    "DELIVERED": "delivered_at IS NOT NULL AND released_paise = 0",
    "PAID": "delivered_at IS NULL",
    "UNPAID": "released_paise = 0",
}


class Filters(Struct, frozen=True, kw_only=True):
    status: StrEnum | None = None
    period: Period = Period()
    seller_id: str | None = None
    order_id: str | None = None


async def page(
    connection: Connection, kind: type[R], filters: Filters, cursor: str | None, limit: int
) -> Page[tuple[CheckoutAggregate, R]]:
    is_by_checkout = bool(filters.order_id or (filters.seller_id and kind is not Refund))
    prefix = _PREFIXES[Checkout if is_by_checkout else kind]
    bounds = [first_id_at(prefix, each) for each in filters.period.bounds()]
    table, has_status = store.TABLES[kind].name, "true"
    owner, last_owner = "''", None
    if is_by_checkout:
        owner = "id" if kind is Checkout else "checkout_id"
        if cursor and (
            found := await fetch_all(connection, f"SELECT {owner} FROM {table} WHERE id = $1", cursor)
        ):
            last_owner = found[0][0]
    arguments = (*bounds, cursor or "~", filters.seller_id or None, filters.order_id or None, last_owner)

    if filters.status:  # As a literal, for which the planner can pick a partial index.
        has_status = f"status = '{filters.status}'"
        if kind is SellerOrder:
            has_status = (
                f"{_LINE_MAY_BE.get(filters.status, 'true')} AND {_SELLER_ORDER_STATUS} = '{filters.status}'"
            )
    if is_by_checkout:
        candidates = _by_checkout(kind, filters)
    elif filters.seller_id:
        candidates = _REFUNDS_OF_SELLER
    else:
        indexed, has_status = ("true", has_status) if kind is SellerOrder else (has_status, "true")
        candidates = f"SELECT * FROM {table} WHERE {_in_range('id')} AND {indexed} ORDER BY id DESC"

    scan = f"{_ARGUMENTS} SELECT {owner}, id FROM ({candidates} LIMIT {_MAX_SCAN_ROWS + 1}) AS found"
    pages = []
    for shard in await each_shard(connection):
        rows = await shard.fetch(f"{scan} WHERE {has_status} LIMIT $7", *arguments, limit + 1)
        ends = rows[limit - 1 : limit] if rows[limit:] else []
        if not ends and has_status != "true":
            ends = await shard.fetch(f"{scan} OFFSET {_MAX_SCAN_ROWS}", *arguments)
        pages.append((rows[:limit], tuple(ends[0]) if ends else None))
    rows, end = merge_descending(pages, limit, tuple)
    return Page(await store.read_each(connection, kind, [row[-1] for row in rows]), end and end[-1])


_ARGUMENTS = "WITH arguments AS (SELECT $1::text, $2::text, $3::text, $4::text, $5::text, $6::text)"


def _in_range(column: str) -> str:
    return f'{column} >= $1 AND {column} < least($2, $3 COLLATE "C")'


_REFUNDS_OF_SELLER = f"""
    SELECT refund.* FROM (
        SELECT DISTINCT cause_id FROM shard.reversals WHERE seller_id = $4 AND {_in_range("cause_id")} ORDER BY 1 DESC
    ) AS borne, LATERAL (SELECT * FROM shard.refunds WHERE id = cause_id OFFSET 0) AS refund ORDER BY cause_id DESC
"""


def _by_checkout(kind: type[Any], filters: Filters) -> str:
    """In the order of their checkouts, which are those of one order or one seller."""
    table, owner = store.TABLES[kind].name, "id" if kind is Checkout else "checkout_id"
    last = "coalesce($6, $2)"
    checkouts = "SELECT checkout_id AS owner FROM shard.seller_orders WHERE seller_id = $4"
    if filters.order_id:
        checkouts = "SELECT id AS owner FROM shard.checkouts WHERE order_id = $5"
    its_own = (
        "($4 IS NULL OR (SELECT bool_or(seller_id = $4) FROM shard.seller_orders WHERE checkout_id = owner))"
    )
    if kind is SellerOrder:
        its_own = "kind = 'goods' AND ($4 IS NULL OR seller_id = $4)"
    elif kind is Refund:
        borne = "SELECT cause_id FROM shard.reversals WHERE checkout_id = owner AND seller_id = $4"
        its_own = f"($4 IS NULL OR id IN ({borne}))"
    return f"""
        SELECT record.* FROM (
            SELECT DISTINCT owner FROM ({checkouts}) AS every
            WHERE owner >= $1 AND owner < $2 AND owner <= {last} ORDER BY 1 DESC
        ) AS owners, LATERAL (
            SELECT * FROM {table} WHERE {owner} = owner AND {its_own} AND (owner < {last} OR id < $3) OFFSET 0
        ) AS record ORDER BY owner DESC, id DESC
    """
