"""An account's statements and daily totals as the bank's balances count them. For queries whose $1 is the account."""

# A line that is dated back before its file's opening balance has moved the balance only since then.
WITH_BOOKED_DAYS = """
    WITH files AS (
        SELECT original_id, coalesce(opens_on, first_day) AS first_day, last_day, opening_paise, closing_paise
        FROM statements WHERE account = $1
    ), booked_days AS MATERIALIZED (
        SELECT day, amount_paise FROM bank_days WHERE account = $1
        UNION ALL
        SELECT moved.* FROM statements AS file, LATERAL (
            SELECT day, sum(amount_paise)::bigint AS paise FROM bank_lines
            WHERE account = $1 AND day >= first_day AND day < opens_on AND original_id = file.original_id
            GROUP BY day
        ) AS late, LATERAL (VALUES (day, -paise), (opens_on, paise)) AS moved
        WHERE account = $1 AND opens_on IS NOT NULL
    )
"""


def moved(days: str) -> str:
    """The net of the days that meet a condition on `day`."""
    return f"(SELECT coalesce(sum(amount_paise), 0)::bigint FROM booked_days WHERE {days})"
