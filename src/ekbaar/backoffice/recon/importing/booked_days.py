"""SQL for an account's statements and daily totals, by the day that the bank's balance moved. $1 is the account."""

# A line dated before its file's opening balance moves the balance only on the day that the file opens.
WITH_BOOKED_DAYS = """
    WITH files AS (
        SELECT source_file_id, coalesce(opens_on, first_day) AS first_day, last_day, opening_paise, closing_paise
        FROM statements WHERE account = $1
    ), booked_days AS MATERIALIZED (
        SELECT day, amount_paise FROM bank_days WHERE account = $1
        UNION ALL
        SELECT moved.* FROM statements AS file, LATERAL (
            SELECT day, sum(amount_paise)::bigint AS paise FROM bank_lines
            WHERE account = $1 AND day >= first_day AND day < opens_on AND source_file_id = file.source_file_id
            GROUP BY day
        ) AS late, LATERAL (VALUES (day, -paise), (opens_on, paise)) AS moved
        WHERE account = $1 AND opens_on IS NOT NULL
    )
"""


def net_movement(days: str) -> str:
    """SQL for the net movement on the days that meet a condition on `day`."""
    return f"(SELECT coalesce(sum(amount_paise), 0)::bigint FROM booked_days WHERE {days})"
