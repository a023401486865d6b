"""Each seller's tax totals by month, from which a true-up works.

No capture writes them. The trigger `in_totals` on `deductions` lists each statement's ids in `uncounted_deductions`,
and a true-up adds those deductions in before it reads the totals.
"""

from ekbaar.infra.db.pool import Connection

# It bounds the memory that their ranges of ids take.
_STATEMENTS_AT_ONCE = 100_000

_KEY = "month, seller_id, pan_key, seller_state, gstin_suffix"
_AMOUNTS = {
    "gross_paise": "sum(tds_base_paise) FILTER (WHERE kind IN ('sale', 'opening'))",
    "due_paise": "sum(tds_due_paise) FILTER (WHERE NOT is_waivable)",
    "waivable_paise": "sum(tds_due_paise) FILTER (WHERE is_waivable)",
    **{name: f"sum({name})" for name in ("tds_paise", "tcs_cgst_paise", "tcs_sgst_paise", "tcs_igst_paise")},
}
# One statement, so that it sees a deduction if and only if it sees the row that lists it.
_COUNT = f"""
    WITH taken AS (
        DELETE FROM uncounted_deductions
        WHERE first_id = ANY(ARRAY(SELECT first_id FROM uncounted_deductions ORDER BY first_id LIMIT $1)) RETURNING ids
    ), wanted AS (
        SELECT range_agg(ids) AS ids, count(*) AS statements FROM taken
    ), added AS (
        INSERT INTO tax_totals AS total ({_KEY}, {", ".join(_AMOUNTS)})
        SELECT date_trunc('month', day::timestamp)::date, seller_id,
               coalesce(pan_key, ''), coalesce(seller_state, ''), coalesce(gstin_suffix, ''),
               {", ".join(f"coalesce({each}, 0)" for each in _AMOUNTS.values())}
        FROM deductions
        WHERE id >= (SELECT lower(ids) FROM wanted) AND id < (SELECT upper(ids) FROM wanted)
            AND id <@ (SELECT ids FROM wanted) AND seller_id IS NOT NULL
        GROUP BY 1, 2, 3, 4, 5
        ON CONFLICT ({_KEY}) DO UPDATE SET {", ".join(f"{name} = total.{name} + excluded.{name}" for name in _AMOUNTS)}
    )
    SELECT statements FROM wanted
"""


async def update_totals(connection: Connection) -> None:
    """The caller holds the advisory lock `tax`."""
    while await connection.fetchval(_COUNT, _STATEMENTS_AT_ONCE) == _STATEMENTS_AT_ONCE:
        pass
