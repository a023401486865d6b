"""The transactional outbox: events are written in the transaction that causes them, and published after it commits.

Transactions do not commit in the order in which they write, so a reader that kept the highest id it had seen would
skip the events of a slow one. Publishing closes that gap: one publisher at a time gives the committed events their
positions, in `event_positions`. It touches neither the events nor the subscribers, who each follow the positions with a
cursor. An open transaction delays only its own events.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.errors import ApiError, Conflict, Invalid
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database, await_standby
from ekbaar.infra.db.rows import Table
from ekbaar.infra.events.ids import next_occurrence
from ekbaar.infra.events.restored_feed import find_recent_restore, without_suffix
from ekbaar.infra.jobs.definitions import PeriodicTask

# Some milliseconds of work, for which the counter's lock is held.
_PUBLISH_AT_ONCE = 2000


class EventType(StrEnum):
    CHECKOUT_EXPIRED = "checkout.expired"
    PAYMENT_SUCCEEDED = "payment.succeeded"
    PAYMENT_FAILED = "payment.failed"
    PAYMENT_LATE = "payment.late"
    REFUND_STARTED = "refund.started"
    REFUND_SUCCEEDED = "refund.succeeded"
    REFUND_FAILED = "refund.failed"
    DISPUTE_OPENED = "dispute.opened"
    DISPUTE_WON = "dispute.won"
    DISPUTE_LOST = "dispute.lost"
    PAYOUT_SENT = "payout.sent"
    PAYOUT_PAID = "payout.paid"
    PAYOUT_FAILED = "payout.failed"
    PAYOUT_RETURNED = "payout.returned"
    BANK_ACCOUNT_CHANGED = "seller.bank_account_changed"
    BANK_ACCOUNT_VERIFIED = "seller.bank_account_verified"
    BANK_ACCOUNT_DOUBTFUL = "seller.bank_account_doubtful"
    BANK_ACCOUNT_REJECTED = "seller.bank_account_rejected"


class Event(Struct, frozen=True, kw_only=True):
    id: str
    type: EventType
    checkout_id: str | None = None
    seller_id: str | None = None
    request_id: str | None = None  # of the call that began the payment that it is about
    created_at: datetime
    data: Any  # the object concerned, as it stood then


class _Row(Struct, frozen=True):
    id: str
    type: EventType
    checkout_id: str | None
    seller_id: str | None
    created_at: datetime
    key: str
    body: Event


class EventsPruned(Conflict):
    """Events after your cursor may have been pruned. Read again without a cursor, and drop the ids that you
    have seen. See docs/api.md.
    """

    code = "events_pruned"

    def __init__(self, event_id: str, field: str) -> None:
        super().__init__(
            f"The event {event_id} is older than those that are kept, and later ones may have gone with it. "
            "Start again from the oldest that is kept.",
            field=field,
        )


_EVENTS = Table("events", _Row)
_DECODER = msgspec.json.Decoder(Event)

# Of the row of `events` that is in scope, or NULL if it is not published.
POSITION = """(
    SELECT position FROM event_positions WHERE written = events.written AND created_at = events.created_at
)"""
OLDEST_UNPUBLISHED = "SELECT created_at FROM unpublished_events ORDER BY written LIMIT 1"

# Events are pruned strictly in order, so nothing is missing after one that is kept. Nor is anything missing after
# the last to be pruned, of the type that is being read.
_CURSOR = f"""
    SELECT {POSITION} FROM events WHERE id = $1
    UNION ALL
    SELECT last_position FROM pruned_events WHERE last_id = $1
        AND last_position = (SELECT max(last_position) FROM pruned_events WHERE $2::text IS NULL OR type = $2)
"""
_FROM_THE_START = "SELECT 0 WHERE $1::text IS NULL"  # Each argument must be used.

_PUBLISH = f"""
    WITH taken AS (
        DELETE FROM unpublished_events
        WHERE written = ANY(ARRAY(SELECT written FROM unpublished_events ORDER BY written LIMIT {_PUBLISH_AT_ONCE}))
        RETURNING *
    ), published AS (
        INSERT INTO event_positions (position, written, created_at, event_id, type)
        SELECT $1 + row_number() OVER (ORDER BY written), written, created_at, event_id, type FROM taken
        RETURNING position, type
    )
    UPDATE event_counter SET position = latest.position, last_by_type = last_by_type || latest.by_type
    FROM (
        SELECT max(position) AS position, jsonb_object_agg(type, position) AS by_type
        FROM (SELECT type, max(position) AS position FROM published GROUP BY type) AS of_each_type
    ) AS latest
    WHERE latest.position IS NOT NULL
    RETURNING event_counter.position - $1
"""


async def emit(connection: Connection, events: Sequence[Event]) -> None:
    """Call it inside the transaction that makes the change which the events announce.

    The trigger `to_be_published` adds them to `unpublished_events`.
    """
    rows = [
        _Row(each.id, each.type, each.checkout_id, each.seller_id, each.created_at, _key_of(each), each)
        for each in await _with_unique_ids(connection, events)
    ]
    await _EVENTS.insert(connection, rows)


async def _with_unique_ids(connection: Connection, events: Sequence[Event]) -> list[Event]:
    """An event whose id is taken is a later occurrence. Callers lock the event's object, so two cannot race."""
    unique, taken = list(events), set[str]()
    # A payment succeeds once, so its id need not be looked up.
    unchecked = [index for index, each in enumerate(unique) if each.type is not EventType.PAYMENT_SUCCEEDED]
    while unchecked:
        ids = [unique[index].id for index in unchecked]
        taken.update(
            row[0] for row in await connection.fetch("SELECT id FROM events WHERE id = ANY($1)", ids)
        )
        repeats = []
        for index in unchecked:
            if (event := unique[index]).id in taken:
                unique[index] = replace(event, id=next_occurrence(event.id))
                repeats.append(index)
            taken.add(event.id)
        unchecked = repeats
    return unique


def _key_of(event: Event) -> str:
    """The Kafka partition key. A refund by bank transfer is a payout that has neither a checkout nor a seller."""
    return event.checkout_id or event.seller_id or event.data.id


def body_of(row: str) -> str:
    """SQL for the body of the event that a row names by `event_id` and `created_at`."""
    return f"(SELECT body FROM events WHERE id = {row}.event_id AND created_at = {row}.created_at)"


async def lock_publishing(connection: Connection) -> int:
    """Keep every other publisher out until this transaction ends, and return the last position that was given."""
    position: int = await connection.fetchval("SELECT position FROM event_counter FOR NO KEY UPDATE")
    return position


async def position_of(connection: Connection, event_id: str, field: str) -> int:
    position: int | None = await connection.fetchval(f"SELECT {POSITION} FROM events WHERE id = $1", event_id)
    if position is None:
        raise await _missing_event_error(connection, event_id, field)
    return position


async def _missing_event_error(connection: Connection, event_id: str, field: str) -> ApiError:
    is_old = await connection.fetchval("SELECT $1 <= max(highest_id) FROM pruned_events", event_id)
    if is_old and event_id.startswith("evt_"):
        return EventsPruned(event_id, field)
    return Invalid(field, f"there is no event {event_id}")


def _feed_query(
    bounds: str, event_type: EventType | None, checkout_id: str | None, seller_id: str | None
) -> str:
    """At most $5 events whose `position` is within `bounds`. The filters are $2 to $4."""
    matching = f"""
        {bounds} AND {"type = ANY(ARRAY[$2::text])" if event_type else "$2::text IS NULL"}
        AND {"checkout_id = $3" if checkout_id else "$3::text IS NULL"}
        AND {"seller_id = $4" if seller_id else "$4::text IS NULL"}
    """
    if checkout_id or seller_id:
        return f"""
            SELECT body FROM events, LATERAL (SELECT {POSITION} AS position OFFSET 0) AS published
            WHERE {matching} ORDER BY position LIMIT $5
        """
    return f"""
        SELECT {body_of("published")} FROM event_positions AS published
        WHERE {matching} ORDER BY {"type, position" if event_type else "position"} LIMIT $5
    """


class Outbox:
    def __init__(self, database: Database, runtime: Runtime) -> None:
        self._database = database
        self._runtime = runtime
        self._publisher: Batcher[None, int] = Batcher(self._publish)

    def periodic_task(self) -> PeriodicTask:
        return PeriodicTask("publish events", lambda: self._publisher.submit(None))

    async def page(
        self,
        connection: Connection,
        *,
        checkout_id: str | None,
        seller_id: str | None,
        event_type: EventType | None,
        cursor: str | None,
        limit: int,
    ) -> Page[Event]:
        """Oldest first. The cursor is the id of the last event seen, and is good until a later one is pruned."""
        # Published here too, so that whoever has seen a change can read its event without a worker's help.
        await self._publisher.submit(None)
        restore = await find_recent_restore(connection, self._runtime.now())
        event_id = without_suffix(cursor)
        filters = (event_type, checkout_id or None, seller_id or None)

        async def read(bounds: str, start: object, at_most: int, *more: object) -> list[Event]:
            rows = await connection.fetch(_feed_query(bounds, *filters), start, *filters, at_most, *more)
            return [_DECODER.decode(body) for (body,) in rows]

        async def between(after: int, through: int, at_most: int) -> list[Event]:
            return await read("position > $1 AND position <= $6", after, at_most, through)

        repeats: list[Event] = []
        if restore and event_id and cursor != event_id + restore.suffix:
            repeats = await restore.events_to_repeat(connection, event_id, between)
        # The cursor is looked up in the same statement, so that nothing is pruned in between.
        events = await read(f"position > ({_CURSOR if event_id else _FROM_THE_START})", event_id, limit + 1)
        if event_id and not events and await connection.fetchval(_CURSOR, event_id, event_type) is None:
            raise await _missing_event_error(connection, event_id, "cursor")
        if repeats or events:
            await await_standby(connection)
        next_cursor = events[limit - 1].id + (restore.suffix if restore else "") if events[limit:] else None
        return Page(repeats + events[:limit], next_cursor)

    async def _publish(self, callers: list[None]) -> list[int]:
        if not await self._database.fetchval(OLDEST_UNPUBLISHED):
            return [0] * len(callers)
        async with self._database.transaction() as connection:
            published: int | None = await connection.fetchval(_PUBLISH, await lock_publishing(connection))
        return [published or 0] * len(callers)
