"""Sellers' statements. A balance is all that a seller is owed: held, payable and in transit.

Sales and deductions are read from orders and tax postings, not entries, so the tie-out is an independent check.
"""

from datetime import datetime

from ekbaar.backoffice.reports.model import Column, Kind, Parts, Report, ReportContext, amounts
from ekbaar.backoffice.reports.parameters import FROM, SELLER, TO
from ekbaar.backoffice.reports.tie_out import Working, tie_to_sum
from ekbaar.core.clock import end_of_day, start_of_day
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.ledger.accounts import SELLER_FAMILIES, seller_accounts
from ekbaar.ledger.months import balances_at_sql
from ekbaar.ledger.statements import balance_before

_WITHHELD_LABELS = ("Commission", "GST on commission", "TCS", "TDS")
_WITHHELD = """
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
    "chargeback_moved": "Chargeback borne by the marketplace",
    "tax_true_up": "Tax for the month or year",
    "payout_done": "Payout",
    "payout_revived": "Payout",
    "payout_repeated": "Payout, paid again by the bank",
    "payout_repeat_returned": "Repeated payout returned",
    "opening": "Brought in",
}

# A journal that only moves money between the seller's own accounts nets to nothing. `fees` is shown with its sale.
_MOVEMENTS = f"""
    SELECT ist_day(posted_at), ist_day(occurred_at), kind, cause_id,
           (SELECT order_id FROM checkouts WHERE id = journal.checkout_id),
           (SELECT utr FROM payouts WHERE id = cause_id),
           CASE kind WHEN 'capture' THEN (
               SELECT sum(amount_paise) FROM seller_orders WHERE checkout_id = journal.checkout_id AND seller_id = $1
           ) WHEN 'tax_true_up' THEN 0 ELSE moved - commission - gst - tcs - tds END::bigint,
           commission, gst, tcs, tds
    FROM (
        SELECT journal_id, posted_at AS moved_at, -sum(amount_paise) AS moved FROM entries
        WHERE account = ANY($2) AND posted_at >= $3 AND posted_at < $4 GROUP BY 1, 2 HAVING sum(amount_paise) <> 0
    ) AS moves
    CROSS JOIN LATERAL (SELECT * FROM journals WHERE id = journal_id AND posted_at = moved_at LIMIT 1) AS journal
    CROSS JOIN LATERAL (
        SELECT {_WITHHELD} FROM (
            SELECT head, paise FROM tax_postings
            WHERE checkout_id = journal.checkout_id AND cause_id = journal.cause_id AND seller_id = $1
              AND (paise > 0) = (journal.kind IN ('capture', 'refund_cancelled'))
            UNION ALL SELECT head, paise FROM tax_postings
            WHERE checkout_id IS NULL AND cause_id = journal.cause_id AND seller_id = $1
              AND assessment_id = replace(key, 'tax_true_up:', '')
        ) AS its_own
    ) AS withheld
    WHERE kind <> 'fees' ORDER BY posted_at, journal_id
"""

_IS_SELLERS = "(account ^@ 'seller_' OR account ^@ 'payout_in_transit:')"
_ALL_SELLERS = f"""
    WITH owed AS (
        SELECT split_part(account, ':', 2) AS id, -sum(amount_paise) AS opening
        FROM {balances_at_sql("$1")} AS then_owed WHERE {_IS_SELLERS} GROUP BY 1
    ), moved AS (
        SELECT split_part(account, ':', 2) AS id,
               -sum(amount_paise) FILTER (WHERE sort = 'capture') AS sales,
               -sum(amount_paise) FILTER (WHERE sort = 'refund') AS refunds,
               -sum(amount_paise) FILTER (WHERE sort = 'chargeback') AS chargebacks,
               -sum(amount_paise) FILTER (WHERE sort = 'payout') AS payouts,
               -sum(amount_paise) FILTER (WHERE sort IN ('adjustment', 'opening')) AS other
        FROM entries JOIN (
            SELECT id, split_part(kind, '_', 1) AS sort FROM journals WHERE posted_at >= $1 AND posted_at < $2
        ) AS journal ON id = journal_id
        WHERE {_IS_SELLERS} AND posted_at >= $1 AND posted_at < $2 GROUP BY 1
    ), withheld AS (
        SELECT seller_id AS id, {_WITHHELD}, -sum(paise) FILTER (WHERE kind = 'refund') AS given_back
        FROM tax_postings WHERE day >= ist_day($1) AND day < ist_day($2) AND kind <> 'opening' GROUP BY 1
    )
    SELECT id, name, ARRAY[
        opening, sales, coalesce(refunds, 0) - coalesce(given_back, 0), chargebacks,
        commission, gst, tcs, tds, payouts, other
    ]::bigint[]
    FROM sellers LEFT JOIN owed USING (id) LEFT JOIN moved USING (id) LEFT JOIN withheld USING (id) ORDER BY id
"""

# The colon in `_IS_SELLERS` leaves out `payout_in_transit` itself, which is the buyers'.
_CLOSING_BY_FAMILY = f"""
    SELECT split_part(account, ':', 1), -sum(amount_paise)::bigint FROM {balances_at_sql("$1")} AS closing
    WHERE {_IS_SELLERS} GROUP BY 1
"""


async def _read_one(ctx: ReportContext) -> Parts:
    connection, seller_id, (start, end) = ctx.connection, ctx[SELLER], _period(ctx)
    if not await connection.fetchval("SELECT true FROM sellers WHERE id = $1", seller_id):
        raise NotFound("seller", seller_id)
    own_accounts = seller_accounts(seller_id)
    no_amounts = (None,) * (len(_WITHHELD_LABELS) + 2)

    owed_paise = sum([await balance_before(connection, account, start) for account in own_accounts])
    yield ctx[FROM], "Opening balance", None, None, *no_amounts, owed_paise
    async for day, own_day, kind, cause_id, order_id, utr, *paise in ctx.stream(
        _MOVEMENTS, seller_id, own_accounts, start, end
    ):
        what = _LABELS.get(kind, kind.replace("_", " ").capitalize())
        owed_paise += sum(paise)
        label = what if own_day == day else f"{what}, dated {own_day}"
        yield day, label, order_id, utr or cause_id, *paise, sum(paise), owed_paise
    yield ctx[TO], "Closing balance", None, None, *no_amounts, owed_paise

    workings = [Working(account, await balance_before(connection, account, end)) for account in own_accounts]
    yield tie_to_sum("The closing balance, to the seller's accounts", owed_paise, workings)


async def _read_all(ctx: ReportContext) -> Parts:
    start, end = _period(ctx)
    closing_paise = 0
    async for seller_id, name, figures in ctx.stream(_ALL_SELLERS, start, end):
        if any(paise := [each or 0 for each in figures]):
            closing_paise += sum(paise)
            yield seller_id, name, *paise, sum(paise)
    by_family = {row[0]: row[1] for row in await ctx.connection.fetch(_CLOSING_BY_FAMILY, end)}
    workings = [Working(each, by_family.get(each, 0)) for each in SELLER_FAMILIES]
    yield tie_to_sum("Closing balances, to the sellers' accounts", closing_paise, workings)


def _period(ctx: ReportContext) -> tuple[datetime, datetime]:
    if ctx[FROM] > ctx[TO]:
        raise Invalid("from", f"{ctx[FROM]} is after `to`, which is {ctx[TO]}")
    return start_of_day(ctx[FROM]), end_of_day(ctx[TO])


SELLER_STATEMENT = Report(
    name="seller-statement",
    title="Seller statement",
    about="One seller's sales, refunds, tax and payouts, from opening balance to closing.",
    parameters=[SELLER, FROM, TO],
    columns=[
        Column("Date", Kind.DAY),
        Column("What"),
        Column("Order"),
        Column("Reference"),
        *amounts("Gross", *_WITHHELD_LABELS, "Net", "Balance"),
    ],
    read=_read_one,
)
SELLER_BALANCES = Report(
    name="seller-balances",
    title="Seller balances",
    about="Every seller's statement in one row, from opening balance to closing.",
    parameters=[FROM, TO],
    columns=[
        Column("Seller"),
        Column("Name"),
        *amounts(
            "Opening", "Sales", "Refunds", "Chargebacks", *_WITHHELD_LABELS, "Payouts", "Other", "Closing"
        ),
    ],
    read=_read_all,
)
