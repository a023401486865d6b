import asyncio
from datetime import timedelta

from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import service_url
from ekbaar.infra.events import relay as relaying
from ekbaar.infra.events.outbox import Event, EventType, Outbox, emit
from ekbaar.infra.events.pruning import prune_events_task
from ekbaar.infra.events.relay import Relay, register_relay
from ekbaar.infra.jobs.worker import Worker
from tests.clusters import Clusters, url_of
from tests.market import eventually
from tests.production.pgbouncer import PgBouncer


async def test_two_relays_send_each_event_once_and_it_is_pruned_through_a_pooler(monkeypatch):
    monkeypatch.setattr(relaying, "_EVENTS_AT_ONCE", 5)
    monkeypatch.setattr(relaying, "_LEASE", timedelta(minutes=1))  # which a slow machine does not outlast
    runtime, log = Runtime(), []
    long_ago, kind = runtime.now() - timedelta(days=91), EventType.PAYOUT_SENT
    events = [
        Event(id=runtime.new_id("evt"), type=kind, seller_id="silks", created_at=long_ago, data={})
        for _ in range(20)
    ]

    async def send(messages):
        await asyncio.sleep(0)
        log.extend(each.id for each in messages)
        return {}

    with Clusters() as clusters:
        primary = clusters.primary()
        async with open_database(url_of(primary)) as owner:
            await migrate(owner)
        async with open_database(service_url(PgBouncer(clusters, primary).url)) as database:
            prune, pruned = prune_events_task(database, runtime, Settings()).run, []

            async def has_pruned_all():
                pruned.append(await prune())
                return sum(pruned) == len(events)

            await register_relay(database)
            async with database.transaction() as connection:
                await emit(connection, events)
            relays = [Relay(database, runtime, send).job() for _ in range(2)]
            async with Worker(relays, [Outbox(database, runtime).periodic_task()]).running():
                await eventually(has_pruned_all, 60)
    assert log == [each.id for each in events]
