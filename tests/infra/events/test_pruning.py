import asyncio
from datetime import timedelta

import pytest

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import KafkaSettings, Settings
from ekbaar.infra.db.pool import DatabaseBusy, open_database
from ekbaar.infra.db.roles import service_url
from ekbaar.infra.events import pruning
from ekbaar.infra.events.delivery_queue import Call, Endpoint, Outcome
from ekbaar.infra.events.outbox import Event, EventType, Outbox, emit
from ekbaar.infra.events.relay import Relay, register_relay, unregister_relay
from ekbaar.infra.jobs.worker import Worker
from tests.infra.events.test_cursors import queue_of
from tests.infra.events.test_events import acknowledged_ids, emit_some, subscribe
from tests.market import DAY, HOUR, eventually

# Gives a table a past week and the partition after it, as if it had been in use then.
PAST_WEEKS = """
    DO $$
    DECLARE
        policy partitioned_tables := (SELECT p FROM partitioned_tables AS p WHERE parent = '{table}'::regclass);
        first partitions := (SELECT p FROM partitions AS p WHERE partition = '{table}_first'::regclass);
        monday date := '{monday}';
    BEGIN
        ALTER TABLE {table} DETACH PARTITION {table}_first;
        CALL attach_partition(policy, '{table}_first', '-infinity', monday);
        CALL attach_partition(policy, create_table_like('{table}', '{table}_old'), monday, monday + 7);
        CALL attach_partition(policy, create_table_like('{table}', '{table}_next'), monday + 7, first.ends_on);
    END $$
"""


async def feed_ids(market, query=""):
    return [each["id"] for each in (await market.get(f"/events?{query}"))["items"]]


async def with_deliveries(market):
    return [row["event_id"] for row in await market.sql("SELECT event_id FROM deliveries")]


async def test_old_events_are_pruned_with_their_deliveries_a_batch_at_a_time(
    market, open_receiver, monkeypatch
):
    monkeypatch.setattr(pruning, "_ROWS_AT_ONCE", 3)
    subscriber = await subscribe(market, await open_receiver())
    old = await emit_some(market, 5)
    await market.skip(89 * DAY)
    young = await emit_some(market, 1)
    await market.wait()
    await market.post(f"/subscribers/{subscriber['id']}/replay", {"from_event_id": old[3]})
    await market.wait()
    assert await feed_ids(market) == old + young

    services = market.stack.services
    sooner = services.settings.model_copy(update={"keep_events_days": 80})
    task = pruning.prune_events_task(services.database, services.runtime, sooner)
    assert [await task.run() for _ in range(3)] == [3, 2, 0]
    assert await feed_ids(market) == young == await with_deliveries(market)


async def test_a_week_is_dropped_whole_once_all_of_it_is_published_and_received(database, database_url):
    runtime, kind = Runtime(), EventType.PAYOUT_SENT
    day = day_of(runtime.now()) - timedelta(days=98)
    monday = day - timedelta(days=day.weekday())
    week_ends_at = start_of_day(monday + timedelta(days=7))
    # Late enough that the week has expired, and not so late that its rows would be deleted.
    settings = Settings(keep_events_days=(runtime.now() - week_ends_at).days - 1)
    for table in ("events", "event_positions"):
        await database.execute(PAST_WEEKS.format(table=table, monday=monday))

    async def write(name, created_at):
        async with service.transaction() as connection:
            await emit(
                connection, [Event(id=name, type=kind, seller_id="silks", created_at=created_at, data={})]
            )

    async def kept():
        query = "SELECT ARRAY(SELECT id FROM events ORDER BY 1), ARRAY(SELECT event_id FROM event_positions ORDER BY 1)"
        ((events, positions),) = await database.fetch(query)
        return events, positions

    async with open_database(service_url(database_url), bulk=True) as service:
        prune = pruning.prune_events_task(service, runtime, settings).run
        publish = Outbox(service, runtime).periodic_task().run
        await register_relay(service)
        await write("evt_1", week_ends_at - timedelta(hours=1))
        await write("evt_2_overtakes", week_ends_at)
        await write("evt_3", week_ends_at - timedelta(seconds=1))
        await write("evt_4", week_ends_at)
        await publish()
        await service.execute("UPDATE relay SET position = 2")
        assert await prune() == 0

        await service.execute("UPDATE relay SET position = 3")
        await write("evt_5_unpublished", week_ends_at - timedelta(seconds=1))
        with pytest.raises(DatabaseBusy):
            await prune()
        assert [len(each) for each in await kept()] == [5, 4]

        await write("evt_6", week_ends_at)
        await publish()
        await service.execute("UPDATE relay SET position = 6")
        assert [await prune(), await prune()] == [5, 0]
    assert await kept() == (["evt_6"], ["evt_6"])
    assert await database.fetch("SELECT events, last_id, last_position FROM pruned_events") == [
        (5, "evt_5_unpublished", 5)
    ]
    assert await database.fetch("SELECT to_regclass('events_old'), to_regclass('event_positions_old')") == [
        (None, None)
    ]


async def test_an_undelivered_event_is_kept_with_all_after_it(market, open_receiver):
    await emit_some(market, 1)
    await market.wait()
    receiver = await open_receiver()
    receiver.status = 500
    await subscribe(market, receiver, types=["payment.succeeded"])
    await market.paid()
    await emit_some(market, 1)
    _, undelivered, after = await feed_ids(market)
    await market.skip(99 * DAY)
    assert await feed_ids(market) == [undelivered, after]

    receiver.status = 204
    await market.skip(HOUR)
    assert (acknowledged_ids(receiver), await feed_ids(market)) == ([undelivered], [])


async def test_events_are_kept_for_a_relay_that_has_run_until_it_sends_them_or_is_unregistered(market):
    async def send(_):
        return {}

    await register_relay(market.database)
    await emit_some(market, 2)
    await market.wait()
    await Worker([Relay(market.database, market.stack.services.runtime, send).job()], []).run_due()
    unsent = await emit_some(market, 2)
    await market.skip(99 * DAY)
    assert await feed_ids(market) == unsent

    await unregister_relay(market.database)
    await market.wait()
    assert await feed_ids(market) == []


async def test_events_are_kept_for_a_relay_that_is_configured_and_has_never_run(open_market):
    market = await open_market(kafka=KafkaSettings(brokers=["127.0.0.1:1"]))
    ids = await emit_some(market, 1)
    await market.skip(99 * DAY)
    assert await feed_ids(market) == ids


async def test_a_reader_whose_cursor_was_pruned_is_refused_unless_it_has_missed_nothing(
    market, open_receiver
):
    await market.paid()
    missed, last = await emit_some(market, 2)
    paid, *_ = await feed_ids(market)
    await market.skip(99 * DAY)
    assert await feed_ids(market, f"cursor={last}") == []
    await market.paid()
    young = await feed_ids(market)

    assert await feed_ids(market, f"cursor={last}") == young
    assert await feed_ids(market, f"cursor={paid}&type=payment.succeeded") == young
    for query in (f"cursor={paid}", f"cursor={missed}", f"cursor={missed}&type=checkout.expired"):
        assert (await market.refused("GET", f"/events?{query}"))["code"] == "events_pruned"
    for never in ("chk_0", "evt_v"):
        assert (await market.refused("GET", f"/events?cursor={never}"))["code"] == "invalid_field"

    subscriber = await subscribe(market, await open_receiver())
    problem = await market.refused("POST", f"/subscribers/{subscriber['id']}/replay", {"from_event_id": last})
    assert (problem["code"], problem["field"]) == ("events_pruned", "from_event_id")


async def test_a_replay_that_races_with_pruning_is_refused_and_not_lost(market, open_receiver):
    (old,) = await emit_some(market, 1)
    await market.wait(1)
    path = f"/subscribers/{(await subscribe(market, await open_receiver()))['id']}/replay"

    async def has_waited_or_ended():
        return replay.done() or await market.sql("SELECT 1 FROM pg_locks WHERE NOT granted")

    async with market.database.transaction() as connection:
        assert await pruning._prune(connection, market.now() + timedelta(days=9), expects_relay=False) == 1
        replay = asyncio.create_task(market.call("POST", path, {"from_event_id": old}))
        await eventually(has_waited_or_ended)
    assert (await replay).body["code"] == "events_pruned"


async def test_a_failure_recorded_after_its_event_was_pruned_stops_no_delivery(market, open_receiver):
    receiver = await open_receiver()
    subscriber = await subscribe(market, receiver)
    (old,) = await emit_some(market, 1)
    await market.skip(99 * DAY)
    endpoint = Endpoint(subscriber["id"], receiver.url, "", 0)
    for lease in (market.now(), None):
        await queue_of(market).record(
            Outcome(Call(endpoint, 1, old, b"", 0, lease), "HTTP 500", market.now())
        )
    (young,) = await emit_some(market, 1)
    await market.wait()
    assert acknowledged_ids(receiver) == [old, young]
    assert await with_deliveries(market) == []


async def test_a_checkout_whose_event_was_pruned_does_not_emit_it_again_and_the_audit_checks_that(market):
    payment = await market.paid()
    await market.skip(99 * DAY)
    await market.control("webhooks/replay", reference=payment["id"], times=1, new_event_ids=True)
    young = await market.paid()
    assert (await market.events(payment), await market.audit_faults()) == ([], [])

    await market.sql(
        """
        WITH moved AS (DELETE FROM events RETURNING *)
        INSERT INTO events (id, type, checkout_id, created_at, key, body)
        SELECT 'evt_moved', type, $1, created_at, key, body FROM moved
        """,
        payment["checkout_id"],
    )
    await market.database.execute("DELETE FROM unpublished_events; DELETE FROM event_positions")
    market.expected_faults = [
        "1 such events were pruned, but 0 old checkouts are without one",
        f"checkout {young['checkout_id']} is PAID, and said so 0 times",
    ]
