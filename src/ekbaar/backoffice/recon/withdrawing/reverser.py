"""Reverse journals for one withdrawal, and keep their count and net totals."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import REVERSAL_PREFIX, Journal, Line, net_lines, post
from ekbaar.ledger.reversals import list_unreversed_journals, reversal_of

AT_ONCE = 5000

# The trigger `post_entries` on `entries` puts both a journal and its reversal in `bank_items`. The bank saw neither,
# so they clear each other on the day of the reversal.
_CLEAR_PAIRS = f"""
    UPDATE bank_items SET cleared_on = pair.day FROM (
        SELECT unnest(ARRAY[journal_id, (SELECT journal_id FROM journal_keys
            WHERE key = substr(reversal.key, {len(REVERSAL_PREFIX) + 1}))]) AS id,
               ist_day(posted_at) AS day
        FROM journal_keys AS reversal WHERE key = ANY($1)
    ) AS pair WHERE journal_id = pair.id AND journal_id = ANY(ARRAY(
        SELECT journal_id FROM journal_keys WHERE key = ANY($1 || $2::text[])
    ))
"""


@dataclass(slots=True)
class Reverser:
    connection: Connection
    now: datetime
    count: int = 0
    moved: dict[str, int] = field(default_factory=dict)  # paise, by account

    @property
    def lines(self) -> tuple[Line, ...]:
        return net_lines(Line(*each) for each in sorted(self.moved.items()))

    async def reverse_all(self, cause_ids: Sequence[str]) -> None:
        for start in range(0, len(cause_ids), AT_ONCE):
            await self.reverse(
                await list_unreversed_journals(self.connection, cause_ids[start : start + AT_ONCE])
            )

    async def reverse(self, journals: Sequence[Journal]) -> None:
        reversals = [reversal_of(journal, self.now) for journal in journals]
        await post(self.connection, reversals)
        await self.record(reversals)

    async def record(self, reversals: Sequence[Journal]) -> None:
        """Call once the reversals are posted."""
        keys = [journal.key for journal in reversals]
        await self.connection.execute(_CLEAR_PAIRS, keys, [key.removeprefix(REVERSAL_PREFIX) for key in keys])
        self.count += len(reversals)
        for line in (line for journal in reversals for line in journal.lines):
            self.moved[line.account] = self.moved.get(line.account, 0) + line.amount_paise
