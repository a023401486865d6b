"""A process's connections to the shards. A payment's statements go straight to its shard's node."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from zlib import crc32

import structlog
from asyncpg import Record

from ekbaar.core.errors import Unavailable
from ekbaar.infra.db.pool import Database, DatabaseUnavailable, open_database
from ekbaar.infra.db.shards.citus import Node, nodes_of
from ekbaar.infra.db.shards.queries import HOME, InShard, Shard, list_shards
from ekbaar.infra.db.urls import with_host

log = structlog.get_logger()

# How soon a process learns that a shard has been added or moved, or that a node is down or up again.
_REFRESH_SECONDS = 1
# A healthy node answers in a millisecond.
_PING_SECONDS = 2.5

ShardPool = InShard[Database]


class ShardUnavailable(DatabaseUnavailable):
    message = "A shard of the database cannot be reached. Send the same request again shortly."


class ShardDiverged(ShardUnavailable):
    message = "A shard and the rest of the database were not restored to the same moment. See `ekbaar shards status`."


class ShardRouter:
    def __init__(self, home: Database, shards: Sequence[Shard] = (HOME,)) -> None:
        """Unless it is `running`, it knows only these shards, and reaches each through home."""
        self.home = home
        self.nodes: dict[Node, Database] = {}  # those that have a shard
        self._open_node: Callable[[Node], Awaitable[Database]] | None = None
        self._opened: dict[Node, Database] = {}
        self._pools = {each.number: InShard(each, home) for each in shards}
        self._unavailable: dict[int, type[ShardUnavailable]] = {}
        self._refreshing = asyncio.Lock()

    @asynccontextmanager
    async def running(self, url: str, *, connections: int) -> AsyncIterator["ShardRouter"]:
        """A node is reached with the user, password and options of `url`, which is home's."""
        async with AsyncExitStack() as pools:
            self._open_node = lambda node: pools.enter_async_context(
                open_database(with_host(url, node.host, node.port), connections=connections, is_service=True)
            )
            await self.refresh()
            refreshing = asyncio.create_task(self._refresh_for_ever())
            try:
                yield self
            finally:
                refreshing.cancel()
                await asyncio.wait([refreshing])

    @property
    def is_sharded(self) -> bool:
        return len(self._pools) > 1

    def every(self) -> list[ShardPool]:
        return list(self._pools.values())

    def available(self) -> list[ShardPool]:
        """Leaves out a shard whose node is down, or that has diverged from home."""
        return [pool for number, pool in self._pools.items() if number not in self._unavailable]

    def unavailable(self) -> list[int]:
        return list(self._unavailable)

    def reachable(self) -> list[ShardPool]:
        return [
            pool
            for number, pool in self._pools.items()
            if self._unavailable.get(number) is not ShardUnavailable
        ]

    @property
    def has_all(self) -> bool:
        return not self._unavailable

    def require_all(self) -> None:
        for error in self._unavailable.values():
            raise error

    async def pool(self, number: int) -> ShardPool:
        """Home, if there is no such shard: an id that names none is not found there."""
        if number not in self._pools and await self.home.fetchval(
            "SELECT true FROM shards WHERE number = $1", number
        ):
            await self.refresh()
        if number in self._unavailable:
            raise self._unavailable[number]
        return self._pools.get(number) or self._pools[0]

    async def fetch_available(self, statement: str, *arguments: object) -> list[Record]:
        """For a payment's own reads, which one node's outage must not stop."""
        return [row for rows in (await self.fetch_from_each(statement, *arguments)).values() for row in rows]

    async def fetch_from_each(self, statement: str, *arguments: object) -> dict[int, list[Record]]:
        """The same, by shard."""
        if not self.is_sharded:
            return {0: await self._pools[0].fetch(statement, *arguments)}
        pools = self.available()
        found = await asyncio.gather(*(each.fetch(statement, *arguments) for each in pools))
        return {each.shard.number: rows for each, rows in zip(pools, found, strict=True)}

    def shard_for_new_order(self, order_id: str) -> int:
        """Only a proposal: `order_claims` has the last word."""
        if not self.is_sharded:
            return 0
        shards = shards_for_new_orders([each.shard for each in self.available()])
        return shards[crc32(order_id.encode()) % len(shards)].number

    async def refresh(self) -> None:
        async with self._refreshing:
            await self._refresh()

    async def _refresh_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            try:
                with suppress(Unavailable):
                    await self.refresh()
            except Exception:
                log.exception("work failed", work="shard router")

    async def _refresh(self) -> None:
        shards = await list_shards(self.home)
        if len(shards) == 1:
            return
        diverged = {
            number for (number,) in await self.home.fetch("SELECT shard FROM drains WHERE has_diverged")
        }
        placed = await nodes_of(self.home, shards) if self._open_node else {}
        self.nodes = {node: await self._database_at(node) for node in placed.values()}
        is_up = dict(zip(self.nodes, await asyncio.gather(*map(_is_up, self.nodes.values())), strict=True))
        self._pools = {
            each.number: InShard(
                each, self.nodes[placed[each.number]] if each.number in placed else self.home
            )
            for each in shards
        }
        unavailable: dict[int, type[ShardUnavailable]] = dict.fromkeys(diverged, ShardDiverged)
        unavailable |= {number: ShardUnavailable for number, node in placed.items() if not is_up[node]}
        if unavailable != self._unavailable:
            log.warning("the unavailable shards have changed", unavailable=sorted(unavailable))
        self._unavailable = unavailable

    async def _database_at(self, node: Node) -> Database:
        """A pool outlives a move away from its node, which forwards what is still in flight."""
        if node not in self._opened and self._open_node:
            self._opened[node] = await self._open_node(node)
        return self._opened[node]


def shards_for_new_orders(available: Sequence[Shard]) -> Sequence[Shard]:
    """A shard on the coordinator cannot move, so it takes none while there is one on a worker node."""
    return [each for each in available if each.is_distributed] or available


async def _is_up(node: Database) -> bool:
    with suppress(Unavailable, TimeoutError):
        await asyncio.wait_for(node.ping(), _PING_SECONDS)
        return True
    return False
