"""Admits new checkouts at a set rate, in order of arrival.

One row holds the rate and the next free turn, so the order holds across processes. A turn that has been given
out may come sooner, and never later.
"""

from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from ekbaar.core.fields import Request
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.payments.errors import WaitingRoomFull

DEFAULT_MAX_WAIT_SECONDS = 600

# How long a process goes on believing that the room is off, so that checkouts need not each ask.
_BELIEVED_OFF = timedelta(seconds=1)
# Arrivals bunch. While they are under the rate in each second, nobody waits.
_BURST = timedelta(seconds=1)
# After its turn, for an order that has yet to come back for it.
_PLACE_KEPT = timedelta(minutes=15)
# Checkouts are locked while their turns move, so few move at once.
_ROWS_AT_ONCE = 1000

# The OFFSET makes it find places by id. The table is empty as a sale begins, when by time would seem as good.
_KNOWN = """
    SELECT order_id, NULL FROM checkouts WHERE order_id = ANY($1)
    UNION ALL SELECT * FROM (SELECT id, admit_at FROM waiting_places WHERE id = ANY($1) OFFSET 0) AS places
    WHERE admit_at > $2
"""
_GIVE_OUT = """
    WITH placed AS (
        INSERT INTO waiting_places SELECT *, $3 FROM unnest($1::text[], $2::timestamptz[])
        ON CONFLICT (id) DO UPDATE SET admit_at = excluded.admit_at, created_at = excluded.created_at
    )
    UPDATE waiting_room SET next_turn_at = $4, as_of = $3 WHERE id = 'checkouts'
"""
# The next rows after a cursor ($3, $4) have what is left of their wait at $1 multiplied by $2.
_HASTEN = """
    WITH next AS (
        SELECT id, admit_at FROM {table} WHERE (admit_at, id) > ($3, $4) AND admit_at > $1 AND created_at <= $1
        ORDER BY admit_at, id LIMIT $5
    ), moved AS (
        UPDATE {table} SET admit_at = $1 + (admit_at - $1) * $2::float8 WHERE id = ANY(ARRAY(
            SELECT id FROM {table} WHERE id = ANY(ARRAY(SELECT id FROM next)) ORDER BY id FOR NO KEY UPDATE
        ))
    )
    SELECT admit_at, id FROM next ORDER BY admit_at DESC, id DESC LIMIT 1
"""
# A checkout can be committed just after the room is lifted, and whoever lifts it can die halfway.
_TIDY = """
    WITH let_in AS (
        UPDATE checkouts SET admit_at = $1 WHERE id = ANY(ARRAY(
            SELECT id FROM checkouts
            WHERE admit_at > $1 AND NOT EXISTS (SELECT FROM waiting_room WHERE id = 'checkouts')
            ORDER BY admit_at LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED
        )) RETURNING true
    ), forgotten AS (
        DELETE FROM waiting_places WHERE id = ANY(ARRAY(
            SELECT id FROM waiting_places WHERE admit_at < $2 ORDER BY admit_at LIMIT $3 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    )
    SELECT (SELECT count(*) FROM let_in) + (SELECT count(*) FROM forgotten)
"""
_ROOM = """
    SELECT checkouts_per_minute, max_wait_seconds, next_turn_at, as_of FROM waiting_room WHERE id = 'checkouts'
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
        self._usher = Batcher(self._give_turns)

    async def reserve_slot(self, order_id: str) -> datetime | None:
        """When a new order may be paid, if not at once. An order that has a checkout has its turn there."""
        if self._off_until and self._runtime.now() < self._off_until:
            return None
        return await self._usher.submit(order_id)

    async def get(self) -> RoomView:
        async with self._database.connection() as connection:
            room = await connection.fetchrow(_ROOM)
        if room is None:
            return RoomView()
        now = max(self._runtime.now(), room["as_of"])
        wait_seconds = max(round((room["next_turn_at"] - now).total_seconds()), 0)
        return RoomView(checkouts_per_minute=room[0], max_wait_seconds=room[1], wait_seconds=wait_seconds)

    async def set(self, actor: str, request: RoomRequest) -> RoomView:
        """A higher rate shortens every wait in proportion. A lower one applies behind those who are waiting."""
        rate = request.checkouts_per_minute
        async with transaction_as(self._database, actor, self._runtime.now()) as connection:
            await advisory_lock(connection, "waiting room")
            room, now = await connection.fetchrow(f"{_ROOM} FOR UPDATE"), self._runtime.now()
            now = max(now, room["as_of"]) if room else now
            share = min(room["checkouts_per_minute"] / rate, 1) if room else 1
            next_turn_at = now + (room["next_turn_at"] - now) * share if room else now - _BURST
            await connection.execute(
                """
                INSERT INTO waiting_room VALUES ('checkouts', $1, $2, $3, $4)
                ON CONFLICT (id) DO UPDATE SET checkouts_per_minute = $1, max_wait_seconds = $2, next_turn_at = $3
                """,
                rate,
                request.max_wait_seconds,
                next_turn_at,
                now,
            )
        self._off_until = None
        if share < 1:
            await self._hasten(now, share)
        return await self.get()

    async def lift(self, actor: str) -> None:
        """Everybody who is waiting may pay at once."""
        async with transaction_as(self._database, actor, self._runtime.now()) as connection:
            await connection.execute("DELETE FROM waiting_room WHERE id = 'checkouts'")
        await self._hasten(self._runtime.now(), 0)

    def periodic_task(self) -> PeriodicTask:
        return PeriodicTask("tidy the waiting room", self._tidy, interval_seconds=5)

    async def _give_turns(self, order_ids: list[str]) -> list[datetime | WaitingRoomFull | None]:
        async with self._database.transaction() as connection:
            if room := await connection.fetchrow(f"{_ROOM} FOR UPDATE"):
                return await self._queue(connection, order_ids, *room)
        self._off_until = self._runtime.now() + _BELIEVED_OFF
        return [None] * len(order_ids)

    async def _queue(
        self,
        connection: Connection,
        order_ids: list[str],
        rate: int,
        max_wait_seconds: int,
        turn: datetime,
        as_of: datetime,
    ) -> list[datetime | WaitingRoomFull | None]:
        # Time here never goes back, or a process whose clock is behind another's would see a queue that is not there.
        now, gap = max(self._runtime.now(), as_of), timedelta(minutes=1) / rate
        turn = max(turn, now - max(_BURST - gap, timedelta()))
        known: dict[str, datetime | None] = {}
        for order_id, admit_at in await connection.fetch(_KNOWN, order_ids, now - _PLACE_KEPT):
            has_turn = admit_at is None or admit_at <= now or order_id in known
            known[order_id] = None if has_turn else admit_at

        last_turn, placed = now + timedelta(seconds=max_wait_seconds), {}
        for order_id in order_ids:
            if order_id not in known and turn <= last_turn:
                known[order_id] = turn if turn > now else None
                placed[order_id] = turn
                turn += gap
        if placed:
            await connection.execute(_GIVE_OUT, list(placed), list(placed.values()), now, turn)
        full_seconds = (turn - last_turn).total_seconds()
        return [known[each] if each in known else WaitingRoomFull(full_seconds) for each in order_ids]

    async def _hasten(self, now: datetime, share: float) -> None:
        """It ends, since each step moves the cursor on, and later arrivals are left out."""
        for table in ("checkouts", "waiting_places"):
            cursor: tuple[object, ...] = (now, "")
            while cursor:
                async with self._database.connection() as connection:
                    last = await connection.fetchrow(
                        _HASTEN.format(table=table), now, share, *cursor, _ROWS_AT_ONCE
                    )
                cursor = tuple(last or ())

    async def _tidy(self) -> int:
        now = self._runtime.now()
        async with self._database.connection() as connection:
            return int(await connection.fetchval(_TIDY, now, now - _PLACE_KEPT, _ROWS_AT_ONCE))
