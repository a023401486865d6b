"""Lists of events, their deliveries to subscribers, and how far behind each queue of them is."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from ekbaar.backoffice.queries import listing
from ekbaar.backoffice.queries.listing import PAGE_ROWS, Listing, fetch_records
from ekbaar.core.paging import Page, parse_cursor, to_page
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.events.cursors import select_deliveries
from ekbaar.infra.events.outbox import OLDEST_UNPUBLISHED, POSITION
from ekbaar.infra.events.subscribers import Delivery, page_deliveries
from ekbaar.providers.inbox.store import OLDEST_UNREAD


class Backlog(Struct, frozen=True):
    """What one subscriber has yet to accept, with replays."""

    id: str
    name: str
    url: str
    waiting: int
    oldest_at: datetime | None  # of the events that it has never accepted
    last_error: str | None
    retries_paused_until: datetime | None


class Lag(Struct, frozen=True):
    """The time of the oldest unprocessed item in each queue, if there is one."""

    unread_webhook_at: datetime | None
    unpublished_event_at: datetime | None


class DeliveryRow(Delivery, frozen=True, kw_only=True):
    type: str
    created_at: datetime


class EventDelivery(Delivery, frozen=True, kw_only=True):
    """It is neither due nor delivered if the subscriber was added after the event."""

    name: str
    retries_paused_until: datetime | None


class StoredEvent(Struct, frozen=True):
    id: str
    type: str
    checkout_id: str | None
    seller_id: str | None
    created_at: datetime
    body: Any


class EventRow(StoredEvent, frozen=True):
    place: int  # in its list


EVENTS = Listing(StoredEvent, "events", "event")
# Added to `written`, it places an unpublished event after all positions.
_UNPUBLISHED = 2**62
_LAST_PLACE = 2**63 - 1


async def list_events(
    connection: Connection,
    cursor: str | None,
    event_type: str | None,
    checkout_ids: list[str] | None,
    seller_id: str | None,
) -> Page[EventRow]:
    """Newest first, which is not the order of their ids: an id has the time of the object that it is about."""
    before = parse_cursor(cursor) or _LAST_PLACE
    if checkout_ids is None and seller_id is None:
        found = await _list_latest(connection, before, event_type)
    else:
        # One order's or one seller's are few, so they are all read.
        indexed = "seller_id = $4 AND $3::text[] IS NULL" if checkout_ids is None else "checkout_id = ANY($3)"
        query = f"""
            SELECT *, written AS place FROM (SELECT * FROM events WHERE {indexed} OFFSET 0) AS events
            WHERE written < $1 AND ($2::text IS NULL OR type = $2) AND ($4::text IS NULL OR seller_id = $4)
            ORDER BY written DESC LIMIT {PAGE_ROWS + 1}
        """
        found = await fetch_records(connection, EventRow, query, before, event_type, checkout_ids, seller_id)
    return to_page(found, PAGE_ROWS, lambda event: event.place)


async def _list_latest(connection: Connection, before: int, event_type: str | None) -> list[EventRow]:
    # Not `type = $2`, which would let the planner read all types by position.
    of_type, by_type = (
        ("type = ANY(ARRAY[$2::text])", "type DESC,") if event_type else ("$2::text IS NULL", "")
    )
    query = f"""
        SELECT event.*, place FROM (
            (
                SELECT event_id, created_at, {_UNPUBLISHED} + written AS place FROM unpublished_events
                WHERE written < $1::bigint - {_UNPUBLISHED} AND {of_type} ORDER BY written DESC LIMIT {PAGE_ROWS + 1}
            ) UNION ALL (
                SELECT event_id, created_at, position FROM event_positions
                WHERE position < $1 AND {of_type} ORDER BY {by_type} position DESC LIMIT {PAGE_ROWS + 1}
            )
        ) AS latest,
        LATERAL (SELECT * FROM events WHERE id = event_id AND created_at = latest.created_at LIMIT 1) AS event
        ORDER BY place DESC
    """
    return await fetch_records(connection, EventRow, query, before, event_type)


async def list_deliveries_of(connection: Connection, event: StoredEvent) -> list[EventDelivery]:
    """For each subscriber to its type. All are waiting for one that is not published yet."""
    so_far = select_deliveries(only_waiting=False, where="position = $2 AND created_at = $3", limit=1)
    query = f"""
        SELECT id AS subscriber_id, name, retries_paused_until, $1::text AS event_id, last_error, delivered_at,
               coalesce(failures, 0) AS failures, CASE WHEN $2::bigint IS NULL THEN $3 ELSE due_at END AS due_at
        FROM subscribers JOIN delivery_cursors AS cursor ON subscriber_id = id
        LEFT JOIN LATERAL ({so_far}) AS delivery ON true
        WHERE cursor.types IS NULL OR $4 = ANY(cursor.types) ORDER BY id
    """
    position = await connection.fetchval(f"SELECT {POSITION} FROM events WHERE id = $1", event.id)
    return await fetch_records(
        connection, EventDelivery, query, event.id, position, event.created_at, event.type
    )


async def list_deliveries(
    connection: Connection, subscriber_id: str, cursor: str | None, *, only_waiting: bool
) -> Page[DeliveryRow]:
    return await page_deliveries(
        connection, DeliveryRow, subscriber_id, cursor, PAGE_ROWS, only_waiting=only_waiting
    )


async def list_backlogs(connection: Connection) -> list[Backlog]:
    query = f"""
        SELECT id, name, url, retries_paused_until, backlog.*
        FROM subscribers JOIN delivery_cursors AS cursor ON subscriber_id = id, LATERAL (
            SELECT count(*) AS waiting, max(last_error) AS last_error,
                   min(created_at) FILTER (WHERE delivered_at IS NULL) AS oldest_at
            FROM ({select_deliveries(only_waiting=True, limit=listing.MAX_COUNT)}) AS due
        ) AS backlog ORDER BY id
    """
    return await fetch_records(connection, Backlog, query)


async def read_lag(connection: Connection) -> Lag:
    query = f"""
        SELECT ({OLDEST_UNREAD}) AS unread_webhook_at,
               ({OLDEST_UNPUBLISHED}) AS unpublished_event_at
    """
    (found,) = await fetch_records(connection, Lag, query)
    return found
