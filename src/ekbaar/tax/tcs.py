"""TCS over a month. A row of GSTR-8 is one GSTIN and one place of supply, and it bears the rate on its net value.

The government's utility refuses a row whose tax is a paisa under that, whose CGST and SGST differ, or that has tax on
a net value of zero or less. So the true-up rounds each half up, and leaves no tax on such a row.
"""

from collections.abc import AsyncIterator
from datetime import date, timedelta

from msgspec.structs import replace

from ekbaar.core.clock import next_month, previous_month, start_of_day
from ekbaar.core.gst import current_state_sql
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import in_batches
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.tax.deductions import Deduction
from ekbaar.tax.rates import RateName, read_rates

# The utility takes at most a paisa more than 1%. Under this net value, even a paisa for each half is too much.
SMALLEST_NET_PAISE = 50

_PLACE = current_state_sql("place_of_supply")
_ROW = "seller_state, pan_key, gstin_suffix, place"
_OF_LINE = """
    SELECT * FROM deductions
    WHERE checkout_id = line.checkout_id AND seller_order_id = line.seller_order_id AND tcs_base_paise IS NOT NULL
"""


def sellers_rows(condition: str) -> str:
    """SQL for each seller's part of each row, given `month_arguments` and a condition on deductions.

    Returns are positive. A line that is supplied later takes its value out of the month, and leaves its tax there for
    the true-up to give back.
    """
    return f"""
    SELECT seller_id, seller_state, pan_key, gstin_suffix, {_PLACE} AS place,
           sum(value * (is_b2b AND is_supply)::int) AS b2b_supplies,
           -sum(value * (is_b2b AND NOT is_supply)::int) AS b2b_returns,
           sum(value * (NOT is_b2b AND is_supply)::int) AS b2c_supplies,
           -sum(value * (NOT is_b2b AND NOT is_supply)::int) AS b2c_returns,
           sum(value) AS net,
           sum(value * coalesce((SELECT value FROM tax_rates WHERE id = tcs_rate_id), 0)) AS at_own_rates,
           coalesce(sum(igst), 0) AS igst, coalesce(sum(cgst), 0) AS cgst, coalesce(sum(sgst), 0) AS sgst
    FROM (
        SELECT seller_id, seller_state, pan_key, gstin_suffix, place_of_supply, is_b2b, tcs_rate_id,
               kind = 'sale' AS is_supply, sum(tcs_base_paise) AS value,
               sum(tcs_igst_paise) AS igst, sum(tcs_cgst_paise) AS cgst, sum(tcs_sgst_paise) AS sgst
        FROM deductions WHERE day >= $1 AND day < $2 AND tcs_base_paise IS NOT NULL GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
        UNION ALL
        SELECT seller_id, seller_state, pan_key, gstin_suffix, place_of_supply, is_b2b, tcs_rate_id,
               kind = 'sale', -tcs_base_paise, 0, 0, 0
        FROM later_supplies AS line, LATERAL ({_OF_LINE} AND day >= $1 AND day < $2 OFFSET 0) AS taken_out
        WHERE month = $1
        UNION ALL
        SELECT seller_id, seller_state, pan_key, gstin_suffix, place_of_supply, is_b2b, tcs_rate_id,
               true, tcs_base_paise, 0, 0, 0
        FROM later_supplies AS line, LATERAL ({_OF_LINE} AND day < $1 OFFSET 0) AS brought_in
        WHERE month = $3
            AND NOT EXISTS (SELECT FROM later_supplies WHERE month = $1 AND seller_order_id = line.seller_order_id)
    ) AS parts WHERE {condition} GROUP BY 1, 2, 3, 4, 5
    """


# A line that has been in a month's return is not moved out of it by a later month's true-up. $2 to $3 is the month, and
# $4 are the lines that the month before left out.
_LATER_SUPPLIES = """
    SELECT checkout_id, id FROM shard.seller_orders AS line
    WHERE supplied_on >= $1 AND (
        (SELECT paid_at >= $2 AND paid_at < $3 FROM shard.checkouts WHERE id = checkout_id) OR id = ANY($4)
    )
"""

# $4 and $5 are the month's lowest and highest rates. If they differ, each sale counts at its own.
# Sellers who share a GSTIN each bear the rate on their own net, and the largest takes the row's rounding.
_DIFFERENCES = f"""
    WITH parts AS (
        SELECT *, sum(net) OVER row AS row_net, sum(at_own_rates) OVER row AS row_at_own_rates,
               sum(own) OVER row AS row_own, row_number() OVER (row ORDER BY net DESC, seller_id) = 1 AS is_largest
        FROM ({sellers_rows("gstin_suffix IS NOT NULL")}) AS sellers_rows,
             LATERAL (SELECT seller_state = place AS is_within_state) AS where_to,
             LATERAL (SELECT 1 + is_within_state::int AS heads) AS split,
             LATERAL (SELECT round(at_own_rates / 10000 / heads) AS own) AS for_each_head
        WINDOW row AS (PARTITION BY {_ROW})
    ), with_due AS (
        SELECT *, CASE WHEN row_net >= CASE WHEN is_within_state THEN {SMALLEST_NET_PAISE} ELSE 1 END THEN greatest(
            round(least(greatest(row_at_own_rates, row_net * $4::int), row_net * $5::int) / 10000), least($4, 1)
        ) END AS due FROM parts
    ), changes AS (
        SELECT seller_id, {_ROW},
               CASE WHEN due IS NULL THEN 'returns cancel the supplies' ELSE 'rate on the month''s net' END AS rule,
               (borne * (NOT is_within_state)::int - igst)::bigint AS igst,
               (borne * is_within_state::int - cgst)::bigint AS cgst,
               (borne * is_within_state::int - sgst)::bigint AS sgst
        FROM with_due,
             LATERAL (SELECT coalesce(own + (ceil(due / heads) - row_own) * is_largest::int, 0) AS borne) AS by_head
    )
    SELECT * FROM changes WHERE (igst, cgst, sgst) <> (0, 0, 0) ORDER BY seller_id, {_ROW}
"""


def month_arguments(month: date) -> tuple[date, date, date]:
    """$1 to $3 of this module's SQL: the month, the next and the one before."""
    return month, next_month(month), previous_month(month)


async def have_supplies_moved(connection: Connection, month: date) -> bool:
    """Whether a date of supply has been given or changed, since the month was closed, in a way that changes it."""
    return (await _find_later_supplies(connection, month)).keys() != set(
        await _left_out_of(connection, month)
    )


async def _find_later_supplies(connection: Connection, month: date) -> dict[str, str]:
    """Each line's id, with its checkout's."""
    carried = await _left_out_of(connection, previous_month(month))
    end = next_month(month)
    rows = await fetch_all(connection, _LATER_SUPPLIES, end, start_of_day(month), start_of_day(end), carried)
    return {line_id: checkout_id for checkout_id, line_id in rows}


async def _left_out_of(connection: Connection, month: date) -> list[str]:
    rows = await connection.fetch("SELECT seller_order_id FROM later_supplies WHERE month = $1", month)
    return [line_id for (line_id,) in rows]


async def differences(connection: Connection, blank: Deduction) -> AsyncIterator[list[Deduction]]:
    """For the month that ends on `blank.day`."""
    month, rates = blank.day.replace(day=1), await read_rates(connection)
    await connection.execute("DELETE FROM later_supplies WHERE month = $1", month)
    later = await _find_later_supplies(connection, month)
    await connection.execute(
        "INSERT INTO later_supplies SELECT $1, * FROM unnest($2::text[], $3::text[])",
        month,
        list(later.values()),
        list(later),
    )
    in_force = [rates.on(month + timedelta(days=days), RateName.TCS).value for days in range(blank.day.day)]
    arguments = *month_arguments(month), min(in_force), max(in_force)
    async for rows in in_batches(connection, _DIFFERENCES, *arguments):
        yield [
            replace(
                blank,
                seller_id=seller_id,
                seller_state=state,
                pan_key=pan_key,
                gstin_suffix=suffix,
                place_of_supply=place,
                tcs_base_paise=0,
                tcs_igst_paise=igst or None,
                tcs_cgst_paise=cgst or None,
                tcs_sgst_paise=sgst or None,
                rule=rule,
            )
            for seller_id, state, pan_key, suffix, place, rule, igst, cgst, sgst in rows
        ]
