"""Webhook subscribers: adding and removing them, and replaying events to them."""

from base64 import b64encode
from datetime import datetime
from typing import Annotated, TypeVar

from msgspec import Meta, Struct, convert, json
from msgspec.structs import replace

from ekbaar.core.errors import Conflict, Invalid, NotFound
from ekbaar.core.fields import Name, OurId, Request, WebUrl
from ekbaar.core.paging import Page, to_page
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.infra.events.cursors import select_deliveries
from ekbaar.infra.events.outbox import POSITION, EventType, lock_publishing, position_of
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


AnyDelivery = TypeVar("AnyDelivery", bound=Delivery)


class TooManySubscribers(Conflict):
    code = "too_many_subscribers"
    message = f"There are already {MAX_SUBSCRIBERS} subscribers. Remove one first."


SUBSCRIBERS = Table("subscribers", Subscriber)

_ADD_CURSOR = (
    "INSERT INTO delivery_cursors (subscriber_id, types, starts_after, position) VALUES ($1, $2, $3, $3)"
)

# A replay says that the subscriber has been mended. This also holds its cursor still until the commit.
_RESUME = """
    UPDATE delivery_cursors SET failures_in_a_row = 0, retries_paused_until = NULL WHERE subscriber_id = $1
"""

_SO_FAR = select_deliveries(
    only_waiting=False, where="position = chosen.position AND created_at = chosen.created_at", limit=1
)
# An event that the cursor has yet to pass needs no row.
_REPLAY = f"""
    WITH range AS (
        SELECT *, row_number() OVER (ORDER BY position) AS number FROM (
            SELECT * FROM event_positions WHERE position BETWEEN $2 AND $3 ORDER BY position LIMIT $4 + 1
        ) AS first
    ), cursor AS (
        SELECT * FROM delivery_cursors WHERE subscriber_id = $1
    ), chosen AS (
        SELECT range.* FROM range, cursor WHERE number <= $4 AND (types IS NULL OR type = ANY(types))
    ), queued AS (
        INSERT INTO deliveries (subscriber_id, position, event_id, type, created_at, due_at, delivered_at)
        SELECT $1, chosen.position, event_id, type, created_at, $5, (SELECT delivered_at FROM ({_SO_FAR}) AS so_far)
        FROM chosen, cursor WHERE chosen.position <= cursor.position
        ON CONFLICT (subscriber_id, position) DO UPDATE SET due_at = excluded.due_at, failures = 0
    )
    SELECT (SELECT count(*) FROM chosen), (SELECT event_id FROM range WHERE number > $4)
"""
_AFTER_ALL_POSITIONS = 2**63 - 1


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
            last_position = await lock_publishing(connection)
            if await connection.fetchval("SELECT count(*) FROM subscribers") >= MAX_SUBSCRIBERS:
                raise TooManySubscribers
            await SUBSCRIBERS.insert(connection, [subscriber])
            await connection.execute(_ADD_CURSOR, subscriber.id, subscriber.types, last_position)
        return replace(_view(subscriber), secret=secret)

    async def remove(self, subscriber_id: str) -> None:
        """Its pending deliveries are deleted with it. The events themselves stay."""
        async with self._database.transaction() as connection:
            await _require(connection, subscriber_id)
            await connection.execute("DELETE FROM subscribers WHERE id = $1", subscriber_id)

    async def page(self, connection: Connection, cursor: str | None, limit: int) -> Page[SubscriberView]:
        page = await SUBSCRIBERS.page(connection, cursor, limit)
        return Page([_view(subscriber) for subscriber in page.items], page.next_cursor)

    async def deliveries(
        self, connection: Connection, subscriber_id: str, *, waiting: bool, cursor: str | None, limit: int
    ) -> Page[Delivery]:
        await _require(connection, subscriber_id)
        return await page_deliveries(connection, Delivery, subscriber_id, cursor, limit, only_waiting=waiting)

    async def replay(self, subscriber_id: str, request: ReplayRequest) -> Replay:
        async with self._database.transaction() as connection:
            await lock_pruning(connection)
            await _require(connection, subscriber_id)
            first = await position_of(connection, request.from_event_id, "from_event_id")
            last = _AFTER_ALL_POSITIONS
            if request.to_event_id:
                last = await position_of(connection, request.to_event_id, "to_event_id")
            if last < first:
                raise Invalid("to_event_id", "comes before from_event_id")
            await connection.execute(_RESUME, subscriber_id)
            (row,) = await connection.fetch(
                _REPLAY, subscriber_id, first, last, _REPLAY_AT_ONCE, self._runtime.now()
            )
        return Replay(*row)


async def page_deliveries(
    connection: Connection,
    record: type[AnyDelivery],
    subscriber_id: str,
    cursor: str | None,
    limit: int,
    *,
    only_waiting: bool,
) -> Page[AnyDelivery]:
    """The last to be published first. The cursor is an event's id, and nothing is left before one that was pruned."""
    before = f"(SELECT {POSITION} FROM events WHERE id = $2)" if cursor else "$2::bigint"
    deliveries = select_deliveries(
        only_waiting=only_waiting, where=f"position < {before}", limit="$3", order="DESC"
    )
    rows = await connection.fetch(
        f"""
        SELECT to_json(delivery) FROM delivery_cursors AS cursor, LATERAL ({deliveries}) AS delivery
        WHERE cursor.subscriber_id = $1 ORDER BY delivery.position DESC
        """,
        subscriber_id,
        cursor or _AFTER_ALL_POSITIONS,
        limit + 1,
    )
    return to_page([json.decode(row[0], type=record) for row in rows], limit, lambda each: each.event_id)


async def _require(connection: Connection, subscriber_id: str) -> None:
    if not await connection.fetchval("SELECT true FROM subscribers WHERE id = $1", subscriber_id):
        raise NotFound("subscriber", subscriber_id)


def _view(subscriber: Subscriber) -> SubscriberView:
    return convert(subscriber, SubscriberView, from_attributes=True)
