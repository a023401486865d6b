"""Admits new checkouts at a set rate, in order of arrival. Each gets a slot: the time from which it may be paid.

One row holds the rate and the next free slot (`waiting_room.next_slot_at`), so the order holds across processes.
`waiting_places` holds each order's slot. A slot may move earlier, and never later.
"""

from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from ekbaar.core.fields import Request
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.shards.queries import HOME, fetch_all, list_shards
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.payments.errors import WaitingRoomFull

DEFAULT_MAX_WAIT_SECONDS = 600

# A process caches that the room is off, so that each checkout need not query it.
_OFF_CACHED_FOR = timedelta(seconds=1)
# The burst allowance: while each second's arrivals are under the rate, nobody waits.
_BURST = timedelta(seconds=1)
# How long after its time a slot is kept, for an order that has yet to come back for it.
_SLOT_KEPT_FOR = timedelta(minutes=15)
# Checkouts are locked while their slots move, so few move at once.
_ROWS_AT_ONCE = 1000

# OFFSET 0 forces the lookup by id. The table is empty as a sale begins, so the planner may pick the index on time.
_EXISTING_SLOTS = HOME.sql("""
    SELECT order_id, NULL::timestamptz FROM shard.checkouts WHERE order_id = ANY($1)
    UNION ALL SELECT order_id, NULL FROM order_claims WHERE order_id = ANY($1)
    UNION ALL SELECT * FROM (SELECT id, admit_at FROM waiting_places WHERE id = ANY($1) OFFSET 0) AS places
    WHERE admit_at > $2
""")
_SAVE_SLOTS = """
    WITH placed AS (
        INSERT INTO waiting_places SELECT *, $3 FROM unnest($1::text[], $2::timestamptz[])
        ON CONFLICT (id) DO UPDATE SET admit_at = excluded.admit_at, created_at = excluded.created_at
    )
    UPDATE waiting_room SET next_slot_at = $4, as_of = $3 WHERE id = 'checkouts'
"""
# For the next rows after the cursor ($3, $4), multiplies the wait that remains at $1 by $2. The sum is in UTC, since
# Citus refuses an update that depends on the session's time zone.
_SHORTEN_WAITS = """
    WITH next AS (
        SELECT id, admit_at FROM {table} WHERE (admit_at, id) > ($3, $4) AND admit_at > $1 AND created_at <= $1
        ORDER BY admit_at, id LIMIT $5
    ), moved AS (
        UPDATE {table} SET admit_at = timezone('UTC', timezone('UTC', $1) + (admit_at - $1) * $2::float8)
        WHERE id = ANY(ARRAY(
            SELECT id FROM {table} WHERE id = ANY(ARRAY(SELECT id FROM next)) ORDER BY id FOR NO KEY UPDATE
        ))
    )
    SELECT admit_at, id FROM next ORDER BY admit_at DESC, id DESC LIMIT 1
"""
# Admits checkouts left waiting with the room off: one can commit just after `lift`, and `lift` can die halfway.
# One that was made after $1 may have been given its slot by a room that has been turned on since.
_ADMIT = """
    UPDATE shard.checkouts SET admit_at = $1 WHERE id = ANY(ARRAY(
        SELECT id FROM shard.checkouts WHERE admit_at > $1 AND created_at <= $1
        ORDER BY admit_at LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED
    )) RETURNING true
"""
_EXPIRE_PLACES = """
    WITH expired AS (
        DELETE FROM waiting_places WHERE id = ANY(ARRAY(
            SELECT id FROM waiting_places WHERE admit_at < $1 ORDER BY admit_at LIMIT $2 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    )
    SELECT count(*), EXISTS (SELECT FROM waiting_room WHERE id = 'checkouts') FROM expired
"""
_ROOM = """
    SELECT checkouts_per_minute, max_wait_seconds, next_slot_at, as_of FROM waiting_room WHERE id = 'checkouts'
"""


class RoomRequest(Request):
    checkouts_per_minute: Annotated[int, Meta(ge=1, le=6_000_000)]
    max_wait_seconds: Annotated[int, Meta(ge=1, le=3600)] = DEFAULT_MAX_WAIT_SECONDS


class RoomView(Struct, frozen=True, kw_only=True):
    checkouts_per_minute: int | None = None  # None while the room is off
    max_wait_seconds: int | None = None
    wait_seconds: int = 0  # for an order that came now


class WaitingRoom:
    def __init__(self, database: Database, runtime: Runtime) -> None:
        self._database = database
        self._runtime = runtime
        self._off_until: datetime | None = None
        self._reserver = Batcher(self._reserve_slots)

    async def reserve_slot(self, order_id: str) -> datetime | None:
        """When a new order may be paid, or None for at once. An order that has a checkout keeps its slot there."""
        if self._off_until and self._runtime.now() < self._off_until:
            return None
        return await self._reserver.submit(order_id)

    async def get(self) -> RoomView:
        async with self._database.connection() as connection:
            room = await connection.fetchrow(_ROOM)
        if room is None:
            return RoomView()
        now = max(self._runtime.now(), room["as_of"])
        wait_seconds = max(round((room["next_slot_at"] - now).total_seconds()), 0)
        return RoomView(checkouts_per_minute=room[0], max_wait_seconds=room[1], wait_seconds=wait_seconds)

    async def set(self, actor: str, request: RoomRequest) -> RoomView:
        """A higher rate shortens every wait in proportion. A lower one applies behind those who are waiting."""
        rate = request.checkouts_per_minute
        async with transaction_as(self._database, actor, self._runtime.now()) as connection:
            await advisory_lock(connection, "waiting room")
            room, now = await connection.fetchrow(f"{_ROOM} FOR UPDATE"), self._runtime.now()
            now = max(now, room["as_of"]) if room else now
            factor = min(room["checkouts_per_minute"] / rate, 1) if room else 1
            next_slot = now + (room["next_slot_at"] - now) * factor if room else now - _BURST
            await connection.execute(
                """
                INSERT INTO waiting_room VALUES ('checkouts', $1, $2, $3, $4)
                ON CONFLICT (id) DO UPDATE SET checkouts_per_minute = $1, max_wait_seconds = $2, next_slot_at = $3
                """,
                rate,
                request.max_wait_seconds,
                next_slot,
                now,
            )
        self._off_until = None
        if factor < 1:
            await self._shorten_waits(now, factor)
        return await self.get()

    async def lift(self, actor: str) -> None:
        """Everybody who is waiting may pay at once."""
        async with transaction_as(self._database, actor, self._runtime.now()) as connection:
            await connection.execute("DELETE FROM waiting_room WHERE id = 'checkouts'")
        await self._shorten_waits(self._runtime.now(), 0)

    def periodic_task(self) -> PeriodicTask:
        return PeriodicTask("tidy the waiting room", self._clean_up, interval_seconds=5)

    async def _reserve_slots(self, order_ids: list[str]) -> list[datetime | WaitingRoomFull | None]:
        async with self._database.transaction() as connection:
            if room := await connection.fetchrow(f"{_ROOM} FOR UPDATE"):
                return await self._assign_slots(connection, order_ids, *room)
        self._off_until = self._runtime.now() + _OFF_CACHED_FOR
        return [None] * len(order_ids)

    async def _assign_slots(
        self,
        connection: Connection,
        order_ids: list[str],
        rate: int,
        max_wait_seconds: int,
        next_slot: datetime,
        as_of: datetime,
    ) -> list[datetime | WaitingRoomFull | None]:
        # `as_of` keeps time monotonic. A process whose clock is behind would otherwise see a queue that is not there.
        now, gap = max(self._runtime.now(), as_of), timedelta(minutes=1) / rate
        # Not a `TokenBucket`: an order gets an exact future slot instead of a refusal, and a new rate moves the slots.
        next_slot = max(next_slot, now - max(_BURST - gap, timedelta()))
        known: dict[str, datetime | None] = {}
        for order_id, admit_at in await connection.fetch(_EXISTING_SLOTS, order_ids, now - _SLOT_KEPT_FOR):
            needs_no_slot = admit_at is None or admit_at <= now or order_id in known
            known[order_id] = None if needs_no_slot else admit_at

        last_slot, assigned = now + timedelta(seconds=max_wait_seconds), {}
        for order_id in order_ids:
            if order_id not in known and next_slot <= last_slot:
                known[order_id] = next_slot if next_slot > now else None
                assigned[order_id] = next_slot
                next_slot += gap
        if assigned:
            await connection.execute(_SAVE_SLOTS, list(assigned), list(assigned.values()), now, next_slot)
        full_seconds = (next_slot - last_slot).total_seconds()
        return [known[each] if each in known else WaitingRoomFull(full_seconds) for each in order_ids]

    async def _shorten_waits(self, now: datetime, factor: float) -> None:
        """This terminates, since each step advances the cursor, and later arrivals are left out."""
        tables = [each.sql("shard.checkouts") for each in await list_shards(self._database)]
        for table in (*tables, "waiting_places"):
            cursor: tuple[object, ...] = (now, "")
            while cursor:
                statement = _SHORTEN_WAITS.format(table=table)
                last = await self._database.fetch(statement, now, factor, *cursor, _ROWS_AT_ONCE)
                cursor = tuple(last[0] if last else ())

    async def _clean_up(self) -> int:
        now = self._runtime.now()
        ((expired, is_on),) = await self._database.fetch(_EXPIRE_PLACES, now - _SLOT_KEPT_FOR, _ROWS_AT_ONCE)
        return int(expired) + (
            0 if is_on else len(await fetch_all(self._database, _ADMIT, now, _ROWS_AT_ONCE))
        )
