"""A ledger that has a partition for each of ten financial years."""

import asyncio
from datetime import UTC, date, datetime

import asyncpg
import pytest
from msgspec.structs import replace

from ekbaar.core.clock import start_of_day
from ekbaar.ledger.checkpoints import checkpoint_task
from ekbaar.ledger.journals import Journal, credit, debit, post
from ekbaar.ledger.months import lock_month
from ekbaar.ledger.posted_journals import find_journals, get_journal
from ekbaar.ledger.statements import Period, statement_page
from tests.market import eventually

# Partitions are made by the database's own clock, so these years begin with the present.
YEARS = range(datetime.now(UTC).year, datetime.now(UTC).year + 10)
PAYABLE = "seller_payable:silks"
ADD_A_YEAR = """
    DO $$
    DECLARE
        policy partitioned_tables;
        last partitions;
    BEGIN
        FOR policy IN SELECT * FROM partitioned_tables WHERE parent::text IN ('journals', 'entries') LOOP
            SELECT * INTO last FROM partitions WHERE parent = policy.parent AND ends_on = 'infinity';
            CALL split_last_partition(policy, last, last.starts_on);
        END LOOP;
    END $$
"""


def journal(name, year):
    at = start_of_day(date(year, 3, 15))
    lines = (debit(f"provider_receivable:x{year}", 1), credit(PAYABLE, 1))
    return Journal(
        key=f"capture:{name}",
        kind="capture",
        cause_id=name,
        checkout_id=f"chk_{name}",
        occurred_at=at,
        recorded_at=at,
        lines=lines,
    )


def a_years_trade(year):
    return [journal(f"{year}_{number:03}", year) for number in range(600)]


async def add_years(connection, count):
    for _ in range(count):
        await connection.execute(ADD_A_YEAR)


async def pages_read(connection, call):
    """Of the ledger's tables and their indexes, in triggers too."""
    pages = (
        "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relname ~ '^(journal|entries)'"
    )
    before = await connection.fetchval(pages)
    await call
    return await connection.fetchval(pages) - before


async def test_earlier_years_add_nothing_to_posting_or_the_gate_and_little_to_a_look_up(database):
    async def costs(year):
        await checkpoint_task(database).run()
        await database.execute("VACUUM (INDEX_CLEANUP ON) entries_after_checkpoint")
        march = Period(date(year, 3, 1), date(year, 3, 31))
        async with database.transaction() as connection:
            await connection.execute("SET LOCAL plan_cache_mode = force_generic_plan")
            first_id = await connection.fetchval("SELECT min(id) FROM journals")
            for name in ("to make the plans", "counted"):
                batch = [journal(f"{year} {name} {number}", year) for number in range(10)]
                calls = {
                    "posting": post(connection, batch),
                    "the gate": connection.execute("SELECT proved_payable('silks')"),
                    "by id": get_journal(connection, first_id),
                    "by checkout": find_journals(connection, checkout_id=f"chk_{year}_007"),
                }
                pages = {what: await pages_read(connection, call) for what, call in calls.items()}
            for _ in ("to make the plans", "counted"):
                page = statement_page(connection, f"provider_receivable:x{year}", march, None, 10)
                pages["a statement"] = await pages_read(connection, page)
        return pages

    async with database.connection() as connection:
        await post(connection, a_years_trade(YEARS[0]))
        first = await costs(YEARS[0])
        await add_years(connection, 9)
        for year in YEARS[1:]:
            await post(connection, a_years_trade(year))
        assert await connection.fetchval("SELECT count(DISTINCT tableoid) FROM entries") >= 9
    tenth = await costs(YEARS[-1])
    # An index of these is two pages deep. What knows its journal's time reads one year only.
    probes = {"posting": 0, "the gate": 0, "by id": 1, "by checkout": 1, "a statement": 2}
    for what, each_year in probes.items():
        assert 0 < tenth[what] <= first[what] * 11 // 10 + 2 * each_year * len(YEARS), what


async def test_a_key_is_posted_only_once_even_into_two_years_at_the_same_moment(database):
    async def post_again():
        async with database.transaction() as connection:
            await post(connection, [journal("a", YEARS[-1])])

    async with database.transaction() as connection:
        await post(connection, [journal("a", YEARS[0])])
        again = asyncio.create_task(post_again())
        await eventually(
            lambda: database.fetch("SELECT 1 FROM pg_locks WHERE NOT granted AND locktype = 'transactionid'")
        )
    with pytest.raises(asyncpg.UniqueViolationError, match="capture:a"):
        await again


async def test_a_backdated_journal_goes_to_its_own_year_until_that_is_locked(database):
    year = YEARS[2]
    in_may = start_of_day(date(year, 5, 1))
    async with database.connection() as connection:
        await add_years(connection, 3)
        await post(connection, [replace(journal("open", year), recorded_at=in_may)])
        await lock_month(connection, date(year, 3, 1), in_may, [], None)
        await post(connection, [replace(journal("locked", year), recorded_at=in_may)])
        found = await connection.fetch(
            "SELECT DISTINCT cause_id, ends_on FROM journals JOIN entries ON journal_id = id "
            "JOIN partitions ON partition = entries.tableoid"
        )
    assert dict(found) == {"open": date(year, 4, 1), "locked": date(year + 1, 4, 1)}
