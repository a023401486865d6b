"""What a month owes to each tax account. TCS is owed by each state's registration, which the ledger does not show."""

from datetime import date, datetime

import msgspec
from msgspec import Struct

from ekbaar.core.clock import next_month
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_json


class Due(Struct, frozen=True):
    account: str
    state: str | None  # only for TCS
    paise: int


# TDS that came with the opening balances is filed from the previous system.
_DUES = """
    SELECT account, state, coalesce(sum(paise), 0)::bigint FROM (
        SELECT seller_state, bool_or(tcs_base_paise IS NOT NULL) AS is_in_gstr8, sum(tds_paise) AS tds,
               sum(igst_paise) AS igst, sum(cgst_paise) AS cgst, sum(sgst_paise) AS sgst,
               sum(tcs_igst_paise) AS tcs_igst, sum(tcs_cgst_paise) AS tcs_cgst, sum(tcs_sgst_paise) AS tcs_sgst
        FROM deductions WHERE day >= $1 AND day < $2 AND kind <> 'opening' GROUP BY 1
    ) AS by_state, LATERAL (VALUES
        (1, 'tds_payable', NULL, tds), (2, 'tcs_payable:igst', seller_state, tcs_igst),
        (3, 'tcs_payable:cgst', seller_state, tcs_cgst), (4, 'tcs_payable:sgst', seller_state, tcs_sgst),
        (5, 'gst_payable:igst', NULL, igst), (6, 'gst_payable:cgst', NULL, cgst), (7, 'gst_payable:sgst', NULL, sgst)
    ) AS due (place, account, state, paise)
    WHERE NOT account ^@ 'tcs' OR (is_in_gstr8 AND state IS NOT NULL)
    GROUP BY place, 1, 2 ORDER BY state NULLS FIRST, place
"""


async def store_dues(connection: Connection, month: date, now: datetime) -> None:
    """This is what marks the month as closed."""
    await connection.execute(
        "INSERT INTO tax_months VALUES ($1, $2, $3) ON CONFLICT (month) DO UPDATE SET closed_at = $2, dues = $3",
        month,
        now,
        as_json(await _sum_dues(connection, month)),
    )


async def read_dues(connection: Connection, month: date) -> list[Due]:
    """For a month that is not closed, this reads all of its deductions."""
    if stored := await connection.fetchval("SELECT dues FROM tax_months WHERE month = $1", month):
        return msgspec.json.decode(stored, type=list[Due])
    return await _sum_dues(connection, month)


async def is_outdated(connection: Connection, month: date) -> bool:
    """Whether the first release closed it, so that its TCS and GST are only the sums of each sale's."""
    return bool(await connection.fetchval("SELECT dues IS NULL FROM tax_months WHERE month = $1", month))


async def _sum_dues(connection: Connection, month: date) -> list[Due]:
    return [Due(*row) for row in await connection.fetch(_DUES, month, next_month(month))]
