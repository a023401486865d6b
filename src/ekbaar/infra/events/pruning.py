"""Deletes old events that every subscriber and the relay have received.

They are deleted strictly in the order of publishing, and the first that must stay keeps all later ones. So the feed
has no gaps, and a reader whose cursor still exists has missed nothing.
"""

from datetime import datetime, timedelta
from itertools import takewhile

from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.events.relay import relayed_position
from ekbaar.infra.jobs.definitions import PeriodicTask

# Of events and their deliveries together, which takes some tens of milliseconds.
_ROWS_AT_ONCE = 5000

_OLDEST = """
    SELECT id, position, created_at FROM events
    WHERE position > (SELECT coalesce(max(last_position), 0) FROM pruned_events) ORDER BY position LIMIT $1
"""

_UNDELIVERED = """
    SELECT event_id FROM deliveries WHERE subscriber_id = ANY($1) AND event_id = ANY($2)
    GROUP BY event_id HAVING count(due_at) > 0
"""

_PRUNE = """
    WITH gone AS (DELETE FROM events WHERE id = ANY($1) RETURNING id, type, position, created_at)
    INSERT INTO pruned_events AS before
    SELECT type, count(*), (array_agg(id ORDER BY position DESC))[1], max(position), max(id), max(created_at)
    FROM gone GROUP BY type
    ON CONFLICT (type) DO UPDATE SET
        events = before.events + excluded.events,
        last_id = excluded.last_id,
        last_position = excluded.last_position,
        highest_id = greatest(before.highest_id, excluded.highest_id),
        newest_at = greatest(before.newest_at, excluded.newest_at)
"""


def prune_events_task(database: Database, runtime: Runtime, settings: Settings) -> PeriodicTask:
    async def prune() -> int:
        before = runtime.now() - timedelta(days=settings.keep_events_days)
        if not any(oldest["created_at"] < before for oldest in await database.fetch(_OLDEST, 1)):
            return 0
        async with database.transaction() as connection:
            return await _prune(connection, before, expects_relay=settings.kafka is not None)

    return PeriodicTask("prune events", prune, interval_seconds=60)


async def lock_pruning(connection: Connection) -> None:
    """No event is pruned until this transaction ends."""
    await advisory_lock(connection, "prune events")


async def delete_deliveries(connection: Connection, subscriber_ids: list[str], event_ids: list[str]) -> None:
    delete = "DELETE FROM deliveries WHERE subscriber_id = ANY($1) AND event_id = ANY($2)"
    await connection.execute(delete, subscriber_ids, event_ids)


async def _prune(connection: Connection, before: datetime, *, expects_relay: bool) -> int:
    await lock_pruning(connection)
    # A relay counts if it is in our settings or has ever run, since its process may have other settings.
    relayed = await relayed_position(connection)
    if relayed is None and expects_relay:
        return 0
    subscriber_ids = [row["id"] for row in await connection.fetch("SELECT id FROM subscribers")]
    oldest = await connection.fetch(_OLDEST, _ROWS_AT_ONCE // (1 + len(subscriber_ids)))
    expired = takewhile(
        lambda event: event["created_at"] < before and (relayed is None or event["position"] <= relayed),
        oldest,
    )
    ids = [event["id"] for event in expired]
    undelivered = {row["event_id"] for row in await connection.fetch(_UNDELIVERED, subscriber_ids, ids)}
    if ids := list(takewhile(lambda event_id: event_id not in undelivered, ids)):
        await delete_deliveries(connection, subscriber_ids, ids)
        await connection.execute(_PRUNE, ids)
    return len(ids)
