"""GST that the marketplace owes for a month.

Each sale's GST is rounded by itself, and an invoice's must be the rate on its total. So closing a month drafts each
seller's invoice and credit notes, and trues up the difference.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import date
from decimal import Decimal
from itertools import groupby
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.clock import next_month
from ekbaar.core.gst import current_state_sql
from ekbaar.core.money import share, split
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table, in_batches
from ekbaar.tax.deductions import Deduction, Service

InvoiceKind = Literal["invoice", "credit_note"]


class Amounts(Struct, frozen=True, kw_only=True):
    taxable_paise: int = 0
    igst_paise: int = 0
    cgst_paise: int = 0
    sgst_paise: int = 0

    @property
    def figures(self) -> tuple[int, int, int, int]:
        return self.taxable_paise, self.igst_paise, self.cgst_paise, self.sgst_paise

    @property
    def gst_paise(self) -> int:
        return self.igst_paise + self.cgst_paise + self.sgst_paise

    @property
    def total_paise(self) -> int:
        return self.taxable_paise + self.gst_paise


def add_amounts(parts: Iterable[Amounts], sign: int = 1) -> Amounts:
    columns = zip(*(each.figures for each in parts), strict=True)
    return Amounts(
        **{name: sign * sum(each) for name, each in zip(Amounts.__struct_fields__, columns, strict=False)}
    )


class Item(Amounts, frozen=True, kw_only=True):
    """One service at one rate."""

    service: Service
    rate_bps: int

    @property
    def percent(self) -> Decimal:
        return Decimal(self.rate_bps) / 100


class BookedItem(Item, frozen=True, kw_only=True):
    """As the deductions have it, so what is given back is negative."""

    rate_id: int | None
    charged_in: list[date]  # the months of what it gives back


class Bill(Struct, frozen=True, kw_only=True):
    """What a month charged one seller or one state's buyers, or else what it gave back of one year's charges."""

    seller_id: str | None
    pan_key: str | None
    seller_state: str | None
    gstin_suffix: str | None
    buyers_state: str | None  # None if the seller is billed
    credited_year: int | None  # the year in whose April that financial year began
    is_inter_state: bool
    items: list[BookedItem]


class InvoiceDraft(Struct, frozen=True, kw_only=True):
    month: date
    kind: InvoiceKind
    seller_id: str
    pan_key: str | None
    seller_state: str | None
    gstin_suffix: str | None
    is_inter_state: bool
    items: list[Item]
    credited_months: list[date]


INVOICE_DRAFTS = Table("invoice_drafts", InvoiceDraft)

_BILL = "seller_id, pan_key, seller_state, gstin_suffix, buyers_state, credited_year, is_inter_state"
# $3 is whether sellers are billed, or buyers, or NULL for both.
_BILLS = f"""
    WITH parts AS (
        SELECT seller_id, pan_key, seller_state, gstin_suffix, service, gst_rate_id, operator_gst_bps,
               CASE WHEN seller_id IS NULL OR operator_gst_bps IS NOT NULL
                    THEN {current_state_sql("place_of_supply")} END AS buyers_state,
               igst_paise IS NOT NULL AS is_inter_state, date_trunc('month', charged_on::timestamp)::date AS charged_in,
               sum(gst_base_paise) AS taxable, sum(igst_paise) AS igst, sum(cgst_paise) AS cgst, sum(sgst_paise) AS sgst
        FROM deductions WHERE day >= $1 AND day < $2 AND gst_base_paise IS NOT NULL
            AND (seller_id IS NOT NULL AND operator_gst_bps IS NULL) IS DISTINCT FROM NOT $3::boolean
        GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
    ), items AS (
        SELECT {_BILL}, json_build_object(
            'service', coalesce(service, 'commission'), 'rate_bps', rate_bps, 'rate_id', max(gst_rate_id),
            'taxable_paise', sum(taxable), 'igst_paise', coalesce(sum(igst), 0),
            'cgst_paise', coalesce(sum(cgst), 0), 'sgst_paise', coalesce(sum(sgst), 0),
            'charged_in', array_remove(array_agg(DISTINCT charged_in), NULL)
        ) AS item, service, rate_bps
        FROM parts, LATERAL (
            SELECT extract(year FROM charged_in - interval '3 months')::int AS credited_year,
                   coalesce(operator_gst_bps, (SELECT value FROM tax_rates WHERE id = gst_rate_id)) AS rate_bps
        ) AS derived
        GROUP BY {_BILL}, service, rate_bps HAVING sum(taxable) <> 0 OR sum(coalesce(igst, cgst)) <> 0
    )
    SELECT to_json(bill) FROM (
        SELECT {_BILL}, json_agg(item ORDER BY rate_bps, service NULLS FIRST) AS items FROM items GROUP BY {_BILL}
        ORDER BY seller_id, credited_year DESC, buyers_state NULLS FIRST,
                 pan_key, seller_state, gstin_suffix, is_inter_state
    ) AS bill
"""
_BILL_DECODER = msgspec.json.Decoder(Bill)


async def read_bills(
    connection: Connection, month: date, *, to_sellers: bool | None = None
) -> AsyncIterator[list[Bill]]:
    """In batches, in the order of the sellers' ids."""
    async for rows in in_batches(connection, _BILLS, month, next_month(month), to_sellers):
        yield [_BILL_DECODER.decode(row[0]) for row in rows]


async def differences(connection: Connection, blank: Deduction) -> AsyncIterator[list[Deduction]]:
    """For the month that ends on `blank.day`. It also replaces that month's drafts."""
    month = blank.day.replace(day=1)
    await connection.execute("DELETE FROM invoice_drafts WHERE month = $1", month)
    async for bills in read_bills(connection, month, to_sellers=True):
        drafts = [_draft(month, bill) for bill in bills]
        changes = [each for pair in zip(bills, drafts, strict=True) for each in _changes(blank, *pair)]
        await INVOICE_DRAFTS.insert(connection, [each for each in drafts if each.items])
        yield changes


def _draft(month: date, bill: Bill) -> InvoiceDraft:
    items = []
    for rate_bps, at_rate in groupby(bill.items, lambda item: item.rate_bps):
        values = {each.service: abs(each.taxable_paise) for each in at_rate if each.taxable_paise}
        tax_paise = share(sum(values.values()), rate_bps, 10_000 if bill.is_inter_state else 20_000)
        for (service, value), paise in zip(values.items(), split(tax_paise, [*values.values()]), strict=True):
            heads = (
                {"igst_paise": paise} if bill.is_inter_state else {"cgst_paise": paise, "sgst_paise": paise}
            )
            items.append(Item(service=service, rate_bps=rate_bps, taxable_paise=value, **heads))
    return InvoiceDraft(
        month=month,
        kind="credit_note" if bill.credited_year else "invoice",
        seller_id=bill.seller_id or "",
        pan_key=bill.pan_key,
        seller_state=bill.seller_state,
        gstin_suffix=bill.gstin_suffix,
        is_inter_state=bill.is_inter_state,
        items=items,
        credited_months=sorted({each for item in bill.items for each in item.charged_in}),
    )


def _changes(blank: Deduction, bill: Bill, draft: InvoiceDraft) -> Iterator[Deduction]:
    """Each falls into the same bill and item as what it corrects."""
    wanted = {(each.service, each.rate_bps): each for each in draft.items}
    sign = -1 if bill.credited_year else 1
    for booked in bill.items:
        due = wanted.get((booked.service, booked.rate_bps), Amounts())
        igst = sign * due.igst_paise - booked.igst_paise
        cgst, sgst = sign * due.cgst_paise - booked.cgst_paise, sign * due.sgst_paise - booked.sgst_paise
        if igst or cgst or sgst:
            yield replace(
                blank,
                seller_id=bill.seller_id,
                pan_key=bill.pan_key,
                seller_state=bill.seller_state,
                gstin_suffix=bill.gstin_suffix,
                service=None if booked.service is Service.COMMISSION else booked.service,
                charged_on=min(booked.charged_in, default=None),
                gst_base_paise=0,
                gst_rate_id=booked.rate_id,
                igst_paise=igst or None,
                cgst_paise=cgst or None,
                sgst_paise=sgst or None,
                rule="rate on the invoice's total",
            )
