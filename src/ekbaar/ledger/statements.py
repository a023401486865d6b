"""An account's entries in order, each with the balance after it."""

from collections.abc import AsyncIterator
from datetime import UTC, date, datetime

from msgspec import Struct

from ekbaar.core.clock import end_of_day, start_of_day
from ekbaar.core.errors import Invalid
from ekbaar.core.paging import Page
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.accounts import nature_of
from ekbaar.ledger.balances import read_balances
from ekbaar.ledger.running_balances import balance_at

_FIRST_DAY = date(2000, 1, 1)
_LAST_DAY = date(2999, 12, 31)
_ROWS_AT_ONCE = 1000

_OPENING = f"SELECT {balance_at('$1', '$2, $3, $4')}"
_LINES = """
    SELECT page.*, key, kind, cause_id, checkout_id FROM (
        SELECT posted_at, journal_id, line, amount_paise FROM entries
        WHERE account = $1 AND (posted_at, journal_id, line) > ($2, $3, $4) AND posted_at < $5
        ORDER BY posted_at, journal_id, line LIMIT $6
    ) AS page, LATERAL (SELECT * FROM journals WHERE id = journal_id LIMIT 1) AS journal
    ORDER BY page.posted_at, journal_id, line
"""


class StatementLine(Struct, frozen=True, kw_only=True):
    id: str
    posted_at: datetime
    journal: str
    kind: str
    cause_id: str
    checkout_id: str | None
    debit_paise: int
    credit_paise: int
    balance_paise: int  # on the account's usual side


class Period(Struct, frozen=True):
    """Days in IST, both included. None leaves that end open."""

    first: date | None = None
    last: date | None = None


async def stream_statement(
    connection: Connection,
    account: str,
    period: Period,
    cursor: str | None = None,
    at_once: int = _ROWS_AT_ONCE,
) -> AsyncIterator[StatementLine]:
    """Oldest first, in bounded memory. The connection must be a `snapshot_by_key`."""
    first, last = period.first or _FIRST_DAY, period.last or _LAST_DAY
    for field, day in ("from", first), ("to", last):
        if not _FIRST_DAY <= day <= _LAST_DAY:
            raise Invalid(field, "must be between the years 2000 and 2999")
    if first > last:
        raise Invalid("from", "is after `to`")
    place = await _place_of(connection, cursor) if cursor else (start_of_day(first), 0, 0)
    end = end_of_day(last)

    await read_balances(connection, [account])  # It refuses an account that is not in the chart.
    nature = nature_of(account)
    balance_paise = nature.normal_balance(await connection.fetchval(_OPENING, account, *place))

    while rows := await connection.fetch(_LINES, account, *place, end, at_once):
        for posted_at, journal_id, line, amount_paise, key, kind, cause_id, checkout_id in rows:
            place = (posted_at, journal_id, line)
            balance_paise += nature.normal_balance(amount_paise)
            yield StatementLine(
                id=f"{journal_id}-{line}",
                posted_at=posted_at.astimezone(UTC),
                journal=key,
                kind=kind,
                cause_id=cause_id,
                checkout_id=checkout_id,
                debit_paise=max(amount_paise, 0),
                credit_paise=max(-amount_paise, 0),
                balance_paise=balance_paise,
            )


async def statement_page(
    connection: Connection, account: str, period: Period, cursor: str | None, limit: int
) -> Page[StatementLine]:
    lines: list[StatementLine] = []
    async for line in stream_statement(connection, account, period, cursor, limit + 1):
        if len(lines) == limit:
            return Page(lines, lines[-1].id)
        lines.append(line)
    return Page(lines, None)


async def _place_of(connection: Connection, cursor: str) -> tuple[datetime, int, int]:
    journal_id, _, line = cursor.partition("-")
    if journal_id.isdecimal() and line.isdecimal() and len(journal_id) < 19 and len(line) < 10:
        posted_at = await connection.fetchval("SELECT posted_at FROM journals WHERE id = $1", int(journal_id))
        if posted_at is not None:
            return posted_at, int(journal_id), int(line)
    raise Invalid("cursor", "not the id of an entry")
