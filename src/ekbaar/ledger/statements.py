"""Account statements: an account's entries in order, each with the balance after it.

The order is by position, which is (posted_at, journal_id, line). A cursor is `{journal_id}-{line}`.
"""

from collections.abc import AsyncIterator
from datetime import UTC, date, datetime

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.clock import end_of_day, start_of_day
from ekbaar.core.errors import Invalid
from ekbaar.core.paging import InvalidCursor, Page, parse_cursor, to_page
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.ledger.accounts import nature_of, require_account
from ekbaar.ledger.positions import JOURNAL_GROUP, Position
from ekbaar.ledger.running_balances import balance_at_sql
from ekbaar.ledger.watermarks import COMMITTED_JOURNAL_IDS

_FIRST_DAY = date(2000, 1, 1)
_LAST_DAY = date(2999, 12, 31)
_BATCH_ROWS = 1000

_CURSOR = Position("$2", "$3", "$4")
_BALANCE_AT = f"SELECT {balance_at_sql('$1', _CURSOR)}"
# The index orders entries only as far as their group of journals, so the last group is read whole, and then sorted.
# The planner is not shown that limit, so that it walks the index even where it expects few entries.
_ENTRIES = """
    SELECT page.*, key, kind, cause_id, checkout_id FROM (
        SELECT * FROM (
            SELECT posted_at, journal_id, line, amount_paise FROM entries
            WHERE account = $1 AND {beyond} AND posted_at {within} $5
            ORDER BY posted_at {order}, {journal_group} {order} FETCH FIRST (SELECT $6::int) ROWS WITH TIES
        ) AS with_ties ORDER BY posted_at {order}, journal_id {order}, line {order} LIMIT $6
    ) AS page, LATERAL (SELECT * FROM journals WHERE id = journal_id AND posted_at = page.posted_at LIMIT 1) AS journal
    ORDER BY page.posted_at {order}, journal_id {order}, line {order}
"""
_OLDEST_FIRST = _ENTRIES.format(
    beyond=_CURSOR.entries(">"), within="<", order="ASC", journal_group=JOURNAL_GROUP
)
_NEWEST_FIRST = _ENTRIES.format(
    beyond=_CURSOR.entries("<"), within=">=", order="DESC", journal_group=JOURNAL_GROUP
)


class StatementLine(Struct, frozen=True, kw_only=True):
    id: str
    posted_at: datetime
    journal: str
    kind: str
    cause_id: str
    checkout_id: str | None
    debit_paise: int
    credit_paise: int
    balance_paise: int  # on the account's normal side

    @property
    def journal_id(self) -> int:
        return int(self.id.partition("-")[0])


class Period(Struct, frozen=True):
    """Days in IST, both included. None leaves that end open."""

    first: date | None = None
    last: date | None = None

    def bounds(self) -> tuple[datetime, datetime]:
        """Its first instant, and the first after it."""
        first, last = self.first or _FIRST_DAY, self.last or _LAST_DAY
        for field, day in ("from", first), ("to", last):
            if not _FIRST_DAY <= day <= _LAST_DAY:
                raise Invalid(field, "must be between the years 2000 and 2999")
        if first > last:
            raise Invalid("from", "is after `to`")
        return start_of_day(first), end_of_day(last)


async def stream_statement(
    connection: Connection,
    account: str,
    period: Period,
    cursor: str | None = None,
    *,
    newest_first: bool = False,
    batch_rows: int = _BATCH_ROWS,
) -> AsyncIterator[StatementLine]:
    """In bounded memory. The connection must be a `snapshot_by_key`."""
    start, end = period.bounds()
    query = _OLDEST_FIRST
    if newest_first:
        start, end, query = end, start, _NEWEST_FIRST
    posted_at, journal_id, line = await parse_position(connection, cursor) if cursor else (start, 0, 0)
    require_account(account)
    nature = nature_of(account)

    # The entry at the cursor was on the previous page. It counts towards the balance only if it is the older.
    last_line = line - 1 if newest_first else line
    debit_paise = await connection.fetchval(_BALANCE_AT, account, posted_at, journal_id, last_line)
    while rows := await connection.fetch(query, account, posted_at, journal_id, line, end, batch_rows):
        for posted_at, journal_id, line, amount_paise, key, kind, cause_id, checkout_id in rows:
            after_paise = debit_paise if newest_first else debit_paise + amount_paise
            debit_paise += -amount_paise if newest_first else amount_paise
            yield StatementLine(
                id=f"{journal_id}-{line}",
                posted_at=posted_at.astimezone(UTC),
                journal=key,
                kind=kind,
                cause_id=cause_id,
                checkout_id=checkout_id,
                debit_paise=max(amount_paise, 0),
                credit_paise=max(-amount_paise, 0),
                balance_paise=nature.normal_balance(after_paise),
            )


async def balance_before(connection: Connection, account: str, instant: datetime) -> int:
    """One account's normal balance, from its nearest running balance. So it is as quick for any day in history."""
    return nature_of(account).normal_balance(await connection.fetchval(_BALANCE_AT, account, instant, 0, 0))


async def statement_page(
    connection: Connection,
    account: str,
    period: Period,
    cursor: str | None,
    limit: int,
    *,
    newest_first: bool = False,
) -> Page[StatementLine]:
    lines = []
    async for line in stream_statement(
        connection, account, period, cursor, newest_first=newest_first, batch_rows=limit + 1
    ):
        lines.append(line)
        if len(lines) > limit:
            break
    return to_page(lines, limit, lambda line: line.id)


async def whole_statement(database: Database, account: str, period: Period) -> AsyncIterator[StatementLine]:
    """As it stood when it began. It reads a page to a transaction, so that a slow reader holds no snapshot open."""
    async with database.snapshot_by_key() as connection:
        page = await statement_page(connection, account, period, None, _BATCH_ROWS)
        committed = await connection.fetchval(f"SELECT {COMMITTED_JOURNAL_IDS}")
        balance_paise = await balance_before(connection, account, period.bounds()[0])
    while True:
        for line in page.items:
            if any((ids.lower or 0) <= line.journal_id < ids.upper for ids in committed):
                balance_paise += nature_of(account).normal_balance(line.debit_paise - line.credit_paise)
                yield replace(line, balance_paise=balance_paise)
        if page.next_cursor is None:
            return
        async with database.snapshot_by_key() as connection:
            page = await statement_page(connection, account, period, page.next_cursor, _BATCH_ROWS)


async def parse_position(connection: Connection, cursor: str) -> tuple[datetime, int, int]:
    first, _, second = cursor.partition("-")
    journal_id, line = parse_cursor(first), parse_cursor(second, bits=31)
    posted_at = await connection.fetchval(
        "SELECT posted_at FROM journal_keys WHERE journal_id = $1", journal_id
    )
    if posted_at is None or journal_id is None or line is None:
        raise InvalidCursor
    return posted_at, journal_id, line
