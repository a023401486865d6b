"""Here a market has three shards, on plain PostgreSQL or, with `--citus`, on Citus."""

from contextlib import contextmanager
from unittest.mock import AsyncMock

import pytest

from ekbaar.core.runtime import shard_of
from ekbaar.infra.db.shards.router import ShardUnavailable
from ekbaar.payments import draining
from tests.schema_pool import SchemaPool


@pytest.fixture(scope="session")
def three_shards(cluster):
    return SchemaPool(cluster.url, 3)


@pytest.fixture
def schemas(three_shards):
    return three_shards


@contextmanager
def orders_go_to(market, shard):
    router = market.stack.services.shards
    router.shard_for_new_order = lambda order_id: shard
    try:
        yield
    finally:
        del router.shard_for_new_order


async def paid_in(market, shard, *orders, **more):
    with orders_go_to(market, shard):
        payment = await market.paid(*orders, **more)
    assert shard_of(payment["id"]) == shard
    return payment


@contextmanager
def undrained(shard):
    """As if this shard's drain were a moment behind, for as long as the block lasts."""
    real = draining.drain

    async def drain(home, pool):
        return 0 if pool.shard.number == shard else await real(home, pool)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(draining, "drain", drain)
        yield


@contextmanager
def down(market, shard):
    """As the router sees a shard whose node does not answer."""
    router = market.stack.services.shards
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(router, "_refresh", AsyncMock())
        patch.setattr(router, "_unavailable", {shard: ShardUnavailable})
        yield
