"""Claims the calls that subscribers are owed, and records how they ended.

A claim moves a subscriber's cursor past its next events, and leases them as one row of `delivery_batches`. So a slow
call holds up no later event, and any number of workers share a subscriber. An event gets a row of its own in
`deliveries` only if that first call fails, or if the lease ends with no answer recorded.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta

from asyncpg import Record
from msgspec import Struct

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.batching import batched_write
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import as_json
from ekbaar.infra.events.cursors import UNANSWERED_EVENTS, select_wanted_events
from ekbaar.infra.events.outbox import body_of
from ekbaar.infra.events.subscribers import MAX_SUBSCRIBERS
from ekbaar.infra.jobs.definitions import LEASE
from ekbaar.infra.jobs.queues import Scheduler, claim_statement

# In each worker. A subscriber that answers in 100 ms can then receive a thousand events a second.
_CALLS_PER_SUBSCRIBER = 128
CALLS_IN_ALL = 4 * MAX_SUBSCRIBERS

# After this many failures with no success between, a subscriber is taken to be down. Retrying a day's events hourly
# would be hundreds of calls a second, so it gets only a few retries after each pause, until it accepts any event.
# New events still get their first call, since it may be refusing only some.
_DOWN_AFTER_FAILURES = 1000
# Enough to retry that many events hourly.
_RETRIES_WHILE_DOWN = 20
_PAUSE_WHILE_DOWN = timedelta(minutes=1)

# A batch that is answered this soon after its oldest event leaves no row. Each event's own time then stands for
# when it was delivered.
_PROMPT = "interval '5 seconds'"

_FIRST_RETRY = """
    SELECT subscriber_id, due_at FROM deliveries WHERE due_at IS NOT NULL {} ORDER BY subscriber_id, due_at LIMIT 1
"""
# When each subscriber next has work. One that has none costs no look-up: the cursors are compared with the counter,
# and the retries are a skip scan over the first row of each subscriber that has any.
_WORK = f"""(
    SELECT subscriber_id, 'new' AS work, timestamptz 'epoch' AS due_at FROM delivery_cursors AS cursor
    WHERE position < (SELECT position FROM event_counter) AND (types IS NULL OR EXISTS (
        SELECT FROM unnest(types) AS wanted
        WHERE ((SELECT last_by_type FROM event_counter) ->> wanted)::bigint > cursor.position
    ))
    UNION ALL (
        WITH RECURSIVE firsts AS (
            ({_FIRST_RETRY.format("")})
            UNION ALL
            SELECT next.* FROM firsts,
            LATERAL ({_FIRST_RETRY.format("AND subscriber_id > firsts.subscriber_id")}) AS next
        )
        SELECT subscriber_id, 'retry', greatest(
            due_at, (SELECT retries_paused_until FROM delivery_cursors WHERE subscriber_id = firsts.subscriber_id)
        ) FROM firsts
    ) UNION ALL (
        SELECT subscriber_id, 'lapsed', due_at FROM delivery_batches WHERE due_at IS NOT NULL
        ORDER BY due_at LIMIT {MAX_SUBSCRIBERS}
    )
) AS work"""

_LOCK_DUE = f"""
    SELECT subscriber_id, url, encrypted_secret, failures_in_a_row, work,
           (SELECT count(*) FROM delivery_cursors) AS subscribers
    FROM (SELECT subscriber_id, array_agg(work) AS work FROM {_WORK} WHERE due_at <= $1 GROUP BY subscriber_id) AS due,
    LATERAL (
        SELECT failures_in_a_row FROM delivery_cursors WHERE subscriber_id = due.subscriber_id
        FOR NO KEY UPDATE SKIP LOCKED
    ) AS cursor,
    LATERAL (SELECT url, encrypted_secret FROM subscribers WHERE id = due.subscriber_id LIMIT 1) AS subscriber
"""

_QUEUE_LAPSED = f"""
    WITH batch AS (DELETE FROM delivery_batches WHERE due_at <= $1 AND subscriber_id = ANY($2) RETURNING *)
    INSERT INTO deliveries (subscriber_id, position, event_id, type, created_at, due_at)
    SELECT subscriber_id, event.*, due_at FROM batch, {UNANSWERED_EVENTS}
    ON CONFLICT DO NOTHING
"""

_SHARES = "(SELECT key AS subscriber, value::int AS calls FROM json_each_text({})) AS share"

_CLAIM_RETRIES = claim_statement(
    "deliveries",
    key="ctid",
    per=_SHARES.format("$3"),
    where="subscriber_id = share.subscriber",
    limit="share.calls",
    returning=f"subscriber_id, position, event_id, {body_of('deliveries')}, failures",
)

_PAUSE_RETRIES = "UPDATE delivery_cursors SET retries_paused_until = $2 WHERE subscriber_id = ANY($1)"

# An event's body is read once, however many subscribers it goes to.
_CLAIM_NEW = f"""
    WITH next AS MATERIALIZED (
        SELECT subscriber_id, event.* FROM {_SHARES.format("$2")},
        LATERAL (SELECT * FROM delivery_cursors WHERE subscriber_id = share.subscriber LIMIT 1) AS cursor,
        LATERAL ({select_wanted_events("position > cursor.position", "share.calls")}) AS event
    ), batches AS (
        INSERT INTO delivery_batches (subscriber_id, first_position, last_position, unanswered, created_at, due_at)
        SELECT subscriber_id, min(position), max(position), range_agg(int8range(position, position + 1)),
               min(created_at), $1
        FROM next GROUP BY subscriber_id
        RETURNING subscriber_id, last_position
    ), moved AS (
        UPDATE delivery_cursors
        SET position = ((SELECT jsonb_object_agg(subscriber_id, last_position) FROM batches) -> subscriber_id)::bigint
        WHERE subscriber_id = ANY(ARRAY(SELECT subscriber_id FROM batches))
    )
    SELECT array_agg(subscriber_id), position, event_id, {body_of("next")}
    FROM next GROUP BY position, event_id, created_at ORDER BY position
"""

# Each batch is taken out, and put back unless it is finished and was prompt. A batch whose lease has been taken over
# is not found, and nor is another that has its positions in a restored database.
_RECORD_FIRST_CALLS = f"""
    WITH outcomes AS MATERIALIZED (
        SELECT * FROM json_to_recordset($1)
            AS outcome (subscriber_id text, position bigint, lease timestamptz, error text, retry_at timestamptz)
    ), batch AS (
        DELETE FROM delivery_batches WHERE ctid = ANY(ARRAY(
            SELECT held.ctid FROM outcomes, LATERAL (
                SELECT ctid, due_at FROM delivery_batches
                WHERE subscriber_id = outcomes.subscriber_id AND last_position >= outcomes.position
                ORDER BY last_position LIMIT 1
            ) AS held
            WHERE held.due_at = lease AND outcomes.subscriber_id = ANY(ARRAY(
                -- Cursors first, as when a subscriber is removed, or the two could deadlock.
                SELECT subscriber_id FROM delivery_cursors
                WHERE subscriber_id = ANY(ARRAY(SELECT DISTINCT subscriber_id FROM outcomes)) FOR KEY SHARE
            ))
        ))
        RETURNING *
    ), answered AS (
        SELECT subscriber_id, lease, range_agg(int8range(position, position + 1)) AS positions
        FROM outcomes GROUP BY subscriber_id, lease
    ), put_back AS (
        INSERT INTO delivery_batches
        SELECT batch.subscriber_id, first_position, last_position, unanswered - positions, created_at,
               CASE WHEN NOT unanswered <@ positions THEN due_at END, $2
        FROM batch JOIN answered ON answered.subscriber_id = batch.subscriber_id AND lease = due_at
        WHERE NOT unanswered <@ positions OR created_at < $2::timestamptz - {_PROMPT}
    )
    INSERT INTO deliveries (subscriber_id, position, event_id, type, created_at, due_at, failures, last_error)
    SELECT batch.subscriber_id, event.*, retry_at, 1, error
    FROM outcomes
    JOIN batch ON batch.subscriber_id = outcomes.subscriber_id AND lease = due_at AND unanswered @> position,
    LATERAL (
        SELECT position, event_id, type, created_at FROM event_positions WHERE position = outcomes.position LIMIT 1
    ) AS event
    WHERE error IS NOT NULL
    ON CONFLICT DO NOTHING
"""

# A worker that stalled changes nothing once another has delivered the event.
_RECORD_RETRY = """
    UPDATE deliveries SET due_at = $4, failures = $5, last_error = $6, delivered_at = coalesce($7, delivered_at)
    WHERE subscriber_id = $1 AND position = $2 AND event_id = $3 AND due_at IS NOT NULL
"""

_ADD_FAILURES = (
    "UPDATE delivery_cursors SET failures_in_a_row = failures_in_a_row + $2 WHERE subscriber_id = $1"
)
_CLEAR_FAILURES = """
    UPDATE delivery_cursors SET failures_in_a_row = 0, retries_paused_until = NULL WHERE subscriber_id = $1
"""


class Endpoint(Struct, frozen=True):
    subscriber_id: str
    url: str
    encrypted_secret: str
    failures_in_a_row: int


class Call(Struct, frozen=True):
    endpoint: Endpoint
    position: int
    event_id: str
    body: bytes
    failures: int = 0
    batch_lease: datetime | None = None  # None if the event has a row in `deliveries`


class Outcome(Struct, frozen=True):
    call: Call
    error: str | None = None
    retry_at: datetime | None = None


class _FirstOutcome(Struct, frozen=True, omit_defaults=True):
    subscriber_id: str
    position: int
    lease: datetime
    error: str | None = None
    retry_at: datetime | None = None


class DeliveryQueue:
    def __init__(self, database: Database, runtime: Runtime, scheduler: Scheduler) -> None:
        self._database = database
        self._runtime = runtime
        self.poller = scheduler.poller(_WORK)
        self.record = batched_write(database, self._record)

    async def claim(self, in_flight: Mapping[str, int]) -> list[Call]:
        """For each subscriber, as many calls as fill its share of this worker."""
        if not await self.poller.is_due():
            return []
        now = self._runtime.now()
        async with self._database.transaction() as connection:
            due = await connection.fetch(_LOCK_DUE, now)
            if not due:
                return []
            share = min(_CALLS_PER_SUBSCRIBER, CALLS_IN_ALL // due[0]["subscribers"])
            slots = Counter({row[0]: max(share - in_flight.get(row[0], 0), 0) for row in due})
            if lapsed := [row[0] for row in due if "lapsed" in row["work"]]:
                await connection.execute(_QUEUE_LAPSED, now, lapsed)
            retries = await _claim_retries(connection, now, due, slots)
            slots.subtract(call.endpoint.subscriber_id for call in retries)
            return retries + await _claim_new(connection, now, due, slots)

    async def _record(self, connection: Connection, outcomes: list[Outcome]) -> None:
        """Each statement commits by itself, and may be repeated: `failures_in_a_row` need not be exact."""
        now, firsts, retries = self._runtime.now(), [], []
        for outcome in outcomes:
            call, error, retry_at = outcome.call, outcome.error, outcome.retry_at
            key = call.endpoint.subscriber_id, call.position
            if call.batch_lease:
                firsts.append(_FirstOutcome(*key, call.batch_lease, error, retry_at))
            else:
                failures = call.failures + bool(error)
                retries.append((*key, call.event_id, retry_at, failures, error, None if error else now))
        if firsts:
            await connection.execute(_RECORD_FIRST_CALLS, as_json(firsts), now)
        if retries:
            await connection.executemany(_RECORD_RETRY, retries)
        await _count_failures(connection, outcomes)


async def _claim_retries(
    connection: Connection, now: datetime, due: list[Record], slots: Mapping[str, int]
) -> list[Call]:
    endpoints, shares, down = {}, {}, []
    for row in due:
        endpoint = _endpoint(row)
        if (calls := slots[endpoint.subscriber_id]) and row["work"] != ["new"]:
            if "new" in row["work"]:
                calls -= calls // 2  # so that neither kind holds up the other
            if endpoint.failures_in_a_row >= _DOWN_AFTER_FAILURES:
                calls = min(calls, _RETRIES_WHILE_DOWN)
                down.append(endpoint.subscriber_id)
            endpoints[endpoint.subscriber_id], shares[endpoint.subscriber_id] = endpoint, calls
    if down:
        await connection.execute(_PAUSE_RETRIES, down, now + _PAUSE_WHILE_DOWN)
    rows = await connection.fetch(_CLAIM_RETRIES, now, now + LEASE, as_json(shares)) if shares else []
    return [
        Call(endpoints[subscriber_id], position, event_id, body.encode(), failures)
        for subscriber_id, position, event_id, body, failures in rows
        if body is not None
    ]


async def _claim_new(
    connection: Connection, now: datetime, due: list[Record], slots: Mapping[str, int]
) -> list[Call]:
    endpoints = {row[0]: _endpoint(row) for row in due if "new" in row["work"] and slots[row[0]]}
    if not endpoints:
        return []
    lease = now + LEASE
    rows = await connection.fetch(_CLAIM_NEW, lease, as_json({each: slots[each] for each in endpoints}))
    # An event that somebody has deleted by hand stays waiting, and holds up no other.
    return [
        Call(endpoints[subscriber_id], position, event_id, body.encode(), batch_lease=lease)
        for subscriber_ids, position, event_id, body in rows
        if body is not None
        for subscriber_id in subscriber_ids
    ]


def _endpoint(row: Record) -> Endpoint:
    return Endpoint(row["subscriber_id"], row["url"], row["encrypted_secret"], row["failures_in_a_row"])


async def _count_failures(connection: Connection, outcomes: list[Outcome]) -> None:
    """Writes nothing for a subscriber that is accepting every event."""
    failures = Counter(each.call.endpoint.subscriber_id for each in outcomes if each.error)
    mended = {
        each.call.endpoint.subscriber_id
        for each in outcomes
        if not each.error and each.call.endpoint.failures_in_a_row
    }
    # In one order, so that two workers cannot deadlock.
    if failures:
        await connection.executemany(_ADD_FAILURES, sorted(failures.items()))
    if mended:
        await connection.executemany(_CLEAR_FAILURES, [(each,) for each in sorted(mended)])
