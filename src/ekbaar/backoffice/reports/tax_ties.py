"""What the tax reports and returns end with: their ties to the ledger, and what a reader must know before filing."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import date

from ekbaar.backoffice.reports.model import Remark, ReportContext
from ekbaar.backoffice.reports.tie_out import Tie, Working, tie_to_movement
from ekbaar.core.clock import next_month, start_of_day
from ekbaar.ledger.months import find_covering_lock
from ekbaar.tax.deductions import Head, Service
from ekbaar.tax.gst import Item

TCS_HEADS = (Head.TCS_IGST, Head.TCS_CGST, Head.TCS_SGST)
# The tie to `commission` is of the value that bore GST, so it also proves that all commission did.
GST_HEADS = (Head.COMMISSION, Head.IGST, Head.CGST, Head.SGST)


def count_gst(totals: Counter[Head], items: Iterable[Item], sign: int = 1) -> None:
    for item in items:
        totals[Head.COMMISSION] += sign * item.taxable_paise * (item.service is Service.COMMISSION)
        totals[Head.IGST] += sign * item.igst_paise
        totals[Head.CGST] += sign * item.cgst_paise
        totals[Head.SGST] += sign * item.sgst_paise


async def month_ties(
    ctx: ReportContext,
    month: date,
    heads: Iterable[Head],
    totals: Mapping[Head, int],
    elsewhere: Mapping[str, Mapping[Head, int]] | None = None,
) -> AsyncIterator[Tie]:
    """`elsewhere` is what the ledger's month has and the report should not, by its label."""
    period = start_of_day(month), start_of_day(next_month(month))
    for head in heads:
        others = [Working(label, -each[head]) for label, each in (elsewhere or {}).items() if each.get(head)]
        claim = f"{month:%B %Y}, to {head.account}"
        yield await tie_to_movement(ctx.connection, claim, totals.get(head, 0), head.account, *period, others)


async def filing_remarks(ctx: ReportContext, first_month: date, last_month: date) -> AsyncIterator[Remark]:
    if not await find_covering_lock(ctx.connection, last_month):
        yield Remark(f"{last_month:%B %Y} is not locked, so these figures can still change.")
    opened_on = await ctx.connection.fetchval("SELECT day FROM opening_day")
    if opened_on and opened_on > first_month:
        yield Remark(f"Sales before {opened_on} are in your old books. Add them before you file.")
