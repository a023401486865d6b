"""Reading the rollups (the `*_tallies` tables). Each query adds the changes that are not compacted yet."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from ekbaar.core.methods import Method
from ekbaar.infra.db.pool import Connection

_ATTEMPTS = "(TABLE attempt_tallies UNION ALL TABLE attempt_changes) AS totals"
_BY_INTERVAL = f"""
    SELECT date_bin($2, slot, $1), provider, method, sum(paid), sum(failed)
    FROM {_ATTEMPTS} WHERE slot >= $1 GROUP BY 1, 2, 3
"""
_PENDING = f"""
    SELECT width_bucket(slot, $1::timestamptz[]), sum(pending) FROM {_ATTEMPTS}
    WHERE slot >= ($1::timestamptz[])[1] GROUP BY 1
"""
_BY_DAY = """
    SELECT day, kind, sum(amount_paise)::bigint FROM (TABLE money_tallies UNION ALL TABLE money_changes) AS totals
    WHERE day = ANY($1) GROUP BY 1, 2
"""
_SLOT_SECONDS = 300


class Flow(StrEnum):
    IN = "in"
    SELLERS = "sellers"
    BUYERS = "buyers"
    OUT = "out"


_PAYOUTS = ("payout_done", "payout_returned", "payout_revived", "payout_repeated", "payout_repeat_returned")
_TO_BUYERS = (
    *("refund_done", "refund_bounced", "chargeback", "chargeback_reversed"),
    *(f"refund_{kind}" for kind in _PAYOUTS),
)
# The kinds of journal in each flow, as the SQL function `tallied_kind` names them.
KINDS = {
    Flow.IN: ("capture", "surplus"),
    Flow.SELLERS: _PAYOUTS,
    Flow.BUYERS: _TO_BUYERS,
    Flow.OUT: (*_PAYOUTS, *_TO_BUYERS),
}


def along(flow: Flow, debit_paise: int) -> int:
    """A change in our money as an amount of this flow. It is negative for money that went the other way."""
    return debit_paise if flow is Flow.IN else -debit_paise


class AttemptCounts(Struct, frozen=True):
    """The attempts that began in one interval, by their current status."""

    start: datetime
    provider: str
    method: Method
    paid: int
    failed: int


class DailyCashFlow(Struct, frozen=True):
    day: date
    paise: dict[Flow, int]


async def attempts_since(connection: Connection, start: datetime, step: timedelta) -> list[AttemptCounts]:
    rows = await connection.fetch(_BY_INTERVAL, start, step)
    return [AttemptCounts(at, provider, Method(method), *counts) for at, provider, method, *counts in rows]


def start_of_slot(instant: datetime) -> datetime:
    """Attempts are rolled up by the five minutes in which they began."""
    return datetime.fromtimestamp(instant.timestamp() // _SLOT_SECONDS * _SLOT_SECONDS, UTC)


async def pending_since(connection: Connection, starts: Sequence[datetime]) -> dict[datetime, int]:
    """How many pending attempts began from each of these starts of slots until the next of them."""
    starts = sorted(starts)
    counts = {row[0]: row[1] for row in await connection.fetch(_PENDING, starts)}
    return {start: counts.get(number, 0) for number, start in enumerate(starts, start=1)}


async def daily_cash_flows(connection: Connection, days: Sequence[date]) -> list[DailyCashFlow]:
    """A refund that bounces, or a payout that returns, lowers the outflow of the day on which it does."""
    paise = {(day, kind): amount_paise for day, kind, amount_paise in await connection.fetch(_BY_DAY, days)}

    def total(day: date, flow: Flow) -> int:
        return along(flow, sum(paise.get((day, kind), 0) for kind in KINDS[flow]))

    return [DailyCashFlow(day, {flow: total(day, flow) for flow in Flow}) for day in days]
