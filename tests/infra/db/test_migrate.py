import asyncio
import shutil

import asyncpg
import pytest
from pydantic import SecretStr

from ekbaar.core.errors import SetupError
from ekbaar.core.vault import Vault, new_encryption_key
from ekbaar.infra.db import migration_steps
from ekbaar.infra.db.migrate import migrate, require_current_schema
from ekbaar.infra.db.pool import open_database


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


@pytest.fixture
def add_step(tmp_path, monkeypatch):
    folder = shutil.copytree(migration_steps._FOLDER, tmp_path / "migrations")
    monkeypatch.setattr(migration_steps, "_FOLDER", folder)

    def add(name, source):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(source)

    return add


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


async def test_a_migration_that_fails_keeps_its_finished_work_and_resumes(empty_database_url, add_step):
    async with open_database(empty_database_url) as database:
        await migrate(database)
        add_step(
            "9000_notes/1.sql", f"{NOTES}; ALTER TABLE notes ADD CONSTRAINT stop CHECK (id * visits <> 8)"
        )
        add_step("9000_notes/2.backfill.sql", VISIT)
        add_step("9000_notes/3.concurrently.sql", "CREATE UNIQUE INDEX CONCURRENTLY one ON notes (visits)")
        add_step("9000_notes/4.backfill.py", ENCRYPT)
        with pytest.raises(asyncpg.CheckViolationError):
            await migrate(database)
        assert await database.fetchval("SELECT sum(visits) FROM notes") == 6
        with pytest.raises(SetupError, match="lacks 9000_notes"):
            await require_current_schema(database)

        await database.execute("UPDATE notes SET id = 11 WHERE id = 8")
        with pytest.raises(asyncpg.UniqueViolationError):
            await migrate(database)
        assert await database.fetchval("SELECT array_agg(visits) FROM notes") == [1] * 10

        await database.execute("UPDATE notes SET visits = id + 100")
        with pytest.raises(SetupError, match="same EKBAAR_ENCRYPTION_KEYS"):
            await migrate(database)
        assert await database.fetchval("SELECT state FROM guards WHERE name = 'unique index one'") == "on"
        assert await database.fetchval("SELECT count(secret) FROM notes") == 0

        keys, lines = [SecretStr(new_encryption_key())], []
        assert await migrate(database, keys=keys, report=lines.append) == ["9000_notes"]
        assert lines == ["Step 1 of 1: 9000_notes/4.backfill.py"]
        assert Vault(keys).decrypt(await database.fetchval("SELECT secret FROM notes")) == "hello"
        await require_current_schema(database)
