"""How large a run may be before it waits for a checker.

The limit is on a day's total, and comes from earlier days alone. So nothing that is done today raises it.
"""

from datetime import date
from itertools import accumulate

from msgspec.structs import replace

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.infra.db.pool import Connection
from ekbaar.payouts.records import Run

# Until runs have paid on this many days, a marketplace has no usual size.
_FIRST_DAYS = 5
_PAYING_DAYS = 30
# A day after holidays carries several days' deliveries.
_TIMES_THE_LARGEST_DAY = 5
# A very small marketplace swings more than that with one good sale.
_MIN_LIMIT_PAISE = 25_000_00

# What runs booked, less what has failed, been cancelled or been returned.
_NET_PAISE = """(booked_paise - (
    SELECT coalesce(sum(amount_paise), 0) FROM payouts WHERE run_id = ANY(ids) AND status IN ('FAILED', 'RETURNED')
))::bigint"""

_EARLIER_DAYS = f"""
    SELECT paid_at, paise FROM (
        SELECT paid_at, {_NET_PAISE} AS paise FROM (
            SELECT max(started_at) AS paid_at, sum(amount_paise) AS booked_paise, array_agg(id) AS ids
            FROM payout_runs WHERE started_at < $1 AND amount_paise > 0
            GROUP BY ist_day(started_at) ORDER BY paid_at DESC
        ) AS booked OFFSET 0
    ) AS days WHERE paise > 0 ORDER BY paid_at DESC LIMIT {_PAYING_DAYS}
"""

# What a checker has approved uses none of the limit.
_USED = f"""
    SELECT {_NET_PAISE} FROM (
        SELECT coalesce(sum(amount_paise), 0) AS booked_paise, array_agg(id) AS ids
        FROM payout_runs WHERE started_at >= $1 AND id <> $2 AND approval_id IS NULL
    ) AS booked
"""

_HELD_FOR_APPROVAL = f"""
    SELECT min(started_at) FILTER (WHERE started_at > $1), count(*) > 0 FROM payout_runs
    WHERE status IN ('NEEDS_APPROVAL', 'SUPERSEDED') AND id <> $2
      AND started_at > $1::timestamptz - interval '{_PAYING_DAYS} days'
"""

_LEFT_OUT = f"""
    SELECT min(left_out_paise) FROM payout_runs
    WHERE status = 'DONE' AND started_at < $1 AND started_at >= $1::timestamptz - interval '{_PAYING_DAYS} days'
    GROUP BY ist_day(started_at) ORDER BY ist_day(started_at) DESC
"""


async def limit_paise(connection: Connection, run: Run, unpaid_paise: int) -> int | None:
    """What is left of its day's limit, given what the run would leave unpaid. None if there is no limit yet."""
    today = day_of(run.started_at)
    days = await connection.fetch(_EARLIER_DAYS, start_of_day(today))
    if len(days) < _FIRST_DAYS:
        return None
    paid_at, largest_paise = days[0]["paid_at"], max(day["paise"] for day in days)
    ((waiting_since, was_held),) = await connection.fetch(_HELD_FOR_APPROVAL, paid_at, run.id)
    # Days spent waiting for a checker do not count, or any run would pass in the end.
    idle_days = max((day_of(waiting_since or run.started_at) - day_of(paid_at)).days - 1, 0)
    # Sellers may have been paused so that the rest of a large run could go. Their money still needs its checker.
    backlog_paise = 0 if was_held else await _backlog_paise(connection, today, unpaid_paise, largest_paise)
    day_paise: int = _TIMES_THE_LARGEST_DAY * largest_paise + max(idle_days * largest_paise, backlog_paise)
    used_paise: int = await connection.fetchval(_USED, start_of_day(today), run.id)
    return max(max(day_paise, _MIN_LIMIT_PAISE) - used_paise, 0)


async def with_current_limit(connection: Connection, run: Run) -> Run:
    """An overlapping run may have used some of the day's limit since this one was planned."""
    if run.approval_id or run.limit_paise is None:
        return run
    left_paise = await limit_paise(connection, run, 0)
    if left_paise is None or left_paise >= run.limit_paise:
        return run
    return replace(run, limit_paise=max(left_paise, run.amount_paise))


def is_exceeded(run: Run, paise: int) -> bool:
    return run.limit_paise is not None and paise > run.limit_paise


async def _backlog_paise(connection: Connection, today: date, unpaid_paise: int, largest_paise: int) -> int:
    """What earlier runs left out and can now be paid, capped at one largest day for each day that it has waited."""
    left_out = [paise for (paise,) in await connection.fetch(_LEFT_OUT, start_of_day(today))]
    # For each day, going back: how much of what can now be paid has been left out ever since.
    waiting: list[int] = [max(paise - unpaid_paise, 0) for paise in accumulate(left_out, min)]
    return min(max(waiting, default=0), sum(min(paise, largest_paise) for paise in waiting))
