"""A synchronous standby of the benchmark's server, on the same machine and disk."""

import asyncio
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from bench.minimal_http import free_port
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.postmaster import Postmaster

_START_SECONDS = 60
_IS_SYNCHRONOUS = "SELECT true FROM pg_stat_replication WHERE sync_state = 'sync'"


def copy_cluster(stopped: Path, folder: Path) -> None:
    """With `cp`, which keeps the files' owner."""
    folder.mkdir()
    subprocess.run(["cp", "-Rp", stopped / "data", folder], check=True)


@asynccontextmanager
async def running_standby(folder: Path, primary: Database, primary_url: str) -> AsyncIterator[None]:
    """Inside, every commit on the primary waits until the copy in `folder` has flushed it."""
    (folder / "data/standby.signal").touch()
    with (folder / "data/postgresql.auto.conf").open("a") as settings:
        settings.write(f"primary_conninfo = '{primary_url}'\n")
    server = Postmaster(folder / "data", folder / "server.log")
    server.start(free_port())
    try:
        await primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        await primary.execute("SELECT pg_reload_conf()")
        async with asyncio.timeout(_START_SECONDS):
            while not await primary.fetchval(_IS_SYNCHRONOUS):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        yield
    finally:
        server.stop()
