"""The data for tax returns and invoices. Only these reports show whole PANs and GSTINs, as they were at the sale."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping
from datetime import date

from ekbaar.backoffice.reports.model import Column, Parts, Remark, Report, ReportContext, amounts
from ekbaar.backoffice.reports.parameters import MONTH, QUARTER, STATE
from ekbaar.backoffice.reports.tie_out import Tie, tie_to_movement
from ekbaar.core.clock import next_month, start_of_day
from ekbaar.infra.access.operators import Role
from ekbaar.tax.deductions import Head

# What the income-tax return takes in place of a PAN.
_NO_PAN = "PANNOTAVBL"
_TCS_HEADS = (Head.TCS_IGST, Head.TCS_CGST, Head.TCS_SGST)
_GST_HEADS = (Head.IGST, Head.CGST, Head.SGST)


def _sums(heads: tuple[Head, ...]) -> str:
    sums = ", ".join(f"coalesce(sum(paise) FILTER (WHERE head = '{head}'), 0)" for head in heads)
    return f"ARRAY[{sums}]::bigint[] AS taxes"


# $1 to $3 are the first days of the months, and $4 that of the next quarter.
# TDS that came with the opening balances is filed from the previous system.
_TDS = """
    SELECT encrypted_pan, name, seller_ids, rates, sales, returns, taxes FROM (
        SELECT pan_key, min(seller_id) AS seller_id, string_agg(DISTINCT seller_id, ' ') AS seller_ids,
               string_agg(DISTINCT trim_scale(rate_bps / 100.0) || '%', ' ') AS rates,
               coalesce(sum(base_paise) FILTER (WHERE kind = 'sale'), 0)::bigint AS sales,
               -coalesce(sum(base_paise) FILTER (WHERE kind = 'refund'), 0)::bigint AS returns,
               ARRAY[
                   sum(paise * (day < $2)::int), sum(paise * (day >= $2 AND day < $3)::int),
                   sum(paise * (day >= $3)::int)
               ]::bigint[] AS taxes
        FROM tax_postings WHERE head = 'tds' AND kind <> 'opening' AND day >= $1 AND day < $4
        GROUP BY pan_key, CASE WHEN pan_key IS NULL THEN seller_id END
    ) AS by_pan JOIN sellers ON id = seller_id LEFT JOIN pans ON key = by_pan.pan_key ORDER BY seller_id, encrypted_pan
"""

# CGST and SGST have the same base, which is counted once. A true-up has no place of supply.
_GSTR8 = f"""
    SELECT seller_state, encrypted_pan, by_place.gstin_suffix, enrolment_number, name, seller_ids, place_of_supply,
           supplies, returns, taxes
    FROM (
        SELECT seller_state, pan_key, gstin_suffix, place_of_supply, min(seller_id) AS seller_id,
               string_agg(DISTINCT seller_id, ' ') AS seller_ids, {_sums(_TCS_HEADS)},
               coalesce(sum(base_paise) FILTER (WHERE kind = 'sale' AND head <> 'tcs_sgst'), 0)::bigint AS supplies,
               -coalesce(sum(base_paise) FILTER (WHERE kind = 'refund' AND head <> 'tcs_sgst'), 0)::bigint AS returns
        FROM tax_postings WHERE head ^@ 'tcs' AND day >= $1 AND day < $2
        GROUP BY 1, 2, 3, 4, CASE WHEN gstin_suffix IS NULL THEN seller_id END
    ) AS by_place JOIN sellers ON id = seller_id LEFT JOIN pans ON key = by_place.pan_key
    ORDER BY seller_state, by_place.gstin_suffix IS NULL, seller_id, encrypted_pan, 3, place_of_supply
"""

# The value is the base of the GST postings, so its tie to `commission` also proves that all commission bore GST.
_INVOICES = f"""
    SELECT is_credit, is_fee, seller_id, name, seller_state, encrypted_pan, billed.gstin_suffix, place, rate_bps,
           value, taxes
    FROM (
        SELECT base_paise < 0 AS is_credit, seller_id, seller_state, pan_key, gstin_suffix, rate_bps,
               CASE WHEN seller_id IS NULL THEN place_of_supply ELSE coalesce(seller_state, $3) END AS place,
               kind = 'fee' AS is_fee,
               coalesce(sum(base_paise) FILTER (WHERE head <> 'sgst'), 0)::bigint AS value, {_sums(_GST_HEADS)}
        FROM tax_postings WHERE head IN ('cgst', 'sgst', 'igst') AND day >= $1 AND day < $2
        GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
    ) AS billed LEFT JOIN sellers ON id = seller_id LEFT JOIN pans ON key = billed.pan_key
    ORDER BY seller_id, is_credit, is_fee, place, encrypted_pan, 7, rate_bps
"""


async def _read_tds(ctx: ReportContext) -> Parts:
    months = [first := ctx[QUARTER], second := next_month(first), next_month(second)]
    totals: Counter[date] = Counter()
    async for encrypted_pan, *details, taxes in ctx.stream(_TDS, *months, next_month(months[-1])):
        totals.update(dict(zip(months, taxes, strict=True)))
        yield ctx.vault.decrypt(encrypted_pan) if encrypted_pan else _NO_PAN, *details, *taxes, sum(taxes)
    for month in months:
        async for tie in _ties(ctx, month, {Head.TDS: totals[month]}):
            yield tie
    async for remark in _remarks(ctx, first, months[-1]):
        yield remark


async def _read_gstr8(ctx: ReportContext) -> Parts:
    month, wanted = ctx[MONTH], ctx[STATE]
    totals: Counter[Head] = Counter()
    async for row in ctx.stream(_GSTR8, month, next_month(month)):
        state, encrypted_pan, suffix, enrolment_number, name, seller_ids, place, supplies, returns, taxes = (
            row
        )
        totals.update(dict(zip(_TCS_HEADS, taxes, strict=True)))
        if wanted in ("all", state):
            table, number = (
                ("3", _gstin(ctx, state, encrypted_pan, suffix)) if suffix else ("3.1", enrolment_number)
            )
            note = None if place else "Returns exceed supplies, so this GSTIN's month counts as nothing"
            values = supplies, returns, supplies - returns
            yield state, table, number, name, seller_ids, place, *values, *taxes, note
    async for tie in _ties(ctx, month, {head: totals[head] for head in _TCS_HEADS}):
        yield tie
    if wanted != "all":
        yield Remark("The tie-out is of all states together, since the ledger does not keep them apart.")
    async for remark in _remarks(ctx, month, month):
        yield remark


async def _read_invoices(ctx: ReportContext) -> Parts:
    month = ctx[MONTH]
    totals: Counter[Head] = Counter()
    async for row in ctx.stream(_INVOICES, month, next_month(month), ctx.settings.home_state):
        is_credit, is_fee, seller_id, name, state, encrypted_pan, suffix, place, rate_bps, value, taxes = row
        totals.update(
            {
                Head.COMMISSION: value if seller_id and not is_fee else 0,
                **dict(zip(_GST_HEADS, taxes, strict=True)),
            }
        )
        figures = [abs(paise) for paise in (value, *taxes)]
        yield (
            "Credit note" if is_credit else "Invoice",
            "Fees" if is_fee else "Commission" if seller_id else "Buyers' fees",
            seller_id,
            name,
            _gstin(ctx, state, encrypted_pan, suffix) if suffix else None,
            place,
            f"{rate_bps / 100:g}%",
            *figures,
            sum(figures),
        )
    async for tie in _ties(ctx, month, {head: totals[head] for head in (Head.COMMISSION, *_GST_HEADS)}):
        yield tie
    async for remark in _remarks(ctx, month, month):
        yield remark


def _gstin(ctx: ReportContext, state: str, encrypted_pan: str, suffix: str) -> str:
    return f"{state}{ctx.vault.decrypt(encrypted_pan)}{suffix}"


async def _ties(ctx: ReportContext, month: date, totals: Mapping[Head, int]) -> AsyncIterator[Tie]:
    period = start_of_day(month), start_of_day(next_month(month))
    for head, paise in totals.items():
        claim = f"{month:%B %Y}, to {head.account}"
        yield await tie_to_movement(ctx.connection, claim, paise, head.account, *period)


async def _remarks(ctx: ReportContext, first_month: date, last_month: date) -> AsyncIterator[Remark]:
    ((is_locked, opened_on),) = await ctx.connection.fetch(
        "SELECT max(ends_at) > $1, (SELECT day FROM opening_day) FROM month_locks", start_of_day(last_month)
    )
    if not is_locked:
        yield Remark(f"{last_month:%B %Y} is not locked, so these figures can still change.")
    if opened_on and opened_on > first_month:
        yield Remark(f"Sales before {opened_on} are in your old books. Add them before you file.")


TDS = Report(
    name="tds",
    title="TDS by PAN",
    about="A quarter's sales and TDS for each PAN, month by month, with the deposits.",
    role=Role.FINANCE,
    parameters=[QUARTER],
    columns=[
        *map(Column, ("PAN", "Name", "Sellers", "Rate")),
        *amounts("Sales", "Returns", "TDS month 1", "TDS month 2", "TDS month 3", "TDS"),
    ],
    read=_read_tds,
)
GSTR8 = Report(
    name="gstr8",
    title="GSTR-8",
    about="A month's supplies, returns and TCS, by seller's state, GSTIN and place of supply.",
    role=Role.FINANCE,
    parameters=[MONTH, STATE],
    columns=[
        *map(Column, ("Seller state", "Table", "GSTIN or enrolment", "Name", "Sellers", "Place of supply")),
        *amounts("Supplies", "Returns", "Net value", "IGST", "CGST", "SGST"),
        Column("Note"),
    ],
    read=_read_gstr8,
)
COMMISSION_INVOICES = Report(
    name="commission-invoices",
    title="Commission invoices and credit notes",
    about="What to invoice each seller for a month, and what to credit for refunds.",
    role=Role.FINANCE,
    parameters=[MONTH],
    columns=[
        *map(Column, ("Document", "For", "Seller", "Name", "GSTIN", "Place of supply", "Rate")),
        *amounts("Taxable value", "IGST", "CGST", "SGST", "Total"),
    ],
    read=_read_invoices,
)
