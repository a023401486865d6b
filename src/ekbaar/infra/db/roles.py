"""Two database roles. The owner only migrates. The service's role cannot alter the ledger or the schema."""

import hmac
from urllib.parse import urlsplit

import structlog

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.infra.db.pool import Connection, Database

log = structlog.get_logger()

_EXISTS = "SELECT true FROM pg_roles WHERE rolname = $1"

# Each table's grants are derived from the schema, so a new table needs no change here. A partition gets none,
# since it is reached through its parent.
_GRANTS = """
    SELECT format('REVOKE ALL ON ALL TABLES IN SCHEMA %1$I FROM %2$I;
                   GRANT USAGE ON SCHEMA %1$I TO %2$I;
                   GRANT USAGE ON ALL SEQUENCES IN SCHEMA %1$I TO %2$I;', current_schema(), $1::text)
        || CASE WHEN has_database_privilege($1, current_database(), 'TEMPORARY') THEN ''
            ELSE format('GRANT TEMPORARY ON DATABASE %I TO %I;', current_database(), $1) END
        || array_to_string(ARRAY(
            SELECT format('GRANT EXECUTE ON FUNCTION %s TO %I;', oid::regprocedure, $1) FROM pg_proc
            WHERE pronamespace = current_schema()::regnamespace AND prosecdef AND prorettype <> 'trigger'::regtype
        ), '')
        || string_agg(format('GRANT %s ON %s TO %I', CASE
            WHEN relkind = 'v' OR relname IN (
                'migrations', 'guards', 'shards', 'shard_guards', 'partitioned_tables', 'trail', 'closing_balances',
                'journal_keys', 'checkpoints', 'entries_after_checkpoint', 'entry_sums', 'entry_sums_progress'
            ) THEN 'SELECT'
            WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgname = 'append_only')
                THEN 'SELECT, INSERT'
            ELSE 'SELECT, INSERT, UPDATE, DELETE'
        END, oid::regclass, $1), ';')
    FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p', 'v') AND NOT relispartition
"""

# The first privilege by which this session could alter the ledger, through any role that it is a member of.
_FIRST_EXCESS_PRIVILEGE = """
    WITH protected AS (
        SELECT unnest('{
            journals, entries, journal_keys, trail, seals, guards, partitioned_tables, closing_balances,
            checkpoints, entries_after_checkpoint, entry_sums, entry_sums_progress
        }'::regclass[]) AS oid
    )
    SELECT power FROM pg_roles AS role, pg_class AS ledger, LATERAL (VALUES
        (1, 'is a superuser', rolsuper),
        (2, 'owns the ledger', role.oid IN (
            relowner,
            (SELECT nspowner FROM pg_namespace WHERE oid = relnamespace),
            (SELECT datdba FROM pg_database WHERE datname = current_database())
        )),
        (3, 'can make roles', rolcreaterole),
        (4, 'can turn triggers off', has_parameter_privilege(role.oid, 'session_replication_role', 'SET')),
        (5, 'can change ' || relname, has_table_privilege(role.oid, ledger.oid, 'DELETE, TRUNCATE, TRIGGER')
            OR has_any_column_privilege(role.oid, ledger.oid, 'UPDATE')
            OR relname NOT IN ('journals', 'entries', 'seals')
                AND has_any_column_privilege(role.oid, ledger.oid, 'INSERT')),
        (6, 'can write the files of the server', rolname IN ('pg_write_server_files', 'pg_execute_server_program')),
        -- A trigger would call such a function in place of a built-in one that fits the arguments less well.
        (7, 'can create functions beside the guards', has_schema_privilege(role.oid, relnamespace, 'CREATE'))
    ) AS powers (rank, power, is_held)
    WHERE is_held AND pg_has_role(session_user, role.oid, 'MEMBER')
        AND ledger.oid = ANY(ARRAY(
            SELECT oid FROM protected UNION ALL SELECT inhrelid FROM pg_inherits JOIN protected ON inhparent = oid
        ))
    ORDER BY rank, power LIMIT 1
"""


def service_password(owner_password: str) -> str:
    """The service role's password in the embedded cluster. It is derived from the owner's, irreversibly."""
    return hmac.new(owner_password.encode(), SERVICE_ROLE.encode(), "sha256").hexdigest()


def service_url(owner_url: str) -> str:
    """The embedded cluster's URL for the service's role."""
    url = urlsplit(owner_url)
    login = f"{SERVICE_ROLE}:{service_password(url.password or '')}"
    return url._replace(netloc=f"{login}@{url.netloc.rpartition('@')[2]}").geturl()


async def role_exists(database: Database, role: str) -> bool:
    return bool(await database.fetchval(_EXISTS, role))


async def grant_service(connection: Connection, role: str) -> None:
    """Grant what the service needs, and revoke any other privilege on a table."""
    if await connection.fetchval(_EXISTS, role):
        await connection.execute(await connection.fetchval(_GRANTS, role))


async def require_restricted_role(database: Database, *, allow_owner: bool) -> None:
    role = await database.fetchval("SELECT session_user")
    privilege = await database.fetchval(_FIRST_EXCESS_PRIVILEGE)
    if privilege and allow_owner:
        log.warning("the database role can alter the ledger", role=role, reason=privilege)
    elif privilege:
        raise SetupError(
            f"The database role {role} {privilege}, so the service will not run as it. Put the role that "
            "`ekbaar migrate` names in database_url. If there can be no second role, set allow_owner_role."
        )
