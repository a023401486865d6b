"""Brings what each sale accrued into line with the rules that look at a whole month or year.

`tds`, `tcs` and `gst` each work out their differences. This books them, as one journal for each seller and tax.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import date, datetime, timedelta
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from ekbaar.core.clock import day_of, next_month, start_of_day
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.shards.drain_locks import require_drained
from ekbaar.infra.jobs.definitions import PeriodicTask, Progress, no_progress
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Journal, credit, debit, net_lines, post
from ekbaar.tax import gst, tcs, tds
from ekbaar.tax.deductions import DEDUCTIONS, Deduction
from ekbaar.tax.dues import store_dues
from ekbaar.tax.totals import update_totals

# Long enough for the last captures of a month to have committed.
_MONTH_END_WAIT = timedelta(minutes=1)

# Given a blank true-up, it yields batches of them filled in.
_Differences = Callable[[Connection, Deduction], AsyncIterator[list[Deduction]]]

_FIRST_UNLOCKED = (
    "SELECT greatest(min(month), (SELECT ist_day(max(ends_at)) FROM month_locks)) FROM tax_totals"
)
_UNLOCKED_AND_CLOSED = (
    f"SELECT month, dues IS NULL FROM tax_months WHERE month >= ({_FIRST_UNLOCKED}) ORDER BY month"
)


async def true_up(connection: Connection, runtime: Runtime) -> int:
    """Close each month that has ended, then adjust the current one's TDS. Returns the number of adjustments."""
    count = await close_months(connection, runtime)
    return count + await _book(connection, runtime, runtime.now(), partial(tds.differences, has_ended=False))


async def close_months(
    connection: Connection,
    runtime: Runtime,
    *,
    since: date = date.max,
    through: date = date.max,
    progress: Progress = no_progress,
) -> int:
    """Close each month that has ended. Those from `since` on are closed again, unless they are locked.

    Closing a month again books only what has changed.
    """
    await advisory_lock(connection, "tax")
    await require_drained(connection, before=start_of_day(open_month(runtime.now())))
    await update_totals(connection)
    if (first := await connection.fetchval(_FIRST_UNLOCKED)) is None:
        return 0
    last_closed = await connection.fetchval("SELECT max(month) FROM tax_months")
    month, count = max(first, min(next_month(last_closed), since)) if last_closed else first, 0
    while month < open_month(runtime.now()) and month <= through:
        last_instant = start_of_day(next_month(month)) - timedelta(seconds=1)
        steps: dict[str, _Differences] = {
            "TDS": partial(tds.differences, has_ended=True),
            "TCS": tcs.differences,
            "GST": gst.differences,
        }
        for tax, differences in steps.items():
            stage = f"Truing up {tax} for {month:%B %Y}"
            count += await _book(connection, runtime, last_instant, differences, partial(progress, stage))
        await store_dues(connection, month, runtime.now())
        month = next_month(month)
    return count


async def bring_months_up_to_date(
    database: Database, runtime: Runtime, progress: Progress = no_progress
) -> None:
    """Close again from the first unlocked month that the first release closed, or whose dates of supply have moved."""
    async with database.transaction() as connection:
        await advisory_lock(connection, "tax")
        since = date.max
        for month, is_outdated in await connection.fetch(_UNLOCKED_AND_CLOSED):
            if is_outdated or await tcs.have_supplies_moved(connection, month):
                since = month
                break
        await close_months(connection, runtime, since=since, progress=progress)


def month_end_task(
    database: Database, runtime: Runtime, drain_shards: Callable[[], Awaitable[None]]
) -> PeriodicTask:
    closed_before: date | None = None

    async def close() -> int:
        nonlocal closed_before
        month = open_month(runtime.now())
        if month == closed_before:
            return 0
        await drain_shards()
        async with database.transaction() as connection:
            count = await close_months(connection, runtime)
        closed_before = month
        return count

    return PeriodicTask("month-end tax", close, interval_seconds=10)


def open_month(now: datetime) -> date:
    return day_of(now - _MONTH_END_WAIT).replace(day=1)


async def _book(
    connection: Connection,
    runtime: Runtime,
    at: datetime,
    differences: _Differences,
    progress: Callable[[int, None], None] = lambda done, total: None,
) -> int:
    blank = Deduction(kind="true_up", cause_id=runtime.new_id("tru"), day=day_of(at), seller_id=None)
    count = 0
    progress(count, None)
    async for batch in differences(connection, blank):
        by_journal = [
            [replace(each, number=number) for each in own]
            for number, (_, own) in enumerate(groupby(batch, lambda each: each.seller_id), start=count + 1)
        ]
        await DEDUCTIONS.insert(connection, [each for own in by_journal for each in own])
        journals = [_journal(own, at, runtime.now()) for own in by_journal]
        await post(connection, [each for each in journals if each])
        count += len(by_journal)
        progress(count, None)
    return count


def _journal(deductions: list[Deduction], at: datetime, now: datetime) -> Journal | None:
    """None if they cancel out. If the seller's balance cannot cover it, that goes negative until later sales do."""
    first = deductions[0]
    lines = net_lines(
        line
        for each in deductions
        for head, paise in each.by_head()
        for line in (
            debit(accounts.seller_payable(first.seller_id or ""), paise),
            credit(head.account, paise),
        )
    )
    if not lines:
        return None
    return Journal(
        key=f"tax_true_up:{first.cause_id}:{first.number}",
        kind="tax_true_up",
        cause_id=first.cause_id,
        occurred_at=at,
        recorded_at=now,
        lines=lines,
    )
