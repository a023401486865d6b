"""Fingerprints of the triggers, functions, constraints and indexes that enforce our rules.

Migrations record them in the table `guards`, and the audit compares those with the live schema.
"""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from ekbaar.core.errors import SetupError
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_dict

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
    if faults := await find_altered_guards(connection, mid_migration=True):
        raise SetupError(
            f"The schema is not as the migrations left it: {'; '.join(faults)}. "
            "Migrating would hide that. Find out who changed it, put it back, and run `ekbaar migrate` again."
        )


def _describe_change(name: str, recorded: str | None, present: str | None) -> str | None:
    """None if the guard is as the migrations left it.

    An extra constraint can only refuse a write, so it is let be. A trigger or a rule can change a write, and row
    security can hide one.
    """
    if recorded == present:
        return None
    if recorded is None:
        return "is not one of ours" if name.startswith(("trigger ", "rule ", "row security ")) else None
    return {None: "is missing", "disabled": "is disabled"}.get(present, "has been altered")


async def find_altered_guards(connection: Connection, *, mid_migration: bool = False) -> list[str]:
    """A sentence for each."""
    recorded = as_dict(await connection.fetch("SELECT name, state FROM guards"))
    present = await load_fingerprints(connection)
    # A trigger is recorded as 'on' only while a migration has it disabled, between two steps.
    excused = {name for name, state in recorded.items() if name.startswith("trigger ") and state == "on"}
    return compare_fingerprints(recorded, present, excused if mid_migration else ())


def compare_fingerprints(
    recorded: Mapping[str, str], present: Mapping[str, str], excused: Collection[str] = ()
) -> list[str]:
    changes = {
        name: _describe_change(name, recorded.get(name), present.get(name)) for name in {*recorded, *present}
    }
    return sorted(f"{name} {change}" for name, change in changes.items() if change and name not in excused)


@asynccontextmanager
async def recording_fingerprints(connection: Connection) -> AsyncIterator[None]:
    """Wraps a migration's step. Only what it changes is recorded."""
    before = await load_fingerprints(connection)
    yield
    for (statement,) in await connection.fetch(_PIN_SEARCH_PATHS):
        await connection.execute(statement)
    after = await load_fingerprints(connection)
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


async def load_fingerprints(connection: Connection) -> dict[str, str]:
    return {row[0]: row[1] for row in await connection.fetch(CURRENT_FINGERPRINTS)}
