"""Keeping a reader of the feed from skipping events after a restore.

An event that is emitted again keeps its id, and takes a later place. A reader whose cursor names it from before the
restore has not seen what lies between. So for a while no cursor counts for more than its reader has been served.
"""

from datetime import datetime

from ekbaar.db.pool import Connection

_LOSS = """
    SELECT vouched_at, began_at FROM recoveries
    WHERE is_held AND (lifted_at IS NULL OR wary_until > $1) ORDER BY began_at DESC LIMIT 1
"""
_START_AGAIN = """
    INSERT INTO feed_readers AS before VALUES ($1, $2, coalesce((
        SELECT position FROM events WHERE position IS NOT NULL AND created_at <= $3 ORDER BY position DESC LIMIT 1
    ), 0))
    ON CONFLICT (reader) DO UPDATE SET lost_at = excluded.lost_at, position = excluded.position
    RETURNING position
"""


async def served_through(connection: Connection, reader: str, now: datetime) -> int | None:
    """None unless the database may lately have lost something."""
    if (loss := await connection.fetchrow(_LOSS, now)) is None:
        return None
    position: int | None = await connection.fetchval(
        "SELECT position FROM feed_readers WHERE reader = $1 AND lost_at = $2", reader, loss["began_at"]
    )
    if position is None:
        position = await connection.fetchval(_START_AGAIN, reader, loss["began_at"], loss["vouched_at"])
    return position


async def note_served(connection: Connection, reader: str, event_id: str) -> None:
    await connection.execute(
        """
        UPDATE feed_readers SET position = greatest(position, (SELECT position FROM events WHERE id = $2))
        WHERE reader = $1
        """,
        reader,
        event_id,
    )
