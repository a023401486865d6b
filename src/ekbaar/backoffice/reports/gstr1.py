"""A month's GSTR-1 and e-invoices, as the JSON that their portals take."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import groupby

from ekbaar.backoffice.invoices.e_invoice import e_invoice
from ekbaar.backoffice.invoices.records import SERVICE_NAMES, Invoice
from ekbaar.backoffice.reports.gst_supplies import Supplies, Table, read_supplies, supplies_ties
from ekbaar.backoffice.reports.model import Parts, Report, ReportContext
from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.backoffice.reports.portal_json import ReturnJson, require_company, to_json
from ekbaar.backoffice.reports.tax_ties import count_gst
from ekbaar.core.clock import next_month
from ekbaar.core.money import rupees_from_paise
from ekbaar.infra.access.operators import Role
from ekbaar.tax.deductions import Head
from ekbaar.tax.gst import Amounts, Item, add_amounts

_Json = dict[str, object]

# A late invoice of an earlier month can fall among this month's, and so make two runs of one series.
_RUNS_OF_NUMBERS = """
    SELECT kind, min(number), max(number), count(*) FROM (
        SELECT kind, series, number, serial - row_number() OVER (PARTITION BY series ORDER BY serial) AS run
        FROM invoices WHERE dated_on >= $1 AND dated_on < $2
    ) AS numbered GROUP BY kind, series, run ORDER BY kind DESC, 2
"""
_DOCUMENT_TYPES = {"invoice": 1, "credit_note": 5}


class _Summaries:
    """The tables that add up many supplies. Credits are netted off."""

    def __init__(self, ctx: ReportContext) -> None:
        self._ctx = ctx
        self._by_place = defaultdict[tuple[Table, str, str, Decimal], Amounts](Amounts)
        self._by_code = defaultdict[tuple[bool, str, Decimal], Amounts](Amounts)
        self._names: dict[str, str] = {}

    def add(self, supplies: Supplies) -> None:
        for item in supplies.items:
            signed = add_amounts([item], supplies.sign)
            if supplies.table in (Table.B2CS, Table.ECOM):
                place = supplies.table, supplies.gstin or "", supplies.place, item.percent
                self._by_place[place] = add_amounts([self._by_place[place], signed])
            if code := supplies.service_code(self._ctx, item):
                key = bool(supplies.gstin), code, item.percent
                self._by_code[key] = add_amounts([self._by_code[key], signed])
                self._names.setdefault(code, SERVICE_NAMES[item.service])

    def by_place(self, table: Table) -> Iterator[tuple[str, _Json]]:
        """Each with the GSTIN of its seller, or ''."""
        home_state = require_company(self._ctx.settings).state
        for (its_table, gstin, place, rate), amounts in sorted(self._by_place.items()):
            if its_table is table and any(amounts.figures):
                is_inter_state = place != home_state
                kind = "INTER" if is_inter_state else "INTRA"
                yield gstin, {"sply_ty": kind, "pos": place, **_figures(rate, amounts, is_inter_state)}

    def ecom(self) -> _Json:
        tables = defaultdict[str, list[_Json]](list)
        for gstin, row in self.by_place(Table.ECOM):
            tables["b2c" if gstin else "urp2c"].append(
                ({"stin": gstin} if gstin else {}) | row | {"flag": "N"}
            )
        return dict(tables)

    def hsn(self) -> _Json:
        tables = defaultdict[str, list[_Json]](list)
        for (is_b2b, code, rate), amounts in sorted(self._by_code.items()):
            rows = tables["hsn_b2b" if is_b2b else "hsn_b2c"]
            service = {"hsn_sc": code, "desc": self._names[code], "uqc": "NA", "qty": 0}
            rows.append({"num": len(rows) + 1, **service, **_figures(rate, amounts, None)})
        return dict(tables)


async def _read_return(ctx: ReportContext) -> Parts:
    file = ReturnJson(require_company(ctx.settings).gstin, ctx[MONTH])
    totals, summaries = Counter[Head](), _Summaries(ctx)
    of_one_gstin: list[Supplies] = []
    large: list[Invoice] = []
    async for supplies in read_supplies(ctx):
        count_gst(totals, supplies.items, supplies.sign)
        summaries.add(supplies)
        if of_one_gstin and (supplies.table, supplies.gstin) != (
            of_one_gstin[0].table,
            of_one_gstin[0].gstin,
        ):
            yield file.row(of_one_gstin[0].table, _registered(of_one_gstin))
            of_one_gstin = []
        if supplies.table in (Table.B2B, Table.CDNR):
            of_one_gstin.append(supplies)
        elif supplies.table in (Table.B2CL, Table.CDNUR) and supplies.invoice:
            large.append(supplies.invoice)
    if of_one_gstin:
        yield file.row(of_one_gstin[0].table, _registered(of_one_gstin))

    large_invoices = sorted(
        (each for each in large if each.kind == "invoice"), key=lambda each: each.place_of_supply
    )
    yield file.end(
        b2cl=[
            {"pos": place, "inv": [_document(each) for each in invoices]}
            for place, invoices in groupby(large_invoices, lambda each: each.place_of_supply)
        ],
        cdnur=[
            {"typ": "B2CL", "pos": each.place_of_supply, **_document(each)}
            for each in large
            if each.kind != "invoice"
        ],
        b2cs=[{"typ": "OE", **row} for _, row in summaries.by_place(Table.B2CS)],
        ecom=summaries.ecom(),
        hsn=summaries.hsn(),
        doc_issue=await _documents_issued(ctx),
    )
    async for part in supplies_ties(ctx, totals):
        yield part


def _registered(supplies: Sequence[Supplies]) -> _Json:
    documents = [
        {**_document(each.invoice), "pos": each.place, "rchrg": "N", "inv_typ": "R"}
        for each in supplies
        if each.invoice
    ]
    return {"ctin": supplies[0].gstin, "inv" if supplies[0].table is Table.B2B else "nt": documents}


def _document(invoice: Invoice) -> _Json:
    by_rate = defaultdict[Decimal, list[Item]](list)
    for item in invoice.items:
        by_rate[item.percent].append(item)
    items = [
        {"num": number, "itm_det": _figures(rate, add_amounts(at_rate), invoice.is_inter_state)}
        for number, (rate, at_rate) in enumerate(by_rate.items(), start=1)
    ]
    day = f"{invoice.dated_on:%d-%m-%Y}"
    if invoice.kind == "invoice":
        identity = {"inum": invoice.number, "idt": day}
    else:
        identity = {"ntty": "C", "nt_num": invoice.number, "nt_dt": day}
    return {**identity, "val": rupees_from_paise(invoice.total_paise), "itms": items}


def _figures(rate: Decimal, amounts: Amounts, is_inter_state: bool | None) -> _Json:
    """With None, it has every head."""
    paise = {"txval": amounts.taxable_paise}
    if is_inter_state is not False:
        paise["iamt"] = amounts.igst_paise
    if not is_inter_state:
        paise |= {"camt": amounts.cgst_paise, "samt": amounts.sgst_paise}
    return {"rt": rate, **{name: rupees_from_paise(each) for name, each in paise.items()}, "csamt": 0}


async def _documents_issued(ctx: ReportContext) -> _Json:
    runs = await ctx.connection.fetch(_RUNS_OF_NUMBERS, ctx[MONTH], next_month(ctx[MONTH]))
    by_type = [
        {
            "doc_num": _DOCUMENT_TYPES[kind],
            "docs": [
                {"num": number, "from": first, "to": last, "totnum": count, "cancel": 0, "net_issue": count}
                for number, (_, first, last, count) in enumerate(its_runs, start=1)
            ],
        }
        for kind, its_runs in groupby(runs, lambda run: run["kind"])
    ]
    return {"doc_det": by_type} if by_type else {}


async def _read_e_invoices(ctx: ReportContext) -> Parts:
    totals, left_out, separator = Counter[Head](), Counter[Head](), ""
    yield ("[",)
    # A late one cannot wait for the lock of the month of its date, since the portal refuses it after 30 days.
    async for supplies in read_supplies(ctx, by_date=False):
        invoice = supplies.invoice if supplies.gstin else None
        count_gst(totals if invoice else left_out, supplies.items, supplies.sign)
        if invoice:
            yield (f"{separator}\n{to_json(e_invoice(invoice))}",)
            separator = ","
    yield ("\n]\n",)
    async for part in supplies_ties(ctx, totals, left_out, by_date=False):
        yield part


GSTR1_JSON = Report(
    name="gstr1",
    title="GSTR-1",
    about="A locked month's invoices, credit notes and supplies to buyers, for the GST portal.",
    role=Role.FINANCE,
    parameters=[MONTH],
    read=_read_return,
)
E_INVOICES = Report(
    name="e-invoices",
    title="E-invoices",
    about="A locked month's invoices and credit notes to registered sellers, for the e-invoice portal.",
    role=Role.FINANCE,
    parameters=[MONTH],
    read=_read_e_invoices,
)
