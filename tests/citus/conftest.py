"""Each test has a coordinator and two worker nodes of its own, to stop and to kill, and a third that Citus lacks."""

import asyncio

import pytest

from bench.citus_cluster import citus_cluster, port_of
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.shards.citus import nodes_of
from ekbaar.infra.db.shards.queries import list_shards
from tests.market import eventually
from tests.processes.installation import Installation


@pytest.fixture
def citus(tmp_path_factory):
    with citus_cluster(tmp_path_factory.mktemp("citus"), spares=1) as cluster:
        yield cluster


@pytest.fixture
def shards():
    return 3


@pytest.fixture
async def database_url(citus, shards):
    async with open_database(citus.url, bulk=True) as owner:
        await migrate(owner, shards=shards)
    return citus.url


@pytest.fixture
def ekbaar(database_url, tmp_path):
    """Runs a command as the owner, in a thread."""
    with Installation(tmp_path / "commands") as installation:
        installation.folder.mkdir()
        installation.environment["EKBAAR_DATABASE_URL"] = database_url
        yield lambda *words, **variables: asyncio.to_thread(installation.run, *words, **variables)


async def node_of(citus, market, shard):
    port = (await nodes_of(market.database, await list_shards(market.database)))[shard].port
    return next(each for each in citus.workers if port_of(each) == port)


async def start(market, node):
    """Once the market's process knows that the node is up."""
    await asyncio.to_thread(node.start)
    await until_available(market, [0, 1, 2])


async def until_available(market, numbers):
    async def is_so():
        return [each.shard.number for each in market.stack.services.shards.available()] == numbers

    await eventually(is_so)
