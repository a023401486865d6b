"""Fingerprints of the triggers, functions, constraints and indexes that enforce our rules.

Migrations record them in the table `guards`, and the audit compares those with the live schema.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ekbaar.core.errors import SetupError
from ekbaar.infra.db.pool import Connection

# Each object's name and state. A constraint's or index's definition is not hashed, since PostgreSQL versions print
# it differently. For the same reason, function bodies are written as strings. We create no rewrite rule or row
# security, so any that is found is tampering.
#
# Partitions come and go, so they are not listed, nor is what they inherit. Their parent has one fingerprint for them
# all, which holds while they cover all time and each has its two guards. Any other trigger on one is listed.
_PARTITION_GUARDS = "('no_direct_write', 'no_truncate')"
CURRENT_FINGERPRINTS = rf"""
    SELECT format('trigger %s on %s', tgname, relname) AS name, CASE
        WHEN tgenabled IN ('D', 'R') THEN 'disabled'
        ELSE encode(sha256(convert_to(concat(
            tgenabled, pg_get_triggerdef(pg_trigger.oid, true), prosrc, prosecdef, proconfig
        ), 'UTF8')), 'hex')
    END AS state
    FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE relnamespace = current_schema()::regnamespace AND NOT tgisinternal
        AND NOT (relispartition AND tgname IN {_PARTITION_GUARDS})
        AND tgenabled IS DISTINCT FROM (SELECT tgenabled FROM pg_trigger AS parent WHERE oid = pg_trigger.tgparentid)
    UNION ALL
    SELECT format('partitioning of %s', parent.relname), encode(sha256(convert_to(concat(
        array_agg(bounds[1] ORDER BY bounds[1]) FILTER (WHERE bounds[1] <> 'MINVALUE')
            IS NOT DISTINCT FROM array_agg(bounds[2] ORDER BY bounds[2]) FILTER (WHERE bounds[2] <> 'MAXVALUE'),
        bool_or(bounds[1] = 'MINVALUE'), bool_or(bounds[2] = 'MAXVALUE'), array_agg(DISTINCT guards)
    ), 'UTF8')), 'hex')
    FROM pg_class AS parent JOIN pg_inherits ON inhparent = parent.oid JOIN pg_class AS part ON part.oid = inhrelid,
        regexp_match(pg_get_expr(part.relpartbound, 0), 'FROM \((.*)\) TO \((.*)\)') AS bounds,
        LATERAL (
            SELECT string_agg(concat(tgenabled, tgtype, tgattr, tgqual, prosrc, proconfig), '' ORDER BY tgname)
            FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
            WHERE tgrelid = part.oid AND tgname IN {_PARTITION_GUARDS}
        ) AS of_part (guards)
    WHERE parent.relnamespace = current_schema()::regnamespace AND parent.relkind = 'p'
    GROUP BY parent.relname
    UNION ALL
    SELECT format('constraint %s on %s', conname, relname), CASE WHEN convalidated THEN 'on' ELSE 'disabled' END
    FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid
    WHERE connamespace = current_schema()::regnamespace AND contype IN ('c', 'f', 'x') AND NOT relispartition
    UNION ALL
    SELECT format('unique index %s', relname), CASE WHEN indisvalid THEN 'on' ELSE 'disabled' END
    FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
    WHERE relnamespace = current_schema()::regnamespace AND indisunique AND NOT relispartition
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

# Each guard that is not as the migrations left it. An extra constraint can only refuse a write, so it is let be.
# A trigger or a rule can change a write, and row security can hide one.
ALTERED_GUARDS = f"""
    SELECT name, guards.state AS recorded, format('%s %s', name, CASE
        WHEN present.state IS NULL THEN 'is missing'
        WHEN guards.state IS NULL THEN 'is not one of ours'
        WHEN present.state = 'disabled' THEN 'is disabled'
        ELSE 'has been altered'
    END) AS fault
    FROM guards FULL JOIN ({CURRENT_FINGERPRINTS}) AS present USING (name)
    WHERE guards.state IS DISTINCT FROM present.state
        AND (guards.state IS NOT NULL OR name ~ '^(trigger|rule|row security) ')
"""

# A temporary table shadows a real one of the same name, unless pg_temp comes last. Without this, any session could
# make a trigger, or a function that runs as the owner, read a fake `approvals`, or write to a fake audit log (`trail`).
_PIN_SEARCH_PATHS = """
    SELECT format('ALTER FUNCTION %s SET search_path = %I, pg_temp', oid::regprocedure, current_schema())
    FROM pg_proc
    WHERE pronamespace = current_schema()::regnamespace AND (prorettype = 'trigger'::regtype OR prosecdef)
        AND NOT EXISTS (SELECT FROM unnest(proconfig) AS setting WHERE setting ^@ 'search_path=')
"""


async def require_intact_guards(connection: Connection) -> None:
    """Before a migration, which would record a guard that it renames as its own, and erase one that it replaces."""
    # A trigger is recorded as 'on' only while a migration has it disabled, between two steps.
    faults = await connection.fetch(
        f"SELECT fault FROM ({ALTERED_GUARDS}) AS altered WHERE (name ^@ 'trigger ' AND recorded = 'on') IS NOT TRUE"
    )
    if faults:
        raise SetupError(
            f"The schema is not as the migrations left it: {'; '.join(sorted(row[0] for row in faults))}. "
            "Migrating would hide that. Find out who changed it, put it back, and run `ekbaar migrate` again."
        )


@asynccontextmanager
async def recording_fingerprints(connection: Connection) -> AsyncIterator[None]:
    """Wraps a migration's step. Only what it changes is recorded."""
    before = await _load_current(connection)
    yield
    for (statement,) in await connection.fetch(_PIN_SEARCH_PATHS):
        await connection.execute(statement)
    after = await _load_current(connection)
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    await connection.execute("DELETE FROM guards WHERE name = ANY($1)", changed)
    # No trigger is ever expected to be disabled, even one that a migration has only renamed.
    states = {name: after[name] for name in changed if name in after}
    states |= {
        name: "on" for name, state in states.items() if name.startswith("trigger ") and state == "disabled"
    }
    await connection.execute(
        "INSERT INTO guards SELECT * FROM unnest($1::text[], $2::text[])", list(states), list(states.values())
    )


async def _load_current(connection: Connection) -> dict[str, str]:
    return {row[0]: row[1] for row in await connection.fetch(CURRENT_FINGERPRINTS)}
