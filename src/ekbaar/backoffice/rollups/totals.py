"""Reading the rollups (the `*_tallies` tables). Each query adds the changes that are not compacted yet."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta

from msgspec import Struct

from ekbaar.core.methods import Method
from ekbaar.infra.db.pool import Connection

_ATTEMPTS = "(TABLE attempt_tallies UNION ALL TABLE attempt_changes) AS totals"
_BY_INTERVAL = f"""
    SELECT date_bin($2, slot, $1), provider, method, sum(paid), sum(failed)
    FROM {_ATTEMPTS} WHERE slot >= $1 GROUP BY 1, 2, 3
"""
_BY_AGE = f"SELECT width_bucket($1 - slot, $2::interval[]), sum(pending) FROM {_ATTEMPTS} WHERE slot > $3 GROUP BY 1"
_BY_DAY = """
    SELECT day, kind, sum(amount_paise)::bigint FROM (TABLE money_tallies UNION ALL TABLE money_changes) AS totals
    WHERE day = ANY($1) GROUP BY 1, 2
"""


class AttemptCounts(Struct, frozen=True):
    """The attempts that began in one interval, by their current status."""

    start: datetime
    provider: str
    method: Method
    paid: int
    failed: int


class DailyCashFlow(Struct, frozen=True):
    day: date
    in_paise: int
    refunds_paise: int
    chargebacks_paise: int
    payouts_paise: int

    @property
    def out_paise(self) -> int:
        return self.refunds_paise + self.chargebacks_paise + self.payouts_paise


async def attempts_since(connection: Connection, start: datetime, step: timedelta) -> list[AttemptCounts]:
    rows = await connection.fetch(_BY_INTERVAL, start, step)
    return [AttemptCounts(at, provider, Method(method), *counts) for at, provider, method, *counts in rows]


async def pending_by_age(connection: Connection, now: datetime, ages: Sequence[timedelta]) -> list[int]:
    """A histogram of pending attempts, whose rising upper bounds are `ages`. Ages are accurate to five minutes."""
    counts = {row[0]: row[1] for row in await connection.fetch(_BY_AGE, now, ages, now - ages[-1])}
    return [counts.get(index, 0) for index in range(len(ages))]


async def daily_cash_flows(connection: Connection, days: Sequence[date]) -> list[DailyCashFlow]:
    """A refund that bounces, or a payout that returns, lowers the outflow of the day on which it does."""
    paise = {(day, kind): amount_paise for day, kind, amount_paise in await connection.fetch(_BY_DAY, days)}

    def total(day: date, *kinds: str) -> int:
        return sum(paise.get((day, kind), 0) for kind in kinds)

    return [
        DailyCashFlow(
            day,
            in_paise=total(day, "capture", "surplus"),
            refunds_paise=-total(day, "refund_done", "refund_bounced"),
            chargebacks_paise=-total(day, "chargeback", "chargeback_reversed"),
            payouts_paise=-total(day, "payout_done", "payout_returned", "payout_revived"),
        )
        for day in days
    ]
