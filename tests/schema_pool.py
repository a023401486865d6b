"""A PostgreSQL schema for each test. Used ones are reset and reused, which is far quicker than migrating anew."""

import secrets
from contextlib import asynccontextmanager

import asyncpg

from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from tests.sharded_runs import views_of_all_shards

# It changes if a test alters the schema, or fills it.
_SHAPE = """
    SELECT string_agg(concat(relname, relnatts, relchecks, pg_relation_size(oid) > 1000000, ARRAY(
        SELECT tgname || tgenabled::text FROM pg_trigger WHERE tgrelid = pg_class.oid ORDER BY 1
    )), ' ' ORDER BY oid)
    FROM pg_class WHERE relnamespace::regnamespace::text ^@ current_schema()
"""

# In a query of its own, since Citus sends the worker nodes the whole of one that has a SET LOCAL.
_AS_REPLICA = "EXECUTE 'SET LOCAL session_replication_role = replica'"


@asynccontextmanager
async def connected(url):
    connection = await asyncpg.connect(url)
    try:
        yield connection
    finally:
        await connection.close()


class SchemaPool:
    def __init__(self, cluster_url, shards=1):
        self._cluster_url = cluster_url
        self._shards = shards
        self._spare = None

    async def empty(self):
        name = f"test_{secrets.token_hex(6)}"
        async with connected(self._cluster_url) as connection:
            await connection.execute(f"CREATE SCHEMA {name}")
        return f"{self._cluster_url}?search_path={name}"

    @asynccontextmanager
    async def migrated(self):
        (url, shape, restore), self._spare = self._spare or await self._new(), None
        yield url
        async with connected(url) as connection:
            if await connection.fetchval(_SHAPE) == shape:
                await connection.execute(restore)
                self._spare = url, shape, restore

    async def _new(self):
        url = await self.empty()
        async with open_database(url) as database, database.connection() as connection:
            await migrate(database, shards=self._shards)
            if self._shards > 1:
                home = await connection.fetchval("SELECT current_schema()")
                await connection.execute("; ".join(views_of_all_shards(home, self._shards)))
            return url, await connection.fetchval(_SHAPE), await restore_sql(connection)


async def restore_sql(connection):
    """SQL that puts back the rows that are there now, and no others."""
    triggers = await connection.fetch(
        """
        SELECT relname, tgname FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
        WHERE tgenabled = 'A' AND relnamespace = current_schema()::regnamespace AND NOT relispartition
        """
    )
    steps = [
        "SELECT set_config('citus.propagate_set_commands', 'local', true)",
        f"DO $$ BEGIN {_AS_REPLICA}; END $$",
    ]
    steps += ["SELECT set_config('citus.enable_ddl_propagation', 'off', true)"]
    steps += [f"ALTER TABLE {table} DISABLE TRIGGER {trigger}" for table, trigger in triggers]
    for table, columns in await connection.fetch(
        """
        SELECT format('%s.%I', relnamespace::regnamespace, relname), string_agg(quote_ident(attname), ', ')
        FROM pg_class JOIN pg_attribute ON attrelid = oid
        WHERE relnamespace::regnamespace::text ^@ current_schema() AND relkind IN ('r', 'p') AND NOT relispartition
            AND relname !~ '_[0-9]+$' AND attnum > 0 AND attgenerated = '' AND NOT attisdropped
        GROUP BY 1
        """
    ):
        steps.append(f"DELETE FROM {table}")
        if rows := await connection.fetchval(f"SELECT json_agg(each)::text FROM {table} AS each"):
            source = f"json_populate_recordset(NULL::{table}, $rows${rows}$rows$)"
            steps.append(
                f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {source}"
            )
    steps += [f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER {trigger}" for table, trigger in triggers]
    return "; ".join(steps)
