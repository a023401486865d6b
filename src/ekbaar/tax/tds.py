"""TDS over a financial year.

Past the threshold, the year's waived tax falls due. What a finished month has deducted is deposited and cannot be
given back, so a return that would take the year below it is set off against later sales instead. That set-off lapses
with the year.
"""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from ekbaar.core.clock import start_of_financial_year
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import in_batches
from ekbaar.tax.deductions import Deduction
from ekbaar.tax.rates import RateName, read_rates
from ekbaar.tax.totals import update_totals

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
    )
    SELECT seller_id, nullif(pan_key, ''), (wanted - taken)::bigint,
           CASE WHEN wanted > due THEN 'return kept for set-off' WHEN wanted > taken THEN 'year to date'
                ELSE 'set-off of returns' END
    FROM tds WHERE wanted <> taken
"""


async def differences(
    connection: Connection, blank: Deduction, *, has_ended: bool
) -> AsyncIterator[list[Deduction]]:
    """Each changes what has been taken, and neither the sales nor what is due."""
    await update_totals(connection)
    month, blank = blank.day.replace(day=1), replace(blank, tds_base_paise=0, tds_due_paise=0)
    threshold = (await read_rates(connection)).on(blank.day, RateName.TDS_THRESHOLD)
    arguments = month, has_ended, start_of_financial_year(month), threshold.value
    async for rows in in_batches(connection, _DIFFERENCES, *arguments):
        yield [
            replace(blank, seller_id=seller_id, pan_key=pan_key, tds_paise=paise, rule=rule)
            for seller_id, pan_key, paise, rule in rows
        ]
