"""Making and changing a shard's schema. It is copied from home's, triggers and all, so no rule is written twice."""

import asyncio
from contextlib import suppress

from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import MAX_SHARDS
from ekbaar.infra.db.pool import Connection, Database, DatabaseBusy, advisory_lock
from ekbaar.infra.db.roles import grant_service
from ekbaar.infra.db.schema_fingerprints import recording_fingerprints, require_intact_guards
from ekbaar.infra.db.shards import citus, guards
from ekbaar.infra.db.shards.queries import HOME, Shard, list_shards
from ekbaar.infra.db.shards.tables import ALSO_AT_HOME, SPLIT

# Payments queue behind a transaction that waits for their tables, so it waits only this long, and lets them go on.
_LOCK_TIMEOUT = "100ms"
_RETRY_SECONDS = 0.5
_LOCK_TRIES = 60

_NAMES = f"""
    SELECT name, quote_ident(name), {citus.SHARED_SCHEMA} FROM concat(current_schema(), '_shard_', $1::int) AS name
"""
_TABLES = [*SPLIT, *ALSO_AT_HOME]
# A shard keeps its deductions only for its own rules to read. Home numbers them, and adds them up.
_ONLY_AT_HOME = ["claims_order", "claims_key", "in_totals", "deductions_by_age", "deductions_by_cause"]
_IN_PLACE_OF = (
    """CASE own.proname WHEN 'require_approval' THEN 'require_approval_copy'::regproc ELSE own.oid END"""
)

# The statements that make a shard, in order. Read at home, they name no schema, and so can run in the shard.
_DEFINITIONS = f"""
    WITH tables AS (
        SELECT pg_class.oid, relname, reloptions, place FROM unnest($1::text[]) WITH ORDINALITY AS wanted (name, place)
        JOIN pg_class ON pg_class.oid = name::regclass
    ), triggers AS (
        SELECT pg_trigger.* FROM pg_trigger JOIN tables ON tables.oid = tgrelid
        WHERE NOT tgisinternal AND tgname <> ALL($2)
    )
    SELECT statement FROM (
        SELECT 1, place, format(
            'CREATE TABLE %1$I (LIKE %2$I.%1$I INCLUDING ALL EXCLUDING INDEXES EXCLUDING IDENTITY)',
            relname, current_schema()
        ) || coalesce(' WITH (' || array_to_string(reloptions, ', ') || ')', '') FROM tables
        UNION ALL VALUES
            (2, 0, 'ALTER TABLE deductions DROP id'),
            (2, 0, 'ALTER TABLE deductions REPLICA IDENTITY FULL'),
            (2, 0, 'ALTER TABLE attempt_changes REPLICA IDENTITY FULL')
        UNION ALL
        SELECT 3 + (contype = 'f')::int, place, format(
            'ALTER TABLE %I ADD CONSTRAINT %I %s', relname, conname, pg_get_constraintdef(pg_constraint.oid)
        ) FROM pg_constraint JOIN tables ON tables.oid = conrelid WHERE contype IN ('p', 'u', 'f')
        UNION ALL
        SELECT 5, place, replace(pg_get_indexdef(indexrelid, 0, true), ' ON ONLY ', ' ON ')
        FROM pg_index JOIN tables ON tables.oid = indrelid
        WHERE indexrelid::regclass::text <> ALL($2)
            AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND conrelid = indrelid)
        UNION ALL
        SELECT 6, 0, format(
            'CREATE FUNCTION %I() RETURNS trigger LANGUAGE plpgsql SET search_path = %s, pg_temp AS %L',
            proname, $3::text, (SELECT body.prosrc FROM pg_proc AS body WHERE body.oid = {_IN_PLACE_OF})
        ) FROM pg_proc AS own WHERE oid IN (SELECT tgfoid FROM triggers)
        UNION ALL SELECT 7, 0, pg_get_triggerdef(oid, true) FROM triggers
    ) AS statements (stage, place, statement) ORDER BY stage, place, statement
"""

# What home needs once it is not the only shard. {0} is the schema that the shards share. What stops payments is last.
_FOR_OTHER_SHARDS = (
    "CREATE SCHEMA {0}",
    'CREATE TABLE {0}.sellers (id text COLLATE "C" PRIMARY KEY)',
    "CREATE TABLE {0}.two_phase_commits ()",
    "CREATE TRIGGER shares_ids AFTER INSERT ON sellers REFERENCING NEW TABLE AS added "
    "EXECUTE FUNCTION share_seller_ids({0})",
    "INSERT INTO {0}.sellers SELECT id FROM sellers",
    "CREATE TRIGGER claims_order AFTER INSERT ON checkouts FOR EACH ROW EXECUTE FUNCTION claim_order_for_home()",
    "CREATE TRIGGER claims_key AFTER INSERT ON idempotency_keys FOR EACH ROW EXECUTE FUNCTION claim_key_for_home()",
)


async def add_shard(owner: Database, service_role: str, node: citus.Node | None = None) -> Shard:
    """On Citus it goes to a worker node: `node`, or else one that Citus picks."""
    await _prepare_home(owner, service_role)
    number, name, schema, shared = await _make_schema(owner)
    async with owner.migration_transaction() as connection, citus.changing_shards(connection):
        await advisory_lock(connection, "shards")
        if len(await list_shards(connection)) != number:
            raise SetupError(f"Another command has just added shard {number}, so this one added none.")
        is_distributed = bool(await citus.list_workers(connection))
        shard = Shard(number, schema, is_distributed)
        if is_distributed:
            await citus.prepare_workers(connection)
            await citus.distribute(connection, shard, shared)
        await connection.execute("INSERT INTO shards VALUES ($1, $2, $3)", number, name, is_distributed)
        for statement in (
            "INSERT INTO drains VALUES ($1)",
            shard.sql("INSERT INTO shard.drains VALUES ($1)"),
        ):
            await connection.execute(statement, number)
        await guards.record_fingerprints(connection, shard)
        await guards.grant_service_in_shards(connection, service_role)
    if node:
        await citus.move(owner, shard, node)
    return shard


async def _make_schema(owner: Database) -> tuple[int, str, str, str]:
    """Returns the next shard's number, and its `_NAMES`. It replaces the empty schema that a failed try left.

    In a transaction of its own. Citus then copies its roles, types and functions to the worker nodes as a superuser.
    Otherwise it would try as the owner, and fail.
    """
    async with owner.migration_transaction() as connection:
        await advisory_lock(connection, "shards")
        await require_intact_guards(connection)
        if (number := len(await list_shards(connection))) == MAX_SHARDS:
            raise SetupError(f"There are {MAX_SHARDS} shards already, which is as many as an id can name.")
        ((name, schema, shared),) = await connection.fetch(_NAMES, number)
        definitions = await connection.fetch(_DEFINITIONS, _TABLES, _ONLY_AT_HOME, f"{schema}, {shared}")
        if await connection.fetchval("SELECT to_regnamespace($1)", schema):
            if await connection.fetchval(f"SELECT EXISTS (TABLE {schema}.checkouts)"):
                raise SetupError(f"The schema {name} has checkouts, yet the table `shards` does not list it.")
            await connection.execute(f"DROP SCHEMA {schema} CASCADE")
        await connection.execute(f"CREATE SCHEMA {schema}")
        async with guards.in_schema(connection, schema):
            for (statement,) in definitions:
                await connection.execute(statement)
    return number, name, schema, shared


async def _prepare_home(owner: Database, service_role: str) -> None:
    """In a transaction of its own, since payments wait until it commits."""
    for _ in range(_LOCK_TRIES):
        with suppress(DatabaseBusy):
            async with owner.migration_transaction() as connection, citus.changing_shards(connection):
                await advisory_lock(connection, "shards")
                shared = await connection.fetchval(f"SELECT {citus.SHARED_SCHEMA}")
                if await connection.fetchval("SELECT to_regnamespace($1)", shared):
                    return
                await require_intact_guards(connection)
                await connection.execute(f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'")
                async with recording_fingerprints(connection):
                    for statement in _FOR_OTHER_SHARDS:
                        await connection.execute(statement.format(shared))
                async with guards.in_schema(connection, shared):
                    await grant_service(connection, service_role)
            return
        await asyncio.sleep(_RETRY_SECONDS)
    raise SetupError(
        "Shard 0's tables stayed locked. Look in pg_stat_activity for a long transaction, and try again."
    )


async def change_each_shard(connection: Connection, statement: str) -> None:
    """For a migration's step. It is one statement, since Citus takes no more at once, and names no schema."""
    if faults := await guards.find_altered_shard_guards(connection):
        raise SetupError(f"A shard is not as it was made: {'; '.join(faults)}. Migrating would hide that.")
    for shard in await list_shards(connection):
        async with guards.in_schema(connection, shard.schema), citus.changing_shards(connection):
            await connection.execute(statement)
        if shard.number:
            await citus.commit_in_two_phases(connection, shard)
            await guards.record_fingerprints(connection, shard)


async def start_with_shards(owner: Database, service_role: str, wanted: int) -> None:
    """For the setting `shards`, which applies only until the first order."""
    has_orders = HOME.sql("SELECT EXISTS (TABLE shard.checkouts) OR EXISTS (TABLE order_claims)")
    while len(await list_shards(owner)) < wanted and not await owner.fetchval(has_orders):
        await add_shard(owner, service_role)
