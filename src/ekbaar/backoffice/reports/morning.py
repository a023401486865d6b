"""The morning summary: one day's payments and settlements, and everything that is outstanding."""

from collections.abc import AsyncIterator
from datetime import date, timedelta

from msgspec import Struct

from ekbaar.backoffice.queries.cover import read_cover
from ekbaar.backoffice.recon.adjusted import UNSETTLED
from ekbaar.backoffice.reports.model import Column, Kind, Parts, Report, ReportContext, amounts
from ekbaar.backoffice.reports.parameters import DAY
from ekbaar.backoffice.reports.tie_out import read_adjusted_paise, tie_to_balance
from ekbaar.backoffice.reports.unsettled import read_other_adjustments_paise
from ekbaar.core.clock import IST, day_of, end_of_day, start_of_day
from ekbaar.core.money import format_paise
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.ledger import accounts

# Long enough to gather evidence over a weekend.
_DISPUTE_WARNING = timedelta(days=3)
# NEFT, the slowest rail, ends within hours.
_STUCK_AFTER = timedelta(days=1)

_UNSETTLED, _DUE = "Not yet settled", "Due at the bank"
_TRADE = {
    "capture": "Payments",
    "surplus": "Surplus payments",
    "refund_done": "Refunds",
    "refund_bounced": "Refunds that bounced",
    "chargeback": "Chargebacks",
    "chargeback_reversed": "Chargebacks won back",
}

# Batches that share a UTR are one credit.
_BATCHES_DUE = """
    SELECT provider, min(id), min(settled_on), bool_and(is_reversed), sum(received_paise)::bigint,
           sum(sent - received_paise)::bigint, min(id) IN (
               SELECT subject FROM findings
               WHERE kind IN ('batch_not_at_bank', 'batch_short', 'batch_excess', 'batch_reversed')
                 AND (SELECT closed_at FROM cases WHERE id = case_id) IS NOT NULL
           ) AS is_closed
    FROM batches, LATERAL (
        SELECT coalesce(sum(amount_paise), 0) AS sent
        FROM jsonb_to_recordset(booked) AS line (account text, amount_paise bigint)
        WHERE account ^@ 'settlement_in_transit:'
    ) AS as_booked
    WHERE NOT is_history GROUP BY provider, utr, CASE WHEN utr IS NULL THEN id END
    HAVING sum(sent - received_paise) <> 0 ORDER BY 3, min(number)
"""


class Item(Struct, frozen=True):
    section: str
    label: str
    count: int | None = None
    paise: int | None = None
    note: str | None = None
    needs_attention: bool = False


async def _files(ctx: ReportContext, day: date) -> AsyncIterator[Item]:
    connection, settings = ctx.connection, ctx.settings
    ran_at = await connection.fetchval("SELECT max(finished_at) FROM recon_runs")
    note = f"Last run at {ran_at.astimezone(IST):%Y-%m-%d %H:%M}" if ran_at else "Never run"
    yield Item("Files", "Reconciliation", note=note, needs_attention=not ran_at or day_of(ran_at) <= day)
    for provider in settings.providers:
        through = await connection.fetchval(
            """
            SELECT greatest((SELECT through FROM settlement_pulls WHERE provider = $1), max(settled_on))
            FROM batches WHERE provider = $1
            """,
            provider,
        )
        yield _received_through(f"Settlements of {provider}", through, day)
    for account, through in await connection.fetch(
        """
        SELECT name, (SELECT max(last_day) FROM statements WHERE account = name) FROM unnest($1::text[]) AS name
        WHERE name = 'main' OR EXISTS (SELECT FROM bank_items WHERE account = name)
        """,
        settings.bank_account_names,
    ):
        yield _received_through(f"Statement of {account}", through, day)
    gaps = await connection.fetchval(
        "SELECT count(*) FROM cases WHERE resolution IS NULL AND kind IN ('statement_gap', 'opening_balance_differs')"
    )
    yield Item("Files", "Opening balances that differ from the last closing", gaps, needs_attention=gaps > 0)


def _received_through(label: str, through: date | None, day: date) -> Item:
    note = f"Through {through}" if through else "None yet"
    return Item("Files", label, note=note, needs_attention=not through or through < day)


async def _settlements(ctx: ReportContext, day: date) -> AsyncIterator[Item]:
    for provider, count, gross, fees, gst, billed, sent, received in await ctx.connection.fetch(
        """
        SELECT provider, count(*), sum(gross_paise)::bigint, sum(fee_paise + own_fee_paise)::bigint,
               sum(gst_paise + own_gst_paise)::bigint, sum(billed_paise)::bigint,
               sum(coalesce(stated_paise, net_paise))::bigint, sum(received_paise)::bigint
        FROM batches WHERE settled_on = $1 AND NOT (is_reversed OR is_history) GROUP BY provider ORDER BY provider
        """,
        day,
    ):
        section = f"Settled by {provider}"
        yield Item(section, "Payments, less refunds and chargebacks", paise=gross)
        yield Item(section, "Fees", paise=-fees)
        yield Item(section, "GST on fees", paise=-gst)
        if billed:
            yield Item(section, "Billed separately", paise=billed)
        if unexplained := sent - (gross - fees - gst + billed):
            yield Item(section, "Not explained by its lines", paise=unexplained, needs_attention=True)
        yield Item(section, "Sent", count, sent, f"The bank has {format_paise(received)}")


async def _outstanding(ctx: ReportContext) -> AsyncIterator[Item]:
    """Timing differences. One that lasts too long also has a case."""
    for provider, count, paise, oldest in await ctx.connection.fetch(
        f"SELECT provider, count(*), sum(amount_paise)::bigint, min(day) FROM {UNSETTLED} GROUP BY 1 ORDER BY 1"
    ):
        yield Item(_UNSETTLED, provider, count, paise, f"The oldest is of {oldest}")
    if paise := await read_other_adjustments_paise(ctx.connection):
        has_come = await ctx.connection.fetchval(
            "SELECT string_agg(DISTINCT approval_id, ', ') FROM written_off JOIN settled USING (journal_id)"
        )
        note = (
            has_come and f"Something that was written off has settled since. Book the opposite of {has_come}"
        )
        yield Item(_UNSETTLED, "Adjustments", None, paise, note, needs_attention=bool(has_come))
    closed = []
    async for provider, batch_id, settled_on, is_reversed, received, due, is_closed in ctx.stream(
        _BATCHES_DUE
    ):
        if is_closed:
            closed.append(due)
            continue
        if is_reversed:
            state = "Reversed"
        elif received:
            state = "Short" if due > 0 else "In excess"
        else:
            state = (
                "Late"
                if ctx.today > ctx.settings.bank_holidays.working_days_after(settled_on, 1)
                else "On its way"
            )
        note = f"{state}. Settled on {settled_on}"
        yield Item(_DUE, f"{provider} {batch_id}", None, due, note, needs_attention=state != "On its way")
    if closed:
        yield Item(_DUE, "Batches whose cases are closed", len(closed), sum(closed), "Before any adjustments")
    if paise := await read_adjusted_paise(ctx.connection, "settlement_in_transit"):
        yield Item(_DUE, "Adjustments", None, paise)


async def _cases(ctx: ReportContext) -> AsyncIterator[Item]:
    rows = await ctx.connection.fetch(
        """
        SELECT kind, count(*), sum(amount_paise)::bigint, min(opened_at) FROM cases
        WHERE resolution IS NULL GROUP BY kind ORDER BY min(opened_at), kind
        """
    )
    for kind, count, paise, oldest in rows:
        yield Item("Open cases", kind, count, paise, f"Since {day_of(oldest)}", needs_attention=True)
    if not rows:
        yield Item("Open cases", "None", 0)


async def _trade(ctx: ReportContext, day: date) -> AsyncIterator[Item]:
    rows = await ctx.connection.fetch(
        """
        SELECT kind, count(*), sum(amount_paise)::bigint
        FROM entries, LATERAL (
            SELECT kind FROM journals WHERE id = journal_id AND posted_at = entries.posted_at LIMIT 1
        ) AS journal
        WHERE account = ANY($1) AND posted_at >= $2 AND posted_at < $3 GROUP BY kind
        """,
        list(map(accounts.provider_receivable, ctx.settings.providers)),
        start_of_day(day),
        end_of_day(day),
    )
    totals = {"capture": (0, 0)} | {kind: (count, paise) for kind, count, paise in rows}
    for kind, label in _TRADE.items():
        if kind in totals:
            yield Item("Trade", label, *totals[kind])


async def _payouts(ctx: ReportContext, day: date) -> AsyncIterator[Item]:
    for label, count, paise in await ctx.connection.fetch(
        """
        SELECT CASE WHEN status <> 'PENDING' THEN initcap(status) WHEN created_at < $3 THEN 'Stuck' ELSE 'Pending' END,
               count(*), sum(amount_paise)::bigint
        FROM payouts WHERE status = 'PENDING' OR (status <> 'PENDING' AND changed_at >= $1 AND changed_at < $2)
        GROUP BY 1 ORDER BY 1
        """,
        start_of_day(day),
        end_of_day(day),
        ctx.now - _STUCK_AFTER,
    ):
        yield Item("Payouts", label, count, paise, needs_attention=label not in ("Paid", "Pending"))


async def _waiting(ctx: ReportContext) -> AsyncIterator[Item]:
    disputes = await fetch_all(
        ctx.connection,
        "SELECT amount_paise FROM shard.disputes WHERE status = 'OPEN' AND respond_by < $1",
        ctx.now + _DISPUTE_WARNING,
    )
    for label, count, paise in await ctx.connection.fetch(
        """
        SELECT 'All payouts are paused', count(*), NULL::bigint FROM payout_pauses WHERE id = '*'
        UNION ALL SELECT 'Paused sellers', count(*), NULL FROM payout_pauses WHERE id <> '*'
        UNION ALL SELECT 'Bank files to release', count(*), sum(amount_paise)::bigint FROM bank_files
                  WHERE status = 'DRAFT'
        UNION ALL SELECT 'Bank files with no result yet', count(DISTINCT bank_file_id), sum(amount_paise)::bigint
                  FROM payouts WHERE status = 'PENDING' AND bank_file_id IS NOT NULL AND sent_at IS NOT NULL
        UNION ALL SELECT 'Approvals', count(*), NULL FROM approvals WHERE decided_at IS NULL
        UNION ALL SELECT 'Disputes near their deadline', $1::bigint, $2::bigint
        """,
        len(disputes),
        sum(paise for (paise,) in disputes),
    ):
        if count:
            yield Item("Waiting for a person", label, count, paise, needs_attention=True)


async def _cover(ctx: ReportContext) -> AsyncIterator[Item]:
    cover = await read_cover(ctx.connection, ctx.settings, with_escrow=True)
    for label, paise in (
        ("Bank and receivables, less all that we owe", cover.surplus_paise),
        (f"Left in {cover.paying_account} after paying all that is payable", cover.after_payouts_paise),
    ):
        yield Item("Cover", label, paise=paise, needs_attention=paise < 0)
    if escrow := cover.escrow:
        if escrow.short_paise:
            yield Item("Cover", "The escrow is short", paise=-escrow.short_paise, needs_attention=True)
        else:
            yield Item("Cover", "Our own in the escrow", paise=escrow.own_paise)
    if cover.balances.sellers_in_debt:
        yield Item("Cover", "Sellers who owe us", cover.balances.sellers_in_debt, cover.balances.debt_paise)


async def _read(ctx: ReportContext) -> Parts:
    day = ctx[DAY]
    sections = (
        _trade(ctx, day),
        _files(ctx, day),
        _settlements(ctx, day),
        _outstanding(ctx),
        _cases(ctx),
        _payouts(ctx, day),
        _waiting(ctx),
        _cover(ctx),
    )
    items = [item for section in sections async for item in section]
    for item in items:
        attention = "Look" if item.needs_attention else None
        yield item.section, item.label, item.count, item.paise, item.note, attention
    for section, account in (_UNSETTLED, "provider_receivable"), (_DUE, "settlement_in_transit"):
        paise = sum(item.paise or 0 for item in items if item.section == section)
        yield await tie_to_balance(ctx.connection, f"{section}, to {account}", paise, account)


MORNING = Report(
    name="morning",
    title="Morning summary",
    about="A day's trade, settlements and payouts, and all that is outstanding now.",
    parameters=[DAY],
    columns=[
        Column("Section"),
        Column("Item"),
        Column("Count", Kind.COUNT),
        *amounts("Amount"),
        Column("Note"),
        Column("Attention"),
    ],
    read=_read,
)
