"""GSTR-8, the monthly return of TCS: as a table, and as the JSON that the government's offline utility makes."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import NamedTuple

from ekbaar.backoffice.invoices.details import registration_of
from ekbaar.backoffice.reports.model import Column, Parts, Remark, Report, ReportContext, amounts
from ekbaar.backoffice.reports.parameters import MONTH, ONE_STATE, STATE
from ekbaar.backoffice.reports.portal_json import CompanyDetailsMissing, ReturnJson, require_company
from ekbaar.backoffice.reports.tax_ties import TCS_HEADS, filing_remarks, month_ties
from ekbaar.core.gst import STATES
from ekbaar.core.money import rupees_from_paise
from ekbaar.infra.access.operators import Role
from ekbaar.tax import tcs
from ekbaar.tax.deductions import Head
from ekbaar.tax.dues import read_dues

_SUMS = ("b2b_supplies", "b2b_returns", "b2c_supplies", "b2c_returns", "igst", "cgst", "sgst")
# $4 is a state, or 'all'. A seller with no state could once sell anywhere, and is filed where it supplied.
_ROWS = f"""
    SELECT state, encrypted_pan, gstin_suffix, upper(enrolment_number), name, seller_ids, place, {", ".join(_SUMS)}
    FROM (
        SELECT coalesce(seller_state, place) AS state, seller_state, pan_key, gstin_suffix, place,
               min(seller_id) AS seller_id, string_agg(seller_id, ' ' ORDER BY seller_id) AS seller_ids,
               {", ".join(f"sum({name})::bigint AS {name}" for name in _SUMS)}
        FROM ({tcs.sellers_rows("$4 IN ('all', coalesce(seller_state, place_of_supply))")}) AS sellers_rows
        GROUP BY seller_state, pan_key, gstin_suffix, place, CASE WHEN gstin_suffix IS NULL THEN seller_id END
    ) AS row LEFT JOIN pans ON key = row.pan_key, {registration_of("row")}
    WHERE {" OR ".join(f"{name} <> 0" for name in _SUMS)}
    ORDER BY state, gstin_suffix IS NULL, seller_id, encrypted_pan, gstin_suffix, place
"""
_SELLERS_NAMED = 10
_ENROLMENT_LENGTH = 15  # the only one that the utility takes


class _Row(NamedTuple):
    """Of table 3 if it has a GSTIN, and otherwise of table 3.1."""

    state: str
    gstin: str | None
    enrolment_number: str | None
    name: str
    seller_ids: str
    place: str | None  # None for the first release's true-up of a negative month
    b2b_supplies: int
    b2b_returns: int
    b2c_supplies: int
    b2c_returns: int
    igst: int
    cgst: int
    sgst: int

    @property
    def supplies(self) -> int:
        return self.b2b_supplies + self.b2c_supplies

    @property
    def net(self) -> int:
        return self.supplies - self.b2b_returns - self.b2c_returns

    @property
    def taxes(self) -> tuple[int, int, int]:
        return self.igst, self.cgst, self.sgst

    @property
    def is_too_small_to_file(self) -> bool:
        return bool(self.gstin) and 0 < self.net < tcs.SMALLEST_NET_PAISE and not any(self.taxes)


async def _rows(ctx: ReportContext, state: str, totals: Counter[Head]) -> AsyncIterator[_Row]:
    decrypt = lru_cache(maxsize=1)(ctx.vault.decrypt)  # A GSTIN's rows come together.
    async for its_state, encrypted_pan, suffix, *rest in ctx.stream(
        _ROWS, *tcs.month_arguments(ctx[MONTH]), state
    ):
        row = _Row(its_state, suffix and f"{its_state}{decrypt(encrypted_pan)}{suffix}", *rest)
        for head, paise in zip(TCS_HEADS, row.taxes, strict=True):
            totals[head] += paise
        yield row


async def _ties_and_remarks(ctx: ReportContext, state: str, totals: Counter[Head]) -> Parts:
    month, others, heads = ctx[MONTH], Counter[Head](), {head.account: head for head in TCS_HEADS}
    for due in await read_dues(ctx.connection, month) if state != "all" else ():
        if due.state not in (None, state):
            others[heads[due.account]] += due.paise
    async for tie in month_ties(ctx, month, TCS_HEADS, totals, {"Less other states' registrations": others}):
        yield tie
    async for remark in filing_remarks(ctx, month, month):
        yield remark


async def _read_table(ctx: ReportContext) -> Parts:
    totals = Counter[Head]()
    async for row in _rows(ctx, ctx[STATE], totals):
        table, number = ("3", row.gstin) if row.gstin else ("3.1", row.enrolment_number)
        values = row.supplies, row.supplies - row.net, row.net
        yield row.state, table, number, row.name, row.seller_ids, row.place, *values, *row.taxes, _note(row)
    async for part in _ties_and_remarks(ctx, ctx[STATE], totals):
        yield part


def _note(row: _Row) -> str | None:
    if row.place is None:
        return "Returns exceed supplies, so this GSTIN's month counts as nothing"
    if row.is_too_small_to_file:
        return "Too small for any tax that the utility accepts, so the file shows no net value"
    return (
        "Returns exceed supplies, so it bears no tax"
        if row.gstin and row.net < 0 and not any(row.taxes)
        else None
    )


async def _read_json(ctx: ReportContext) -> Parts:
    state, totals = ctx[ONE_STATE], Counter[Head]()
    if (gstin := require_company(ctx.settings).tcs_gstin(state)) is None:
        raise CompanyDetailsMissing(
            f"The setting company.tcs_gstins has none for {STATES[state].name} ({state})."
        )
    file, enrolled, not_enrolled = (
        ReturnJson(gstin, ctx[MONTH]),
        defaultdict[str, list[_Row]](list),
        set[str](),
    )
    async for row in _rows(ctx, state, totals):
        if row.gstin:
            yield file.row("tcs", _registered(row))
        elif row.enrolment_number and len(row.enrolment_number) == _ENROLMENT_LENGTH:
            enrolled[row.enrolment_number].append(row)
        else:
            not_enrolled.add(row.seller_ids)
    for number, rows in enrolled.items():
        supplies, net = sum(row.supplies for row in rows), sum(row.net for row in rows)
        supplies, returns = _not_negative(supplies, supplies - net)
        values = _in_rupees(grsval=supplies, supret=returns, amt=net)
        yield file.row("urd", {"eid": number, **values, "flag": "A"})
    yield file.end()
    async for part in _ties_and_remarks(ctx, state, totals):
        yield part
    if not_enrolled:
        yield Remark(
            "Sellers of goods who are left out for want of an enrolment number of "
            f"{_ENROLMENT_LENGTH} characters: {len(not_enrolled):,}, "
            f"such as {', '.join(sorted(not_enrolled)[:_SELLERS_NAMED])}. Give it, and export again.",
            is_omission=True,
        )


def _registered(row: _Row) -> dict[str, object]:
    if row.is_too_small_to_file:
        row = row._replace(b2c_returns=row.b2c_returns + row.net)
    b2b, b2c = (
        _not_negative(row.b2b_supplies, row.b2b_returns),
        _not_negative(row.b2c_supplies, row.b2c_returns),
    )
    values = _in_rupees(supR=b2b[0], retsupR=b2b[1], supU=b2c[0], retsupU=b2c[1], amt=row.net)
    taxes = _in_rupees(iamt=row.igst, camt=row.cgst, samt=row.sgst)
    return {"stin": row.gstin, "pos": row.place, **values, **taxes, "flag": "A"}


def _not_negative(supplies: int, returns: int) -> tuple[int, int]:
    """A refund that is cancelled in a later month is a negative return, which the utility refuses. It is a supply."""
    return supplies - min(returns, 0), max(returns, 0)


def _in_rupees(**paise: int) -> dict[str, object]:
    return {name: rupees_from_paise(each) for name, each in paise.items()}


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
    read=_read_table,
)
GSTR8_JSON = Report(
    name="gstr8",
    title="GSTR-8",
    about="One state's return of TCS, for the GST portal.",
    role=Role.FINANCE,
    parameters=[MONTH, ONE_STATE],
    read=_read_json,
)
