"""The relay's rules, with a list in place of the broker so that each fault comes at a chosen moment."""

import asyncio
from datetime import timedelta

import msgspec
import pytest
from pydantic import ValidationError

from ekbaar.core.settings import KafkaSettings
from ekbaar.infra.events import relay as relaying
from ekbaar.infra.events.outbox import Event, EventType, emit
from ekbaar.infra.events.relay import Relay, RelayLag, register_relay, relay_lag
from ekbaar.infra.jobs.worker import Worker
from tests.market import MINUTE


async def emit_for(market, seller_ids, **data):
    """An event for each, published."""
    runtime, kind = market.stack.services.runtime, EventType.PAYOUT_SENT
    events = [
        Event(id=runtime.new_id("evt"), type=kind, seller_id=each, created_at=runtime.now(), data=data)
        for each in seller_ids
    ]
    async with market.database.transaction() as connection:
        await emit(connection, events)
    await market.wait()
    return [each.id for each in events]


async def lag(market):
    async with market.database.connection() as connection:
        return await relay_lag(connection)


class Sender:
    def __init__(self, market, log):
        self.log, self.refused = log, set()
        self.is_sending, self.is_awake = asyncio.Event(), asyncio.Event()
        self.is_awake.set()
        services = market.stack.services
        self.run_due = Worker([Relay(services.database, services.runtime, self._send).job()], []).run_due

    async def _send(self, messages):
        self.is_sending.set()
        await self.is_awake.wait()
        self.log += [each.id for each in messages if each.id not in self.refused]
        return {each.id: "refused" for each in messages if each.id in self.refused}

    async def stall(self):
        """Returns the task that is sending, which continues once `is_awake` is set."""
        self.is_awake.clear()
        sending = asyncio.create_task(self.run_due())
        await self.is_sending.wait()
        return sending


async def test_the_lag_is_what_is_published_and_not_yet_acknowledged(market):
    assert await lag(market) is None
    await register_relay(market.database)
    assert await lag(market) == RelayLag(0, None)
    start = market.now()
    await emit_for(market, "a")
    await market.skip(MINUTE)
    await emit_for(market, "ab")
    behind = await lag(market)
    assert (behind.unsent, 0 <= (behind.oldest_at - start).total_seconds() < MINUTE) == (3, True)
    await Sender(market, []).run_due()
    assert await lag(market) == RelayLag(0, None)


async def test_an_event_that_fails_is_not_overtaken_and_the_others_are_not_sent_again(market):
    await register_relay(market.database)
    a1, a2, b1, a3 = await emit_for(market, "aaba")
    sender = Sender(market, [])
    sender.refused = {a2}
    for _ in range(3):
        await sender.run_due()
        await market.skip(1)
    assert (sender.log, (await lag(market)).unsent) == ([a1, b1], 4)
    sender.refused = set()
    await sender.run_due()
    assert (sender.log, (await lag(market)).unsent) == ([a1, b1, a2, a3], 0)


async def test_a_stalled_relay_is_replaced_after_its_lease_and_on_waking_only_repeats(market, monkeypatch):
    monkeypatch.setattr(relaying, "_EVENTS_AT_ONCE", 2)
    monkeypatch.setattr(relaying, "_LEASE", timedelta(minutes=1))  # which a slow machine does not outlast
    await register_relay(market.database)
    ids, log = await emit_for(market, "aaa"), []
    stalled, other = Sender(market, log), Sender(market, log)
    sending = await stalled.stall()
    assert await other.run_due() == 0
    assert await market.sql("SELECT 1 FROM pg_locks WHERE relation = 'relay'::regclass") == []

    await market.skip(MINUTE)
    assert [await other.run_due() > 0 for _ in range(3)] == [True, True, False]
    stalled.is_awake.set()
    await sending
    assert (log, (await lag(market)).unsent) == (ids + ids[:2], 0)


async def test_a_lease_is_seconds_long_and_is_renewed_for_as_long_as_a_batch_goes_on(market):
    async def send(_):
        ((due_at,),) = await market.sql("SELECT due_at FROM relay")
        assert began < due_at <= market.now() + timedelta(seconds=5)
        leases.append(due_at)
        await market.skip(4)
        return {}

    await register_relay(market.database)
    await emit_for(market, "aaa")
    services, began, leases = market.stack.services, market.now(), []
    await Worker([Relay(services.database, services.runtime, send).job()], []).run_due()
    assert leases[0] < leases[1] < leases[2]
    assert await market.sql("SELECT 1 FROM relay WHERE due_at IS NOT NULL") == []
    assert (await lag(market)).unsent == 0


async def test_a_batch_that_a_restored_database_has_lost_does_not_move_the_cursor(market):
    await register_relay(market.database)
    await emit_for(market, "a")
    sender = Sender(market, [])
    sending = await sender.stall()
    await market.database.execute(
        "UPDATE event_counter SET position = 0; DELETE FROM event_positions; DELETE FROM events"
    )
    (successor,) = await emit_for(market, "b")
    sender.is_awake.set()
    await sending
    await sender.run_due()
    assert sender.log[1:] == [successor]


async def test_a_payout_with_no_seller_is_keyed_by_its_own_id(market):
    class Payout(msgspec.Struct):
        id: str

    event = Event(id="evt_1", type=EventType.PAYOUT_SENT, created_at=market.now(), data=Payout("pyt_1"))
    async with market.database.transaction() as connection:
        await emit(connection, [event])
    assert [key for (key,) in await market.sql("SELECT key FROM events")] == ["pyt_1"]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"brokers": []}, "at least 1 item"),
        ({"brokers": ["PLAINTEXT://127.0.0.1:9092"]}, "should match pattern"),
        ({"username": "relay"}, "username and password go together"),
        ({"key_file": "relay.key"}, "certificate_file and key_file go together"),
        ({"username": "relay", "password": "secret", "tls": False}, "needs tls"),
    ],
)
def test_kafka_settings_that_cannot_work_or_would_leak_are_refused(given, problem):
    with pytest.raises(ValidationError, match=problem):
        KafkaSettings(**{"brokers": ["127.0.0.1:9092"], **given})
