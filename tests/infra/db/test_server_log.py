import asyncpg
import pytest

from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.pool import open_database


async def test_the_embedded_servers_log_does_not_quote_a_row_that_it_refused(tmp_path):
    with EmbeddedCluster(tmp_path, fsync=False) as cluster:
        async with open_database(cluster.url) as database, database.connection() as connection:
            await connection.execute("CREATE TABLE buyers (phone text, CONSTRAINT never CHECK (false))")
            with pytest.raises(asyncpg.CheckViolationError):
                await connection.execute("INSERT INTO buyers VALUES ($1)", "9000000001")
    log = (tmp_path / "server.log").read_text()
    assert 'violates check constraint "never"' in log
    assert "9000000001" not in log
