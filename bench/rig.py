"""A throwaway installation to measure: its own PostgreSQL, with fsync on, and the sandbox."""

import asyncio
import logging
import os
import resource
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from hashlib import md5
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, TypeVar
from urllib.parse import urlsplit

import uvloop
from msgspec.structs import replace

from bench.citus_cluster import citus_cluster
from bench.standby import copy_cluster, running_standby
from ekbaar.app.cli.output import stages
from ekbaar.app.logs import configure_logging
from ekbaar.app.services import Services, open_services
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.devkit.stack.folder import dev_settings
from ekbaar.devkit.stack.running import new_state
from ekbaar.infra.db.binaries import Account, find_binaries
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.key_checks import require_keys
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import Database, open_database
from ekbaar.infra.jobs.definitions import Progress
from ekbaar.sandbox import Sandbox

T = TypeVar("T", covariant=True)
Work = Callable[[Services, Progress], Awaitable[T]]

_YARDSTICK = Path(__file__).parent / "yardstick" / "measure"
# As any production server would have, at the least. The yardstick runs with them too.
SERVER_SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "8GB", "min_wal_size": "2GB"}
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


# Straight into the tables. Their PANs are never decrypted.
_SELLERS = """
    WITH bench_sellers AS (
        SELECT n, 'seller-' || left(md5(n::text), 12) AS id, md5('pan' || n) AS pan_key FROM generate_series(1, $1) AS n
    ), with_pans AS (
        INSERT INTO pans SELECT pan_key, '' FROM bench_sellers
    )
    INSERT INTO sellers (
        id, name, commission_bps, pan_key, is_pan_operative, taxpayer, state, gstin_suffix, registration,
        verified_at, created_at, updated_at
    )
    SELECT id, 'Seller ' || n, 1000, pan_key, true, 'individual', '29', '1Z5', 'regular', now(), now(), now()
    FROM bench_sellers
"""


class WrongResult(Exception):
    """A speed counts only if the work was done right."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongResult(f"{what}: {found}, and it should be {wanted}.")


def progress_note(line: str) -> None:
    print(line, file=sys.stderr)  # noqa: T201


@dataclass(frozen=True, slots=True)
class Timed(Generic[T]):
    result: T
    seconds: float
    peak_mb: float


@dataclass(frozen=True, slots=True)
class Rig:
    folder: Path
    url: str
    settings: Settings
    database: Database

    async def yardstick(self, seconds: int) -> int:
        progress_note("Measuring the yardstick.")
        await self.vacuum_and_checkpoint()
        path = os.pathsep.join([str(find_binaries(Account.for_new_cluster())), os.environ["PATH"]])
        process = await asyncio.create_subprocess_exec(
            _YARDSTICK,
            self.url,
            str(seconds),
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"PATH": path},
        )
        output, _ = await process.communicate()
        expect("The yardstick's exit code", process.returncode, 0)
        return int(output)

    @asynccontextmanager
    async def second_database(self) -> AsyncIterator["Rig"]:
        """An empty database on the same server."""
        async with self.database.connection() as connection:
            await connection.execute("CREATE DATABASE another")
        url = urlsplit(self.url)._replace(path="/another").geturl()
        async with open_database(url, bulk=True) as database:
            await migrate(database)
            yield Rig(self.folder, url, self.settings, database)

    async def warm_up(self) -> None:
        """A server that has been up a while has touched all its buffers, and has WAL files to use again."""
        progress_note("Warming the server up.")
        async with self.database.connection() as connection:
            await connection.execute("CREATE TABLE filler (kilobyte text)")
            await connection.execute(
                "INSERT INTO filler SELECT repeat('-', 1000) FROM generate_series(1, 1e6)"
            )
            await connection.execute("DROP TABLE filler")
        await self.vacuum_and_checkpoint()

    async def vacuum_and_checkpoint(self) -> None:
        """So that what follows does not pay for the loading."""
        async with self.database.connection() as connection:
            await connection.execute("VACUUM ANALYZE")
            await connection.execute("CHECKPOINT")

    async def timed(self, work: Work[T]) -> Timed[T]:
        """In a new process, so that the peak of memory is this work's own."""
        await self.vacuum_and_checkpoint()
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return await asyncio.wrap_future(pool.submit(_time, self.url, self.settings, work))


@asynccontextmanager
async def open_rig(
    *, with_standby: bool = False, shards: int = 1, on_citus: bool = False
) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="ekbaar-bench-")))
        if on_citus:
            nodes = citus_cluster(folder, fsync=True, settings=SERVER_SETTINGS)
            url = (await asyncio.to_thread(stack.enter_context, nodes)).url
        else:
            with EmbeddedCluster(folder / "postgresql") as cluster:
                async with open_database(cluster.url) as database, database.connection() as connection:
                    for name, value in SERVER_SETTINGS.items():
                        await connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
            if with_standby:
                copy_cluster(folder / "postgresql", folder / "standby")
            url = stack.enter_context(EmbeddedCluster(folder / "postgresql")).url
        database = await stack.enter_async_context(open_database(url, bulk=True))
        await migrate(database, shards=shards)
        if with_standby:
            await stack.enter_async_context(running_standby(folder / "standby", database, url))
        sandbox = Sandbox(runtime=Runtime(), webhook_url="http://127.0.0.1/never-called")
        port = int((await sandbox.start(0)).rpartition(":")[2])
        stack.push_async_callback(sandbox.stop)
        settings = dev_settings(
            Settings.model_construct(data_dir=folder), replace(new_state(), sandbox_port=port)
        )
        # Before rows are loaded whose secrets are blank.
        await require_keys(database, Vault(settings.encryption_keys))
        yield Rig(folder, url, settings, database)


async def load_sellers(rig: Rig, sellers: int) -> None:
    async with rig.database.transaction() as connection:
        await connection.execute("SET LOCAL ekbaar.actor = 'bench'")
        await connection.execute(_SELLERS, sellers)


def seller_id(number: int) -> str:
    return f"seller-{md5(str(number).encode(), usedforsecurity=False).hexdigest()[:12]}"


def _time(url: str, settings: Settings, work: Work[T]) -> Timed[T]:
    async def run() -> Timed[T]:
        async with open_services(url, Runtime(), settings) as services:
            with stages() as progress:
                started = time.perf_counter()
                result = await work(services, progress)
                seconds = time.perf_counter() - started
        return Timed(
            result, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT_BYTES / 1e6
        )

    configure_logging(logging.WARNING)
    return uvloop.run(run())
