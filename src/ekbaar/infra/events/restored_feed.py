"""Keeps a reader of the event feed from skipping events after a database restore.

An event that is emitted again keeps its id, and gets a later position. A reader whose cursor names it from before the
restore has not seen the events in between, and cannot be told from one that has. So such a cursor gets all of those
again, unless it ends in a suffix that can only be learned after the restore. Nothing is stored about any reader.

Recoveries and restore signals are described in `backoffice/recovery/__init__.py`.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from ekbaar.core.errors import Conflict
from ekbaar.core.runtime import first_id_at
from ekbaar.infra.db.pool import Connection

T = TypeVar("T")
Select = Callable[[int, int, int], Awaitable[list[T]]]

MAX_REPEATED = 10_000  # in one page, which is then about ten megabytes

_RECENT_RESTORES = """
    SELECT min(consistent_at), max(began_at), CASE WHEN every(lifted_at IS NOT NULL) THEN max(lifted_at) END FROM (
        SELECT consistent_at, began_at, lifted_at FROM recoveries WHERE is_held AND lifted_at IS NULL
        UNION ALL
        SELECT consistent_at, began_at, lifted_at FROM recoveries WHERE is_held AND check_before_send_until > $1
        UNION ALL
        SELECT consistent_at, consistent_at, NULL FROM restore_signals
        WHERE cause NOT IN ('pulse_missed', 'node_restarted')
    ) AS restores
"""
# A lost payment can still be booked after the freeze, when the shop opens its checkout again.
_POSITION_IF_REEMITTED = """
    SELECT position FROM events, LATERAL (
        SELECT position FROM event_positions WHERE written = events.written AND created_at = events.created_at LIMIT 1
    ) AS published
    WHERE id = $1 AND created_at > $2 AND (
        $3::timestamptz IS NULL OR created_at <= $3
        OR (type = 'payment.succeeded' AND body -> 'data' ->> 'id' < $4 COLLATE "C")
    )
"""
_LAST_BEFORE = """
    SELECT event_id, position FROM event_positions WHERE position < $1 AND created_at <= $2
    ORDER BY position DESC LIMIT 1
"""


class FeedRestored(Conflict):
    """The database was restored, and your cursor may be from before that. Go on with the cursor that `detail`
    gives.
    """

    code = "feed_restored"

    def __init__(self, event_id: str, suffix: str) -> None:
        super().__init__(
            "The database was restored, and this cursor may be from before that. "
            f"Go on with cursor={event_id}{suffix}, and put {suffix} after each id that you then pass as a cursor.",
            field="cursor",
        )


@dataclass(frozen=True, slots=True)
class RecentRestore:
    """The period that the database may have lost, over all recent restores."""

    consistent_at: datetime
    began_at: datetime  # of the freeze
    lifted_at: datetime | None

    @property
    def suffix(self) -> str:
        return f".{int(self.began_at.timestamp())}"

    async def events_to_repeat(self, connection: Connection, event_id: str, select: Select[T]) -> list[T]:
        """What a reader with this cursor may have missed before it. `select` takes two positions and a limit."""
        position = await connection.fetchval(
            _POSITION_IF_REEMITTED,
            event_id,
            self.consistent_at,
            self.lifted_at,
            first_id_at("pmt", self.began_at),
        )
        if position is None:
            return []
        last_id, after = await connection.fetchrow(_LAST_BEFORE, position, self.consistent_at) or ("", 0)
        # The cursor's own event comes last, so that the page never leaves a reader further back than it was.
        repeats = await select(after, position, MAX_REPEATED + 1)
        if len(repeats) > MAX_REPEATED:
            raise FeedRestored(last_id, self.suffix)
        return repeats


def without_suffix(cursor: str | None) -> str | None:
    return re.sub(r"\.[0-9]+\Z", "", cursor or "") or None


async def find_recent_restore(connection: Connection, now: datetime) -> RecentRestore | None:
    (row,) = await connection.fetch(_RECENT_RESTORES, now)
    return RecentRestore(*row) if row[0] else None
