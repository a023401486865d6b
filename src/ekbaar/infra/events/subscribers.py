"""Webhook subscribers: adding and removing them, and replaying events to them."""

from base64 import b64encode
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, convert
from msgspec.structs import replace

from ekbaar.core.errors import Conflict, Invalid, NotFound
from ekbaar.core.fields import Name, OurId, Request, WebUrl
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.infra.events.outbox import EventType, lock_publishing, position_of
from ekbaar.infra.events.pruning import lock_pruning

MAX_SUBSCRIBERS = 1000
# One request replays this many, which takes well under a second. The reply says where to go on from.
_REPLAY_AT_ONCE = 10_000
_SOME_TYPES = Meta(min_length=1, description="Absent: every type.")


class SubscriberRequest(Request):
    name: Name
    url: WebUrl
    types: Annotated[frozenset[EventType], _SOME_TYPES] | None = None
    is_order_service: Annotated[
        bool, Meta(description="It must acknowledge each paid order. With none such, any subscriber may.")
    ] = False


class ReplayRequest(Request):
    from_event_id: OurId
    to_event_id: Annotated[OurId, Meta(title="The last event to send; absent for all since.")] | None = None


class Replay(Struct, frozen=True):
    queued: int
    next_event_id: str | None  # where to go on from, if the range was too long for one request


class Subscriber(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    url: str
    types: tuple[EventType, ...] | None
    is_order_service: bool
    encrypted_secret: str
    created_at: datetime


class SubscriberView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    url: str
    types: tuple[EventType, ...] | None
    is_order_service: bool
    created_at: datetime
    secret: str | None = None  # shown once, when the subscriber is added


class Delivery(Struct, frozen=True, kw_only=True):
    subscriber_id: str
    event_id: str
    due_at: datetime | None  # None once delivered
    failures: int
    last_error: str | None
    delivered_at: datetime | None


class TooManySubscribers(Conflict):
    code = "too_many_subscribers"
    message = f"There are already {MAX_SUBSCRIBERS} subscribers. Remove one first."


SUBSCRIBERS = Table("subscribers", Subscriber)
_DELIVERIES = Table("deliveries", Delivery, key=("subscriber_id", "event_id"))

_REPLAY = """
    WITH range AS (
        SELECT id, type, row_number() OVER (ORDER BY position) AS number
        FROM (SELECT * FROM events WHERE position BETWEEN $2 AND $3 ORDER BY position LIMIT $4 + 1) AS first
    ), queued AS (
        INSERT INTO deliveries (subscriber_id, event_id, due_at)
        SELECT subscribers.id, range.id, $5 FROM range, subscribers
        WHERE subscribers.id = $1 AND number <= $4 AND (types IS NULL OR type = ANY(types))
        ON CONFLICT (subscriber_id, event_id) DO UPDATE SET due_at = excluded.due_at, failures = 0
        RETURNING true
    )
    SELECT (SELECT count(*) FROM queued), (SELECT id FROM range WHERE number > $4)
"""


class Subscribers:
    def __init__(self, database: Database, runtime: Runtime, vault: Vault) -> None:
        self._database = database
        self._runtime = runtime
        self._vault = vault

    async def add(self, request: SubscriberRequest) -> SubscriberView:
        """The subscriber receives events from now on. Earlier ones can be replayed to it."""
        if request.is_order_service and request.types and EventType.PAYMENT_SUCCEEDED not in request.types:
            raise Invalid("types", "must include payment.succeeded for the order service")
        secret = "whsec_" + b64encode(self._runtime.random.randbytes(32)).decode()
        subscriber = Subscriber(
            id=self._runtime.new_id("sub"),
            name=request.name,
            url=request.url,
            types=tuple(sorted(request.types)) if request.types else None,
            is_order_service=request.is_order_service,
            encrypted_secret=self._vault.encrypt(secret),
            created_at=self._runtime.now(),
        )
        async with self._database.transaction() as connection:
            await lock_publishing(connection)
            if await connection.fetchval("SELECT count(*) FROM subscribers") >= MAX_SUBSCRIBERS:
                raise TooManySubscribers
            await SUBSCRIBERS.insert(connection, [subscriber])
        return replace(_view(subscriber), secret=secret)

    async def remove(self, subscriber_id: str) -> None:
        """Its pending deliveries are deleted with it. The events themselves stay."""
        async with self._database.transaction() as connection:
            await lock_publishing(connection)
            await _require(connection, subscriber_id)
            await connection.execute("DELETE FROM subscribers WHERE id = $1", subscriber_id)

    async def page(self, connection: Connection, cursor: str | None, limit: int) -> Page[SubscriberView]:
        page = await SUBSCRIBERS.page(connection, cursor, limit)
        return Page([_view(subscriber) for subscriber in page.items], page.next_cursor)

    async def deliveries(
        self, connection: Connection, subscriber_id: str, *, waiting: bool, cursor: str | None, limit: int
    ) -> Page[Delivery]:
        where = "due_at IS NOT NULL" if waiting else "true"
        await _require(connection, subscriber_id)
        return await _DELIVERIES.page(connection, cursor, limit, where=where, subscriber_id=subscriber_id)

    async def replay(self, subscriber_id: str, request: ReplayRequest) -> Replay:
        async with self._database.transaction() as connection:
            await lock_pruning(connection)
            await _require(connection, subscriber_id)
            first = await position_of(connection, request.from_event_id, "from_event_id")
            last = 2**63 - 1
            if request.to_event_id:
                last = await position_of(connection, request.to_event_id, "to_event_id")
            if last < first:
                raise Invalid("to_event_id", "comes before from_event_id")
            (row,) = await connection.fetch(
                _REPLAY, subscriber_id, first, last, _REPLAY_AT_ONCE, self._runtime.now()
            )
        return Replay(*row)


async def _require(connection: Connection, subscriber_id: str) -> None:
    if not await connection.fetchval("SELECT true FROM subscribers WHERE id = $1", subscriber_id):
        raise NotFound("subscriber", subscriber_id)


def _view(subscriber: Subscriber) -> SubscriberView:
    return convert(subscriber, SubscriberView, from_attributes=True)
