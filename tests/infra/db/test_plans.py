"""Each statement in a payment's life must find its rows by an index, however large the tables grow."""

import json

import asyncpg

from tests.market import BUYER, MINUTE

# Tables that stay small, or that are queues and so are read whole.
SMALL = {
    "api_keys",
    "provider_health",
    "subscribers",
    "delivery_cursors",
    "event_counter",
    "pruned_events",
    "relay",
    "balance_changes",
    "family_balances",
    "sellers_in_debit",
    "attempt_tallies",
    "attempt_changes",
    "money_tallies",
    "money_changes",
    "migrations",
    "partitioned_tables",
    "trail",
    "opening_day",
    "recon_runs",
    "audit_runs",
    "guards",
    "unsealed",
    "hashing_key",
    "running_balances_progress",
    "tax_rates",
    "month_locks",
    "tax_months",
    "audit_state",
    "entry_sums_progress",
    "payout_runs",
    "payout_seed",
    "payout_series",
    "operators",
    "commit_markers",
    "heartbeat",
    "outside_signals",
    "recoveries",
    "shards",
}
SCANS = ("Seq Scan", "Index Scan", "Index Only Scan", "Bitmap Index Scan")
FIRST_COLUMNS = """
    SELECT indexrelid::regclass::text, coalesce(attname, '') FROM pg_index
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
"""
PARENTS = "SELECT inhrelid::regclass::text, inhparent::regclass::text FROM pg_inherits"
COPIES = 3000


async def multiply_rows(connection):
    """Copies of every row, with each text that could be a key made different."""
    tables = await connection.fetch(
        """
        SELECT attrelid::regclass::text, string_agg(quote_ident(attname), ', '), string_agg(CASE
            WHEN attcollation = (SELECT oid FROM pg_collation WHERE collname = 'C')
                 AND attname <> 'provider' AND attndims = 0 THEN format('%I || ''~'' || n', attname)
            WHEN atttypid = 'bytea'::regtype THEN format('%I || n::text::bytea', attname)
            WHEN atttypid = 'int8'::regtype AND attname !~ 'paise' THEN format('%I + 1000 * n', attname)
            ELSE quote_ident(attname)
        END, ', ')
        FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
        WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
            AND attnum > 0 AND attgenerated = '' AND NOT attisdropped
        GROUP BY 1
        """
    )
    await connection.execute("SET LOCAL session_replication_role = replica")
    for table, columns, values in tables:
        if table not in SMALL:
            await connection.execute(
                f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE "
                f"SELECT {values} FROM {table}, generate_series(1, {COPIES}) AS n; ANALYZE {table}"
            )


async def empty_all(connection):
    """As the planner sees tables that were vacuumed while they were empty."""
    ours = "SELECT oid FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'"
    await connection.execute(f"DELETE FROM pg_statistic WHERE starelid IN ({ours})")
    tables = [name for (name,) in await connection.fetch(f"SELECT oid::regclass::text FROM ({ours}) AS ours")]
    for table in tables:
        await connection.execute(f"ALTER TABLE {table} DISABLE TRIGGER ALL")
    await connection.execute(f"TRUNCATE {', '.join(tables)}")
    await connection.execute(f"UPDATE pg_class SET reltuples = 0, relpages = 0 WHERE oid IN ({ours})")


def full_scans(plan, first_columns, parents, table=None, is_limited=False):
    """An index is searched by its first column. A queue's is searched by time, or only its head is read."""
    kind, table, index = plan["Node Type"], plan.get("Relation Name", table), plan.get("Index Name", "")
    table, index = parents.get(table, table), parents.get(index, index)
    if kind in SCANS and table not in SMALL:
        condition = plan.get("Index Cond", "")
        is_searched = bool(condition) and first_columns[index] in condition
        if index in ("unpublished_events_pkey", "seals_pkey"):
            is_searched = is_searched or (is_limited and "Filter" not in plan)
        elif index.endswith(("_due", "_unread")):
            is_head = is_limited or "Subplan Name" in plan  # as in EXISTS
            is_searched = is_head or (is_searched and "due_at <" in condition)
        if not is_searched:
            yield index or table
    if kind.startswith("Gather"):
        yield "parallel workers"
    is_limited = kind == "Limit" or (is_limited and kind in ("LockRows", "Append", "Merge Append"))
    for child in plan.get("Plans", []):
        yield from full_scans(child, first_columns, parents, table, is_limited)


async def test_no_hot_statement_reads_a_whole_table(market, open_receiver, monkeypatch):
    statements, execute = {}, asyncpg.Connection._execute

    def record(connection, query, arguments, *more, **options):
        statements[query] = arguments
        return execute(connection, query, arguments, *more, **options)

    await market.start_in_may()  # so that no run or true-up, which read in bulk, falls within the test
    await market.post("/subscribers", {"name": "shop", "url": (await open_receiver()).url})
    with monkeypatch.context() as patch:
        patch.setattr(asyncpg.Connection, "_execute", record)
        payment = await market.paid()
        await market.refund(payment, 10_00)
        await market.control("disputes", reference=payment["id"], status="lost", amount_paise=10_00)
        await market.finish(await market.pay(), "failure")
        await market.call_ok("PUT", "/waiting-room", {"checkouts_per_minute": 600})
        buyer = {**BUYER, "device_id": "phone-1", "account_created_at": "2024-01-01T00:00:00Z"}
        for order_id in ("OWN-1", "OWN-2"):  # The second looks at what became of the first's card.
            await market.post(
                "/payments", {"order_id": order_id, "amount_paise": 100_00, "method": "card", "buyer": buyer}
            )
        await market.wait(20 * MINUTE)
        await market.events(payment)
        await market.get("/sellers/silks/balance")
    await market.stop()  # What follows locks every table, and could deadlock with a worker.

    ours = {query: arguments for query, arguments in statements.items() if "pg_catalog" not in query}
    assert len(ours) > 30
    found = []
    async with market.database.connection() as connection:
        first_columns = dict(await connection.fetch(FIRST_COLUMNS))
        parents = dict(await connection.fetch(PARENTS))
        # A plan is kept as its tables grow, so the one that is made for a new database counts too.
        for prepare in (multiply_rows, empty_all):
            await connection.execute("BEGIN; SET LOCAL plan_cache_mode = force_generic_plan")
            await prepare(connection)
            for number, (query, arguments) in enumerate(ours.items()):
                # A statement that is run often gets one plan for all arguments, so we look at that one.
                name = f"{prepare.__name__}_{number}"
                await connection.execute(f"PREPARE {name} AS {query}")
                nulls = f"({', '.join(['NULL'] * len(arguments))})" if arguments else ""
                plan = json.loads(await connection.fetchval(f"EXPLAIN (FORMAT JSON) EXECUTE {name}{nulls}"))
                reads = list(full_scans(plan[0]["Plan"], first_columns, parents))
                found += [(name, each, " ".join(query.split())) for each in reads]
            await connection.execute("ROLLBACK")
    assert not found, "\n".join(map(str, found))
