"""The ledger, from the trial balance down to one journal."""

from datetime import date, datetime

from msgspec import Struct

from ekbaar.backoffice.queries.listing import PAGE_ROWS, Listing, below_number, fetch
from ekbaar.core.clock import end_of_day, start_of_day
from ekbaar.core.errors import NotFound
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.accounts import CHART, nature_of
from ekbaar.ledger.balances import TrialBalance, TrialBalanceRow
from ekbaar.ledger.journals import Line
from ekbaar.ledger.running_balances import balance_at

_END_OF_TIME = start_of_day(date(3000, 1, 1))


class Booked(Struct, frozen=True):
    id: int
    key: str
    kind: str
    cause_id: str
    checkout_id: str | None
    reference: str | None
    occurred_at: datetime
    posted_at: datetime
    recorded_at: datetime
    lines: list[Line]


class Entry(Struct, frozen=True):
    journal_id: int
    line: int
    posted_at: datetime
    kind: str
    cause_id: str
    amount_paise: int
    balance_paise: int  # after it, on the account's usual side


_JOURNALS = """
    SELECT *, ARRAY(
        SELECT json_build_object('account', account, 'amount_paise', amount_paise)
        FROM entries WHERE journal_id = journals.id ORDER BY amount_paise < 0, line
    ) AS lines
    FROM journals WHERE {} ORDER BY id
"""

# The families' totals, corrected for each account that has changes which are not folded in yet.
_TRIAL_BALANCE = """
    SELECT family, sum(debit_paise)::bigint, sum(credit_paise)::bigint FROM (
        TABLE family_balances UNION ALL
        SELECT split_part(account, ':', 1),
               greatest(folded + more, 0) - greatest(folded, 0), greatest(-folded - more, 0) - greatest(-folded, 0)
        FROM (
            SELECT account, sum(amount_paise) AS more,
                   coalesce((SELECT balance_paise FROM balances WHERE account = change.account), 0) AS folded
            FROM balance_changes AS change GROUP BY account
        ) AS changed
    ) AS parts GROUP BY family
"""

# One statement, so that the balance and the entries that are worked back from it are of one instant.
_STATEMENT = f"""
    SELECT *, $5 * (
        {balance_at("$1", "$2, $3, $4 - 1")}
        - sum(amount_paise) OVER (ORDER BY posted_at DESC, journal_id DESC, line DESC) + amount_paise
    ) AS balance_paise
    FROM (
        SELECT * FROM entries WHERE account = $1 AND (posted_at, journal_id, line) < ($2, $3, $4)
        ORDER BY posted_at DESC, journal_id DESC, line DESC LIMIT $6
    ) AS page, LATERAL (SELECT kind, cause_id FROM journals WHERE id = journal_id LIMIT 1) AS journal
    ORDER BY posted_at DESC, journal_id DESC, line DESC
"""


async def trial_balance(connection: Connection) -> TrialBalance:
    """The same as the ledger's own, without reading each seller's accounts."""
    sides = {family: (debit, credit) for family, debit, credit in await connection.fetch(_TRIAL_BALANCE)}
    rows = [
        TrialBalanceRow(family, nature, *sides[family]) for family, nature in CHART.items() if family in sides
    ]
    return TrialBalance(rows, sum(row.debit_paise for row in rows), sum(row.credit_paise for row in rows))


async def entries(
    connection: Connection, account: str, cursor: str | None, until: date | None
) -> Listing[Entry]:
    """Newest first."""
    place = (end_of_day(until) if until else _END_OF_TIME, 0, 0)
    if cursor:
        journal_id, _, line = cursor.partition("-")
        last = await journal(connection, below_number(journal_id))
        place = (last.posted_at, last.id, min(below_number(line), len(last.lines)))
    sign = nature_of(account).normal_balance(1)
    found = await fetch(connection, Entry, _STATEMENT, account, *place, sign, PAGE_ROWS + 1)
    page = found[:PAGE_ROWS]
    return Listing(page, f"{page[-1].journal_id}-{page[-1].line}" if found[PAGE_ROWS:] else None)


async def journal(connection: Connection, journal_id: int) -> Booked:
    for booked in await fetch(connection, Booked, _JOURNALS.format("id = $1"), journal_id):
        return booked
    raise NotFound("journal", str(journal_id))


async def journals_of_checkout(connection: Connection, checkout_id: str) -> list[Booked]:
    return await fetch(connection, Booked, _JOURNALS.format("checkout_id = $1"), checkout_id)


async def journals_caused_by(connection: Connection, cause_id: str) -> list[Booked]:
    return await fetch(
        connection, Booked, _JOURNALS.format("cause_id = $1 AND checkout_id IS NULL"), cause_id
    )
