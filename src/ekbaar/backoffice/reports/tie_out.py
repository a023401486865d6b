"""The ledger's side of a report's tie-out. An account here includes all that are under it, as in `total_balance`."""

from collections.abc import Sequence
from datetime import datetime

from ekbaar.backoffice.reports.model import ReportContext, Tie, Working
from ekbaar.backoffice.reports.parameters import FROM, TO
from ekbaar.core.clock import end_of_day, start_of_day
from ekbaar.core.errors import Invalid
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.accounts import nature_of
from ekbaar.ledger.balances import IS_UNDER, total_balance

# Manual journals, which no sale, batch or payout is behind.
_IS_MANUAL = "(key ^@ 'adjustment:' OR key ^@ 'tax_deposit:' OR key ^@ 'opening:')"


def period_of(ctx: ReportContext) -> tuple[datetime, datetime]:
    if ctx[FROM] > ctx[TO]:
        raise Invalid("from", f"{ctx[FROM]} is after `to`, which is {ctx[TO]}")
    return start_of_day(ctx[FROM]), end_of_day(ctx[TO])


async def tie_to_balance(connection: Connection, claim: str, report_paise: int, account: str) -> Tie:
    """Tie a figure to the account's present balance, excluding manual journals."""
    workings = [Working(f"Balance of {account}", await total_balance(connection, account))]
    return _tie(claim, report_paise, [*workings, *await _less_manual(connection, account, None, None)])


async def tie_to_movement(
    connection: Connection, claim: str, report_paise: int, account: str, start: datetime, end: datetime
) -> Tie:
    """Tie a figure to the account's movement in a period, excluding tax deposits and other manual journals."""
    workings = [
        Working(f"Closing balance of {account}", await total_balance(connection, account, end)),
        Working("Less its opening balance", -await total_balance(connection, account, start)),
    ]
    return _tie(claim, report_paise, [*workings, *await _less_manual(connection, account, start, end)])


async def _less_manual(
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
        WHERE {_IS_MANUAL} AND {IS_UNDER} AND tstzrange($2, $3) @> journals.posted_at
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
