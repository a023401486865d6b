"""Whether the database has room to write. A server with a full disk goes on answering reads."""

from contextlib import suppress

import asyncpg

from ekbaar.infra.db.pool import Database, DiskFull

# SQL cannot ask how much space is free. So this spills a megabyte into a temporary file, which lies beside the tables,
# is not logged or replicated, and is gone when the statement ends.
_WRITE_A_MEGABYTE = """
    SET LOCAL work_mem = '64kB';
    SET LOCAL temp_tablespaces = '';
    SELECT count(*) FROM unnest(array_fill(repeat('x', 1000), ARRAY[1000]))
"""


async def require_disk_space(database: Database) -> None:
    """Raises `DiskFull`, or any other error that a statement can."""
    with suppress(asyncpg.ConfigurationLimitExceededError):  # temp_file_limit forbids the probe.
        async with database.snapshot_by_key() as connection:
            await connection.execute(_WRITE_A_MEGABYTE)


async def is_disk_full(database: Database) -> bool:
    try:
        await require_disk_space(database)
    except DiskFull:
        return True
    return False
