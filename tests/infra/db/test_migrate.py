import asyncio
import shutil
import sys
from textwrap import dedent
from unittest.mock import patch

import asyncpg
import pytest
from pydantic import SecretStr

from ekbaar.core.errors import SetupError
from ekbaar.core.vault import Vault, new_encryption_key
from ekbaar.infra.db import migration_steps
from ekbaar.infra.db.key_checks import require_keys
from ekbaar.infra.db.migrate import migrate, require_current_schema
from ekbaar.infra.db.pool import DatabaseBusy, open_database
from tests.market import eventually
from tests.processes.installation import Installation
from tests.schema_pool import connected


async def test_migrating_many_times_at_once_applies_each_migration_once(empty_database_url):
    async with open_database(empty_database_url) as database:
        with pytest.raises(SetupError, match="Run `ekbaar migrate`"):
            await require_current_schema(database)
        runs = await asyncio.gather(*(migrate(database) for _ in range(4)))
        await require_current_schema(database)
    assert sorted(map(bool, runs)) == [False, False, False, True]


@pytest.mark.parametrize(
    "tampering",
    ["INSERT INTO migrations VALUES ('9999_future', 'x')", "UPDATE migrations SET checksum = 'x'"],
)
async def test_a_schema_that_we_do_not_know_is_refused(database, tampering):
    async with database.connection() as connection:
        await connection.execute(tampering)
    for step in (require_current_schema, migrate):
        with pytest.raises(SetupError, match="does not know"):
            await step(database)


class LaterVersion:
    """Our migrations, and some invented ones."""

    def __init__(self, folder):
        self.folder = shutil.copytree(migration_steps._FOLDER, folder)

    def add(self, name, source):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(source)

    async def run(self, function, database, **options):
        with patch.object(migration_steps, "_FOLDER", self.folder):
            return await function(database, **options)

    @property
    def command(self):
        script = f"""
            from pathlib import Path
            from ekbaar.app.cli import main
            from ekbaar.infra.db import migration_steps
            migration_steps._FOLDER = Path({str(self.folder)!r})
            main()
        """
        return [sys.executable, "-c", dedent(script)]


@pytest.fixture
def later(tmp_path):
    return LaterVersion(tmp_path / "migrations")


NOTES = "CREATE TABLE notes AS SELECT id, 0 AS visits, NULL AS secret FROM generate_series(1, 10) AS id"
VISIT = """
    WITH batch AS (
        UPDATE notes SET visits = visits + 1 WHERE id IN (
            SELECT id FROM notes WHERE id > coalesce(nullif($1, '')::int, 0) ORDER BY id LIMIT 3
        ) RETURNING id
    )
    SELECT max(id)::text, count(*) FROM batch
"""
ENCRYPT = """
async def backfill(connection, after, vault):
    status = await connection.execute("UPDATE notes SET secret = $1", vault.encrypt("hello"))
    return None, int(status.split()[1])
"""


async def test_a_migration_that_fails_keeps_its_finished_work_and_resumes(database, later):
    later.add("9000_notes/1.sql", f"{NOTES}; ALTER TABLE notes ADD CONSTRAINT stop CHECK (id * visits <> 8)")
    later.add("9000_notes/2.backfill.sql", VISIT)
    later.add("9000_notes/3.concurrently.sql", "CREATE UNIQUE INDEX CONCURRENTLY one ON notes (visits)")
    later.add("9000_notes/4.backfill.py", ENCRYPT)
    with pytest.raises(asyncpg.CheckViolationError):
        await later.run(migrate, database)
    assert await database.fetchval("SELECT sum(visits) FROM notes") == 6
    with pytest.raises(SetupError, match="lacks 9000_notes"):
        await later.run(require_current_schema, database)
    with pytest.raises(SetupError, match="does not know"):
        await require_current_schema(database)

    await database.execute("UPDATE notes SET id = 11 WHERE id = 8")
    with pytest.raises(asyncpg.UniqueViolationError):
        await later.run(migrate, database)
    assert await database.fetchval("SELECT array_agg(visits) FROM notes") == [1] * 10

    await database.execute("UPDATE notes SET visits = id + 100")
    with pytest.raises(SetupError, match="same EKBAAR_ENCRYPTION_KEYS"):
        await later.run(migrate, database)
    assert await database.fetchval("SELECT state FROM guards WHERE name = 'unique index one'") == "on"
    assert await database.fetchval("SELECT count(secret) FROM notes") == 0

    keys, lines = [SecretStr(new_encryption_key())], []
    assert await later.run(migrate, database, keys=keys, report=lines.append) == ["9000_notes"]
    assert lines == ["Step 1 of 1: 9000_notes/4.backfill.py"]
    assert Vault(keys).decrypt(await database.fetchval("SELECT secret FROM notes")) == "hello"
    await later.run(require_current_schema, database)


async def test_a_version_runs_on_a_schema_that_is_one_online_migration_ahead_and_no_further(database, later):
    later.add("9000_notes.online/1.sql", NOTES)
    await later.run(migrate, database)
    await require_current_schema(database)
    assert await migrate(database) == []

    later.add("9001_no_visits.online/1.sql", "ALTER TABLE notes DROP visits")
    await later.run(migrate, database)
    with pytest.raises(SetupError, match="does not know"):
        await require_current_schema(database)


async def test_a_migration_does_not_begin_with_another_key_or_over_an_altered_guard(database, later):
    ours, another = ([SecretStr(new_encryption_key())] for _ in range(2))
    await require_keys(database, Vault(ours))
    later.add("9000_notes/1.sql", f"{NOTES}; ALTER TABLE seals RENAME TO links")
    later.add("9000_notes/2.backfill.py", ENCRYPT)
    for keys in ([], another):
        with pytest.raises(SetupError, match="same EKBAAR_ENCRYPTION_KEYS"):
            await later.run(migrate, database, keys=keys)
    await database.execute(
        "CREATE TRIGGER extra BEFORE INSERT ON seals FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
    )
    with pytest.raises(SetupError, match="trigger extra on seals is not one of ours"):
        await later.run(migrate, database, keys=ours)
    await require_current_schema(database)


async def test_a_migration_does_not_begin_without_keys_if_there_is_anything_to_encrypt(database, later):
    await database.execute(
        "INSERT INTO inbox (received_at, week, tries, is_redacted, id, channel, digest, ciphertext) "
        "VALUES (now(), now(), 0, true, '', '', '', '')"
    )
    later.add("9000_notes/1.sql", NOTES)
    later.add("9000_notes/2.backfill.py", ENCRYPT)

    with pytest.raises(SetupError, match="same EKBAAR_ENCRYPTION_KEYS"):
        await later.run(migrate, database, keys=[])
    await require_current_schema(database)


async def test_payments_go_on_during_an_online_migration_that_waits_for_a_lock_and_is_killed(
    market, database, database_url, later, tmp_path
):
    later.add(
        "9000_notes.online/1.sql",
        """
        ALTER TABLE payments ADD note text;
        CREATE TABLE noted (payment_id text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN INSERT INTO noted VALUES (NEW.id); RETURN NULL; END
        $$;
        CREATE TRIGGER note AFTER INSERT ON payments FOR EACH ROW EXECUTE FUNCTION note();
        """,
    )
    later.add("9000_notes.online/2.backfill.sql", VISIT)
    later.add("9000_notes.online/3.concurrently.sql", "CREATE INDEX CONCURRENTLY by_note ON payments (note)")
    await database.execute(NOTES)

    async def visits():
        return await database.fetchval("SELECT sum(visits) FROM notes")

    async def is_at_the_locked_row():
        return await visits() == 6

    async def is_building_the_index():
        return await database.fetchval("SELECT to_regclass('by_note') IS NOT NULL")

    await market.paid()
    with Installation(tmp_path / "later") as installation:
        installation.folder.mkdir()
        async with connected(database_url) as backup, connected(database_url) as writer:
            await backup.execute("BEGIN; LOCK payments IN ACCESS SHARE MODE")
            await writer.execute("BEGIN; SELECT FROM notes WHERE id = 8 FOR UPDATE")
            migrator, _ = await asyncio.to_thread(
                installation.start,
                "migrate",
                until="waiting for a lock",
                command=later.command,
                EKBAAR_DATABASE_URL=database_url,
            )
            await market.paid()
            await backup.execute("COMMIT")
            await eventually(is_at_the_locked_row)
            noted = await market.paid()
            migrator.kill()
        assert "Step 2 of 3: 9000_notes.online/2.backfill.sql" in installation.logs()

    await require_current_schema(database)
    async with connected(database_url) as report:
        await report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM notes")
        resumed = asyncio.create_task(later.run(migrate, database))
        await eventually(is_building_the_index)
        await market.paid()
    assert await resumed == ["9000_notes.online"]
    assert await visits() == 10
    assert await database.fetchval("SELECT count(*) FROM noted WHERE payment_id = $1", noted["id"]) == 1
    assert await database.fetchval("SELECT indisvalid FROM pg_index WHERE indexrelid = 'by_note'::regclass")


async def test_a_query_that_was_prepared_before_its_table_grew_is_told_to_try_again(database):
    async def read():
        async with database.transaction() as connection:
            return await connection.fetchrow("SELECT * FROM notes")

    await database.execute(NOTES)
    await read()
    await database.execute("ALTER TABLE notes ADD author text")
    with pytest.raises(DatabaseBusy):
        await read()
    assert (await read())["author"] is None
