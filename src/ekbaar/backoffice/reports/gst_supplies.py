"""The marketplace's own supplies: as they were booked, and as a month's GSTR-1 lists them."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import date
from enum import StrEnum
from typing import NamedTuple

from ekbaar.backoffice.invoices.records import SERVICE_NAMES, Invoice, stream_invoices
from ekbaar.backoffice.reports.model import Column, Kind, Parts, Remark, Report, ReportContext, amounts
from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.backoffice.reports.portal_json import require_company
from ekbaar.backoffice.reports.tax_ties import GST_HEADS, count_gst, filing_remarks, month_ties
from ekbaar.core.clock import financial_year_name, next_month, start_of_financial_year
from ekbaar.core.errors import Conflict
from ekbaar.core.vault import Vault
from ekbaar.infra.access.operators import Role
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.months import find_covering_lock
from ekbaar.tax.deductions import Head, Service
from ekbaar.tax.dues import is_outdated
from ekbaar.tax.gst import INVOICE_DRAFTS, Bill, Item, read_bills

# Above this, an invoice to an unregistered seller in another state is listed by itself: Notification 12/2024-CT.
_LARGE_INVOICE_PAISE = 1_00_000_00
_DRAFTS_AT_ONCE = 5000


class MonthNotLocked(Conflict):
    """A month has no invoices until it is locked. Lock it first."""

    code = "month_not_locked"

    def __init__(self, month: date) -> None:
        super().__init__(f"{month:%Y-%m} has no invoices until it is locked.")


class MonthOutdated(Conflict):
    """The first release locked this month, so it has no invoices or GST files. The reports `gstr8` and
    `commission-invoices` have its figures.
    """

    code = "month_outdated"

    def __init__(self, month: date) -> None:
        super().__init__(
            f"{month:%Y-%m} was locked by the first release, and stays as it was: with no invoices, and with TCS that "
            "the portal may refuse. The reports gstr8 and commission-invoices have its figures."
        )


class Table(StrEnum):
    """By its key in the JSON."""

    B2B = "b2b"
    CDNR = "cdnr"  # credit notes to the registered
    B2CL = "b2cl"
    CDNUR = "cdnur"  # credit notes against those of B2CL
    B2CS = "b2cs"
    ECOM = "ecom"  # supplies under section 9(5)


class Supplies(NamedTuple):
    """An invoice or credit note, or what one state's buyers were charged."""

    table: Table
    invoice: Invoice | None
    gstin: str | None  # the seller's
    place: str
    items: Sequence[Item]
    sign: int  # by which its items count towards the month

    def service_code(self, ctx: ReportContext, item: Item) -> str | None:
        codes = require_company(ctx.settings).service_codes
        return getattr(item, "service_code", None) or getattr(codes, item.service, None)


async def require_invoiced(connection: Connection, month: date) -> None:
    if not await find_covering_lock(connection, month):
        raise MonthNotLocked(month)
    if await is_outdated(connection, month):
        raise MonthOutdated(month)


async def read_supplies(ctx: ReportContext, *, by_date: bool = True) -> AsyncIterator[Supplies]:
    """With the invoices that are dated in the month, or else those that are for it.

    Those to the registered come first, then their credit notes, and both are in the order of their GSTINs.
    """
    connection, month = ctx.connection, ctx[MONTH]
    await require_invoiced(connection, month)
    day = "dated_on" if by_date else "month"
    clauses = f"""
        WHERE {day} >= $1 AND {day} < $2
        ORDER BY gstin_suffix IS NULL, kind DESC, seller_state, pan_key, gstin_suffix, position
    """
    async for invoice in stream_invoices(connection, ctx.vault, clauses, month, next_month(month)):
        table, gstin = await _table_of(ctx, invoice), invoice.recipient.gstin
        yield Supplies(table, invoice, gstin, invoice.place_of_supply, invoice.items, _sign(invoice.kind))
    async for bill, _, gstin in _named_bills(connection, ctx.vault, month, to_sellers=False):
        yield Supplies(
            Table.ECOM if bill.seller_id else Table.B2CS, None, gstin, bill.buyers_state or "", bill.items, 1
        )


async def supplies_ties(
    ctx: ReportContext, totals: Counter[Head], left_out: Counter[Head] | None = None, *, by_date: bool = True
) -> Parts:
    """The ledger has an invoice's GST in the month that it is for, and a return in the month of its date."""
    connection, month = ctx.connection, ctx[MONTH]
    waiting, later, earlier, count, cursor = Counter[Head](), Counter[Head](), Counter[Head](), 0, 0
    while drafts := await connection.fetch(
        "SELECT id, to_json(draft) FROM invoice_drafts AS draft WHERE month = $1 AND id > $2 ORDER BY id LIMIT $3",
        month,
        cursor,
        _DRAFTS_AT_ONCE,
    ):
        cursor, count = drafts[-1][0], count + len(drafts)
        for draft in (INVOICE_DRAFTS.decode(row[1]) for row in drafts):
            count_gst(waiting, draft.items, _sign(draft.kind))
    clauses = (
        "WHERE $3 AND (month = $1 AND dated_on >= $2 OR month < $1 AND dated_on >= $1 AND dated_on < $2)"
    )
    async for invoice in stream_invoices(connection, ctx.vault, clauses, month, next_month(month), by_date):
        is_earlier = invoice.dated_on < next_month(month)
        count_gst(
            earlier if is_earlier else later, invoice.items, _sign(invoice.kind) * (-1 if is_earlier else 1)
        )
    others: dict[str, Mapping[Head, int]] = {
        "Less what is not yet invoiced": waiting,
        "Less what was invoiced in a later month": later,
        "Add what was invoiced for an earlier month": earlier,
        "Less supplies to buyers and unregistered sellers": left_out or {},
    }
    async for tie in month_ties(ctx, month, GST_HEADS, totals, others):
        yield tie
    if count:
        yield Remark(f"Invoices and credit notes that are not issued, and so are left out: {count:,}.")
    async for remark in filing_remarks(ctx, month, month):
        yield remark


def _sign(kind: str) -> int:
    return 1 if kind == "invoice" else -1


async def _table_of(ctx: ReportContext, invoice: Invoice) -> Table:
    if invoice.recipient.gstin:
        return Table.B2B if invoice.kind == "invoice" else Table.CDNR
    if not invoice.is_inter_state:
        return Table.B2CS
    if invoice.kind == "invoice":
        return Table.B2CL if invoice.total_paise > _LARGE_INVOICE_PAISE else Table.B2CS
    numbers = [each.number for each in invoice.credits]
    credited = [
        each async for each in stream_invoices(ctx.connection, ctx.vault, "WHERE number = ANY($1)", numbers)
    ]
    is_large = any(each.total_paise > _LARGE_INVOICE_PAISE for each in (invoice, *credited))
    return Table.CDNUR if is_large else Table.B2CS


async def _named_bills(
    connection: Connection, vault: Vault, month: date, *, to_sellers: bool | None = None
) -> AsyncIterator[tuple[Bill, str | None, str | None]]:
    """Each with its seller's name and GSTIN."""
    async for bills in read_bills(connection, month, to_sellers=to_sellers):
        ids, keys = [each.seller_id for each in bills], [each.pan_key for each in bills]
        names = {
            row[0]: row[1]
            for row in await connection.fetch("SELECT id, name FROM sellers WHERE id = ANY($1)", ids)
        }
        rows = await connection.fetch("SELECT key, encrypted_pan FROM pans WHERE key = ANY($1)", keys)
        pans = {key: vault.decrypt(encrypted_pan) for key, encrypted_pan in rows}
        for bill in bills:
            gstin = bill.gstin_suffix and f"{bill.seller_state}{pans[bill.pan_key]}{bill.gstin_suffix}"
            yield bill, names.get(bill.seller_id), gstin


async def _read_booked(ctx: ReportContext) -> Parts:
    month, totals = ctx[MONTH], Counter[Head]()
    async for bill, name, gstin in _named_bills(ctx.connection, ctx.vault, month):
        count_gst(totals, bill.items)
        document, sign = ("Credit note", -1) if bill.credited_year else ("Invoice", 1)
        place = bill.buyers_state or bill.seller_state or ctx.settings.home_state
        year = date(bill.credited_year or start_of_financial_year(month).year, 4, 1)
        of_year = f", of {financial_year_name(year)}" * (year < start_of_financial_year(month))
        for item in bill.items:
            figures = [sign * paise for paise in (*item.figures, item.total_paise)]
            yield (
                document,
                _what(item) + of_year,
                bill.seller_id,
                name,
                gstin,
                place,
                f"{item.percent}%",
                *figures,
            )
    async for tie in month_ties(ctx, month, GST_HEADS, totals):
        yield tie
    async for remark in filing_remarks(ctx, month, month):
        yield remark


def _what(item: Item) -> str:
    if item.service in (Service.DELIVERY, Service.CONVENIENCE):
        return f"Buyers' fees: {item.service}"
    return "Commission" if item.service is Service.COMMISSION else SERVICE_NAMES[item.service]


async def _read_listed(ctx: ReportContext) -> Parts:
    totals = Counter[Head]()
    async for supplies in read_supplies(ctx):
        count_gst(totals, supplies.items, supplies.sign)
        invoice = supplies.invoice
        document = (
            (invoice.number, invoice.dated_on, invoice.seller_id, invoice.recipient.legal_name)
            if invoice
            else (None,) * 4
        )
        for item in supplies.items:
            service = SERVICE_NAMES[item.service], supplies.service_code(ctx, item), f"{item.percent}%"
            figures = [supplies.sign * paise for paise in (*item.figures, item.total_paise)]
            yield supplies.table.upper(), *document, supplies.gstin, supplies.place, *service, *figures
    async for part in supplies_ties(ctx, totals):
        yield part


_FIGURES = amounts("Taxable value", "IGST", "CGST", "SGST", "Total")

COMMISSION_INVOICES = Report(
    name="commission-invoices",
    title="Commission invoices and credit notes",
    about="What each seller has been charged in a month, and what refunds have given back.",
    role=Role.FINANCE,
    parameters=[MONTH],
    columns=[
        *map(Column, ("Document", "For", "Seller", "Name", "GSTIN", "Place of supply", "Rate")),
        *_FIGURES,
    ],
    read=_read_booked,
)
GSTR1 = Report(
    name="gstr1",
    title="GSTR-1",
    about="A locked month's numbered invoices and credit notes, and GST on what buyers were charged.",
    role=Role.FINANCE,
    parameters=[MONTH],
    columns=[
        *map(Column, ("Table", "Number")),
        Column("Date", Kind.DAY),
        *map(Column, ("Seller", "Legal name", "GSTIN", "Place of supply", "Service", "Service code", "Rate")),
        *_FIGURES,
    ],
    read=_read_listed,
)
