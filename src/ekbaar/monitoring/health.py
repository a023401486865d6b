"""Whether a process should be restarted, and whether it should be given work."""

import asyncio
import json
from collections.abc import Callable

from ekbaar.core.errors import Unavailable
from ekbaar.db.batching import Batcher
from ekbaar.db.pool import Database

LIVE, READY = "/health/live", "/health/ready"

# A database that has frozen would otherwise keep a probe waiting for longer than any prober does.
_PATIENCE_SECONDS = 2


class Health:
    def __init__(self, database: Database, is_stopping: Callable[[], bool] = lambda: False) -> None:
        self._database = database
        self._is_stopping = is_stopping
        self._pinger = Batcher(self._ping)  # Anybody may ask, so any number share one connection.

    async def answer(self, path: str) -> tuple[int, bytes]:
        """To answer at all is to be live: a restart mends neither overload nor the database."""
        status = await self._readiness() if path == READY else "ok"
        return 200 if status == "ok" else 503, json.dumps({"status": status}).encode()

    async def _readiness(self) -> str:
        if self._is_stopping():
            return "stopping"
        try:
            await asyncio.wait_for(self._pinger.submit(None), _PATIENCE_SECONDS)
        except (Unavailable, TimeoutError):
            return "database_unavailable"
        return "ok"

    async def _ping(self, callers: list[None]) -> list[None]:
        await self._database.ping()
        return callers
