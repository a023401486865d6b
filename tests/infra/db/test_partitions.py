"""The mechanism, on two tables of its own: `books` by year and `notes` by week. The service's role does the calling."""

import asyncio
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import asyncpg
import pytest

from ekbaar.core.clock import day_of, start_of_day, start_of_financial_year
from ekbaar.core.errors import SetupError
from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.infra.db.partitions import (
    list_partitions,
    make_partitions,
    move_year,
    prune,
    tables_short_of_partitions,
)
from ekbaar.infra.db.pool import DatabaseBusy, open_database
from ekbaar.infra.db.roles import grant_service, require_restricted_role, service_url
from ekbaar.infra.db.schema_fingerprints import CURRENT_FINGERPRINTS

# The database's own clock limits what is made and dropped, so these tests begin in the past.
NOW = datetime.now(UTC)
WEEK = timedelta(weeks=1)
MONDAY = date(2020, 3, 16)
START = start_of_day(MONDAY)

TABLES = """
    CREATE TABLE books (day date NOT NULL, line text CHECK (line <> '')) PARTITION BY RANGE (day);
    CREATE UNIQUE INDEX ON books (line, day);
    CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON books FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
    CREATE TABLE notes (at timestamptz NOT NULL, is_open boolean NOT NULL DEFAULT false) PARTITION BY RANGE (at);
    CALL keep_no_statistics('notes', 'is_open');
    INSERT INTO partitioned_tables VALUES
        ('books', 'day', 'year', NULL, NULL, NULL), ('notes', 'at', 'week', '30 days', 'is_open', 'fillfactor = 70');
    DO $$
    DECLARE
        policy partitioned_tables;
    BEGIN
        FOR policy IN SELECT * FROM partitioned_tables WHERE parent::text IN ('books', 'notes') LOOP
            CALL attach_partition(
                policy, create_table_like(policy.parent, policy.parent || '_first'), '-infinity', 'infinity'
            );
        END LOOP;
    END $$
"""
WITHOUT_TABLES = """
    DELETE FROM partitioned_tables WHERE parent::text IN ('books', 'notes', 'old');
    DROP TABLE IF EXISTS books, notes, old
"""


@pytest.fixture
async def roles(database_url):
    async with (
        open_database(database_url, bulk=True) as owner,
        open_database(service_url(database_url)) as service,
    ):
        async with owner.connection() as connection:
            await connection.execute(TABLES)
            await grant_service(connection, SERVICE_ROLE)
        yield SimpleNamespace(owner=owner, service=service)
        await owner.execute(WITHOUT_TABLES)


async def make(roles, now, largest_bytes=None):
    return await make_partitions(roles.service, now, largest_bytes=largest_bytes)


async def ends(roles, table):
    return [each.ends_on for each in await list_partitions(roles.service) if each.table == table][:-1]


async def add_notes(roles, *times, is_open=False):
    await roles.service.execute("INSERT INTO notes SELECT unnest($1::timestamptz[]), $2", times, is_open)


async def notes(roles):
    return [at for (at,) in await roles.service.fetch("SELECT at FROM notes ORDER BY at")]


async def fingerprints(roles):
    return dict(await roles.service.fetch(CURRENT_FINGERPRINTS))


async def test_partitions_are_made_a_week_ahead_and_begin_at_midnight_in_india(roles):
    assert await tables_short_of_partitions(roles.service, START) == ["books", "notes"]
    assert sum(await asyncio.gather(make(roles, START), make(roles, START))) == 3
    assert await tables_short_of_partitions(roles.service, START) == []
    assert await ends(roles, "books") == [date(2020, 4, 1)]
    assert await ends(roles, "notes") == [MONDAY + WEEK, MONDAY + 2 * WEEK]

    await make(roles, START + 2 * WEEK)
    assert await ends(roles, "books") == [date(2020, 4, 1), date(2021, 4, 1)]
    await add_notes(roles, START + WEEK - timedelta(microseconds=1), START + WEEK)
    homes = await roles.service.fetch("SELECT tableoid::regclass::text FROM notes ORDER BY at")
    assert [home for (home,) in homes] == ["notes_first", "notes_from_20200323"]
    settings = """
        SELECT reloptions, attstattarget FROM pg_class JOIN pg_attribute ON attrelid = oid
        WHERE oid = 'notes_from_20200330'::regclass AND attname = 'is_open'
    """
    assert [tuple(row) for row in await roles.owner.fetch(settings)] == [(["fillfactor=70"], 0)]


async def test_a_table_that_is_never_pruned_gains_few_partitions(roles):
    for week in range(5 * 52):
        await make(roles, START + week * WEEK)
    assert 26 < len(await ends(roles, "notes")) < 50


async def test_no_row_is_refused_or_lost_while_no_worker_runs(roles):
    await make(roles, START)
    times = [START - 500 * WEEK, START + 3 * WEEK, START + 5 * WEEK]
    await add_notes(roles, *times)
    await roles.service.execute("INSERT INTO books VALUES ('2099-01-01', 'a mistyped year')")

    await make(roles, START + 5 * WEEK, largest_bytes=0)
    assert await tables_short_of_partitions(roles.service, START + 5 * WEEK) == ["books", "notes"]
    await make(roles, START + 5 * WEEK)
    assert await ends(roles, "notes") == [MONDAY + n * WEEK for n in (1, 2, 6, 7)]
    assert await ends(roles, "books") == [date(2020, 4, 1), date(2021, 4, 1)]
    assert await notes(roles) == times
    assert await roles.service.fetchval("SELECT tableoid::regclass::text FROM books") == "books_from_20210401"


async def test_a_reader_that_holds_the_table_makes_the_worker_give_up_and_not_queue_writers(roles):
    async with roles.owner.transaction() as reader:
        await reader.execute("SELECT FROM notes")
        with pytest.raises(DatabaseBusy):
            await make(roles, START)
        await add_notes(roles, START)
    assert await make(roles, START) == 2


async def test_pruning_drops_whole_weeks_and_carries_over_what_must_be_kept(roles):
    for weeks in range(3):
        await make(roles, START + weeks * WEEK)
        await add_notes(roles, START + weeks * WEEK + timedelta(days=6))
    await add_notes(roles, START, is_open=True)
    before = await fingerprints(roles)

    assert [await prune(roles.service, "notes", START + 2 * WEEK) for _ in range(2)] == [1, 0]
    assert await notes(roles) == [START, START + 2 * WEEK + timedelta(days=6)]
    assert await ends(roles, "notes") == [MONDAY + n * WEEK for n in (2, 3, 4)]
    assert await fingerprints(roles) == before

    # A late row still has a home, and goes by itself, as does one that need be kept no longer.
    await add_notes(roles, START - WEEK)
    await roles.service.execute("UPDATE notes SET is_open = false")
    assert await prune(roles.service, "notes", START + 2 * WEEK) == 2
    assert await notes(roles) == [START + 2 * WEEK + timedelta(days=6)]


async def test_a_caller_with_a_wrong_clock_drops_nothing_permanent_or_unexpired(roles):
    far = NOW + 5000 * WEEK
    for now in (NOW - 9 * WEEK, NOW - 3 * WEEK, far):
        await make(roles, now)
    assert (await ends(roles, "notes"))[-1] <= day_of(NOW + 2 * WEEK)
    await add_notes(roles, NOW - 9 * WEEK, NOW - 3 * WEEK)
    async with roles.service.connection() as connection:
        await connection.execute(
            """
            CREATE TEMPORARY TABLE partitioned_tables AS
            SELECT parent, key_column, period, interval '0' AS kept_for, 'false' AS keep_if, storage
            FROM partitioned_tables
            """
        )
        await connection.execute("SELECT drop_expired_partitions('notes', $1)", far)
        for table in ("books", "journals", "entries"):
            with pytest.raises(asyncpg.RestrictViolationError, match="kept permanently"):
                await connection.execute(f"SELECT drop_expired_partitions('{table}', $1)", far)
        await connection.execute("DISCARD TEMP")
    assert await notes(roles) == [NOW - 3 * WEEK]
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await roles.service.execute("UPDATE partitioned_tables SET kept_for = '0'")


async def test_nobody_writes_to_a_partition_but_through_its_parent(roles):
    privileges = "ALTER DEFAULT PRIVILEGES IN SCHEMA {} {} ALL ON TABLES {} ekbaar_service"
    schema = await roles.owner.fetchval("SELECT current_schema()")
    await roles.owner.execute(privileges.format(schema, "GRANT", "TO"))
    await make(roles, START)
    await roles.owner.execute(privileges.format(schema, "REVOKE", "FROM"))
    await require_restricted_role(roles.service, allow_owner=False)
    for name in ("books_first", "books_from_20200401"):
        for statement in (
            f"INSERT INTO {name} VALUES ('2020-01-01', 'x')",
            f"UPDATE {name} SET line = 'x'",
            f"DELETE FROM {name}",
            f"TRUNCATE {name}",
        ):
            with pytest.raises(asyncpg.RestrictViolationError, match="is a partition"):
                await roles.owner.execute(statement)
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await roles.service.execute(statement)


async def test_the_fingerprints_ignore_a_new_partition_and_notice_one_that_is_tampered_with(roles):
    before = await fingerprints(roles)
    await make(roles, START)
    assert await fingerprints(roles) == before
    middle = "notes_from_20200323"
    async with roles.owner.connection() as connection:
        for damage, noticed in {
            "DROP TABLE books_first": "partitioning of books",
            "DROP TABLE books_from_20200401": "partitioning of books",
            f"ALTER TABLE notes DETACH PARTITION {middle}": "partitioning of notes",
            f"ALTER TABLE {middle} DISABLE TRIGGER no_direct_write": "partitioning of notes",
            f"DROP TRIGGER no_truncate ON {middle}": "partitioning of notes",
            f"CREATE TRIGGER mine BEFORE INSERT ON {middle} FOR EACH ROW EXECUTE FUNCTION refuse_change()": (
                f"trigger mine on {middle}"
            ),
        }.items():
            await connection.execute(f"BEGIN; {damage}")
            after = dict(await connection.fetch(CURRENT_FINGERPRINTS))
            await connection.execute("ROLLBACK")
            assert before.get(noticed) != after.get(noticed), damage


async def test_an_old_table_is_adopted_without_a_copy(roles):
    files = "SELECT pg_relation_filenode($1::text::regclass), pg_relation_filenode(($1 || '_pkey')::regclass)"
    await roles.owner.execute(
        """
        CREATE TABLE old (day date PRIMARY KEY CHECK (day > '2000-01-01'));
        CREATE TRIGGER append_only BEFORE DELETE ON old FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
        INSERT INTO old VALUES ('2019-01-01'), ('2020-05-01')
        """
    )
    before = await roles.owner.fetch(files, "old")
    await roles.owner.execute(
        """
        CALL set_aside_as_first_partition('old');
        CREATE TABLE old (LIKE old_first INCLUDING CONSTRAINTS, PRIMARY KEY (day)) PARTITION BY RANGE (day);
        CALL partition_by_year('old')
        """
    )
    assert await roles.owner.fetch(files, "old_first") == before
    this_year = start_of_financial_year(day_of(NOW))
    assert (await ends(roles, "old"))[:2] == [date(2021, 4, 1), this_year.replace(year=this_year.year + 1)]
    assert await roles.owner.fetchval("SELECT count(*) FROM old") == 2


async def test_a_closed_year_moves_to_another_tablespace_and_is_still_read(roles):
    for now in (START, START + 2 * WEEK):
        await make(roles, now)
    await roles.service.execute("INSERT INTO books VALUES ('2020-04-01', 'moved'), ('2021-04-01', 'left')")
    async with roles.owner.connection() as connection:
        await connection.execute("SET allow_in_place_tablespaces = on")  # within the server's own folder
        await connection.execute("""CREATE TABLESPACE "Cold" LOCATION ''""")

    async def move(year, tablespace="Cold", now=NOW):
        return [name async for name in move_year(roles.owner, year, tablespace, now)]

    try:
        with pytest.raises(SetupError, match="has not ended"):
            await move(2020, now=START + 50 * WEEK)
        with pytest.raises(SetupError, match="no tablespace"):
            await move(2020, "warm")
        assert await move(2020) == ["books_from_20200401", "books_from_20200401_line_day_idx"]
        assert await move(2020) == []
        assert [each.name for each in await list_partitions(roles.service) if each.tablespace] == [
            "books_from_20200401"
        ]
        assert await roles.service.fetchval("SELECT day FROM books WHERE line = 'moved'") == date(2020, 4, 1)
    finally:
        await move(2020, "pg_default")
        await roles.owner.execute('DROP TABLESPACE "Cold"')
