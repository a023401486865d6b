import json

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from ekbaar.infra.events.outbox import Event, EventType, emit
from tests.market import DAY, HOUR, eventually


async def subscribe(market, receiver, **more):
    return await market.post("/subscribers", {"name": "shop", "url": receiver.url, **more})


def event(market):
    runtime = market.stack.services.runtime
    return Event(
        id=runtime.new_id("evt"),
        type=EventType.CHECKOUT_EXPIRED,
        checkout_id=runtime.new_id("chk"),
        created_at=runtime.now(),
        data={},
    )


async def emit_some(market, count):
    events = [event(market) for _ in range(count)]
    async with market.database.transaction() as connection:
        await emit(connection, events)
    return [each.id for each in events]


def acknowledged_ids(receiver):
    return sorted(each["id"] for each in receiver.acknowledged)


async def test_an_event_is_a_standard_webhook_that_the_official_library_verifies(market, open_receiver):
    receiver = await open_receiver()
    secret = (await subscribe(market, receiver))["secret"]
    await market.wait(DAY)
    payment = await market.paid()

    ((headers, body),) = receiver.requests
    sent = Webhook(secret).verify(body, headers)
    assert (sent["type"], sent["data"], headers["webhook-id"]) == ("payment.succeeded", payment, sent["id"])
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body + b" ", headers)
    assert secret not in json.dumps(
        [await market.get("/subscribers"), str(await market.sql("TABLE subscribers"))]
    )


async def test_a_subscriber_receives_only_the_types_that_it_asked_for(market, open_receiver):
    receiver = await open_receiver()
    await subscribe(market, receiver, types=["refund.succeeded"])
    await market.reload(await market.refund(await market.paid(), 1_00))
    assert [each["type"] for each in receiver.acknowledged] == ["refund.succeeded"]


async def test_a_subscriber_that_hangs_delays_nobody(market, open_receiver):
    hanging, healthy = await open_receiver(), await open_receiver()
    hanging.answering.clear()
    for receiver in (hanging, healthy):
        await subscribe(market, receiver)
    ids = await emit_some(market, 200)

    async def healthy_has_all():
        return acknowledged_ids(healthy) == ids

    await eventually(healthy_has_all)
    assert (hanging.acknowledged, len(hanging.requests) <= 128) == ([], True)
    hanging.answering.set()
    await market.wait()
    assert acknowledged_ids(hanging) == ids


async def test_nothing_is_dropped_however_long_a_subscriber_is_down(market, open_receiver):
    receiver = await open_receiver()
    receiver.status = 500
    subscriber = await subscribe(market, receiver)
    ids = await emit_some(market, 2)
    await market.wait(40 * DAY)
    waiting = (await market.get(f"/subscribers/{subscriber['id']}/deliveries?waiting=true"))["items"]
    assert [each["last_error"] for each in waiting] == ["HTTP 500"] * 2

    receiver.status = 204
    await market.wait(HOUR)
    assert acknowledged_ids(receiver) == ids
    assert (await market.get(f"/subscribers/{subscriber['id']}/deliveries?waiting=true"))["items"] == []


async def test_an_event_whose_transaction_commits_late_reaches_every_receiver(market, open_receiver):
    receiver = await open_receiver()
    await subscribe(market, receiver)
    slow = event(market)
    async with market.database.transaction() as open_transaction:
        await emit(open_transaction, [slow])
        (quick,) = await emit_some(market, 1)
        await market.wait()
        assert acknowledged_ids(receiver) == [quick]
        assert [each["id"] for each in (await market.get("/events"))["items"]] == [quick]

    assert slow.id < quick
    assert [each["id"] for each in (await market.get(f"/events?cursor={quick}"))["items"]] == [slow.id]
    await market.wait()
    assert acknowledged_ids(receiver) == [slow.id, quick]


async def test_events_can_be_paged_through_and_replayed_to_a_new_subscriber(market, open_receiver):
    ids, paged, page = await emit_some(market, 7), [], {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = await market.get(f"/events?limit=3&cursor={page['next_cursor']}")
        paged += [each["id"] for each in page["items"]]
    assert paged == ids

    receiver = await open_receiver()
    path = f"/subscribers/{(await subscribe(market, receiver))['id']}"
    for _ in range(2):
        assert (await market.post(f"{path}/replay", {"from_event_id": ids[2], "to_event_id": ids[4]}))[
            "queued"
        ] == 3
        await market.wait()
    assert acknowledged_ids(receiver) == sorted(ids[2:5] * 2)

    await market.call_ok("DELETE", path)
    await emit_some(market, 1)
    await market.wait()
    assert len(receiver.requests) == 6
