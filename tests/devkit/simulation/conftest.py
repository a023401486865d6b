import asyncio
from functools import cache
from itertools import count

import pytest

from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database


@pytest.fixture(scope="session")
def new_database(tmp_path_factory):
    """Gives the URL of a migrated database. Making a server and its schema would be half of a short run's time."""
    serials = count()

    async def create(template, shards=None):
        base, name = server.url.rpartition("/")[0], f"simulation_{next(serials)}"
        async with open_database(server.url, bulk=True) as database:
            await database.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        if shards:
            async with open_database(f"{base}/{name}", bulk=True) as database:
                await migrate(database, shards=shards)
        return f"{base}/{name}"

    @cache
    def template_with(shards):
        return asyncio.run(create("template0", shards)).rpartition("/")[2]

    with EmbeddedCluster(tmp_path_factory.mktemp("simulations") / "postgres", fsync=False) as server:
        yield lambda shards: asyncio.run(create(template_with(shards)))
