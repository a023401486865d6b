"""Events are written in the transaction that causes them, and published after it commits.

Transactions do not commit in the order in which they write, so a reader that remembered the highest id it
had seen would skip the events of a slow one. Publishing closes that gap: one publisher at a time gives the
committed events their positions, and hands each to its subscribers. An open transaction delays only its own.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from ekbaar.core.errors import Invalid
from ekbaar.core.paging import Page
from ekbaar.core.sources import Sources
from ekbaar.core.work import Chore
from ekbaar.db.batching import Batcher
from ekbaar.db.pool import Connection, Database, take_turn
from ekbaar.db.rows import Table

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
    created_at: datetime
    data: Any  # the object concerned, as it stood then


EVENTS = Table("events", Event)

_PUBLISH = """
    WITH next AS (
        SELECT jsonb_object_agg(id, nextval('event_positions')) AS positions, array_agg(id) AS ids
        FROM (SELECT id FROM events WHERE position IS NULL ORDER BY written LIMIT $1) AS in_order
    ), published AS (
        UPDATE events SET position = ((SELECT positions FROM next) -> id)::bigint
        WHERE id = ANY((SELECT ids FROM next)::text[])
        RETURNING id, type
    ), handed_over AS (
        INSERT INTO deliveries (subscriber_id, event_id, due_at)
        SELECT subscribers.id, published.id, $2
        FROM published JOIN subscribers ON types IS NULL OR type = ANY(types)
    )
    SELECT count(*) FROM published
"""


async def emit(connection: Connection, events: Sequence[Event]) -> None:
    """Call it inside the transaction that makes the change which the events announce."""
    await EVENTS.insert(connection, events)


async def hold_publishing(connection: Connection) -> None:
    """Wait for any publisher to commit, and keep the others out until this transaction ends."""
    await take_turn(connection, "publish")


async def position_of(connection: Connection, event_id: str, field: str) -> int:
    position: int | None = await connection.fetchval("SELECT position FROM events WHERE id = $1", event_id)
    if position is None:
        raise Invalid(field, f"there is no event {event_id}")
    return position


class Outbox:
    def __init__(self, database: Database, sources: Sources) -> None:
        self._database = database
        self._sources = sources
        self._publisher: Batcher[None, int] = Batcher(self._publish)

    def publishing(self) -> Chore:
        return Chore("publish events", lambda: self._publisher.submit(None))

    async def page(
        self,
        *,
        checkout_id: str | None,
        seller_id: str | None,
        event_type: EventType | None,
        cursor: str | None,
        limit: int,
    ) -> Page[Event]:
        """Oldest first. The cursor is the id of the last event seen, and stays good for ever."""
        # Published here too, so that whoever has seen a change can read its event without a worker's help.
        await self._publisher.submit(None)
        async with self._database.connection() as connection:
            after = await position_of(connection, cursor, "cursor") if cursor else 0
            events = await EVENTS.select(
                connection,
                f"""
                WHERE {"checkout_id = $1" if checkout_id else "$1::text IS NULL"}
                  AND {"seller_id = $5" if seller_id else "$5::text IS NULL"}
                  AND ($2::text IS NULL OR type = $2) AND position > $3
                ORDER BY position LIMIT $4
                """,
                checkout_id or None,
                event_type,
                after,
                limit + 1,
                seller_id or None,
            )
        return Page(events[:limit], events[limit - 1].id if events[limit:] else None)

    async def _publish(self, callers: list[None]) -> list[int]:
        async with self._database.connection() as connection:
            if not await connection.fetchval("SELECT EXISTS (SELECT FROM events WHERE position IS NULL)"):
                return [0] * len(callers)
        async with self._database.transaction() as connection:
            await hold_publishing(connection)
            published: int = await connection.fetchval(_PUBLISH, _PUBLISH_AT_ONCE, self._sources.now())
        return [published] * len(callers)
