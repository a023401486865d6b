"""Journals, and the one way to post them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct

from ekbaar.db.pool import Connection
from ekbaar.ledger.accounts import CHART, family_of


class Line(Struct, frozen=True):
    account: str
    amount_paise: int  # a debit is positive, a credit negative


def debit(account: str, amount_paise: int) -> Line:
    return Line(account, amount_paise)


def credit(account: str, amount_paise: int) -> Line:
    return Line(account, -amount_paise)


def netted(lines: Iterable[Line]) -> tuple[Line, ...]:
    """One line for each account, and none for an account that does not move."""
    totals: Counter[str] = Counter()
    for line in lines:
        totals[line.account] += line.amount_paise
    return tuple(Line(account, paise) for account, paise in totals.items() if paise)


def opposite(lines: Iterable[Line]) -> list[Line]:
    return [Line(line.account, -line.amount_paise) for line in lines]


class Journal(Struct, frozen=True, kw_only=True):
    key: str  # unique, such as capture:{payment id}
    kind: str
    cause_id: str
    checkout_id: str | None = None
    occurred_at: datetime
    posted_at: datetime
    lines: tuple[Line, ...]

    def __post_init__(self) -> None:
        if len(self.lines) < 2 or sum(line.amount_paise for line in self.lines) != 0:
            raise ValueError(f"journal {self.key} does not balance: {self.lines}")
        for line in self.lines:
            if family_of(line.account) not in CHART:
                raise ValueError(f"journal {self.key} names {line.account}, which is not in the chart")


_POST = """
    WITH posted AS (
        INSERT INTO journals (key, kind, cause_id, checkout_id, occurred_at, posted_at, line_count)
        SELECT * FROM unnest(
            $1::text[], $2::text[], $3::text[], $4::text[], $5::timestamptz[], $6::timestamptz[], $7::int[]
        )
        RETURNING id, key, posted_at
    )
    INSERT INTO entries (journal_id, posted_at, line, account, amount_paise)
    SELECT posted.id, posted.posted_at, line, account, amount_paise
    FROM unnest($8::text[], $9::int[], $10::text[], $11::bigint[]) AS lines (key, line, account, amount_paise)
    JOIN posted USING (key)
"""


async def post(connection: Connection, journals: Sequence[Journal]) -> None:
    """Call it inside the transaction that makes the change which the journals record."""
    if not journals:
        return
    heads = [
        (j.key, j.kind, j.cause_id, j.checkout_id, j.occurred_at, j.posted_at, len(j.lines)) for j in journals
    ]
    lines = [
        (journal.key, number, line.account, line.amount_paise)
        for journal in journals
        for number, line in enumerate(journal.lines, start=1)
    ]
    await connection.execute(_POST, *zip(*heads, strict=True), *zip(*lines, strict=True))


async def journals_of_checkout(connection: Connection, checkout_id: str) -> list[Journal]:
    rows = await connection.fetch(
        """
        SELECT key, kind, cause_id, checkout_id, occurred_at, posted_at,
               ARRAY(SELECT (account, amount_paise) FROM entries WHERE journal_id = id ORDER BY line) AS lines
        FROM journals WHERE checkout_id = $1 ORDER BY id
        """,
        checkout_id,
    )
    return [Journal(**{**row, "lines": tuple(Line(*line) for line in row["lines"])}) for row in rows]
