import asyncio
from datetime import UTC, date, datetime, timedelta

import asyncpg
import pytest

from ekbaar.ledger.balances import balance_compaction_task, list_balances, read_balances, trial_balance
from ekbaar.ledger.journals import Journal, credit, debit, post
from ekbaar.ledger.posted_journals import select_journals
from ekbaar.ledger.statements import Period, statement_page

NOON = datetime(2027, 3, 31, 6, 30, tzinfo=UTC)
OWED = "seller_held:a"
HELD = "provider_receivable:x"


def journal(key, paise, at=NOON):
    lines = (debit(HELD, paise), credit(OWED, paise))
    return Journal(key=key, kind="capture", cause_id=key, occurred_at=at, recorded_at=at, lines=lines)


def raw(line_count, *amounts, lines=(1, 2, 3, 4), key="raw", journal_id="DEFAULT", lines_at="posted_at"):
    values = ", ".join(map(str, zip(lines, amounts, strict=False))) or "(NULL::int, 0)"
    return f"""
        WITH new AS (
            INSERT INTO journals (id, key, kind, cause_id, occurred_at, posted_at, recorded_at, line_count)
            OVERRIDING SYSTEM VALUE VALUES ({journal_id}, '{key}', 'x', 'x', now(), now(), now(), {line_count})
            RETURNING id, posted_at
        )
        INSERT INTO entries SELECT id, {lines_at}, paise, line, 'commission'
        FROM new, (VALUES {values}) AS lines (line, paise) WHERE line IS NOT NULL
    """


@pytest.mark.parametrize(
    "statement",
    [
        raw(2, 100, -99),
        raw(2),
        raw(3, 100, -100),
        raw(2, 100, -100, 5, -5),
        raw(1, 0),
        raw(2, 100, -100, lines=(2, 2)),
        raw(2, 100, -100, lines=(1, 3)),
        raw(2, 100, -100, lines_at="posted_at + '1 second'"),
        # The id or the key of the journal that is there, with lines and without.
        raw(2, 100, -100, journal_id="(SELECT id FROM journals)"),
        raw(2, journal_id="(SELECT id FROM journals)"),
        raw(2, 100, -100, key="a"),
        raw(2, key="a"),
        "INSERT INTO entries TABLE entries",
        "INSERT INTO entries SELECT id, posted_at, n, 3 + (n > 0)::int, 'commission' "
        "FROM journals, unnest('{5,-5}'::int[]) AS n",
        "INSERT INTO entries VALUES (999, now(), 5, 1, 'commission'), (999, now(), -5, 2, 'commission')",
        "UPDATE entries SET amount_paise = -amount_paise",
        "UPDATE journals SET kind = 'other'",
        "DELETE FROM entries",
        "DELETE FROM journals",
        "TRUNCATE entries",
        "TRUNCATE journals",
        "UPDATE journal_keys SET key = 'other'",
        "DELETE FROM journal_keys",
        "TRUNCATE journal_keys",
    ],
)
async def test_the_database_rejects_an_unbalanced_or_altered_journal(database, statement):
    async with database.connection() as connection:
        await post(connection, [journal("a", 100)])
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await connection.execute(statement)
        await connection.execute(raw(2, 7, -7))


async def test_a_journal_key_is_posted_only_once(database):
    async with database.connection() as connection:
        await post(connection, [journal("a", 100)])
        with pytest.raises(asyncpg.UniqueViolationError):
            await post(connection, [journal("b", 1), journal("a", 100)])
        assert (await trial_balance(connection)).debit_paise == 100


async def test_each_journal_of_a_batch_gets_its_own_lines_and_time(database):
    times = [NOON - timedelta(days=400 * n, microseconds=-n) for n in range(3)]
    journals = [journal(key, paise, at) for key, paise, at in zip("bca", (1, 2, 3), times, strict=True)]
    async with database.connection() as connection:
        await post(connection, journals)
        posted = await select_journals(connection, "kind = $1", "capture")
    assert [each.as_journal() for each in posted] == journals
    assert [each.posted_at for each in posted] == [at.replace(microsecond=0) for at in times]


async def test_no_posting_waits_for_another_on_the_same_account(database):
    async with database.transaction() as slow:
        await post(slow, [journal("slow", 1)])
        async with database.transaction() as quick:
            await post(quick, [journal("quick", 2)])
        await balance_compaction_task(database).run()
        async with database.connection() as reader:
            assert (await read_balances(reader, [OWED]))[0].balance_paise == 2


async def test_a_balance_is_exact_while_it_is_being_posted_to_and_compacted(database):
    async def post_some(writer):
        for number in range(30):
            async with database.transaction() as connection:
                await post(connection, [journal(f"{writer}-{number}", 3)])
            await balance_compaction_task(database).run()

    writers = asyncio.gather(*map(post_some, "abc"))
    seen = []
    while not writers.done():
        async with database.snapshot() as connection:
            (balance,) = await read_balances(connection, [OWED])
            seen.append(
                (balance.balance_paise, 3 * await connection.fetchval("SELECT count(*) FROM journals"))
            )
    await writers
    assert all(cached == booked for cached, booked in seen)
    assert len(set(seen)) > 1
    async with database.connection() as connection:
        assert [each.balance_paise for each in (await list_balances(connection, "", None, 10)).items] == [
            270,
            270,
        ]


async def test_a_statement_is_cut_at_midnight_in_india_and_pages_with_its_balance(database):
    midnight = datetime(2027, 3, 31, 18, 30, tzinfo=UTC)
    times = [midnight + timedelta(seconds=seconds) for seconds in (-1, 0, 1, 86400)]
    async with database.connection() as connection:
        await post(connection, [journal(str(n), 10**n, at) for n, at in enumerate(times)])
    first_of_april = Period(date(2027, 4, 1), date(2027, 4, 1))
    async with database.snapshot() as connection:
        first = await statement_page(connection, OWED, first_of_april, None, 1)
        second = await statement_page(connection, OWED, first_of_april, first.next_cursor, 1)
    lines = [(line.credit_paise, line.balance_paise) for line in first.items + second.items]
    assert (lines, second.next_cursor) == ([(10, 11), (100, 111)], None)
