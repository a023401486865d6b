"""A seller's statement: each change in all that it is owed, whether held, payable or in transit.

Sales and deductions are read from orders and tax postings, not entries, so the report's tie-out is a real check.
"""

from collections import defaultdict
from datetime import UTC, date, datetime

import msgspec
from msgspec import Struct

from ekbaar.core.fields import Metadata
from ekbaar.core.paging import InvalidCursor, Page, parse_cursor
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import fetch_by_id
from ekbaar.ledger.accounts import seller_accounts
from ekbaar.ledger.positions import JOURNAL_GROUP, Position
from ekbaar.ledger.statements import Period, balance_before

WITHHELD = """
    -coalesce(sum(paise) FILTER (WHERE head = 'commission'), 0)::bigint AS commission,
    -coalesce(sum(paise) FILTER (WHERE head ~ '^.gst'), 0)::bigint AS gst,
    -coalesce(sum(paise) FILTER (WHERE head ^@ 'tcs'), 0)::bigint AS tcs,
    -coalesce(sum(paise) FILTER (WHERE head = 'tds'), 0)::bigint AS tds
"""
_LABELS = {
    "capture": "Sale",
    "refund_asked": "Refund",
    "refund_assigned": "Refund",
    "refund_cancelled": "Refund cancelled",
    "chargeback_reversed": "Chargeback won back",
    "chargeback_moved": "Chargeback moved",
    "fee_charged": "Fee",
    "tax_true_up": "Tax for the month or year",
    "payout_done": "Payout",
    "payout_revived": "Payout",
    "payout_repeated": "Payout, paid again by the bank",
    "payout_repeat_returned": "Repeated payout returned",
    "opening": "Brought in",
}
_LAST_LINE = 2**31 - 1
_AFTER_CURSOR = Position("$3", "$4", str(_LAST_LINE)).entries(">")

# The next $6 journals. One that only moves money between the seller's own accounts nets to nothing, and `fees` is shown
# with its sale. Those two are returned without details.
_MOVEMENTS = f"""
    SELECT journal_id, posted_at, shown.* FROM (
        SELECT journal_id, posted_at, -sum(amount_paise) AS moved FROM unnest($2::text[]) AS own, LATERAL (
            SELECT * FROM entries WHERE account = own AND {_AFTER_CURSOR} AND posted_at < $5
            ORDER BY posted_at, {JOURNAL_GROUP} FETCH FIRST (SELECT 2 * $6::int) ROWS WITH TIES
        ) AS next GROUP BY 1, 2 ORDER BY 2, 1 LIMIT $6
    ) AS moves LEFT JOIN LATERAL (
        SELECT ist_day(moves.posted_at), ist_day(occurred_at), kind, cause_id,
               journal.checkout_id, (SELECT order_id FROM seller_fees WHERE id = cause_id),
               (SELECT utr FROM payouts WHERE id = cause_id),
               (SELECT initcap(kind) || ': ' || description FROM seller_fees WHERE id = cause_id),
               CASE kind WHEN 'tax_true_up' THEN 0 ELSE moved - commission - gst - tcs - tds END::bigint,
               commission, gst, tcs, tds
        FROM (
            SELECT * FROM journals WHERE id = journal_id AND posted_at = moves.posted_at AND moved <> 0 LIMIT 1
        ) AS journal, LATERAL (
            SELECT {WITHHELD} FROM (
                SELECT head, paise FROM tax_postings
                WHERE checkout_id = journal.checkout_id AND cause_id = journal.cause_id AND seller_id = $1
                  AND (paise > 0) = (journal.kind IN ('capture', 'refund_cancelled'))
                UNION ALL SELECT head, paise FROM tax_postings
                WHERE checkout_id IS NULL AND cause_id = journal.cause_id AND seller_id = $1 AND CASE tax_postings.kind
                    WHEN 'fee' THEN (paise > 0) = (journal.kind = 'fee_charged')
                    ELSE assessment_id = replace(key, 'tax_true_up:', '')
                END
            ) AS its_own
        ) AS withheld WHERE kind <> 'fees'
    ) AS shown ON true ORDER BY posted_at, journal_id
"""
_JOURNALS_AT_ONCE = 500
# The seller's ($2) lines in some checkouts ($1).
_SOLD = """
    SELECT json_build_object(
        'seller_order_id', id, 'reference', reference, 'description', description, 'metadata', metadata
    ) AS line, checkout_id, (SELECT order_id FROM shard.checkouts WHERE id = checkout_id), amount_paise, ARRAY(
        SELECT cause_id FROM shard.reversals WHERE checkout_id = sold.checkout_id AND seller_order_id = sold.id
    ) AS reversed_by
    FROM shard.seller_orders AS sold WHERE checkout_id = ANY($1) AND seller_id || '' = $2 ORDER BY id
"""


class CartLine(Struct, frozen=True):
    seller_order_id: str
    reference: str | None
    description: str | None
    metadata: Metadata


class SellerStatementLine(Struct, frozen=True, kw_only=True):
    """An amount is negative if it lowers what the seller is owed."""

    day: date
    posted_at: datetime
    kind: str  # its journal's
    description: str
    reason: (
        str | None
    )  # of a fee. A refund's is left out, since it may tell of the buyer or of another seller
    cause_id: str
    order_id: str | None
    seller_orders: list[CartLine]
    utr: str | None
    gross_paise: int
    commission_paise: int
    gst_paise: int
    tcs_paise: int
    tds_paise: int
    net_paise: int
    balance_paise: int


async def owed_before(connection: Connection, seller_id: str, instant: datetime) -> int:
    return sum([await balance_before(connection, account, instant) for account in seller_accounts(seller_id)])


async def statement_page(
    connection: Connection, seller_id: str, period: Period, cursor: str | None, limit: int
) -> Page[SellerStatementLine]:
    """Oldest first. The cursor carries the balance, so that the pages add up whatever is posted meanwhile."""
    (posted_at, end), journal_id = period.bounds(), 0
    if cursor:
        posted_at, journal_id, owed_paise = await _parse_cursor(connection, cursor)
    else:
        owed_paise = await owed_before(connection, seller_id, posted_at)
    lines: list[SellerStatementLine] = []
    at_once = min(4 * limit + 4, _JOURNALS_AT_ONCE)  # A sale has about four journals.
    while rows := await connection.fetch(
        _MOVEMENTS, seller_id, seller_accounts(seller_id), posted_at, journal_id, end, at_once
    ):
        sold = defaultdict(list)
        for each in await fetch_by_id(
            connection, _SOLD, {row["checkout_id"] for row in rows} - {None}, seller_id
        ):
            sold[each["checkout_id"]].append(each)
        for (
            journal_id,
            posted_at,
            day,
            own_day,
            kind,
            cause_id,
            checkout_id,
            order_id,
            utr,
            reason,
            *paise,
        ) in rows:
            if kind is None:
                continue
            if len(lines) == limit:
                return Page(lines, cursor)
            its_lines = [
                each for each in sold[checkout_id] if kind == "capture" or cause_id in each["reversed_by"]
            ]
            if kind == "capture":
                paise[0] = sum(each["amount_paise"] for each in its_lines)
            owed_paise += sum(paise)
            what = _LABELS.get(kind, kind.replace("_", " ").capitalize())
            names = ("gross_paise", "commission_paise", "gst_paise", "tcs_paise", "tds_paise")
            lines.append(
                SellerStatementLine(
                    day=day,
                    posted_at=posted_at.astimezone(UTC),
                    kind=kind,
                    description=what if own_day == day else f"{what}, dated {own_day}",
                    reason=reason,
                    cause_id=cause_id,
                    order_id=sold[checkout_id][0]["order_id"] if sold[checkout_id] else order_id,
                    seller_orders=[msgspec.json.decode(each["line"], type=CartLine) for each in its_lines],
                    utr=utr,
                    **dict(zip(names, paise, strict=True)),
                    net_paise=sum(paise),
                    balance_paise=owed_paise,
                )
            )
            cursor = f"{journal_id}_{owed_paise}"
    return Page(lines, None)


async def _parse_cursor(connection: Connection, cursor: str) -> tuple[datetime, int, int]:
    first, _, second = cursor.partition("_")
    journal_id, paise = parse_cursor(first), parse_cursor(second.removeprefix("-"))
    posted_at = await connection.fetchval(
        "SELECT posted_at FROM journal_keys WHERE journal_id = $1", journal_id
    )
    if posted_at is None or journal_id is None or paise is None:
        raise InvalidCursor
    return posted_at, journal_id, -paise if second.startswith("-") else paise
