"""A quarter's TDS: by PAN, and as the deductee rows of its return, Form 140."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.backoffice.reports.model import Column, Kind, Parts, Remark, Report, ReportContext, amounts
from ekbaar.backoffice.reports.parameters import QUARTER
from ekbaar.backoffice.reports.tax_ties import filing_remarks, month_ties
from ekbaar.core.clock import end_of_month, next_month, start_of_financial_year
from ekbaar.core.money import format_paise, share, split
from ekbaar.infra.access.operators import Role
from ekbaar.ledger import accounts
from ekbaar.tax.deductions import Head
from ekbaar.tax.deposits import Deposit, deposits_for
from ekbaar.tax.rates import RateName, read_rates

# What the return takes in place of a PAN.
_NO_PAN = "PANNOTAVBL"
# Form 140 took the place of 26Q, and payment codes that of sections.
_FIRST_MONTH_OF_FORM_140 = date(2026, 4, 1)

# $1 to $3 are the first days of the months, and $4 that of the next quarter.
# TDS that came with the opening balances is filed from the previous system.
_BY_PAN = """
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
# The month from $1 to before $2. $3 is its year's first month, and $4 the threshold. A true-up has no rate.
_DEDUCTEES = """
    WITH past_threshold AS (
        SELECT pan_key FROM tax_totals WHERE month BETWEEN $3 AND $1 GROUP BY 1 HAVING sum(gross_paise) > $4
    ), by_rate AS (
        SELECT pan_key, CASE WHEN pan_key IS NULL THEN seller_id END AS without_pan, min(seller_id) AS seller_id,
               rate.value AS rate_bps, rate.name = 'tds_no_pan_bps' AS is_higher_rate,
               is_waivable AND past_threshold.pan_key IS NULL AS is_waived,
               coalesce(sum(tds_base_paise) FILTER (WHERE NOT is_late), 0) AS amount_paise,
               sum(tds_due_paise) AS due_paise, sum(tds_paise) AS tds_paise,
               max(day) FILTER (WHERE kind = 'sale') AS day
        FROM deductions LEFT JOIN tax_rates AS rate ON rate.id = tds_rate_id LEFT JOIN past_threshold USING (pan_key)
        WHERE day >= $1 AND day < $2 AND tds_base_paise IS NOT NULL AND kind <> 'opening' GROUP BY 1, 2, 4, 5, 6
    )
    SELECT encrypted_pan,
           coalesce(CASE WHEN sellers.pan_key IS NOT DISTINCT FROM deductee.pan_key THEN legal_name END, name),
           tds_paise, parts
    FROM (
        SELECT pan_key, min(seller_id) AS seller_id, sum(tds_paise)::bigint AS tds_paise,
               json_agg(by_rate ORDER BY rate_bps, is_waived) FILTER (WHERE rate_bps IS NOT NULL) AS parts
        FROM by_rate GROUP BY pan_key, without_pan
    ) AS deductee JOIN sellers ON id = seller_id LEFT JOIN pans ON key = deductee.pan_key
    ORDER BY seller_id, encrypted_pan
"""


class _Credit(Struct, frozen=True, kw_only=True):
    """What one deductee was credited with in a month at one rate, less its returns."""

    rate_bps: int
    is_higher_rate: bool = False
    is_waived: bool = False
    amount_paise: int = 0
    due_paise: int = 0
    tds_paise: int = 0
    day: date | None = None  # of its last sale

    @property
    def reason(self) -> str | None:
        return "Y" if self.is_waived else "C" if self.is_higher_rate else None

    @property
    def note(self) -> str | None:
        more_paise = self.tds_paise - max(self.due_paise, 0)
        if self.is_waived or not more_paise:
            return None
        if more_paise > 0:
            return f"{format_paise(more_paise)} is for earlier sales"
        return f"Lowered by earlier returns, whose {format_paise(-more_paise)} is set off"


class _Challans:
    """A month's deposits, which are used up in the order in which they were made."""

    def __init__(self, deposits: Sequence[Deposit]) -> None:
        self._left_paise = {each: each.amount_paise for each in deposits}
        self.unpaid_paise = 0

    @property
    def unused_paise(self) -> int:
        return sum(self._left_paise.values())

    def allot(self, tds_paise: int) -> list[tuple[Deposit | None, int]]:
        """The return lists every row under a challan, so one with no tax goes under the first."""
        if not tds_paise:
            return [(next(iter(self._left_paise), None), 0)]
        shares: list[tuple[Deposit | None, int]] = []
        for deposit, left_paise in self._left_paise.items():
            if (paise := min(left_paise, tds_paise)) > 0:
                shares.append((deposit, paise))
                self._left_paise[deposit] -= paise
                tds_paise -= paise
        self.unpaid_paise += tds_paise
        return [*shares, (None, tds_paise)] if tds_paise else shares


_CREDITS = msgspec.json.Decoder(list[_Credit])


def months_of(quarter: date) -> list[date]:
    return [quarter, second := next_month(quarter), next_month(second)]


async def _read_by_pan(ctx: ReportContext) -> Parts:
    months, totals = months_of(ctx[QUARTER]), Counter[date]()
    async for encrypted_pan, *details, taxes in ctx.stream(_BY_PAN, *months, next_month(months[-1])):
        totals.update(dict(zip(months, taxes, strict=True)))
        yield _pan(ctx, encrypted_pan), *details, *taxes, sum(taxes)
    async for part in _ties_and_remarks(ctx, totals):
        yield part
    for month in months:
        for each in await _tds_deposits(ctx, month):
            paid = f"{format_paise(each.amount_paise)} on {each.day}, UTR {each.utr}"
            yield Remark(f"Deposited for {month:%B %Y}: {paid}.")


async def _tds_deposits(ctx: ReportContext, month: date) -> list[Deposit]:
    """Those that paid for the month, whenever they were made."""
    return [
        each for each in await deposits_for(ctx.connection, month) if each.account == accounts.TDS_PAYABLE
    ]


async def _read_deductees(ctx: ReportContext) -> Parts:
    totals, rates = Counter[date](), await read_rates(ctx.connection)
    for month in months_of(ctx[QUARTER]):
        last_day, code = end_of_month(month), "1035" if month >= _FIRST_MONTH_OF_FORM_140 else "94O"
        if not rates.has(last_day, RateName.TDS):
            continue
        deposits = await _tds_deposits(ctx, month)
        challans, usual = _Challans(deposits), _Credit(rate_bps=rates.on(last_day, RateName.TDS).value)
        threshold_paise = rates.on(last_day, RateName.TDS_THRESHOLD).value
        arguments = month, next_month(month), start_of_financial_year(month), threshold_paise
        async for encrypted_pan, name, tds_paise, parts in ctx.stream(_DEDUCTEES, *arguments):
            deductee = _pan(ctx, encrypted_pan), name, code
            for credit in _as_deducted(_CREDITS.decode(parts or "[]"), tds_paise, usual):
                shares = challans.allot(credit.tds_paise)
                parts_paise = split(credit.amount_paise, [abs(paise) or 1 for _, paise in shares])
                rate = f"{0 if credit.is_waived else credit.rate_bps / 100:g}%"
                for (deposit, paise), amount_paise in zip(shares, parts_paise, strict=True):
                    totals[month] += paise
                    challan = (
                        (deposit.bsr_code, deposit.challan_number, deposit.day, deposit.utr)
                        if deposit
                        else (None,) * 4
                    )
                    figures = amount_paise, rate, paise, paise if deposit else 0
                    yield (
                        f"{month:%Y-%m}",
                        *challan,
                        *deductee,
                        credit.day or last_day,
                        *figures,
                        credit.reason,
                        credit.note,
                    )
        if challans.unpaid_paise > 0:
            yield Remark(
                f"{format_paise(challans.unpaid_paise)} for {month:%B %Y} has no deposit.", is_omission=True
            )
        if challans.unused_paise:
            yield Remark(
                f"{format_paise(challans.unused_paise)} of the deposits for {month:%B %Y} is left over."
            )
        for each in deposits:
            if not (each.bsr_code and each.challan_number):
                yield Remark(
                    f"The deposit of {each.day}, UTR {each.utr}, lacks its BSR code or challan number.",
                    is_omission=True,
                )
    async for part in _ties_and_remarks(ctx, totals):
        yield part


def _as_deducted(credited: Sequence[_Credit], tds_paise: int, usual: _Credit) -> Iterator[_Credit]:
    """Share what the month deducted among its rates, with no row negative and none that reads as a short deduction.

    So a set-off lowers the amount along with the tax, and a catch-up goes on the row that crossed the threshold.
    """
    yield from (replace(each, tds_paise=0) for each in credited if each.is_waived and each.amount_paise > 0)
    taxed = [each for each in credited if not each.is_waived] or [usual]
    dues = [max(each.due_paise, 0) for each in taxed]
    for each, paise in zip(taxed, split(tds_paise, dues if any(dues) else [1] * len(taxed)), strict=True):
        amount_paise = each.amount_paise
        if each.due_paise > max(paise, 0):
            amount_paise = share(amount_paise, paise, each.due_paise)
        elif paise > 0 >= amount_paise and each.rate_bps:
            amount_paise = share(paise, 10_000, each.rate_bps)
        if paise or amount_paise > 0:
            yield replace(each, amount_paise=amount_paise, tds_paise=paise)


def _pan(ctx: ReportContext, encrypted_pan: str | None) -> str:
    return ctx.vault.decrypt(encrypted_pan) if encrypted_pan else _NO_PAN


async def _ties_and_remarks(ctx: ReportContext, totals: Counter[date]) -> Parts:
    months = months_of(ctx[QUARTER])
    for month in months:
        async for tie in month_ties(ctx, month, [Head.TDS], {Head.TDS: totals[month]}):
            yield tie
    async for remark in filing_remarks(ctx, months[0], months[-1]):
        yield remark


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
    read=_read_by_pan,
)
TDS_DEDUCTEES = Report(
    name="tds-deductees",
    title="TDS return's deductee rows",
    about="A quarter's rows for Form 140: one for each PAN, month, rate and challan.",
    role=Role.FINANCE,
    parameters=[QUARTER],
    columns=[
        *map(Column, ("Month", "BSR code", "Challan number")),
        Column("Deposited on", Kind.DAY),
        *map(Column, ("UTR", "PAN", "Name", "Payment code")),
        Column("Credited on", Kind.DAY),
        *amounts("Amount credited"),
        Column("Rate"),
        *amounts("TDS deducted", "TDS deposited"),
        *map(Column, ("Reason", "Note")),
    ],
    read=_read_deductees,
)
