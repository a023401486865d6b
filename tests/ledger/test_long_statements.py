"""Statements of an account with a long history, into which entries arrive late."""

import asyncio
from datetime import date, timedelta

from ekbaar.core.clock import start_of_day
from ekbaar.ledger import running_balances
from ekbaar.ledger.statements import Period, statement_page, whole_statement
from tests.market import eventually

ACCOUNT, FIRST_DAY = "commission", date(2025, 1, 1)


async def post_many(database, name, count, seconds_apart):
    async with database.connection() as connection:
        await connection.execute(
            f"""
            WITH new AS (
                INSERT INTO journals (key, kind, cause_id, occurred_at, posted_at, recorded_at, line_count)
                SELECT $1::text || n, 'x', 'x', at, at, at, 2
                FROM generate_series(1, $2) AS n, LATERAL (SELECT $3::timestamptz + n * $4::interval) AS t (at)
                RETURNING id, posted_at
            )
            INSERT INTO entries SELECT id, posted_at, side * (1 + id % 97), line, account
            FROM new, (VALUES (1, 1, 'provider_fees'), (2, -1, '{ACCOUNT}')) AS lines (line, side, account)
            """,
            name,
            count,
            start_of_day(FIRST_DAY),
            timedelta(seconds=seconds_apart),
        )


async def test_a_whole_statement_adds_up_though_entries_arrive_while_it_is_read(database):
    await post_many(database, "before", 1100, 1)
    lines = []
    async for line in whole_statement(database, ACCOUNT, Period()):
        lines.append(line)
        if len(lines) == 5:
            await post_many(database, "meanwhile", 3, 400)
    assert len(lines) == 1100
    assert lines[-1].balance_paise == sum(line.credit_paise for line in lines)


async def catch_up(database, final_through="SELECT max(id) FROM journals"):
    """Two workers at once."""
    task = running_balances.running_balance_task(database, final_through)
    while any(await asyncio.gather(task.run(), task.run())):
        pass


async def rows_read(connection):
    return await connection.fetchval(
        """
        SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE pg_partition_root(coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = oid), oid))::text = 'entries'
        """
    )


async def max_rows_read_per_page(database):
    """It also checks that pages from anywhere in the history show the balances that the entries add up to."""
    async with database.snapshot_by_key() as connection:
        expected = dict(
            await connection.fetch(
                """
                SELECT journal_id || '-' || line, -sum(amount_paise) OVER (ORDER BY posted_at, journal_id, line)
                FROM entries WHERE account = $1
                """,
                ACCOUNT,
            )
        )
        days = [FIRST_DAY + timedelta(days) for days in (1, 9, 20)]
        asked = [(Period(day), None) for day in (None, *days)] + [
            (Period(), each) for each in list(expected)[::4001]
        ]
        most = 0
        for period, cursor in asked:
            before = await rows_read(connection)
            lines = (await statement_page(connection, ACCOUNT, period, cursor, 10)).items
            most = max(most, await rows_read(connection) - before)
            assert [line.balance_paise for line in lines] == [expected[line.id] for line in lines] != []
        for day in (None, *days):
            shown = await statement_page(connection, ACCOUNT, Period(last=day), None, 25, newest_first=True)
            assert (
                [each.balance_paise for each in shown.items]
                == [expected[each.id] for each in shown.items]
                != []
            )
    return most


async def test_a_page_reads_no_more_for_a_long_history_and_late_entries_count_at_once(database, monkeypatch):
    monkeypatch.setattr(running_balances, "_ENTRIES_PER_BALANCE", 100)
    monkeypatch.setattr(running_balances, "_BATCH_JOURNALS", 7000)
    await post_many(database, "first", 20_000, 100)
    await max_rows_read_per_page(database)
    await catch_up(database)
    assert await max_rows_read_per_page(database) < 2000

    await post_many(database, "late", 1500, 1000)
    await max_rows_read_per_page(database)
    await catch_up(database, "SELECT max(id) - 300 FROM journals")
    assert await max_rows_read_per_page(database) < 3000


async def test_a_page_reads_no_more_where_thousands_of_journals_have_one_time(database, monkeypatch):
    """As on a sale night, and in a payout run or a true-up."""
    monkeypatch.setattr(running_balances, "_ENTRIES_PER_BALANCE", 100)
    await post_many(database, "at once", 9000, 0)
    await post_many(database, "later", 30, 86400)
    await catch_up(database)
    assert 0 < await max_rows_read_per_page(database) < 2000


async def test_a_worker_keeps_running_balances_and_the_audit_checks_them(market, database, monkeypatch):
    async def faults():
        return [fault for fault in await market.audit_faults() if "running balance" in fault]

    monkeypatch.setattr(running_balances, "_ENTRIES_PER_BALANCE", 100)
    await post_many(database, "first", 3000, 100)
    await market.wait()
    await eventually(
        lambda: market.sql(
            "SELECT 1 FROM running_balances_progress WHERE counted_through = (SELECT max(id) FROM journals)"
        )
    )
    assert await faults() == []
    await market.sql(
        "UPDATE running_balances SET balance_paise = balance_paise + 1 WHERE account = $1", ACCOUNT
    )
    assert len(await faults()) == 1
    await running_balances.reset(database)
    await market.wait()
    assert await faults() == []
    market.expected_faults = await market.audit_faults()  # Its journals were not posted by Ekbaar.
