"""Two reports for a month's end: the tax that is left to deposit, and the sellers who cannot yet be invoiced."""

from collections import Counter

import msgspec

from ekbaar.backoffice.invoices.details import LACKING_DETAILS, first_invoiced_month
from ekbaar.backoffice.reports.model import Column, Parts, Report, ReportContext, amounts
from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.backoffice.reports.tax_ties import filing_remarks, month_ties
from ekbaar.backoffice.spreadsheets.seller_columns import FORMER_COLUMN, INVOICE_COLUMNS
from ekbaar.infra.access.operators import Role
from ekbaar.sellers.records import Address
from ekbaar.tax.deductions import Head
from ekbaar.tax.deposits import read_positions


async def _read_due(ctx: ReportContext) -> Parts:
    month, totals = ctx[MONTH], Counter[Head]()
    heads = {head.account: head for head in Head if head is not Head.COMMISSION}
    for each in await read_positions(ctx.connection, month):
        totals[heads[each.account]] += each.due_paise
        if each.due_paise or each.deposited_paise:
            yield (
                each.account,
                each.state,
                each.due_paise,
                each.deposited_paise,
                each.due_paise - each.deposited_paise,
            )
    async for tie in month_ties(ctx, month, heads.values(), totals):
        yield tie
    async for remark in filing_remarks(ctx, month, month):
        yield remark


async def _read_missing(ctx: ReportContext) -> Parts:
    rows = ctx.stream(f"{LACKING_DETAILS} ORDER BY 1, 2 DESC", first_invoiced_month(ctx.settings), ctx[MONTH])
    async for seller_id, former, state, name, legal_name, stored in rows:
        address = (
            msgspec.structs.astuple(msgspec.json.decode(stored, type=Address)) if stored else (None,) * 3
        )
        note = f"{name}, as it was before its PAN or state changed" if former else name
        yield seller_id, legal_name, *address, state, former, note


TAX_DUE = Report(
    name="tax-due",
    title="Tax to deposit",
    about="What a month owes of TDS, GST and each state's TCS, and what has been deposited for it.",
    role=Role.FINANCE,
    parameters=[MONTH],
    columns=[*map(Column, ("Account", "State")), *amounts("Due", "Deposited", "Left")],
    read=_read_due,
)
MISSING_DETAILS = Report(
    name="missing-details",
    title="Sellers with no legal name or address",
    about="Those whose invoices must wait. Fill in the file, and import it as a spreadsheet of sellers.",
    role=Role.FINANCE,
    parameters=[MONTH],
    columns=[
        *map(Column, ("Seller id", *INVOICE_COLUMNS.values(), "State", *FORMER_COLUMN.values(), "Notes"))
    ],
    read=_read_missing,
)
