"""Where each shard is, how large it is, and whether it is in step with home."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from ekbaar.infra.db.pool import Database, DatabaseUnavailable
from ekbaar.infra.db.shards.citus import nodes_of
from ekbaar.infra.db.shards.queries import InShard, Shard, list_shards
from ekbaar.infra.db.shards.router import shards_for_new_orders
from ekbaar.infra.db.shards.tables import SPLIT

_ACTIVITY = """
    SELECT (SELECT created_at FROM shard.checkouts ORDER BY id DESC LIMIT 1),
           (SELECT count(*) FROM shard.pending_effects)
"""
# Citus's own functions for sizes need every node to be up.
_SIZE_ON_NODE = "SELECT " + " + ".join(
    f"coalesce((SELECT pg_total_relation_size(tableoid) FROM shard.{each} LIMIT 1), 0)" for each in SPLIT
)
_SIZE = """
    SELECT sum(pg_total_relation_size(coalesce(relid, name::regclass)))::bigint
    FROM unnest($1::text[]) AS name LEFT JOIN pg_partition_tree(name::regclass) ON true
"""


class ShardStatus(Struct, frozen=True, kw_only=True):
    number: int
    node: str | None  # a Citus worker node's address. None if it is where home is
    takes_new_orders: bool
    state: Literal["ok", "down", "diverged"]
    size_bytes: int | None = None  # of its checkouts and all that belongs to them
    last_order_at: datetime | None = None
    pending: int | None = None  # the transactions whose effects it has yet to drain


async def read_status(home: Database) -> list[ShardStatus]:
    shards = await list_shards(home)
    nodes, for_orders = await nodes_of(home, shards), shards_for_new_orders(shards)
    diverged = {number for (number,) in await home.fetch("SELECT shard FROM drains WHERE has_diverged")}
    statuses = []
    for shard in shards:
        try:
            ((last_order_at, pending),) = await InShard(shard, home).fetch(_ACTIVITY)
            size_bytes = await _size_of(home, shard)
        except DatabaseUnavailable:
            last_order_at = pending = size_bytes = None
        is_ok = pending is not None and shard.number not in diverged
        statuses.append(
            ShardStatus(
                number=shard.number,
                node=str(nodes[shard.number]) if shard.number in nodes else None,
                takes_new_orders=is_ok and shard in for_orders,
                state="ok" if is_ok else "down" if pending is None else "diverged",
                size_bytes=size_bytes,
                last_order_at=last_order_at,
                pending=pending,
            )
        )
    return statuses


async def _size_of(home: Database, shard: Shard) -> int:
    if shard.is_distributed:
        return int(await home.fetchval(shard.sql(_SIZE_ON_NODE)))
    return int(await home.fetchval(_SIZE, [shard.sql(f"shard.{each}") for each in SPLIT]))
