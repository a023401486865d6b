"""Brings what each sale accrued into line with rules that look at a whole month or year.

TDS: past the threshold, the year's waived tax falls due. What a finished month has deducted is deposited and
cannot be given back, so a return that would take the year below it is set off against later sales instead,
and that set-off lapses with the year.

TCS: a month whose returns exceed its sales counts as nothing, and does not carry forward.
"""

from datetime import date, datetime, timedelta

from msgspec.structs import replace

from ekbaar.core.clock import day_of, next_month, start_of_day, start_of_financial_year
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Journal, credit, debit, post
from ekbaar.tax.deductions import DEDUCTIONS, Deduction, Head
from ekbaar.tax.rates import RateName, read_rates
from ekbaar.tax.totals import update_totals

_ROWS_AT_ONCE = 5000
# Long enough for the last captures of a month to have committed.
_MONTH_END_WAIT = timedelta(minutes=1)

# $1: the month. $2: whether it has ended. $3: the year's first month. $4: the threshold.
_DIFFERENCES = """
    WITH year AS (
        SELECT seller_id, pan_key, sum(tds_paise) AS taken,
               sum(due_paise) + CASE
                   WHEN sum(sum(gross_paise)) OVER (PARTITION BY pan_key) > $4 THEN sum(waivable_paise) ELSE 0
               END AS due,
               coalesce(sum(tds_paise) FILTER (WHERE month < $1), 0) AS deposited
        FROM tax_totals WHERE month BETWEEN $3 AND $1 GROUP BY seller_id, pan_key
    ), tds AS (
        SELECT *, greatest(due, CASE WHEN $2 THEN deposited ELSE least(deposited, taken) END) AS wanted FROM year
    ), tcs AS (
        SELECT *, sum(tcs_cgst_paise + tcs_sgst_paise + tcs_igst_paise)
            OVER (PARTITION BY pan_key, seller_state, gstin_suffix) AS month_paise
        FROM tax_totals WHERE $2 AND month = $1
    )
    SELECT seller_id, pan_key, '' AS seller_state, '' AS gstin_suffix, 'tds' AS head, (wanted - taken)::bigint,
           CASE WHEN wanted > due THEN 'return kept for set-off' WHEN wanted > taken THEN 'year to date'
                ELSE 'set-off of returns' END
    FROM tds WHERE wanted <> taken
    UNION ALL
    SELECT seller_id, pan_key, seller_state, gstin_suffix, head, -taken_paise, 'negative month ignored'
    FROM tcs, LATERAL (
        VALUES ('tcs_cgst', tcs_cgst_paise), ('tcs_sgst', tcs_sgst_paise), ('tcs_igst', tcs_igst_paise)
    ) AS heads (head, taken_paise)
    WHERE month_paise < 0 AND taken_paise <> 0
"""


async def true_up(connection: Connection, runtime: Runtime) -> int:
    """Close each month that has ended, then adjust the current one. Returns the number of adjustments."""
    await advisory_lock(connection, "tax")
    now = runtime.now()
    count = await _close_months(connection, runtime, now)
    return count + await _adjust(connection, runtime, day_of(now).replace(day=1), now, has_ended=False)


def month_end_task(database: Database, runtime: Runtime) -> PeriodicTask:
    closed_before: date | None = None

    async def close() -> int:
        nonlocal closed_before
        month = _open_month(runtime.now())
        if month == closed_before:
            return 0
        async with database.transaction() as connection:
            await advisory_lock(connection, "tax")
            count = await _close_months(connection, runtime, runtime.now())
        closed_before = month
        return count

    return PeriodicTask("month-end tax", close, interval_seconds=10)


def _open_month(now: datetime) -> date:
    return day_of(now - _MONTH_END_WAIT).replace(day=1)


async def _close_months(connection: Connection, runtime: Runtime, now: datetime) -> int:
    await update_totals(connection)
    months = await connection.fetch(
        """
        SELECT DISTINCT month FROM tax_totals
        WHERE month < $1 AND month > coalesce((SELECT max(month) FROM tax_months), '-infinity') ORDER BY month
        """,
        _open_month(now),
    )
    count = 0
    for (month,) in months:
        last_instant = start_of_day(next_month(month)) - timedelta(seconds=1)
        count += await _adjust(connection, runtime, month, last_instant, has_ended=True)
        await connection.execute("INSERT INTO tax_months VALUES ($1, $2)", month, now)
    return count


async def _adjust(
    connection: Connection, runtime: Runtime, month: date, at: datetime, *, has_ended: bool
) -> int:
    await update_totals(connection)
    threshold = (await read_rates(connection)).on(day_of(at), RateName.TDS_THRESHOLD)
    rows = await connection.cursor(
        _DIFFERENCES, month, has_ended, start_of_financial_year(month), threshold.value
    )
    cause_id, count = runtime.new_id("tru"), 0
    while batch := await rows.fetch(_ROWS_AT_ONCE):
        deductions = [
            _with_adjustment(
                Deduction(
                    kind="true_up",
                    cause_id=cause_id,
                    number=count + number,
                    day=day_of(at),
                    seller_id=seller_id,
                    pan_key=pan_key or None,
                    seller_state=state or None,
                    gstin_suffix=suffix or None,
                    rule=rule,
                ),
                Head(head),
                paise,
            )
            for number, (seller_id, pan_key, state, suffix, head, paise, rule) in enumerate(batch, start=1)
        ]
        await DEDUCTIONS.insert(connection, deductions)
        await post(connection, [_journal(each, at, runtime.now()) for each in deductions])
        count += len(batch)
    return count


def _with_adjustment(deduction: Deduction, head: Head, paise: int) -> Deduction:
    """It changes what has been taken, and neither the sales nor what is due."""
    if head is Head.TDS:
        return replace(deduction, tds_base_paise=0, tds_paise=paise, tds_due_paise=0)
    return replace(deduction, tcs_base_paise=0, **{f"{head}_paise": paise})


def _journal(deduction: Deduction, at: datetime, now: datetime) -> Journal:
    """If the seller's balance cannot cover it, the balance goes negative until later sales do."""
    ((head, paise),) = deduction.by_head()
    return Journal(
        key=f"tax_true_up:{deduction.cause_id}:{deduction.number}",
        kind="tax_true_up",
        cause_id=deduction.cause_id,
        occurred_at=at,
        recorded_at=now,
        lines=(
            debit(accounts.seller_payable(deduction.seller_id or ""), paise),
            credit(head.account, paise),
        ),
    )
