"""Reversing the journals of an import that is withdrawn.

A reversal has its journal's kind, cause and day, so that the two cancel in every report.
"""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import REVERSAL_PREFIX, Journal, Line, reverse_lines

# Of a row of `journals AS journal`.
IS_UNREVERSED = f"""(
    NOT journal.key ^@ '{REVERSAL_PREFIX}'
    AND (SELECT id FROM journals WHERE key = '{REVERSAL_PREFIX}' || journal.key) IS NULL
)"""


async def list_unreversed_journals(connection: Connection, cause_ids: Sequence[str]) -> list[Journal]:
    """Those that are no reversal and have none, oldest first. `occurred_at` is where each was posted."""
    rows = await connection.fetch(
        f"""
        SELECT key, kind, cause_id, reference, posted_at AS occurred_at, recorded_at,
               ARRAY(SELECT (account, amount_paise) FROM entries WHERE journal_id = id ORDER BY line) AS lines
        FROM journals AS journal WHERE cause_id = ANY($1) AND checkout_id IS NULL AND {IS_UNREVERSED} ORDER BY id
        """,
        cause_ids,
    )
    return [Journal(**{**row, "lines": tuple(Line(*line) for line in row["lines"])}) for row in rows]


def reversal_of(journal: Journal, now: datetime) -> Journal:
    return replace(
        journal, key=REVERSAL_PREFIX + journal.key, recorded_at=now, lines=tuple(reverse_lines(journal.lines))
    )
