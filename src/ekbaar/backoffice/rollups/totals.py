"""Reading the totals. Each statement adds the changes that are not folded in yet."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from msgspec import Struct

from ekbaar.core.methods import Method
from ekbaar.infra.db.pool import Connection

_ATTEMPTS = "(TABLE attempt_tallies UNION ALL TABLE attempt_changes) AS tally"


class AttemptCounts(Struct, frozen=True):
    """Those begun in one stretch of time, as they now stand."""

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
    """For each of the rising ages, those under it and not under the one before. Ages are good to five minutes."""
    rows = await connection.fetch(
        f"""
        SELECT width_bucket($1 - slot, $2::interval[]), sum(pending) FROM {_ATTEMPTS} WHERE slot > $3 GROUP BY 1
        """,
        now,
        ages,
        now - ages[-1],
    )
    counts = {row[0]: row[1] for row in rows}
    return [counts.get(place, 0) for place in range(len(ages))]


async def daily_cash_flows(connection: Connection, days: Sequence[date]) -> list[DailyCashFlow]:
    """What bounces or comes back lowers the outflow of the day on which it does."""
    rows = await connection.fetch(
        """
        SELECT day, kind, sum(amount_paise)::bigint FROM (TABLE money_tallies UNION ALL TABLE money_changes) AS tally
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
