"""The ledger's side of a tie.

An account here stands for itself and all that are under it, as `bank` does for `bank:main`. With a final colon, it
stands only for those under it.
"""

from collections.abc import Sequence
from datetime import datetime

from ekbaar.backoffice.reports.model import ReportContext, Tie, Working
from ekbaar.backoffice.reports.parameters import FROM, TO
from ekbaar.core.clock import end_of_day, start_of_day
from ekbaar.core.errors import Invalid
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.accounts import nature_of
from ekbaar.ledger.liabilities import BALANCE_CACHE

SELLER_FAMILIES = ("seller_held", "seller_payable", "payout_in_transit")

_UNDER = "(account = $1 OR account ^@ (rtrim($1, ':') || ':'))"
# People write these, and no sale, batch or payout is behind them.
_BY_HAND = "(key ^@ 'adjustment:' OR key ^@ 'tax_deposit:' OR key ^@ 'opening:')"


def period_of(reading: ReportContext) -> tuple[datetime, datetime]:
    if reading[FROM] > reading[TO]:
        raise Invalid("from", f"{reading[FROM]} is after `to`, which is {reading[TO]}")
    return start_of_day(reading[FROM]), end_of_day(reading[TO])


async def balance(connection: Connection, account: str, at: datetime | None = None) -> int:
    """On its usual side. Worked back from the present, so that a recent day is quick however old the books."""
    debit_paise = await connection.fetchval(
        f"""
        SELECT (SELECT coalesce(sum(amount_paise), 0) FROM {BALANCE_CACHE} AS cache WHERE {_UNDER})
             - (SELECT coalesce(sum(amount_paise), 0) FROM entries WHERE {_UNDER} AND posted_at >= $2)
        """,
        account,
        at,
    )
    return nature_of(account).normal_balance(int(debit_paise))


async def tie_to_balance(connection: Connection, claim: str, report_paise: int, account: str) -> Tie:
    """To the present balance, apart from what was booked by hand."""
    workings = [Working(f"Balance of {account}", await balance(connection, account))]
    return _tie(claim, report_paise, [*workings, *await _less_by_hand(connection, account, None, None)])


async def tie_to_movement(
    connection: Connection, claim: str, report_paise: int, account: str, start: datetime, end: datetime
) -> Tie:
    """To what the account gained in the period, apart from deposits and whatever else was booked by hand."""
    workings = [
        Working(f"Closing balance of {account}", await balance(connection, account, end)),
        Working("Less its opening balance", -await balance(connection, account, start)),
    ]
    return _tie(claim, report_paise, [*workings, *await _less_by_hand(connection, account, start, end)])


async def _less_by_hand(
    connection: Connection, account: str, start: datetime | None, end: datetime | None
) -> list[Working]:
    rows = await connection.fetch(
        f"""
        SELECT CASE kind
            WHEN 'tax_deposit' THEN format('Add the deposit of %s, UTR %s', ist_day(occurred_at), reference)
            WHEN 'opening' THEN 'Less what was brought in on moving in'
            ELSE 'Less adjustments'
        END, sum(amount_paise)::bigint
        FROM journals JOIN entries ON journal_id = id
        WHERE {_BY_HAND} AND {_UNDER} AND tstzrange($2, $3) @> journals.posted_at
        GROUP BY 1 ORDER BY 1
        """,
        account,
        start,
        end,
    )
    return [Working(label, -nature_of(account).normal_balance(debit_paise)) for label, debit_paise in rows]


def _tie(claim: str, report_paise: int, workings: Sequence[Working]) -> Tie:
    ledger_paise = sum(working.paise for working in workings)
    return Tie(claim, report_paise, ledger_paise, workings if len(workings) > 1 else ())
