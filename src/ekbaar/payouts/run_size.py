"""How large a run may be before it waits for a checker."""

from datetime import datetime

from ekbaar.core.clock import day_of
from ekbaar.db.pool import Connection

# Until it has made this many runs that paid, a marketplace has no usual size.
_FIRST_RUNS = 5
_PAYING_DAYS = 30
# Enough for that many days of hourly runs.
_RUNS_READ = 1000
# A day after holidays carries several days' deliveries.
_TIMES_THE_LARGEST_DAY = 5
# A very small marketplace swings more than that with one good sale.
_LEAST_LIMIT_PAISE = 25_000_00

_RECENT = f"""
    WITH recent AS (SELECT * FROM payout_runs WHERE id <> $1 ORDER BY started_at DESC LIMIT {_RUNS_READ}),
    paying AS (
        SELECT * FROM payout_runs WHERE id <> $1 AND amount_paise > 0 ORDER BY started_at DESC LIMIT {_RUNS_READ}
    ),
    days AS (
        SELECT sum(amount_paise) AS paise FROM paying
        GROUP BY ist_day(started_at) ORDER BY ist_day(started_at) DESC LIMIT {_PAYING_DAYS}
    )
    SELECT (SELECT count(*) FROM paying), (SELECT max(paise)::bigint FROM days), last.paid_at,
           (
               SELECT min(started_at) FROM recent
               WHERE status IN ('NEEDS_APPROVAL', 'SUPERSEDED') AND started_at > last.paid_at
           ),
           (SELECT left_out_paise FROM recent WHERE status = 'DONE' ORDER BY started_at DESC, id DESC LIMIT 1),
           EXISTS (
               SELECT FROM recent WHERE status IN ('NEEDS_APPROVAL', 'SUPERSEDED')
                 AND started_at > last.paid_at - interval '{_PAYING_DAYS} days'
           )
    FROM (SELECT max(started_at) AS paid_at FROM paying) AS last
"""


async def limit_paise(connection: Connection, run_id: str, left_out_paise: int, now: datetime) -> int | None:
    """Given what the run would leave out. None if there is no limit yet."""
    (
        (runs, largest_day_paise, paid_at, waiting_since, left_out_before_paise, was_doubted),
    ) = await connection.fetch(_RECENT, run_id)
    if runs < _FIRST_RUNS:
        return None
    # Days spent waiting for a checker do not count, or any run would pass in the end.
    idle_days = max((day_of(waiting_since or now) - day_of(paid_at)).days - 1, 0)
    # What built up for sellers who were left out, and who can now be paid. They may have been paused so that the rest
    # of a large run could go, and then their money still needs its checker.
    backlog_paise = 0 if was_doubted else max((left_out_before_paise or 0) - left_out_paise, 0)
    limit: int = (_TIMES_THE_LARGEST_DAY + idle_days) * largest_day_paise
    limit += min(backlog_paise, _PAYING_DAYS * largest_day_paise)
    return max(limit, _LEAST_LIMIT_PAISE)
