"""Fingerprints of the triggers, functions, constraints and indexes that enforce our rules.

Migrations record them in the table `guards`, and the audit compares those with the live schema.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ekbaar.infra.db.pool import Connection

# Each object's name and state. A constraint's or index's definition is not hashed, since PostgreSQL versions print
# it differently. For the same reason, function bodies are written as strings. We create no rewrite rule or row
# security, so any that is found is tampering.
CURRENT_FINGERPRINTS = """
    SELECT format('trigger %s on %s', tgname, relname) AS name, CASE
        WHEN tgenabled IN ('D', 'R') THEN 'disabled'
        ELSE encode(sha256(convert_to(concat(
            tgenabled, pg_get_triggerdef(pg_trigger.oid, true), prosrc, prosecdef, proconfig
        ), 'UTF8')), 'hex')
    END AS state
    FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE relnamespace = current_schema()::regnamespace AND NOT tgisinternal
    UNION ALL
    SELECT format('constraint %s on %s', conname, relname), CASE WHEN convalidated THEN 'on' ELSE 'disabled' END
    FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid
    WHERE connamespace = current_schema()::regnamespace AND contype IN ('c', 'f', 'x')
    UNION ALL
    SELECT format('unique index %s', relname), CASE WHEN indisvalid THEN 'on' ELSE 'disabled' END
    FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
    WHERE relnamespace = current_schema()::regnamespace AND indisunique
    UNION ALL
    SELECT format('function %s(%s)', proname, oidvectortypes(proargtypes)),
           encode(sha256(convert_to(concat(prosrc, prosecdef, proconfig), 'UTF8')), 'hex')
    FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
    WHERE pronamespace = current_schema()::regnamespace AND lanname IN ('sql', 'plpgsql')
        AND prorettype <> 'trigger'::regtype
    UNION ALL
    SELECT format('rule %s on %s', rulename, relname), 'on'
    FROM pg_rewrite JOIN pg_class ON pg_class.oid = ev_class
    WHERE relnamespace = current_schema()::regnamespace AND relkind NOT IN ('v', 'm')
    UNION ALL
    SELECT format('row security on %s', relname), 'on'
    FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relrowsecurity
"""

# A temporary table shadows a real one of the same name, unless pg_temp comes last. Without this, any session could
# make a trigger read a fake `approvals`, or write to a fake audit log (`trail`).
_PIN_SEARCH_PATHS = """
    SELECT format('ALTER FUNCTION %s SET search_path = %I, pg_temp', oid::regprocedure, current_schema())
    FROM pg_proc
    WHERE pronamespace = current_schema()::regnamespace AND prorettype = 'trigger'::regtype AND proconfig IS NULL
"""


@asynccontextmanager
async def recording_fingerprints(connection: Connection) -> AsyncIterator[None]:
    """Wraps migrations. Only what they change is recorded, so an upgrade never hides earlier tampering."""
    before = await _load_current(connection)
    yield
    for (statement,) in await connection.fetch(_PIN_SEARCH_PATHS):
        await connection.execute(statement)
    after = await _load_current(connection)
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    await connection.execute("DELETE FROM guards WHERE name = ANY($1)", changed)
    await connection.execute(
        f"INSERT INTO guards SELECT * FROM ({CURRENT_FINGERPRINTS}) AS present WHERE name = ANY($1)", changed
    )


async def _load_current(connection: Connection) -> dict[str, str]:
    return {row[0]: row[1] for row in await connection.fetch(CURRENT_FINGERPRINTS)}
