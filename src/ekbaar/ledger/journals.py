"""Journals, and the one way to post them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.accounts import CHART, family_of
from ekbaar.ledger.months import block_month_locks

# A reversal's key is this, followed by the key of the journal that it reverses.
REVERSAL_PREFIX = "import_withdrawn:"
# The kinds that an imported file can cause, besides the journals of a statement's own lines.
_IMPORTED_KINDS = ("settlement", "payout_returned", "payout_repeat")


class Line(Struct, frozen=True):
    account: str
    amount_paise: int  # a debit is positive, a credit negative


def debit(account: str, amount_paise: int) -> Line:
    return Line(account, amount_paise)


def credit(account: str, amount_paise: int) -> Line:
    return Line(account, -amount_paise)


def net_lines(lines: Iterable[Line]) -> tuple[Line, ...]:
    """One line for each account, and none for an account that does not move."""
    totals: dict[str, int] = defaultdict(int)
    for line in lines:
        totals[line.account] += line.amount_paise
    return tuple(Line(account, paise) for account, paise in totals.items() if paise)


def reverse_lines(lines: Iterable[Line]) -> list[Line]:
    return [Line(line.account, -line.amount_paise) for line in lines]


class Journal(Struct, frozen=True, kw_only=True):
    key: str  # unique, such as capture:{payment id}
    kind: str
    cause_id: str
    checkout_id: str | None = None
    reference: str | None = None  # the bank's or the aggregator's, where money moved there
    occurred_at: datetime
    recorded_at: datetime
    lines: tuple[Line, ...]

    def __post_init__(self) -> None:
        if len(self.lines) < 2 or sum(line.amount_paise for line in self.lines) != 0:
            raise ValueError(f"journal {self.key} does not balance: {self.lines}")
        for line in self.lines:
            if family_of(line.account) not in CHART:
                raise ValueError(f"journal {self.key} names {line.account}, which is not in the chart")


# $1 to $8 have an element for each journal, and the rest one for each line. A line finds its journal's id by
# subscript, since a join of the two could be planned as a nested loop.
_POST = """
    WITH heads AS (
        SELECT *, nextval('journals_id_seq') AS id,
               greatest(date_trunc('second', occurred_at), (SELECT max(ends_at) FROM month_locks)) AS posted_at
        FROM unnest(
            $1::text[], $2::text[], $3::text[], $4::text[], $5::text[],
            $6::timestamptz[], $7::timestamptz[], $8::int[]
        ) WITH ORDINALITY AS given (
            key, kind, cause_id, checkout_id, reference, occurred_at, recorded_at, line_count, place
        )
    ), inserted AS (
        INSERT INTO journals (
            id, key, kind, cause_id, checkout_id, reference, occurred_at, posted_at, recorded_at, line_count
        ) OVERRIDING SYSTEM VALUE
        SELECT id, key, kind, cause_id, checkout_id, reference, occurred_at, posted_at, recorded_at, line_count
        FROM heads
    ), to_be_sealed AS (
        -- In chunks, so that the largest posting is still sealed in short transactions.
        INSERT INTO unsealed
        SELECT 'journals', min(id), count(*), range_agg(int8range(id, id + 1)) FROM heads GROUP BY id / 1024
    )
    INSERT INTO entries (journal_id, posted_at, line, account, amount_paise)
    SELECT (ARRAY(SELECT id FROM heads ORDER BY place))[journal],
           (ARRAY(SELECT posted_at FROM heads ORDER BY place))[journal], line, account, amount_paise
    FROM unnest($9::int[], $10::int[], $11::text[], $12::bigint[]) AS lines (journal, line, account, amount_paise)
"""


async def post(connection: Connection, journals: Sequence[Journal]) -> None:
    """Call it inside the transaction that makes the change which the journals record.

    The trigger `post_entries`, in `24_posting.sql`, does the rest. It checks the journals and records their keys.
    It appends to `balance_changes` and the rollups, and lists what an aggregator owes in `receivables`, what a bank
    should show in `bank_items`, and what the gate must count in `entries_after_checkpoint`.
    """
    if not journals:
        return
    if any(journal.occurred_at < journal.recorded_at for journal in journals):
        await block_month_locks(connection)
    if any(j.kind.startswith(_IMPORTED_KINDS) or j.cause_id.startswith("bln_") for j in journals):
        journals = await _with_free_keys(connection, journals)
    heads = [
        (j.key, j.kind, j.cause_id, j.checkout_id, j.reference, j.occurred_at, j.recorded_at, len(j.lines))
        for j in journals
    ]
    lines = [
        (place, number, line.account, line.amount_paise)
        for place, journal in enumerate(journals, start=1)
        for number, line in enumerate(journal.lines, start=1)
    ]
    await connection.execute(_POST, *zip(*heads, strict=True), *zip(*lines, strict=True))


async def _with_free_keys(connection: Connection, journals: Sequence[Journal]) -> Sequence[Journal]:
    """A key is posted only once. If its import was withdrawn, another file may book it again, under a new key."""
    while rows := await connection.fetch(
        "SELECT key FROM journal_keys WHERE key = ANY($1)",
        [REVERSAL_PREFIX + journal.key for journal in journals],
    ):
        taken = {key.removeprefix(REVERSAL_PREFIX) for (key,) in rows}
        journals = [replace(j, key=f"{j.key}:again") if j.key in taken else j for j in journals]
    return journals
