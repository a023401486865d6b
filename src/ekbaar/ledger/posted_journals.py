"""Reading journals back from the ledger."""

from datetime import datetime

from msgspec import Struct

from ekbaar.core.errors import NotFound
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import Journal, Line


class PostedJournal(Struct, frozen=True, kw_only=True):
    """Unlike `Journal` it is not validated, so that a damaged one can still be shown."""

    id: int
    key: str
    kind: str
    cause_id: str
    checkout_id: str | None
    reference: str | None
    occurred_at: datetime
    posted_at: datetime  # `occurred_at` in whole seconds, or later if that month was already locked
    recorded_at: datetime
    lines: tuple[Line, ...]

    @property
    def debits_first(self) -> list[Line]:
        return sorted(self.lines, key=lambda line: line.amount_paise < 0)

    def as_journal(self) -> Journal:
        return Journal(**{name: getattr(self, name) for name in Journal.__struct_fields__})


async def select_journals(connection: Connection, condition: str, argument: object) -> list[PostedJournal]:
    """Oldest first. `condition` is SQL about `journals AS journal`, with `argument` as $1."""
    rows = await connection.fetch(
        f"""
        SELECT id, key, kind, cause_id, checkout_id, reference, occurred_at, posted_at, recorded_at,
               ARRAY(
                   SELECT (account, amount_paise) FROM entries
                   WHERE journal_id = id AND posted_at = journal.posted_at ORDER BY line
               ) AS lines
        FROM journals AS journal WHERE {condition} ORDER BY id
        """,
        argument,
    )
    return [PostedJournal(**{**row, "lines": tuple(Line(*line) for line in row["lines"])}) for row in rows]


async def get_journal(connection: Connection, journal_id: int) -> PostedJournal:
    for journal in await select_journals(connection, "id = $1", journal_id):
        return journal
    raise NotFound("journal", str(journal_id))


async def find_journals(
    connection: Connection, *, checkout_id: str | None = None, cause_id: str | None = None
) -> list[PostedJournal]:
    """The journals of a checkout, or of a cause outside any checkout, such as a payout or a batch."""
    condition = "checkout_id = $1" if checkout_id else "cause_id = $1 AND checkout_id IS NULL"
    return await select_journals(connection, condition, checkout_id or cause_id)
