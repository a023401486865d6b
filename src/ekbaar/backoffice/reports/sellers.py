"""Sellers' statements, and the advice for a payout. A balance is all that is held, payable and in transit."""

from datetime import datetime

from ekbaar.backoffice.queries import payout_lines, seller_statements
from ekbaar.backoffice.reports.model import (
    BATCH_ROWS,
    Column,
    Kind,
    Parts,
    Remark,
    Report,
    ReportContext,
    amounts,
)
from ekbaar.backoffice.reports.parameters import FROM, PAYOUT, SELLER, TO
from ekbaar.backoffice.reports.tie_out import Tie, Working, tie_to_sum
from ekbaar.core.clock import day_of, end_of_day, start_of_day
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.ledger.accounts import SELLER_FAMILIES, seller_accounts
from ekbaar.ledger.months import balances_at_sql
from ekbaar.ledger.statements import Period, balance_before
from ekbaar.payouts.records import PayoutStatus

_WITHHELD_LABELS = ("Commission", "GST on commission", "TCS", "TDS")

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
               -sum(amount_paise) FILTER (WHERE sort IN ('adjustment', 'opening', 'fee')) AS other
        FROM entries JOIN (
            SELECT id, split_part(kind, '_', 1) AS sort FROM journals WHERE posted_at >= $1 AND posted_at < $2
        ) AS journal ON id = journal_id
        WHERE {_IS_SELLERS} AND posted_at >= $1 AND posted_at < $2 GROUP BY 1
    ), withheld AS (
        SELECT seller_id AS id, {seller_statements.WITHHELD}, -sum(paise) FILTER (WHERE kind = 'refund') AS given_back
        FROM tax_postings WHERE day >= ist_day($1) AND day < ist_day($2) AND kind NOT IN ('opening', 'fee')
        GROUP BY 1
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
    own_accounts, no_amounts = seller_accounts(seller_id), (None,) * (len(_WITHHELD_LABELS) + 2)

    owed_paise, cursor = await seller_statements.owed_before(connection, seller_id, start), None
    yield ctx[FROM], "Opening balance", None, None, *no_amounts, owed_paise, None
    while True:
        page = await seller_statements.statement_page(
            connection, seller_id, Period(ctx[FROM], ctx[TO]), cursor, BATCH_ROWS
        )
        for line in page.items:
            sold = (" ".join(filter(None, (each.reference, each.description))) for each in line.seller_orders)
            details = "; ".join(filter(None, (*sold, line.reason)))
            paise = line.gross_paise, line.commission_paise, line.gst_paise, line.tcs_paise, line.tds_paise
            owed_paise, reference = line.balance_paise, line.utr or line.cause_id
            yield (
                line.day,
                line.description,
                line.order_id,
                reference,
                *paise,
                sum(paise),
                owed_paise,
                details or None,
            )
        if (cursor := page.next_cursor) is None:
            break
    yield ctx[TO], "Closing balance", None, None, *no_amounts, owed_paise, None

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


async def _read_advice(ctx: ReportContext) -> Parts:
    payout, total_paise = await payout_lines.get_payout(ctx.connection, ctx[PAYOUT]), 0
    ((name, account),) = await ctx.connection.fetch(
        "SELECT holder_name, masked_number || ' at ' || ifsc FROM bank_accounts WHERE id = $1",
        payout.bank_account_id,
    )
    async for line in payout_lines.every_line(ctx.connection, payout):
        total_paise += line.amount_paise
        yield line.kind.value, line.description, line.order_id, line.reference, line.amount_paise
    yield (
        "total",
        f"Payout {payout.id} of {day_of(payout.created_at)}, to {name}, {account}",
        None,
        payout.utr,
        total_paise,
    )
    booked_paise = await ctx.connection.fetchval(
        "SELECT sum(amount_paise) FILTER (WHERE amount_paise > 0)::bigint FROM journal_keys "
        "JOIN entries USING (journal_id, posted_at) WHERE key = 'payout_sent:' || $1",
        payout.id,
    )
    yield Tie("The lines, to what was booked for the payout", total_paise, booked_paise or 0)
    if payout.status is not PayoutStatus.PAID:
        yield Remark(f"This payout is {payout.status}, so the seller does not have the money.")


def _period(ctx: ReportContext) -> tuple[datetime, datetime]:
    if ctx[FROM] > ctx[TO]:
        raise Invalid("from", f"{ctx[FROM]} is after `to`, which is {ctx[TO]}")
    return start_of_day(ctx[FROM]), end_of_day(ctx[TO])


SELLER_STATEMENT = Report(
    name="seller-statement",
    title="Seller statement",
    about="One seller's sales, refunds, fees, tax and payouts, from opening balance to closing.",
    parameters=[SELLER, FROM, TO],
    columns=[
        Column("Date", Kind.DAY),
        Column("What"),
        Column("Order"),
        Column("Reference"),
        *amounts("Gross", *_WITHHELD_LABELS, "Net", "Balance"),
        Column("Details"),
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
PAYOUT_ADVICE = Report(
    name="payout-advice",
    title="Payout advice",
    about="The orders, refunds, fees, taxes and reserve that make up one payout, to send to its seller.",
    parameters=[PAYOUT],
    columns=[*map(Column, ("Kind", "What", "Order", "Reference")), *amounts("Amount")],
    read=_read_advice,
)
