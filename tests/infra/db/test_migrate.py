import asyncio
import shutil

import asyncpg
import pytest

from ekbaar.core.errors import SetupError
from ekbaar.infra.db import migrate as migrations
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


async def test_a_later_migration_is_applied_atomically(empty_database_url, tmp_path, monkeypatch):
    shutil.copytree(migrations._FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(migrations, "_FOLDER", tmp_path)
    async with open_database(empty_database_url) as database:
        await migrate(database)
        (later := tmp_path / "9000_notes").mkdir()
        (later / "1.sql").write_text("CREATE TABLE notes (note text);\n")
        (later / "2.sql").write_text("INSERT INTO misspelt VALUES ('hello');\n")
        with pytest.raises(asyncpg.UndefinedTableError):
            await migrate(database)
        (later / "2.sql").write_text("INSERT INTO notes VALUES ('hello');\n")
        assert await migrate(database) == ["9000_notes"]
