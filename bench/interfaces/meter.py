"""Makes a call as a user would, and notes its time, the buffers that PostgreSQL read for it, and its memory."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex
from time import perf_counter
from typing import Any

import asyncpg
import psutil
from msgspec import Struct

from bench.rig import WrongResult
from ekbaar.devkit.stack.client import Client

# The first warms the caches of a new connection. Of the others the quickest counts.
_READS = 3
_SAMPLE_SECONDS = 0.02
_MAX_KEPT_BYTES = 64_000_000
_STATEMENTS = """
    SELECT sum(buffers) OVER ()::bigint, query
    FROM pg_stat_statements, LATERAL (SELECT shared_blks_hit + shared_blks_read + temp_blks_read AS buffers) AS read
    WHERE dbid <> (SELECT oid FROM pg_database WHERE datname = current_database()) ORDER BY buffers DESC LIMIT 1
"""


class Cost(Struct, kw_only=True):
    is_batch: bool  # Its input or its output grows with the database.
    seconds: float = 0
    buffers: int = 0
    memory_mb: int = 0  # a command's peak, or how much the server grew
    heaviest_statement: str = ""


@dataclass(slots=True)
class Meter:
    """A call is written with `{names}` in it, which `ids` fills in."""

    client: Client  # for what is not measured
    ids: dict[str, str]
    folder: Path
    environment: dict[str, str]
    server: psutil.Process
    server_url: str
    statistics: asyncpg.Connection
    costs: dict[str, Cost] = field(default_factory=dict)

    async def get(self, path: str, *, is_batch: bool = False, key: str | None = None) -> Any:
        name, tries = f"GET {path}", []
        for _ in range(1 if is_batch else _READS):
            reply = await self.call(name, is_batch=is_batch, key=key)
            tries.append(self.costs[name])
        self.costs[name] = min(tries[-_READS + 1 :], key=lambda cost: cost.seconds)
        self.costs[name].buffers = min(each.buffers for each in tries)
        return reply

    async def call(
        self,
        name: str,
        body: object = None,
        *,
        data: object = None,
        is_batch: bool = False,
        key: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> Any:
        """`name` is a method and a path, and then any words that tell it from another call."""
        method, path, *_ = name.split()
        authorised = {"Authorization": f"Bearer {key or self.client.addresses.api_key}"}
        content, before_bytes = bytearray(), self.server.memory_info().rss
        async with self._measuring(name, is_batch) as cost:
            with _sampling_memory(self.server, before_bytes, cost):
                async with self.client.session.request(
                    method,
                    self.server_url + path.format_map(self.ids),
                    json=body,
                    data=data,
                    headers=authorised | {"Idempotency-Key": token_hex(8)} | (headers or {}),
                    allow_redirects=not path.startswith("/pay/"),
                ) as response:
                    async for part in response.content.iter_any():
                        content += part if len(content) < _MAX_KEPT_BYTES else b""
        if not response.ok or "/sign-in" in response.url.path.removeprefix(path):
            raise WrongResult(
                f"{name} answered {response.status}: {content[-1500:].decode(errors='replace')}"
            )
        is_json = response.content_type == "application/json" and content and not is_batch
        return json.loads(content) if is_json else content

    async def command(self, line: str, *, is_batch: bool = False, exits: tuple[int, ...] = (0,)) -> str:
        """Returns the start of what it printed."""
        words = [each.format_map(self.ids) for each in line.split()]
        output, errors = self.folder / "output", self.folder / "errors"
        with output.open("w") as printed, errors.open("w") as complained:
            async with self._measuring(f"ekbaar {line}", is_batch) as cost:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-m", "ekbaar", *words),
                    env=self.environment,
                    cwd=self.folder,
                    stdout=printed,
                    stderr=complained,
                )
                with _sampling_memory(psutil.Process(process.pid), 0, cost):
                    await process.wait()
        with output.open(errors="replace") as printed:
            start = printed.read(100_000)
        if process.returncode not in exits:
            raise WrongResult(f"ekbaar {line} failed: {start[-1500:]}{errors.read_text()[-1500:]}")
        return start.strip()

    @asynccontextmanager
    async def _measuring(self, name: str, is_batch: bool) -> AsyncIterator[Cost]:
        cost = self.costs[name] = Cost(is_batch=is_batch)
        await self.statistics.execute("SELECT pg_stat_statements_reset()")
        began = perf_counter()
        yield cost
        cost.seconds = perf_counter() - began
        cost.buffers, cost.heaviest_statement = await self.statistics.fetchrow(_STATEMENTS) or (0, "")


@contextmanager
def _sampling_memory(process: psutil.Process, before_bytes: int, cost: Cost) -> Iterator[None]:
    """By samples, since the peak that the system reports for a child counts its parent's memory too."""

    async def sample() -> None:
        with suppress(psutil.NoSuchProcess):
            while True:
                await asyncio.sleep(_SAMPLE_SECONDS)
                cost.memory_mb = max(cost.memory_mb, round((process.memory_info().rss - before_bytes) / 1e6))

    sampling = asyncio.create_task(sample())
    try:
        yield
    finally:
        sampling.cancel()
