"""The summary journal: a month as a few vouchers, for the company's general ledger."""

from collections import Counter
from datetime import timedelta

from ekbaar.backoffice.reports.model import Column, Kind, Parts, Remark, Report, ReportContext, amounts
from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.backoffice.reports.tie_out import Working, tie_to_sum
from ekbaar.core.clock import next_month, start_of_day
from ekbaar.ledger.accounts import ROLLED_UP_ACCOUNT, nature_of
from ekbaar.ledger.months import balances_at_sql

_VOUCHERS = f"""
    SELECT kind, {ROLLED_UP_ACCOUNT}, sum(amount_paise)::bigint FROM entries JOIN journals ON id = journal_id
    WHERE entries.posted_at >= $1 AND entries.posted_at < $2 AND journals.posted_at >= $1 AND journals.posted_at < $2
    GROUP BY 1, 2 HAVING sum(amount_paise) <> 0 ORDER BY 1, sum(amount_paise) < 0, 2
"""
_LAST_LOCK = "SELECT max(id), max(ends_at) FROM month_locks WHERE ends_at <= $1"
# The opening balance is summed forward from the last lock, $3, which ended at $4, or else from the first entry.
_OPENING_AND_CLOSING = f"""
    SELECT {ROLLED_UP_ACCOUNT}, sum(opening)::bigint, sum(closing)::bigint FROM (
        SELECT account, 0 AS opening, amount_paise AS closing FROM {balances_at_sql("$2")} AS closing
        UNION ALL SELECT account, amount_paise, 0 FROM closing_balances WHERE month_id = $3
        UNION ALL SELECT account, amount_paise, 0 FROM entries
                  WHERE posted_at >= coalesce($4::timestamptz, '-infinity') AND posted_at < $1
    ) AS ends GROUP BY 1 ORDER BY 1
"""


async def _read(ctx: ReportContext) -> Parts:
    month = ctx[MONTH]
    period = start_of_day(month), start_of_day(next_month(month))
    last_day = next_month(month) - timedelta(days=1)
    moved: Counter[str] = Counter()
    (last_lock,) = await ctx.connection.fetch(_LAST_LOCK, period[0])
    async for kind, account, paise in ctx.stream(_VOUCHERS, *period):
        moved[account] += paise
        debit, credit = (paise, None) if paise > 0 else (None, -paise)
        yield last_day, f"{month:%Y-%m} {kind}", account, nature_of(account).value, debit, credit
    rows = await ctx.connection.fetch(_OPENING_AND_CLOSING, *period, *last_lock)
    ends = dict.fromkeys(moved, (0, 0)) | {account: (opening, closing) for account, opening, closing in rows}
    for account, (opening, closing) in sorted(ends.items()):
        normal = nature_of(account).normal_balance
        workings = Working("Closing balance", normal(closing)), Working("Less opening", -normal(opening))
        yield tie_to_sum(f"The vouchers, to {account}", normal(moved[account]), workings)
    if not await ctx.connection.fetchval("SELECT max(ends_at) >= $1 FROM month_locks", period[1]):
        yield Remark(f"{month:%B %Y} is not locked, so these figures can still change.")


SUMMARY_JOURNAL = Report(
    name="summary-journal",
    title="Summary journal",
    about="A month as one balanced voucher for each kind of journal, for the company's main books.",
    parameters=[MONTH],
    columns=[
        Column("Date", Kind.DAY),
        *map(Column, ("Voucher", "Account", "Nature")),
        *amounts("Debit", "Credit"),
    ],
    read=_read,
)
