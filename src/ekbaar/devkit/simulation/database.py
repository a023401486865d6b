"""The database of a run, with its pools. It can be backed up, and restored in place."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

from ekbaar.infra.db.pool import Database, open_database
from ekbaar.infra.db.roles import service_url


class SimulatedDatabase:
    """Hold the I/O slot for any use of it. A backup or a restore replaces the pools."""

    owner: Database
    service: Database
    bulk: Database

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._name = self._url.path.lstrip("/")
        self._pools = AsyncExitStack()

    async def open(self) -> None:
        url, enter = self._url.geturl(), self._pools.enter_async_context
        self.owner = await enter(open_database(url, bulk=True))
        self.service = await enter(open_database(service_url(url), is_service=True))
        self.bulk = await enter(open_database(service_url(url), bulk=True, is_service=True))

    async def close(self) -> None:
        await self._pools.aclose()

    async def back_up(self) -> None:
        async with self._server() as server:
            await server.execute(f'CREATE DATABASE "{self._name}_backup" TEMPLATE "{self._name}"')

    async def restore(self) -> None:
        """Ekbaar sees what it would after a dump was restored: the same rows, in another database."""
        async with self._server() as server:
            await server.execute(f'DROP DATABASE "{self._name}" WITH (FORCE)')
            await server.execute(f'ALTER DATABASE "{self._name}_backup" RENAME TO "{self._name}"')

    @asynccontextmanager
    async def _server(self) -> AsyncIterator[Database]:
        await self.close()
        async with open_database(self._url._replace(path="/postgres").geturl(), bulk=True) as server:
            yield server
        await self.open()
