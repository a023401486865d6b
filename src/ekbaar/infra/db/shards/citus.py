"""What is particular to Citus: placing a shard on a worker node, moving it, and committing on two nodes at once."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import asyncpg

from ekbaar.core.errors import SetupError
from ekbaar.infra.db.pool import Connection, Database, Source
from ekbaar.infra.db.shards.queries import Shard

# SQL for the quoted name of the schema that the shards share.
SHARED_SCHEMA = "quote_ident(current_schema() || '_shared')"

_IS_INSTALLED = "SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')"
_PRIMARIES = "SELECT nodename, nodeport, groupid FROM pg_dist_node WHERE noderole = 'primary' AND isactive"
_NODES_OF = f"""
    SELECT number, node.* FROM unnest($1::int[], $2::text[]) AS shard (number, schema), LATERAL (
        {_PRIMARIES} AND groupid = (
            SELECT groupid FROM pg_dist_shard JOIN pg_dist_placement USING (shardid)
            WHERE logicalrelid = (schema || '.checkouts')::regclass
        )
    ) AS node
"""
# Citus hides the last, and calls it unsafe: a trigger on a shard must touch only tables on its own node. Ours do.
_FOR_CHANGING_SHARDS = ("citus.enable_ddl_propagation", "citus.enable_unsafe_triggers")
_PROPAGATE = "SELECT set_config('citus.propagate_set_commands', '{}', true)"
# `AWAIT_STANDBY` sets this sequence, and Citus copies no sequence that a table does not own.
_MAKE_STANDBY_WAITS = """
    SELECT nodename, nodeport, result FROM run_command_on_workers(format($$
        DO $do$ BEGIN
            SET LOCAL citus.enable_ddl_propagation = off;
            CREATE SCHEMA IF NOT EXISTS %1$I;
            CREATE SEQUENCE IF NOT EXISTS %1$I.standby_waits;
            GRANT USAGE ON SCHEMA %1$I TO PUBLIC;
            GRANT UPDATE ON %1$I.standby_waits TO PUBLIC;
        END $do$
    $$, current_schema())) WHERE NOT success
"""


class Node(NamedTuple):
    host: str
    port: int
    group: int = 0  # Citus's number for it, which its standby keeps after a failover

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def without_shard_id(name: str) -> str:
    """An error from a worker node names a table as `payments_102036`."""
    return re.sub(r"_[0-9]+$", "", name)


async def list_workers(home: Source) -> list[Node]:
    """None, unless Citus is installed."""
    if not await home.fetchval(_IS_INSTALLED):
        return []
    return [Node(*row) for row in await home.fetch(f"{_PRIMARIES} AND groupid <> 0 ORDER BY groupid")]


async def find_worker(home: Source, address: str) -> Node:
    workers = await list_workers(home)
    for each in workers:
        if address == str(each) or (address, each.port) == (each.host, 5432):
            return each
    known = f"They are {', '.join(map(str, workers))}." if workers else "This database has none."
    raise SetupError(f"{address} is not a Citus worker node. {known} See docs/sharding.md#adding-a-node.")


async def nodes_of(home: Source, shards: Sequence[Shard]) -> dict[int, Node]:
    """By the number of each shard that Citus has placed."""
    if not (placed := [each for each in shards if each.is_distributed]):
        return {}
    rows = await home.fetch(_NODES_OF, [each.number for each in placed], [each.schema for each in placed])
    return {number: Node(*node) for number, *node in rows}


@asynccontextmanager
async def changing_shards(connection: Connection) -> AsyncIterator[None]:
    """Call it in a transaction. Meanwhile, changes to a schema or its grants reach the worker nodes."""
    await connection.execute("".join(f"SET LOCAL {each} = on;" for each in _FOR_CHANGING_SHARDS))
    yield
    await connection.execute("".join(f"SET LOCAL {each} = off;" for each in _FOR_CHANGING_SHARDS))


async def distribute(connection: Connection, shard: Shard, shared: str) -> None:
    """The shard must be empty, or copying its rows would fire their triggers."""
    if not await connection.fetchval("SELECT true FROM pg_dist_node WHERE groupid = 0"):
        raise SetupError("Citus must know its coordinator: see docs/sharding.md#setting-up-citus.")
    sellers = f"{shared}.sellers"
    if not await connection.fetchval(
        "SELECT true FROM pg_dist_partition WHERE logicalrelid::text = $1", sellers
    ):
        await connection.execute("SELECT create_reference_table($1::text)", sellers)
        await connection.execute(
            "SELECT citus_add_local_table_to_metadata($1::text)", f"{shared}.two_phase_commits"
        )
    await connection.execute("SELECT citus_schema_distribute($1::text::regnamespace)", shard.schema)


async def prepare_workers(home: Source) -> None:
    for host, port, error in await home.fetch(_MAKE_STANDBY_WAITS):
        raise SetupError(f"The worker node {host}:{port} could not be prepared: {error}")


async def move(owner: Database, shard: Shard, node: Node) -> bool:
    """Citus copies it by logical replication, and holds its writes only at the end. False if it is there already."""
    if not shard.is_distributed:
        raise SetupError(
            f"Shard {shard.number} is on the coordinator, and only a shard on a worker node can move."
        )
    if (await nodes_of(owner, [shard]))[shard.number] == node:
        return False
    await prepare_workers(owner)
    try:
        async with owner.migration_transaction() as connection, changing_shards(connection):
            await connection.execute("SELECT replicate_reference_tables('block_writes')")
        async with owner.migration_transaction() as connection, changing_shards(connection):
            await connection.execute(
                "SELECT citus_schema_move($1::text::regnamespace, $2::text, $3::int)",
                shard.schema,
                node.host,
                node.port,
            )
    except (asyncpg.PostgresError, SetupError) as error:
        raise SetupError(
            f"Citus could not move shard {shard.number}, which stays where it was: {error}"
        ) from None
    return True


async def commit_in_two_phases(connection: Connection, shard: Shard) -> None:
    """Call it in any transaction that writes both to home's tables and to this shard's.

    Citus knows nothing of home's tables, so it would commit each node by itself, and a crash could keep only one.
    A write to a table of the coordinator's that it does know has it prepare the shard's part first.
    """
    if shard.is_distributed:
        ((shared, timeout),) = await connection.fetch(
            f"SELECT {SHARED_SCHEMA}, current_setting('lock_timeout')"
        )
        await connection.execute(f"DELETE FROM {shared}.two_phase_commits; {_PROPAGATE.format('local')}")
        await connection.execute(
            f"SET LOCAL lock_timeout = '{timeout}'"
        )  # so that the shard's part has it too
        await connection.execute(_PROPAGATE.format("none"))
