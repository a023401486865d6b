"""Prunes old events that every subscriber and the relay have received, as a rule by dropping a week's partitions.

They go strictly in the order of publishing, and the first that must stay keeps all later ones. So the feed has no
gaps, and a reader whose cursor still exists has missed nothing.
"""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import takewhile

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.partitions import DROPPED_WITHIN, drop_expired_partitions
from ekbaar.infra.db.pool import Connection, Database, DatabaseBusy, advisory_lock
from ekbaar.infra.events.cursors import select_deliveries
from ekbaar.infra.events.relay import relayed_position
from ekbaar.infra.jobs.definitions import PeriodicTask

# Deleting this many takes some tens of milliseconds.
_ROWS_AT_ONCE = 5000

_OLDEST = """
    SELECT position, created_at FROM event_positions
    WHERE position > (SELECT coalesce(max(last_position), 0) FROM pruned_events) ORDER BY position LIMIT $1
"""

# $1 is the relay's position, or NULL.
_LAST_RECEIVED_BY_ALL = f"""
    SELECT least($1::bigint, (SELECT position FROM event_counter), min(waiting.position) - 1)
    FROM delivery_cursors AS cursor, LATERAL ({select_deliveries(only_waiting=True, limit=1)}) AS waiting
"""

# The end of the oldest week that both tables may drop, by our clock and by the database's. A table's first partition
# goes only along with such a week.
_END_OF_OLDEST_WEEK = """
    SELECT ends_on FROM partitions JOIN partitioned_tables USING (parent)
    WHERE parent IN ('events'::regclass, 'event_positions'::regclass) AND isfinite(starts_on)
        AND ends_on <= ist_day(least($1, clock_timestamp() - kept_for))
    GROUP BY ends_on HAVING count(*) = 2 ORDER BY ends_on LIMIT 1
"""
_END_OF_FIRST_PARTITION = "SELECT min(ends_on) FROM partitions WHERE parent = 'events'::regclass"

_LAST_OF_WEEK = "SELECT coalesce(max(position), 0) FROM event_positions WHERE created_at < $1"
_HAS_UNEXPIRED = "SELECT EXISTS (SELECT FROM event_positions WHERE position <= $1 AND created_at >= $2)"
_HAS_LATECOMER = """
    SELECT EXISTS (SELECT FROM unpublished_events WHERE created_at < $2)
        OR EXISTS (SELECT FROM event_positions WHERE position > $1 AND created_at < $2)
"""

_DELETE_FINISHED = """
    DELETE FROM {table} WHERE ctid = ANY(ARRAY(
        SELECT finished.ctid FROM delivery_cursors AS cursor, LATERAL (
            SELECT ctid FROM {table} WHERE subscriber_id = cursor.subscriber_id AND {position} <= $1
            ORDER BY {position} LIMIT $2
        ) AS finished LIMIT $2
    ))
"""
_DELETE_DELIVERIES = (
    _DELETE_FINISHED.format(table="deliveries", position="position"),
    _DELETE_FINISHED.format(table="delivery_batches", position="last_position"),
)

_REMEMBER = """
    WITH remembered AS (
        SELECT type, count(*) AS events, max(position) AS last_position, max(event_id) AS highest_id,
               max(created_at) AS newest_at
        FROM event_positions WHERE position BETWEEN $1 AND $2 GROUP BY type
    ), saved AS (
        INSERT INTO pruned_events AS before
        SELECT type, events, (SELECT event_id FROM event_positions WHERE position = last_position), last_position,
               highest_id, newest_at
        FROM remembered
        ON CONFLICT (type) DO UPDATE SET
            events = before.events + excluded.events,
            last_id = excluded.last_id,
            last_position = excluded.last_position,
            highest_id = greatest(before.highest_id, excluded.highest_id),
            newest_at = greatest(before.newest_at, excluded.newest_at)
    )
    SELECT coalesce(sum(events), 0)::bigint FROM remembered
"""

_DELETE = """
    WITH gone AS (
        DELETE FROM event_positions
        WHERE position BETWEEN $1 AND $2 AND created_at >= coalesce($3::timestamptz, '-infinity') RETURNING event_id
    )
    DELETE FROM events WHERE id = ANY(ARRAY(SELECT event_id FROM gone))
"""


@dataclass(frozen=True, slots=True)
class _Cut:
    last_position: int
    drop_until: datetime | None = None  # None if rows are to be deleted


def prune_events_task(bulk: Database, runtime: Runtime, settings: Settings) -> PeriodicTask:
    """Counting a week's events takes seconds, so this needs the pool that has no timeout."""

    async def prune() -> int:
        before = runtime.now() - timedelta(days=settings.keep_events_days)
        if not any(oldest["created_at"] < before for oldest in await bulk.fetch(_OLDEST, 1)):
            return 0
        async with bulk.transaction() as connection:
            return await _prune(connection, before, expects_relay=settings.kafka is not None)

    return PeriodicTask("prune events", prune, interval_seconds=60)


async def lock_pruning(connection: Connection) -> None:
    """No event is pruned until this transaction ends."""
    await advisory_lock(connection, "prune events")


async def _prune(connection: Connection, before: datetime, *, expects_relay: bool) -> int:
    await lock_pruning(connection)
    oldest = await connection.fetchrow(_OLDEST, 1)
    # A relay counts if it is in our settings or has ever run, since its process may have other settings.
    relayed = await relayed_position(connection)
    if oldest is None or (relayed is None and expects_relay):
        return 0
    received = await connection.fetchval(_LAST_RECEIVED_BY_ALL, relayed)
    cut = await _oldest_week(connection, before, received) or await _oldest_rows(connection, before, received)
    if cut is None:
        return 0
    for statement in _DELETE_DELIVERIES:
        if await connection.execute(statement, cut.last_position, _ROWS_AT_ONCE) == f"DELETE {_ROWS_AT_ONCE}":
            return _ROWS_AT_ONCE
    pruned: int = await connection.fetchval(_REMEMBER, oldest["position"], cut.last_position)
    # With a week go the few events of the next that were published before its last.
    await connection.execute(_DELETE, oldest["position"], cut.last_position, cut.drop_until)
    if cut.drop_until is None:
        return pruned
    await _drop(connection, cut.last_position, cut.drop_until)
    return pruned or 1


async def _oldest_week(connection: Connection, before: datetime, received: int) -> _Cut | None:
    ends_on: date | None = await connection.fetchval(_END_OF_OLDEST_WEEK, before)
    if ends_on is None:
        return None
    last_position = await connection.fetchval(_LAST_OF_WEEK, start_of_day(ends_on))
    if last_position > received or await connection.fetchval(_HAS_UNEXPIRED, last_position, before):
        return None
    return _Cut(last_position, start_of_day(ends_on))


async def _oldest_rows(connection: Connection, before: datetime, received: int) -> _Cut | None:
    """Events of the first partition, which may hold months, and any whose week should have been dropped by now."""
    first_ends_at = start_of_day(await connection.fetchval(_END_OF_FIRST_PARTITION))
    before = max(min(before, first_ends_at), before - DROPPED_WITHIN)
    oldest = await connection.fetch(_OLDEST, _ROWS_AT_ONCE)
    expired = list(takewhile(lambda row: row["created_at"] < before and row["position"] <= received, oldest))
    return _Cut(expired[-1]["position"]) if expired else None


async def _drop(connection: Connection, last_position: int, until: datetime) -> None:
    """Comes last, since payments wait from here until the commit. Raising rolls everything back."""
    if await drop_expired_partitions(connection, "events", until) != day_of(until):
        raise DatabaseBusy
    # Only with that lock held is it certain that no event of the week is still to be published.
    if await connection.fetchval(_HAS_LATECOMER, last_position, until):
        raise DatabaseBusy
    if await drop_expired_partitions(connection, "event_positions", until) != day_of(until):
        raise DatabaseBusy
