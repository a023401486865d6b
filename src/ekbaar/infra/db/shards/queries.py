"""Running a statement in one shard, or in each.

A statement names a shard's table as `shard.payments`. There is no such schema, so it runs only through `InShard`, and
a connection refuses the bare name (`tables.py`). It must not name a table or a function of home's too, since on Citus
the two are on different nodes: read one, and pass what it gave to the other.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

from asyncpg import Record

from ekbaar.core.runtime import shard_of
from ekbaar.infra.db.pool import Source

S = TypeVar("S", bound=Source, covariant=True)
Home = TypeVar("Home", bound=Source)
T = TypeVar("T")

_TABLE = re.compile(r"\bshard\.(\w+)")


@dataclass(frozen=True, slots=True)
class Shard:
    number: int
    schema: str | None = None  # quoted. None for home
    is_distributed: bool = False

    def sql(self, statement: str) -> str:
        return _in_schema(statement, self.schema)


HOME = Shard(0)


@dataclass(frozen=True, slots=True)
class InShard(Generic[S]):
    """A connection or a pool, whose statements run in one shard."""

    shard: Shard
    source: S

    def fetch(self, statement: str, /, *arguments: object) -> Awaitable[list[Record]]:
        return self.source.fetch(self.shard.sql(statement), *arguments)

    def fetchval(self, statement: str, /, *arguments: object) -> Awaitable[Any]:
        return self.source.fetchval(self.shard.sql(statement), *arguments)

    def execute(self, statement: str, /, *arguments: object) -> Awaitable[str]:
        return self.source.execute(self.shard.sql(statement), *arguments)


async def list_shards(home: Source) -> list[Shard]:
    """Home is the first."""
    rows = await home.fetch(
        "SELECT number, quote_ident(schema_name), is_distributed FROM shards ORDER BY number"
    )
    return [Shard(*row) for row in rows]


async def each_shard(home: Home) -> list[InShard[Home]]:
    """Every shard, reached through home. Citus forwards each statement to the shard's node."""
    return [InShard(shard, home) for shard in await list_shards(home)]


async def fetch_all(home: Source, statement: str, *arguments: object) -> list[Record]:
    """The rows that it gives in each shard, in the order of the shards."""
    return [row for shard in await each_shard(home) for row in await shard.fetch(statement, *arguments)]


async def shard_named_by(home: Home, our_id: str) -> InShard[Home]:
    """The shard of a checkout, a seller order or a dispute. An id that names none is looked for at home."""
    return (await by_shard(home, [our_id]))[0][0]


async def by_shard(home: Home, ids: Iterable[str]) -> list[tuple[InShard[Home], list[str]]]:
    """`shard_named_by` for many ids."""
    groups: dict[int, list[str]] = defaultdict(list)
    for each in ids:
        groups[shard_of(each)].append(each)
    shards = {each.number: each for each in await list_shards(home)} if groups.keys() - {0} else {}
    return [(InShard(shards.get(number, HOME), home), groups[number]) for number in sorted(groups)]


async def fetch_by_id(home: Source, statement: str, ids: Iterable[str], *arguments: object) -> list[Record]:
    """Asks only the shards that the ids name. $1 is each shard's own ids."""
    groups = await by_shard(home, ids)
    return [row for shard, its_ids in groups for row in await shard.fetch(statement, its_ids, *arguments)]


def merge_descending(
    pages: Sequence[tuple[Sequence[T], Any | None]], limit: int, key: Callable[[T], Any]
) -> tuple[list[T], Any | None]:
    """Each shard gives its items, and the key down to which it has looked, or None if it has looked at all of them.

    Returns the same for them all. An item waits for the next page if some shard may yet have one that comes before it.
    """
    looked_to = max((end for _, end in pages if end is not None), default=None)
    found = [item for items, _ in pages for item in items if looked_to is None or key(item) >= looked_to]
    found.sort(key=key, reverse=True)
    return found[:limit], key(found[limit - 1]) if found[limit:] else looked_to


@lru_cache(maxsize=16384)
def _in_schema(statement: str, schema: str | None) -> str:
    return _TABLE.sub(lambda table: f'{schema}."{table[1]}"' if schema else f'"{table[1]}"', statement)
