"""The shipped connector and its SQL, on real Kafka Connect. Only the database's address is changed."""

import json
import os
from asyncio import to_thread
from pathlib import Path
from secrets import token_hex
from urllib.parse import urlsplit

import pytest

from ekbaar.core.settings import KafkaSettings
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.events.kafka import KafkaProducer
from ekbaar.infra.events.relay import Relay, register_relay
from ekbaar.infra.jobs.worker import Worker
from tests.infra.events.test_relay import emit_for
from tests.kafka.servers import Connect
from tests.kafka.streams import first_copies, published
from tests.market import DAY, eventually

pytestmark = [pytest.mark.xdist_group("kafka"), pytest.mark.timeout(400)]

SHIPPED = Path(__file__).parents[2] / "deploy" / "debezium"
PASSWORD = token_hex(12)


@pytest.fixture
def connect(broker, tmp_path_factory):
    connect = Connect(tmp_path_factory.mktemp("connect"), broker)
    try:
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        connect.start(main, connect.file, environment={**os.environ, "DEBEZIUM_PASSWORD": PASSWORD})
        yield connect
    finally:
        connect.kill()


@pytest.fixture
async def database_url(connect, tmp_path_factory):
    with EmbeddedCluster(tmp_path_factory.mktemp("logical")) as cluster:
        async with open_database(cluster.url) as database:
            await migrate(database)
            async with database.connection() as connection:
                for statement in (SHIPPED / "setup.sql").read_text().strip().split(";\n"):
                    await connection.execute(statement)
                await connection.execute(f"ALTER ROLE ekbaar_debezium PASSWORD '{PASSWORD}'")
        cluster.stop()
        cluster.start()
        yield cluster.url
        connect.kill()  # or PostgreSQL would wait for it before stopping


def contents(messages):
    return {(each.partition(), each.key(), each.value(), *sorted(each.headers())) for each in messages}


async def test_debezium_sends_what_the_relay_sends_and_loses_nothing_with_its_slot(
    connect, broker, market, database_url, session
):
    async def call_connect(method, path, body):
        async with session.request(method, f"{connect.url}/connectors{path}", json=body) as response:
            assert response.status < 300, await response.text()

    async def has_left_slot():
        return await market.sql("SELECT 1 FROM pg_replication_slots WHERE NOT active")

    async def has_all():
        messages = await to_thread(broker.read, topic)
        return first_copies(messages) == await published(market) and messages

    topic = broker.add_topic(KafkaSettings.model_fields["topic"].default)
    await market.add_bank_account("silks")
    await market.earn("silks", 100_00)
    ids = await emit_for(market, ["wool"] * 5)
    await market.sql("UPDATE events SET body = body WHERE id = $1", ids[0])  # now last in the table's file

    connector, url = json.loads((SHIPPED / "connector.json").read_text()), urlsplit(database_url)
    address = {"hostname": url.hostname, "port": str(url.port), "sslmode": "disable"}
    connector["config"] |= {f"database.{name}": value for name, value in address.items()}
    await to_thread(connect.await_line, "Kafka Connect started")
    await call_connect("POST", "", connector)
    await to_thread(broker.await_more, topic, 0)
    await eventually(has_all, 120)

    await market.skip(8 * DAY)
    await market.run_payouts()
    await market.reload(await market.refund(await market.paid(), 1_00))
    await emit_for(market, ["wool"], padding='₹ \\ " \n' + token_hex(10_000))
    await to_thread(broker.await_more, topic, 12)
    messages = await eventually(has_all, 120)
    assert len(messages) == 13

    services, relayed = market.stack.services, broker.add_topic()
    kafka = KafkaProducer(KafkaSettings(brokers=[broker.plain], tls=False, topic=relayed))
    await register_relay(services.database)
    await Worker([Relay(services.database, services.runtime, kafka.send).job()], []).run_due()
    assert contents(await to_thread(broker.read, relayed)) == contents(messages)

    before = await published(market)
    await market.skip(99 * DAY)
    assert await published(market) == {}
    await market.paid()
    await to_thread(broker.await_more, topic, 13)
    assert first_copies(await to_thread(broker.read, topic)) == before | await published(market)

    # As after a failover, or when the slot has kept too much.
    await call_connect("PUT", f"/{connector['name']}/stop", {})
    await eventually(has_left_slot, 120)
    await market.sql("SELECT pg_drop_replication_slot($1)", connector["config"]["slot.name"])
    await market.paid()
    await call_connect("PUT", f"/{connector['name']}/resume", {})
    await to_thread(broker.await_more, topic, 15)  # The one that is kept comes again, and then the new one.
    assert first_copies(await to_thread(broker.read, topic)) == before | await published(market)
