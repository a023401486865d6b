"""Events and deliveries that the first release stored, and a publication that it told users to make."""

from pathlib import Path

import pytest

from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.events.delivery_queue import DeliveryQueue
from ekbaar.infra.events.subscribers import Delivery, page_deliveries
from ekbaar.infra.jobs.queues import Scheduler
from tests.infra.db.test_format_1 import KEYS, old_url
from tests.infra.events.test_publishing import event, publish, write

__all__ = ["old_url"]

UPGRADE_SQL = Path(__file__).parents[3] / "deploy" / "debezium" / "upgrade.sql"
IN_FLIGHT = """
    DELETE FROM subscribers;
    INSERT INTO subscribers
    SELECT 'sub_1', 'shop', 'url', '{payout.returned,checkout.expired}', false, sealed_key, now() FROM hashing_key;
    SELECT nextval('event_positions');  -- A rollback left this gap.
    INSERT INTO events (id, position, type, created_at, key, body)
    SELECT id, CASE WHEN id <> 'evt_unpublished' THEN nextval('event_positions') END, 'payout.returned', now(), '', '{}'
    FROM unnest('{evt_failing,evt_delivered,evt_unpublished}'::text[]) AS id;
    INSERT INTO deliveries VALUES
        ('sub_1', 'evt_failing', '2020-01-01', 3, 'HTTP 500', NULL),
        ('sub_1', 'evt_delivered', NULL, 0, NULL, '2020-01-01'),
        ('sub_1', 'evt_pruned', '2020-01-01', 1, 'HTTP 500', NULL);
    CREATE PUBLICATION ekbaar_events FOR TABLE public.events WITH (publish = 'insert')
"""
POSITIONS = (
    "SELECT array_agg((position, {id})::text ORDER BY position) FROM {table} WHERE position IS NOT NULL"
)


async def test_the_upgrade_waits_for_debezium_and_then_sends_only_what_was_not_delivered(old_url):
    runtime = Runtime()
    async with open_database(old_url, bulk=True) as database:
        await database.execute(IN_FLIGHT)
        positions = await database.fetchval(POSITIONS.format(id="id", table="events"))
        with pytest.raises(
            SetupError, match=r"ekbaar_events\. For Debezium, run deploy/debezium/upgrade\.sql"
        ):
            await migrate(database, keys=KEYS)
        await database.execute(UPGRADE_SQL.read_text().replace("ekbaar_debezium", "CURRENT_USER"))
        await migrate(database, keys=KEYS)
        assert await database.fetch("SELECT tablename FROM pg_publication_tables") == [("events",)]
        assert await database.fetchval(POSITIONS.format(id="event_id", table="event_positions")) == positions

        await write(database, new := event())
        await publish(database)
        calls = await DeliveryQueue(database, runtime, Scheduler(database, runtime)).claim({})
        assert [(each.event_id, each.failures) for each in calls] == [
            ("evt_failing", 3),
            ("evt_unpublished", 0),
            (new.id, 0),
        ]
        async with database.connection() as connection:
            page = await page_deliveries(
                connection, Delivery, "sub_1", "evt_unpublished", 9, only_waiting=False
            )
        assert [(each.event_id, bool(each.delivered_at)) for each in page.items] == [
            ("evt_delivered", True),
            ("evt_failing", False),
        ]
