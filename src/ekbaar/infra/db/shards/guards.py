"""The shards' grants, and whether their triggers and constraints are as they were made."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ekbaar.infra.db.pool import Connection, DatabaseUnavailable
from ekbaar.infra.db.roles import grant_service
from ekbaar.infra.db.rows import as_dict
from ekbaar.infra.db.schema_fingerprints import compare_fingerprints, load_fingerprints
from ekbaar.infra.db.shards import citus
from ekbaar.infra.db.shards.queries import Shard, list_shards

# On a worker node, the rows are in a table with a number after its name, which has triggers of its own. Citus can leave
# one of them out with no error, and the catalogue of the coordinator does not show it.
_MISSING_ON_WORKERS = """
    SELECT nodename, nodeport, success, result FROM run_command_on_workers(format($$
        SELECT string_agg(format('trigger %%s on %%s', shell.tgname, logicalrelid), ', ')
        FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) JOIN pg_dist_local_group USING (groupid)
        JOIN pg_trigger AS shell ON tgrelid = logicalrelid AND NOT tgisinternal
        WHERE logicalrelid::text ~ %L AND shell.tgtype & 32 = 0 AND NOT EXISTS (
            SELECT FROM pg_trigger
            WHERE tgrelid = to_regclass(logicalrelid::text || '_' || shardid)
                AND tgname = shell.tgname || '_' || shardid
                AND (tgfoid, tgtype, tgargs, tgenabled) = (shell.tgfoid, shell.tgtype, shell.tgargs, 'O')
        )
    $$, '^"?' || current_schema() || '_shard_'))
"""


@asynccontextmanager
async def in_schema(connection: Connection, schema: str | None) -> AsyncIterator[None]:
    """Call it in a transaction. Meanwhile, names are looked up in that schema alone."""
    before = await connection.fetchval("SHOW search_path")
    await connection.execute("SELECT set_config('search_path', $1, true)", schema or before)
    yield
    await connection.execute("SELECT set_config('search_path', $1, true)", before)


async def grant_service_in_shards(connection: Connection, role: str) -> None:
    """As `grant_service` does at home."""
    if shards := (await list_shards(connection))[1:]:
        for schema in (
            await connection.fetchval(f"SELECT {citus.SHARED_SCHEMA}"),
            *(each.schema for each in shards),
        ):
            async with in_schema(connection, schema), citus.changing_shards(connection):
                await grant_service(connection, role)


async def record_fingerprints(connection: Connection, shard: Shard) -> None:
    present = await _fingerprints(connection, shard)
    await connection.execute("DELETE FROM shard_guards WHERE shard = $1", shard.number)
    await connection.execute(
        "INSERT INTO shard_guards SELECT $1, * FROM unnest($2::text[], $3::text[])",
        shard.number,
        list(present),
        list(present.values()),
    )


async def find_altered_shard_guards(connection: Connection) -> list[str]:
    """A sentence for each. Call it in a transaction."""
    shards, faults = (await list_shards(connection))[1:], []
    for shard in shards:
        rows = await connection.fetch("SELECT name, state FROM shard_guards WHERE shard = $1", shard.number)
        altered = compare_fingerprints(as_dict(rows), await _fingerprints(connection, shard))
        faults += [f"in shard {shard.number}, {each}" for each in altered]
    if any(each.is_distributed for each in shards):
        for host, port, is_answered, result in await connection.fetch(_MISSING_ON_WORKERS):
            if not is_answered:
                raise DatabaseUnavailable(f"The worker node {host}:{port} cannot be reached: {result}")
            if result:
                faults.append(f"node {host}:{port} does not fire {result}")
    return faults


async def _fingerprints(connection: Connection, shard: Shard) -> dict[str, str]:
    async with in_schema(connection, shard.schema):
        return await load_fingerprints(connection)
