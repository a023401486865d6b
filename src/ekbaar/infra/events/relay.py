"""Sends the published events to Kafka: at least once, and the first copy of each in order for its key.

Two rules give that order. The cursor advances only over events that the broker has acknowledged. And an event is sent
only once the previous one with its key is acknowledged or behind the cursor. So whenever a copy of an event reaches
the topic, the earlier ones are there already: whoever sent it, however late, and whatever failed in between.

Correctness does not depend on the lease, which only keeps two relays from sending everything twice. It is on the one
row of `relay`, which is a cursor and not a queue, so it is not claimed through `Queue`.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, Database, await_standby
from ekbaar.infra.jobs.definitions import Job

log = structlog.get_logger()

# A few megabytes, and also the most that is sent twice when a relay is killed.
_EVENTS_AT_ONCE = 2000
# How long events wait when a relay is killed. It is renewed between sends, so only a broker that takes seconds
# to answer lets a second relay join in.
_LEASE = timedelta(seconds=5)
# For failures that are immediate, such as a rejection. A send to a broker that is down has waited already.
_PAUSE_AFTER_FAILURE = timedelta(seconds=1)

_CLAIM = """
    UPDATE relay SET due_at = $2
    WHERE (due_at IS NULL OR due_at <= $1) AND position < (SELECT max(position) FROM event_positions)
    RETURNING position
"""

_NEXT = """
    SELECT position, event_id, type, key, body FROM event_positions AS published, LATERAL (
        SELECT key, body FROM events WHERE id = event_id AND created_at = published.created_at LIMIT 1
    ) AS event
    WHERE position > $1 ORDER BY position LIMIT $2
"""

# The event is looked up afresh, since a database that was restored meanwhile gives its position to another.
_FINISH = """
    UPDATE relay SET due_at = nullif(due_at, $1),
        position = greatest(position, (SELECT position FROM event_positions WHERE position = $3 AND event_id = $2))
"""

_LAG = """
    SELECT coalesce((SELECT position FROM event_counter) - oldest.position + 1, 0), created_at
    FROM relay LEFT JOIN LATERAL (
        SELECT position, created_at FROM event_positions WHERE position > relay.position ORDER BY position LIMIT 1
    ) AS oldest ON true
"""


@dataclass(frozen=True, slots=True)
class Message:
    position: int
    id: str
    type: str
    key: str
    body: str


# Returns the error of each message that the broker did not acknowledge, by event id.
Send = Callable[[Sequence[Message]], Awaitable[dict[str, str]]]


@dataclass(frozen=True, slots=True)
class RelayLag:
    unsent: int
    oldest_at: datetime | None


@dataclass(frozen=True, slots=True)
class _Batch:
    lease: datetime
    messages: list[Message]


class Relay:
    def __init__(self, database: Database, runtime: Runtime, send: Send) -> None:
        self._database = database
        self._runtime = runtime
        self._send = send
        # Ids in the current batch. While one event keeps failing, the others are not sent again and again.
        self._acknowledged: set[str] = set()

    def job(self) -> Job[_Batch]:
        return Job("relay events", self._claim, self._relay, self._next_due, 1)

    async def _next_due(self) -> datetime | None:
        due_at: datetime | None = await self._database.fetchval("SELECT due_at FROM relay")
        return due_at

    async def _claim(self, _: int) -> list[_Batch]:
        now = self._runtime.now()
        async with self._database.connection() as connection:
            position = await connection.fetchval(_CLAIM, now, now + _LEASE)
            rows = [] if position is None else await connection.fetch(_NEXT, position, _EVENTS_AT_ONCE)
            if rows:  # Some may have been published since the claim.
                await await_standby(connection)
        return [_Batch(now + _LEASE, [Message(*row) for row in rows])] if rows else []

    async def _relay(self, batch: _Batch) -> None:
        lease = batch.lease
        self._acknowledged &= {message.id for message in batch.messages}
        for messages in _rounds([each for each in batch.messages if each.id not in self._acknowledged]):
            if lease - self._runtime.now() < _LEASE / 2:
                lease = await self._renew_lease(lease, _LEASE)
            failures = await self._send(messages)
            self._acknowledged.update(message.id for message in messages if message.id not in failures)
            if failures:
                event_id, error = min(failures.items())
                log.warning("relaying failed", events=len(failures), event_id=event_id, error=error)
                await self._renew_lease(lease, _PAUSE_AFTER_FAILURE)
                return
        last = batch.messages[-1]
        await self._database.execute(_FINISH, lease, last.id, last.position)

    async def _renew_lease(self, lease: datetime, span: timedelta) -> datetime:
        """It has no effect if another relay has taken over already."""
        until = self._runtime.now() + span
        await self._database.execute("UPDATE relay SET due_at = $2 WHERE due_at = $1", lease, until)
        return until


def _rounds(messages: list[Message]) -> list[list[Message]]:
    """The first event of every key, then the second of those that have one, and so on."""
    rounds: defaultdict[int, list[Message]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for message in messages:
        rounds[seen[message.key]].append(message)
        seen[message.key] += 1
    return list(rounds.values())


async def register_relay(database: Database) -> None:
    """The first relay starts from the oldest event that is kept."""
    await database.execute("INSERT INTO relay DEFAULT VALUES ON CONFLICT DO NOTHING")


async def unregister_relay(database: Database) -> None:
    await database.execute("DELETE FROM relay")


async def relayed_position(connection: Connection) -> int | None:
    """None if no relay has started."""
    position: int | None = await connection.fetchval("SELECT position FROM relay")
    return position


async def relay_lag(connection: Connection) -> RelayLag | None:
    """Counts published events only. None if no relay has started."""
    row = await connection.fetchrow(_LAG)
    return RelayLag(*row) if row else None
