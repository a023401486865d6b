"""Locking a month: every seller has sold to several states at odd prices, and one in three has had a return."""

from datetime import date, timedelta

from bench.rig import Rig, Timed, expect, load_sellers, progress_note
from ekbaar.app.services import Services
from ekbaar.backoffice.month_end.locking import LockRequest
from ekbaar.core.clock import SystemClock, day_of, previous_month
from ekbaar.infra.jobs.definitions import Progress
from ekbaar.ledger.months import MonthLock

# Straight into the tables: only the lock is measured, with its true-ups and its invoices.
_ADDRESSES = """
    SET LOCAL ekbaar.actor = 'bench';
    UPDATE sellers SET legal_name = name, address = '{"street": "1 Sample Road", "city": "Mysuru", "pin": "570001"}'
"""
_SALES = """
    INSERT INTO deductions (
        kind, cause_id, checkout_id, number, day, charged_on, seller_id, pan_key, seller_state, gstin_suffix,
        place_of_supply, is_waivable, is_late, commission_base_paise, commission_paise,
        gst_base_paise, gst_rate_id, cgst_paise, sgst_paise, tcs_base_paise, tcs_rate_id, tcs_igst_paise,
        tds_base_paise, tds_rate_id, tds_paise, tds_due_paise
    )
    SELECT CASE WHEN round = 8 THEN 'refund' ELSE 'sale' END, 'pay_' || sale, 'chk_' || sale, 1, $1::date + round,
           CASE WHEN round = 8 THEN $1::date END, id, pan_key, '29', '1Z5', (30 + round % 4)::text, true, false,
           paise, paise / 8, paise / 8, gst, round(paise / 8 * 0.09), round(paise / 8 * 0.09),
           paise, tcs, round(paise * 0.005), paise, tds, 0, round(paise * 0.001)
    FROM generate_series(1, 8) AS round, (SELECT row_number() OVER () AS n, id, pan_key FROM sellers) AS seller,
         md5(id || round) AS sale, LATERAL (
             SELECT (9900 + (n * 7919 + round * 104729) % 200000) * CASE WHEN round = 8 THEN -1 ELSE 1 END AS paise
         ) AS price, (
             SELECT max(id) FILTER (WHERE name = 'gst_bps'), max(id) FILTER (WHERE name = 'tcs_bps'),
                    max(id) FILTER (WHERE name = 'tds_bps')
             FROM tax_rates
         ) AS rates (gst, tcs, tds)
    WHERE round < 8 OR n % 3 = 0
"""


async def job(rig: Rig, sellers: int) -> Timed[MonthLock]:
    progress_note(f"Loading {sellers:,} sellers.")
    await load_sellers(rig, sellers)
    async with rig.database.transaction() as connection:
        await connection.execute(_ADDRESSES)
        await connection.execute(_SALES, _last_month())

    timed = await rig.timed(_lock)

    expect("Documents", await rig.database.fetchval("SELECT count(*) FROM invoices"), sellers + sellers // 3)
    return timed


async def _lock(services: Services, progress: Progress) -> MonthLock:
    request = LockRequest(month=f"{_last_month():%Y-%m}", despite="There are no statements.")
    return await services.month_locker.lock("bench", request, progress)


def _last_month() -> date:
    """A month cannot be locked in the first hour of the next."""
    return previous_month(day_of(SystemClock().now() - timedelta(days=1)))
