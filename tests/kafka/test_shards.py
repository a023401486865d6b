import asyncio

import pytest

from tests.kafka.streams import first_copies, published
from tests.kafka.test_relay import caught_up, in_process_relay
from tests.schema_pool import SchemaPool
from tests.shards.conftest import paid_in

pytestmark = [pytest.mark.xdist_group("kafka"), pytest.mark.timeout(400)]


@pytest.fixture
def schemas(cluster):
    return SchemaPool(cluster.url, 3)


async def test_the_events_of_every_shard_reach_kafka_in_order(market, broker):
    topic = broker.add_topic(max_bytes=100_000)
    async with (await in_process_relay(market, brokers=[broker.plain], tls=False, topic=topic)).running():
        for shard in range(3):
            await market.refund(await paid_in(market, shard), 1_00)
        await caught_up(market)
    expected = await published(market)
    assert len(expected) == 3
    assert first_copies(await asyncio.to_thread(broker.read, topic, "orders")) == expected
