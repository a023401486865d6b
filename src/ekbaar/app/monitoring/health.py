"""Liveness and readiness probes. Readiness tests the disk too, since a full database still answers reads."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress

import asyncpg

from ekbaar.core.errors import Unavailable
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Database, DiskFull

LIVE, READY = "/health/live", "/health/ready"

# A database that has frozen would otherwise keep a probe waiting for longer than any prober does.
_TIMEOUT_SECONDS = 2
# The disk check writes a megabyte, so a good result is cached.
_DISK_CACHE_SECONDS = 5
# SQL cannot ask how much space is free. So this spills a megabyte into a temporary file, which lies beside the tables,
# is not logged or replicated, and is gone when the statement ends.
_WRITE_A_MEGABYTE = """
    SET LOCAL work_mem = '64kB';
    SET LOCAL temp_tablespaces = '';
    SELECT count(*) FROM unnest(array_fill(repeat('x', 1000), ARRAY[1000]))
"""


class Health:
    def __init__(self, database: Database, is_stopping: Callable[[], bool] = lambda: False) -> None:
        self._database = database
        self._is_stopping = is_stopping
        self._check_disk_at = 0.0
        self._pinger = Batcher(self._ping)  # Probes are public, so concurrent ones share one connection.

    async def answer(self, path: str) -> tuple[int, bytes]:
        """Any process that answers is live: a restart fixes neither overload nor the database."""
        status = await self._readiness() if path == READY else "ok"
        return 200 if status == "ok" else 503, json.dumps({"status": status}).encode()

    async def _readiness(self) -> str:
        if self._is_stopping():
            return "stopping"
        try:
            await asyncio.wait_for(self._pinger.submit(None), _TIMEOUT_SECONDS)
        except DiskFull:
            return "database_disk_full"
        except (Unavailable, TimeoutError):
            return "database_unavailable"
        return "ok"

    async def _ping(self, callers: list[None]) -> list[None]:
        if time.monotonic() < self._check_disk_at:
            await self._database.ping()
        else:
            await _require_disk_space(self._database)
            self._check_disk_at = time.monotonic() + _DISK_CACHE_SECONDS
        return callers


async def _require_disk_space(database: Database) -> None:
    """Raises `DiskFull`, or any other error that a statement can."""
    with suppress(asyncpg.ConfigurationLimitExceededError):  # temp_file_limit forbids the probe.
        async with database.snapshot_by_key() as connection:
            await connection.execute(_WRITE_A_MEGABYTE)


async def is_disk_full(database: Database) -> bool:
    try:
        await _require_disk_space(database)
    except DiskFull:
        return True
    return False
