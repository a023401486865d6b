"""No page reads more as its tables grow. Each statement is run on tables a thousand times the size."""

import json
import re
from contextvars import ContextVar

import asyncpg

from ekbaar.app.console.context import RequestContext
from ekbaar.backoffice.queries import listing
from tests.browser.sample_data import link_pattern, trade
from tests.market import BUYER
from tests.operators import Tab, hash_cheaply

COPIES, BOUND, MOST_ROWS = 1000, 100, 400
# Tables that trade does not make larger, or that are queues. Rollups grow with time, and are read by time range.
FIXED_SIZE_TABLES = {
    *(
        "operators",
        "logins",
        "sessions",
        "subscribers",
        "delivery_cursors",
        "bank_rules",
        "provider_health",
        "migrations",
        "guards",
        "partitioned_tables",
        "shards",
    ),
    *(
        "family_balances",
        "sellers_in_debit",
        "balance_changes",
        "attempt_changes",
        "money_changes",
        "attempt_tallies",
        "money_tallies",
    ),
}
FILTERED = (
    "/ledger/seller_held",
    *(
        f"/payments?{query}"
        for query in ("status=SURPLUS", "method=wallet&provider=x", "until=2001-01-01", "older=1+day")
    ),
    *(f"/{name}?status={status}" for name in ("refunds", "payouts") for status in ("FAILED", "PENDING")),
    *("/sellers?name=silk", "/sellers?name=zzz", "/recon/bank?show=unexplained", "/recon/bank?account=x"),
    *("/events?type=payout.failed", "/recon/batches?provider=x", "/ledger/commission?until=2001-01-01"),
    *(
        "/events?seller_id=silks",
        "/events?order_id=od-1",
        "/disputes?show=overdue",
        "/payments?status=FAILED",
    ),
    "/money?flow=out&from=2001-01-01&to=2001-02-01",
)


async def multiply_rows(connection):
    tables = await connection.fetch(
        """
        SELECT attrelid::regclass::text, string_agg(quote_ident(attname), ', '), string_agg(CASE
            WHEN attcollation = (SELECT oid FROM pg_collation WHERE collname = 'C')
                 AND attname <> 'provider' AND attndims = 0 THEN format('%I || ''~'' || n', attname)
            WHEN attname = 'sha256' THEN format('%I || n', attname)
            WHEN atttypid = 'bytea'::regtype THEN format('%I || n::text::bytea', attname)
            WHEN attname IN ('number', 'batch', 'scheduled_for') OR (atttypid = 'int8'::regtype AND attname !~ 'paise')
                THEN format('%I + 1000 * n', attname)
            ELSE quote_ident(attname)
        END, ', ')
        FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
        WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
            AND attnum > 0 AND attgenerated = '' AND NOT attisdropped
        GROUP BY 1
        """
    )
    for table, columns, values in tables:
        if table not in FIXED_SIZE_TABLES and not table.startswith(
            ("tax_", "seal", "unsealed", "source_file_parts")
        ):
            # Trade adds sellers' accounts. The others are few, and come from the settings.
            growing = "WHERE account ~ '^(seller_|payout_in_transit:)'" if table == "balances" else ""
            await connection.execute(
                f"ALTER TABLE {table} DISABLE TRIGGER ALL; INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE "
                f"SELECT {values} FROM {table}, generate_series(1, {COPIES}) AS n {growing} ON CONFLICT DO NOTHING; "
                f"ANALYZE {table}"
            )
    # As a worker would, though closer together, since these accounts are short.
    await connection.execute(
        f"""
        INSERT INTO running_balances SELECT account, posted_at, journal_id, line, paise FROM (
            SELECT *, sum(amount_paise) OVER so_far AS paise, count(*) OVER so_far AS place FROM entries
            WINDOW so_far AS (PARTITION BY account ORDER BY posted_at, journal_id, line)
        ) AS summed WHERE place % {BOUND} = 0;
        UPDATE running_balances_progress SET counted_through = (SELECT max(journal_id) FROM entries);
        ANALYZE running_balances
        """
    )


def large_reads(plan):
    if plan.get("Relation Name", "operators") not in FIXED_SIZE_TABLES:
        rows = (
            sum(plan.get(name, 0) for name in ("Actual Rows", "Rows Removed by Filter"))
            * plan["Actual Loops"]
        )
        if rows > MOST_ROWS:
            yield plan["Relation Name"], rows
    for child in plan.get("Plans", []):
        yield from large_reads(child)


async def test_no_page_reads_a_whole_table(open_market, open_receiver, monkeypatch):
    hash_cheaply(monkeypatch)
    market, traded = await trade(open_market, open_receiver)
    await traded.finance.morning()
    await market.approved("withdrawal", amount_paise=1, utr="HDFC12345678")
    tab = await Tab(market).sign_in_as("boss", "admin")
    statements, in_console = {}, ContextVar("in_console", default=False)
    execute, create_context = asyncpg.Connection._execute, RequestContext.create

    def recording_execute(connection, query, arguments, *more, **options):
        if in_console.get() and query.split()[0] == "SELECT" and "pg_catalog" not in query:
            statements.setdefault(query, {})[repr(arguments)] = arguments
        return execute(connection, query, arguments, *more, **options)

    monkeypatch.setattr(
        RequestContext, "create", lambda request: in_console.set(True) and create_context(request)
    )
    monkeypatch.setattr(asyncpg.Connection, "_execute", recording_execute)
    monkeypatch.setattr(listing, "MAX_SCAN_ROWS", BOUND)
    monkeypatch.setattr(listing, "MAX_COUNT", BOUND)
    waiting, seen = ["/console", *FILTERED], set()
    while waiting:
        link = waiting.pop(0)
        if link_pattern(link) not in seen and not re.search(
            "format=|/exports/", link
        ):  # A report is not bounded.
            seen.add(link_pattern(link))
            page = await tab.get(link)
            assert page.status == 200, link
            waiting += [page.url.partition("?")[0] + each if each[0] == "?" else each for each in page.links]
    for text in (BUYER["phone"], traded.payment["utr"], traded.payment["order_id"].swapcase(), "mysuru"):
        await tab.search(text)
    monkeypatch.undo()

    assert len(statements) > 70
    found = set()
    async with market.database.connection() as connection:
        await connection.execute("BEGIN")
        await multiply_rows(connection)
        for number, (query, calls) in enumerate(statements.items()):
            await connection.execute(f"PREPARE s{number} AS {query}")
            types = await connection.fetchval(
                "SELECT parameter_types::text[] FROM pg_prepared_statements WHERE name = $1", f"s{number}"
            )
            quoted = ", ".join(
                f"quote_nullable(${place}::{name})" for place, name in enumerate(types, start=1)
            )
            for arguments in list(calls.values())[:4]:
                given = (
                    f"({', '.join(await connection.fetchrow(f'SELECT {quoted}', *arguments))})"
                    if types
                    else ""
                )
                # A statement that is run often gets one plan for all arguments.
                for mode in ("force_custom_plan", "force_generic_plan"):
                    await connection.execute(f"SET LOCAL plan_cache_mode = {mode}")
                    plan = await connection.fetchval(
                        f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE s{number}{given}"
                    )
                    found |= {
                        (*read, " ".join(query.split())) for read in large_reads(json.loads(plan)[0]["Plan"])
                    }
        await connection.execute("ROLLBACK")
    assert not found, "\n".join(map(str, found))
