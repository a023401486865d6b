import asyncio

from ekbaar.core.settings import KafkaSettings
from ekbaar.infra.events import pruning
from ekbaar.infra.events.relay import Relay, register_relay, unregister_relay
from ekbaar.infra.jobs.worker import Worker
from tests.infra.events.test_events import acknowledged_ids, emit_some, subscribe
from tests.market import DAY, HOUR, eventually


async def feed_ids(market, query=""):
    return [each["id"] for each in (await market.get(f"/events?{query}"))["items"]]


async def with_deliveries(market):
    return [row["event_id"] for row in await market.sql("SELECT event_id FROM deliveries")]


async def test_old_events_are_pruned_with_their_deliveries_a_batch_at_a_time(
    market, open_receiver, monkeypatch
):
    monkeypatch.setattr(pruning, "_ROWS_AT_ONCE", 4)
    await subscribe(market, await open_receiver())
    old = await emit_some(market, 5)
    await market.skip(89 * DAY)
    young = await emit_some(market, 1)
    await market.wait()
    assert await feed_ids(market) == old + young

    services = market.stack.services
    sooner = services.settings.model_copy(update={"keep_events_days": 88})
    task = pruning.prune_events_task(services.database, services.runtime, sooner)
    assert [await task.run() for _ in range(4)] == [2, 2, 1, 0]
    assert await feed_ids(market) == young == await with_deliveries(market)


async def test_an_undelivered_event_is_kept_with_all_after_it(market, open_receiver):
    await emit_some(market, 1)
    await market.wait()
    receiver = await open_receiver()
    receiver.status = 500
    await subscribe(market, receiver, types=["payment.succeeded"])
    await market.paid()
    await emit_some(market, 1)
    _, undelivered, after = await feed_ids(market)
    await market.skip(91 * DAY)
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
    await market.skip(91 * DAY)
    assert await feed_ids(market) == unsent

    await unregister_relay(market.database)
    await market.wait()
    assert await feed_ids(market) == []


async def test_events_are_kept_for_a_relay_that_is_configured_and_has_never_run(open_market):
    market = await open_market(kafka=KafkaSettings(brokers=["127.0.0.1:1"]))
    ids = await emit_some(market, 1)
    await market.skip(91 * DAY)
    assert await feed_ids(market) == ids


async def test_a_reader_whose_cursor_was_pruned_is_refused_unless_it_has_missed_nothing(
    market, open_receiver
):
    await market.paid()
    missed, last = await emit_some(market, 2)
    paid, *_ = await feed_ids(market)
    await market.skip(91 * DAY)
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
        assert await pruning._prune(connection, market.now(), expects_relay=False) == 1
        replay = asyncio.create_task(market.call("POST", path, {"from_event_id": old}))
        await eventually(has_waited_or_ended)
    assert (await replay).body["code"] == "events_pruned"


async def test_a_failure_recorded_after_its_event_was_pruned_stops_no_delivery(market, open_receiver):
    receiver = await open_receiver()
    subscriber = await subscribe(market, receiver)
    (old,) = await emit_some(market, 1)
    await market.skip(91 * DAY)
    await market.sql("INSERT INTO deliveries VALUES ($1, $2, $3, 1)", subscriber["id"], old, market.now())
    (young,) = await emit_some(market, 1)
    await market.wait()
    assert acknowledged_ids(receiver) == [old, young]
    assert await with_deliveries(market) == [young]


async def test_a_checkout_whose_event_was_pruned_does_not_emit_it_again_and_the_audit_checks_that(market):
    payment = await market.paid()
    await market.skip(91 * DAY)
    await market.control("webhooks/replay", reference=payment["id"], times=1, new_event_ids=True)
    young = await market.paid()
    assert (await market.events(payment), await market.audit_faults()) == ([], [])

    await market.sql("UPDATE events SET checkout_id = $1", payment["checkout_id"])
    market.expected_faults = [
        "1 such events were pruned, but 0 old checkouts are without one",
        f"checkout {young['checkout_id']} is PAID, and said so 0 times",
    ]
