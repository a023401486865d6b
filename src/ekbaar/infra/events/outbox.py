"""The transactional outbox: events are written in the transaction that causes them, and published after it commits.

Transactions do not commit in the order in which they write, so a reader that kept the highest id it had seen would
skip the events of a slow one. Publishing closes that gap: one publisher at a time gives the committed events their
positions, and queues a delivery for each subscriber. An open transaction delays only its own events.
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
from ekbaar.infra.db.pool import Connection, Database, advisory_lock, await_standby
from ekbaar.infra.db.rows import Table
from ekbaar.infra.events.ids import next_occurrence
from ekbaar.infra.events.restored_feed import find_recent_restore, without_suffix
from ekbaar.infra.jobs.definitions import PeriodicTask

_PUBLISH_AT_ONCE = 2000


class EventType(StrEnum):
    CHECKOUT_EXPIRED = "checkout.expired"
    PAYMENT_SUCCEEDED = "payment.succeeded"
    PAYMENT_FAILED = "payment.failed"
    PAYMENT_LATE = "payment.late"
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
    code = "events_pruned"

    def __init__(self, event_id: str, field: str) -> None:
        super().__init__(
            f"The event {event_id} is older than those that are kept, and later ones may have gone with it. "
            "Start again from the oldest that is kept.",
            field=field,
        )


_EVENTS = Table("events", _Row)
_DECODER = msgspec.json.Decoder(Event)

# Events are pruned strictly in order, so nothing is missing after one that is kept. Nor is anything missing after
# the last to be pruned, of the type that is being read.
_CURSOR = """
    SELECT position FROM events WHERE id = $1
    UNION ALL
    SELECT last_position FROM pruned_events WHERE last_id = $1
        AND last_position = (SELECT max(last_position) FROM pruned_events WHERE $2::text IS NULL OR type = $2)
"""
_FROM_THE_START = "SELECT 0 WHERE $1::text IS NULL"  # Each argument must be used.

_PUBLISH = """
    WITH next AS (
        SELECT jsonb_object_agg(id, nextval('event_positions')) AS positions, array_agg(id) AS ids
        FROM (SELECT id FROM events WHERE position IS NULL ORDER BY written LIMIT $1) AS in_order
    ), published AS (
        UPDATE events SET position = ((SELECT positions FROM next) -> id)::bigint
        WHERE id = ANY((SELECT ids FROM next)::text[])
        RETURNING id, type
    ), queued AS (
        INSERT INTO deliveries (subscriber_id, event_id, due_at)
        SELECT subscribers.id, published.id, $2
        FROM published JOIN subscribers ON types IS NULL OR type = ANY(types)
    )
    SELECT count(*) FROM published
"""


async def emit(connection: Connection, events: Sequence[Event]) -> None:
    """Call it inside the transaction that makes the change which the events announce."""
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


async def select_events(connection: Connection, clauses: str, *arguments: object) -> list[Event]:
    rows = await connection.fetch(f"SELECT body FROM events {clauses}", *arguments)
    return [_DECODER.decode(body) for (body,) in rows]


async def lock_publishing(connection: Connection) -> None:
    """Wait for any publisher to commit, and keep the others out until this transaction ends."""
    await advisory_lock(connection, "publish")


async def position_of(connection: Connection, event_id: str, field: str) -> int:
    position: int | None = await connection.fetchval("SELECT position FROM events WHERE id = $1", event_id)
    if position is None:
        raise await _missing_event_error(connection, event_id, field)
    return position


async def _missing_event_error(connection: Connection, event_id: str, field: str) -> ApiError:
    is_old = await connection.fetchval("SELECT $1 <= max(highest_id) FROM pruned_events", event_id)
    if is_old and event_id.startswith("evt_"):
        return EventsPruned(event_id, field)
    return Invalid(field, f"there is no event {event_id}")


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
        matching = f"""
            AND ($2::text IS NULL OR type = $2)
            AND {"checkout_id = $3" if checkout_id else "$3::text IS NULL"}
            AND {"seller_id = $4" if seller_id else "$4::text IS NULL"}
            ORDER BY position LIMIT $5
        """

        async def between(after: int, through: int, at_most: int) -> list[Event]:
            clauses = f"WHERE position > $1 AND position <= $6 {matching}"
            return await select_events(connection, clauses, after, *filters, at_most, through)

        repeats: list[Event] = []
        if restore and event_id and cursor != event_id + restore.suffix:
            repeats = await restore.events_to_repeat(connection, event_id, between)
        # The cursor is looked up in the same statement, so that nothing is pruned in between.
        clauses = f"WHERE position > ({_CURSOR if event_id else _FROM_THE_START}) {matching}"
        events = await select_events(connection, clauses, event_id, *filters, limit + 1)
        if event_id and not events and await connection.fetchval(_CURSOR, event_id, event_type) is None:
            raise await _missing_event_error(connection, event_id, "cursor")
        if repeats or events:
            await await_standby(connection)
        next_cursor = events[limit - 1].id + (restore.suffix if restore else "") if events[limit:] else None
        return Page(repeats + events[:limit], next_cursor)

    async def _publish(self, callers: list[None]) -> list[int]:
        if not await self._database.fetchval("SELECT EXISTS (SELECT FROM events WHERE position IS NULL)"):
            return [0] * len(callers)
        async with self._database.transaction() as connection:
            await lock_publishing(connection)
            published: int = await connection.fetchval(_PUBLISH, _PUBLISH_AT_ONCE, self._runtime.now())
        return [published] * len(callers)
