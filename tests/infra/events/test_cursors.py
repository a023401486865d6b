"""Delivery by a cursor: what it stores, what it shows, and what it does when a subscriber or a worker fails."""

import json
from datetime import datetime, timedelta

from ekbaar.core.runtime import Runtime
from ekbaar.infra.events import delivery_queue
from ekbaar.infra.events.delivery_queue import DeliveryQueue, Outcome
from ekbaar.infra.jobs.definitions import LEASE
from ekbaar.infra.jobs.queues import Scheduler
from tests.infra.events.test_events import acknowledged_ids, emit_some, subscribe
from tests.infra.events.test_publishing import SUBSCRIBERS, event, publish, write
from tests.market import MINUTE, eventually


def queue_of(market):
    services = market.stack.services
    return DeliveryQueue(services.database, services.runtime, Scheduler(services.database, services.runtime))


async def deliveries(market, subscriber, query=""):
    items, page = [], {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = await market.get(
            f"/subscribers/{subscriber['id']}/deliveries?cursor={page['next_cursor']}&{query}"
        )
        items += page["items"]
    return items


def ids_of(items):
    return [each["event_id"] for each in items]


async def test_a_poll_looks_up_no_idle_subscriber(database):
    await database.execute(SUBSCRIBERS, 1000, ["payout.paid"])
    await write(database, event())
    await publish(database)
    explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT due_at FROM {delivery_queue._WORK}"
    (plan,) = json.loads(await database.fetchval(explain))
    assert plan["Plan"]["Actual Rows"] == 0
    assert plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"] < 100


async def test_one_event_that_fails_or_stalls_holds_up_no_other_and_only_a_failure_has_a_row(
    market, open_receiver
):
    await emit_some(market, 1)
    await market.wait()
    receiver = await open_receiver()
    subscriber = await subscribe(market, receiver)
    events = [event() for _ in range(3)]
    refused, stalled, quick = (each.id for each in events)
    receiver.refused_ids, receiver.stalled_ids = {refused}, {stalled}
    await write(market.database, *events)

    async def awaits_only(*ids):
        return acknowledged_ids(receiver) and ids_of(
            await deliveries(market, subscriber, "waiting=true")
        ) == [*ids]

    await eventually(lambda: awaits_only(stalled, refused))
    (later,) = await emit_some(market, 1)

    async def has_later():
        return later in acknowledged_ids(receiver)

    await eventually(has_later)
    receiver.unstalled.set()
    await market.wait()
    shown = await deliveries(market, subscriber, "limit=1")
    assert [(each["event_id"], each["last_error"], bool(each["delivered_at"])) for each in shown] == [
        (later, None, True),
        (quick, None, True),
        (stalled, None, True),
        (refused, "HTTP 422", False),
    ]
    assert await market.sql("SELECT event_id FROM deliveries") == [(refused,)]


async def test_workers_share_a_subscriber_and_only_what_a_dead_one_left_unanswered_is_sent_again(
    database, monkeypatch
):
    monkeypatch.setattr(delivery_queue, "_CALLS_PER_SUBSCRIBER", 3)
    runtime = Runtime(clock=(clock := _StillClock()))
    dying, other = (DeliveryQueue(database, runtime, Scheduler(database, runtime)) for _ in range(2))
    await database.execute(SUBSCRIBERS, 1, None)
    await write(database, *(event() for _ in range(5)))
    await publish(database)

    held, rest = await dying.claim({}), await other.claim({})
    assert [[call.position for call in calls] for calls in (held, rest)] == [[1, 2, 3], [4, 5]]
    await dying.record(Outcome(held[1]))
    for call in rest:
        await other.record(Outcome(call))
    assert await other.claim({}) == []

    clock.time += LEASE
    again = await other.claim({})
    assert sorted((call.position, call.failures) for call in again) == [(1, 0), (3, 0)]
    for call in again:
        await other.record(Outcome(call))
    await dying.record(Outcome(held[0], "TimeoutError", clock.time))  # It had only stalled.
    assert await other.poller.next_due() is None
    assert await database.fetch("SELECT 1 FROM delivery_batches") == []


async def test_a_subscriber_that_is_down_gets_few_retries_and_all_once_it_accepts_one(
    market, open_receiver, monkeypatch
):
    monkeypatch.setattr(delivery_queue, "_DOWN_AFTER_FAILURES", 50)
    monkeypatch.setattr(delivery_queue, "_RETRIES_WHILE_DOWN", 2)
    receiver = await open_receiver()
    receiver.status = 503
    await subscribe(market, receiver)
    ids = await emit_some(market, 50)
    for _ in range(4):
        await market.skip(20)
    assert 50 < len(receiver.requests) <= 50 + 2 * 2

    ids += await emit_some(market, 1)
    await market.wait()
    assert ids[-1] in [headers["webhook-id"] for headers, _ in receiver.requests]
    receiver.status = 204
    await market.skip(MINUTE)
    assert acknowledged_ids(receiver) == ids


async def test_a_late_delivery_shows_its_own_time_and_keeps_it_when_it_is_replayed(market, open_receiver):
    receiver = await open_receiver()
    subscriber = await subscribe(market, receiver)
    began = market.now()
    await write(market.database, late := event(weeks=-1))
    await market.wait()
    (shown,) = await deliveries(market, subscriber)
    assert began <= datetime.fromisoformat(shown["delivered_at"]) <= market.now()

    receiver.status = 500
    await market.post(f"/subscribers/{subscriber['id']}/replay", {"from_event_id": late.id})
    await market.wait()
    (replayed,) = await deliveries(market, subscriber, "waiting=true")
    assert (replayed["delivered_at"], replayed["last_error"]) == (shown["delivered_at"], "HTTP 500")


class _StillClock:
    def __init__(self):
        self.time = Runtime().now() - timedelta(seconds=1)

    def now(self):
        return self.time
