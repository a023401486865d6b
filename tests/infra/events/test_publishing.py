"""What publishing costs, and the rules that must hold across the weeks' partitions."""

import asyncio
from datetime import timedelta

import asyncpg
import pytest

from ekbaar.core.runtime import Runtime
from ekbaar.infra.events.outbox import Event, EventType, Outbox, emit
from ekbaar.infra.events.subscribers import MAX_SUBSCRIBERS
from tests.market import eventually

RUNTIME = Runtime()
SUBSCRIBERS = """
    WITH added AS (
        INSERT INTO subscribers SELECT 'sub_' || n, 'shop', 'url', $2, false, 'secret', now()
        FROM generate_series(1, $1) AS n RETURNING id, types
    )
    INSERT INTO delivery_cursors SELECT id, types, 0, 0 FROM added
"""
EVERY_ROW = """
    SELECT string_agg(format('SELECT tableoid, ctid::text FROM %s', oid::regclass), ' UNION ALL ') FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'
"""


def event(kind=EventType.CHECKOUT_EXPIRED, *, event_id=None, weeks=0):
    created_at = RUNTIME.now() + timedelta(weeks=weeks)
    return Event(
        id=event_id or RUNTIME.new_id("evt"), type=kind, checkout_id="chk_1", created_at=created_at, data={}
    )


async def write(database, *events):
    async with database.transaction() as connection:
        await emit(connection, events)


def publish(database):
    return Outbox(database, RUNTIME).periodic_task().run()


async def test_publishing_writes_one_narrow_row_an_event_however_many_subscribers_there_are(database):
    await database.execute(SUBSCRIBERS, MAX_SUBSCRIBERS, None)
    await write(database, *(event() for _ in range(2000)))
    every_row = await database.fetchval(EVERY_ROW)
    before = set(map(tuple, await database.fetch(every_row)))

    assert await publish(database) == 2000
    assert len(set(map(tuple, await database.fetch(every_row))) - before) == 2000 + 1  # and the counter


async def test_positions_have_no_gaps_after_a_rollback_or_between_publishers_that_race(database):
    await write(database, event(), event())
    await database.execute("ALTER TABLE event_counter ADD CONSTRAINT broken CHECK (false) NOT VALID")
    with pytest.raises(asyncpg.CheckViolationError):
        await publish(database)
    await database.execute("ALTER TABLE event_counter DROP CONSTRAINT broken")

    async def write_and_publish():
        await write(database, event(weeks=1), event())
        await publish(database)

    await asyncio.gather(*(write_and_publish() for _ in range(9)))
    rows = await database.fetch("SELECT position FROM event_positions ORDER BY 1")
    assert [position for (position,) in rows] == list(range(1, 21))


async def test_a_checkout_cannot_say_fulfil_again_in_another_week_even_in_a_race(database):
    async def is_waiting():
        return await database.fetch("SELECT 1 FROM pg_locks WHERE NOT granted")

    async with database.transaction() as connection:
        await emit(connection, [event(EventType.PAYMENT_SUCCEEDED)])
        rival = asyncio.create_task(write(database, event(EventType.PAYMENT_SUCCEEDED, weeks=1)))
        await eventually(is_waiting)
    with pytest.raises(asyncpg.UniqueViolationError):
        await rival

    await publish(database)
    with pytest.raises(asyncpg.UniqueViolationError):
        await write(database, event(EventType.PAYMENT_SUCCEEDED, weeks=3))
    await write(database, event())
    with pytest.raises(asyncpg.RestrictViolationError):
        await database.execute("UPDATE events SET type = 'payment.succeeded'")


async def test_an_id_is_never_used_again_in_another_week(database):
    await write(database, first := event())
    await publish(database)
    await write(database, event(event_id=first.id, weeks=1))
    assert await database.fetchval("SELECT count(DISTINCT id) FROM events") == 2
    with pytest.raises(asyncpg.UniqueViolationError):
        await database.execute(
            "INSERT INTO events (id, type, created_at, key, body) "
            "SELECT id, type, created_at + '3 weeks', key, body FROM events WHERE id = $1",
            first.id,
        )
