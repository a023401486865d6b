"""Fills a database with old payments, by copying those that it has under earlier ids.

The copies are written with triggers off, and are never sealed or compacted. They give tables and indexes their size.
"""

from datetime import timedelta

from bench.rig import progress_note
from ekbaar.core.runtime import first_id_at
from ekbaar.infra.db.pool import Database

_TABLES = (
    *(
        "checkouts",
        "seller_orders",
        "payments",
        "charges",
        "idempotency_keys",
        "inbox",
        "events",
        "event_positions",
    ),
    *("journals", "journal_keys", "entries", "deductions", "receivables"),
)
_OUR_IDS = (
    *("id", "key", "checkout_id", "attempt_id", "cause_id", "seller_order_id", "subject_id", "event_id"),
    "object_id",
)
_THEIR_IDS = ("order_id", "provider_order_id", "charge_id", "reference", "utr", "buyer_id")
_SERIALS = ("journal_id", "written", "position")
# Of an id's first characters, three stay the same for weeks.
_ID_PREFIX_LENGTH = 3
_MONTH = timedelta(days=26)


async def grow(database: Database, payments: int, wanted: int) -> int:
    """Returns how many payments there then are."""
    copies = -(-wanted // payments) - 1
    async with database.connection() as connection:
        await connection.execute("SET session_replication_role = replica; SET enable_seqscan = on")
        began_at = await connection.fetchval("SELECT min(created_at) FROM checkouts")
        statements = []
        for table in _TABLES:
            await connection.execute(f"CREATE TEMPORARY TABLE first_{table} AS TABLE {table}")
            columns = await connection.fetch(
                "SELECT attname, atttypid::regtype::text FROM pg_attribute "
                "WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
                table,
            )
            values = ", ".join(_copy_of(table, name, kind) for name, kind in columns)
            statements.append(
                f"INSERT INTO {table} OVERRIDING SYSTEM VALUE SELECT {values} FROM first_{table}, "
                "(SELECT $1::int AS copy, $2::text AS id_prefix) AS which"
            )
        for copy in range(copies, 0, -1):
            progress_note(f"Copying old payments: {copy} more times {payments:,}.")
            id_prefix = first_id_at("", began_at - copy * _MONTH)[: 1 + _ID_PREFIX_LENGTH]
            for statement in statements:
                await connection.execute(statement, copy, id_prefix)
        await connection.execute("DISCARD TEMP; RESET session_replication_role")
    return payments * (copies + 1)


def _copy_of(table: str, column: str, kind: str) -> str:
    if kind == "bigint" and (column in _SERIALS or column == "id"):
        return f"{column} - copy * 100000000::bigint"
    # What is due is left so, or the workers would be given a backlog that no real history has.
    if kind == "timestamp with time zone" and column != "due_at":
        return f"{column} - copy * interval '1 hour'"
    if column == "digest":
        return "sha256(digest || int4send(copy))"
    if column in _THEIR_IDS or (table, column) == ("charges", "id"):
        return f"{column} || '-' || copy"
    if column in _OUR_IDS:
        ours = f"overlay({column} PLACING id_prefix FROM strpos({column}, '_'))"
        return f"CASE WHEN strpos({column}, '_') > 0 THEN {ours} ELSE {column} || '-' || copy END"
    return column
