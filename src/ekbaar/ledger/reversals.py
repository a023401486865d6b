"""Reversing the journals of an import that is withdrawn.

A reversal has the kind, cause and posting date of its journal, so that the two cancel in every report.
"""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import REVERSAL_PREFIX, Journal, reverse_lines
from ekbaar.ledger.posted_journals import select_journals

# A condition on `journals AS journal`: it is not a reversal, and has not been reversed.
IS_UNREVERSED = f"""(
    NOT journal.key ^@ '{REVERSAL_PREFIX}'
    AND (SELECT journal_id FROM journal_keys WHERE key = '{REVERSAL_PREFIX}' || journal.key) IS NULL
)"""


async def list_unreversed_journals(connection: Connection, cause_ids: Sequence[str]) -> list[Journal]:
    """Oldest first, with `occurred_at` set to the time of posting."""
    condition = f"cause_id = ANY($1) AND checkout_id IS NULL AND {IS_UNREVERSED}"
    journals = await select_journals(connection, condition, cause_ids)
    return [replace(each.as_journal(), occurred_at=each.posted_at) for each in journals]


def reversal_of(journal: Journal, now: datetime) -> Journal:
    lines = tuple(reverse_lines(journal.lines))
    return replace(journal, key=REVERSAL_PREFIX + journal.key, recorded_at=now, lines=lines)
