"""Penny drops made before the opening day. The balances brought in have paid for them, so their journals are undone."""

from collections import defaultdict
from datetime import date, datetime, timedelta

from ekbaar.core.clock import start_of_day
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import Journal, Line, post

# One that a statement shows on or after the day is not in the bank's opening balance, and stays as it is.
_IS_EARLY = "kind = 'penny_drop' AND day < $1 AND coalesce(cleared_on < $1, true)"
_BOOKED = f"""
    SELECT day, entry.account, sum(entry.amount_paise)::bigint FROM bank_items AS item, LATERAL (
        SELECT account, amount_paise FROM entries WHERE journal_id = item.journal_id OFFSET 0
    ) AS entry
    WHERE {_IS_EARLY} GROUP BY 1, 2 ORDER BY 1, 2
"""


async def undo_early_drops(connection: Connection, file_id: str, day: date, now: datetime) -> list[Journal]:
    """Each day's drops are undone on that day, so that they cancel in every report."""
    lines = defaultdict[date, list[Line]](list)
    for booked_on, account, paise in await connection.fetch(_BOOKED, day):
        lines[booked_on].append(Line(account, -paise))
    journals = [
        Journal(
            key=f"penny_drop:opening:{booked_on}",
            kind="penny_drop",
            cause_id=file_id,
            occurred_at=start_of_day(booked_on),
            recorded_at=now,
            lines=tuple(undone),
        )
        for booked_on, undone in lines.items()
    ]
    await post(connection, journals)
    # The journals now match each other, and the bank's lines for them are history like any other before the day.
    await connection.execute(
        f"UPDATE bank_items SET cleared_on = $2 WHERE {_IS_EARLY}", day, day - timedelta(days=1)
    )
    await connection.execute(
        "UPDATE bank_lines SET outcome = 'history', about = NULL WHERE outcome = 'journal' AND cleared_on < $1",
        day,
    )
    return journals
