"""Reading the rollups (the `*_tallies` tables). Each query adds the changes that are not compacted yet."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from msgspec import Struct

from ekbaar.core.methods import Method
from ekbaar.infra.db.pool import Connection

_ATTEMPTS = "(TABLE attempt_tallies UNION ALL TABLE attempt_changes) AS totals"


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
    rows = await connection.fetch(
        f"""
        SELECT date_bin($2, slot, $1), provider, method, sum(paid), sum(failed)
        FROM {_ATTEMPTS} WHERE slot >= $1 GROUP BY 1, 2, 3
        """,
        start,
        step,
    )
    return [
        AttemptCounts(at, provider, Method(method), paid, failed)
        for at, provider, method, paid, failed in rows
    ]


async def pending_by_age(connection: Connection, now: datetime, ages: Sequence[timedelta]) -> list[int]:
    """A histogram of pending attempts, whose rising upper bounds are `ages`. Ages are accurate to five minutes."""
    rows = await connection.fetch(
        f"""
        SELECT width_bucket($1 - slot, $2::interval[]), sum(pending) FROM {_ATTEMPTS} WHERE slot > $3 GROUP BY 1
        """,
        now,
        ages,
        now - ages[-1],
    )
    counts = {row[0]: row[1] for row in rows}
    return [counts.get(index, 0) for index in range(len(ages))]


async def daily_cash_flows(connection: Connection, days: Sequence[date]) -> list[DailyCashFlow]:
    """A refund that bounces, or a payout that returns, lowers the outflow of the day on which it does."""
    rows = await connection.fetch(
        """
        SELECT day, kind, sum(amount_paise)::bigint FROM (TABLE money_tallies UNION ALL TABLE money_changes) AS totals
        WHERE day = ANY($1) GROUP BY 1, 2
        """,
        days,
    )
    paise = Counter({(day, kind): amount_paise for day, kind, amount_paise in rows})
    return [
        DailyCashFlow(
            day,
            in_paise=paise[day, "capture"] + paise[day, "surplus"],
            refunds_paise=-paise[day, "refund_done"] - paise[day, "refund_bounced"],
            chargebacks_paise=-paise[day, "chargeback"] - paise[day, "chargeback_reversed"],
            payouts_paise=-paise[day, "payout_done"]
            - paise[day, "payout_returned"]
            - paise[day, "payout_revived"],
        )
        for day in days
    ]
