"""Each seller's TDS totals by month, from which a true-up works.

No capture writes them. The trigger `in_totals` on `deductions` lists each statement's ids in `uncounted_deductions`,
and a true-up adds those deductions in before it reads the totals. It notes a checksum of what it added in
`counted_deductions`, so that the audit can check the totals a piece at a time.
"""

from ekbaar.infra.db.pool import Connection

# A few seconds' work. Fewer would rewrite each seller's row more often.
_DEDUCTIONS_AT_ONCE = 1_000_000

_KEY = "month, seller_id, pan_key"
_AMOUNTS = {
    "gross_paise": "sum(tds_base_paise) FILTER (WHERE kind IN ('sale', 'opening'))",
    "due_paise": "sum(tds_due_paise) FILTER (WHERE NOT is_waivable)",
    "waivable_paise": "sum(tds_due_paise) FILTER (WHERE is_waivable)",
    "tds_paise": "sum(tds_paise)",
}

# Of rows with the columns of `tax_totals`. Checksums add up as the amounts do. Each amount is weighted by its column
# and by a hash of its seller, so moving it to another changes the sum.
CHECKSUM = f"""coalesce(sum(
    ('x' || left(md5(concat_ws(' ', seller_id, pan_key)), 7) || 'f')::bit(32)::int
    * ({" + ".join(f"{name} * {1009**place}::numeric" for place, name in enumerate(_AMOUNTS))})
), 0)"""


def sum_deductions(ids: str) -> str:
    """SQL for rows with the columns of `tax_totals`, given SQL for a multirange of the deductions' ids."""
    return f"""
        SELECT date_trunc('month', day::timestamp)::date AS month, seller_id, coalesce(pan_key, '') AS pan_key,
               {", ".join(f"coalesce({total}, 0) AS {name}" for name, total in _AMOUNTS.items())}
        FROM deductions WHERE id >= lower({ids}) AND id < upper({ids}) AND id <@ {ids} AND seller_id IS NOT NULL
        GROUP BY 1, 2, 3
    """


# One statement, so that it sees a deduction if and only if it sees the row that lists it. Each month that the
# deductions fall in gets a row, or else one stands for them all.
_COUNT = f"""
    WITH taken AS (
        DELETE FROM uncounted_deductions WHERE first_id <= (
            SELECT max(first_id) FROM (
                SELECT first_id, sum(row_count) OVER (ORDER BY first_id) - row_count AS before FROM uncounted_deductions
            ) AS waiting WHERE before < $1
        ) RETURNING ids, row_count
    ), wanted AS (
        SELECT range_agg(ids) AS ids, sum(row_count) AS deductions FROM taken HAVING count(*) > 0
    ), sums AS MATERIALIZED (
        {sum_deductions("(SELECT ids FROM wanted)")}
    ), added AS (
        INSERT INTO tax_totals AS total ({_KEY}, {", ".join(_AMOUNTS)}) TABLE sums
        ON CONFLICT ({_KEY}) DO UPDATE SET {", ".join(f"{name} = total.{name} + excluded.{name}" for name in _AMOUNTS)}
    ), noted AS (
        INSERT INTO counted_deductions (ids, month, checksum)
        SELECT ids, month, coalesce(checksum, 0)
        FROM wanted LEFT JOIN (SELECT month, {CHECKSUM} AS checksum FROM sums GROUP BY month) AS by_month ON true
    )
    SELECT coalesce((SELECT deductions FROM wanted), 0)
"""


async def update_totals(connection: Connection) -> None:
    """The caller holds the advisory lock `tax`."""
    while await connection.fetchval(_COUNT, _DEDUCTIONS_AT_ONCE) >= _DEDUCTIONS_AT_ONCE:
        pass
