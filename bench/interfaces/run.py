"""Makes every call on one database."""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import date
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import asyncpg
import psutil

from bench.interfaces import commands, reads, writes
from bench.interfaces.databases import open_stack
from bench.interfaces.meter import Cost, Meter
from bench.minimal_http import HOST, free_port
from bench.rig import progress_note
from ekbaar.backoffice.reports.parameters import quarter_of
from ekbaar.core.clock import day_of
from ekbaar.devkit.stack.client import Client
from ekbaar.devkit.stack.logins import console_link
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.jobs.worker import Worker

Part = Callable[[Meter], Awaitable[None]]

# In this order: the last ones leave work that no worker is to do.
PARTS: Sequence[Part] = (
    *(reads.read_api, reads.read_console, reads.read_reports, reads.export_journal),
    *(writes.pay, writes.deliver_and_refund, writes.answer_disputes, writes.manage_sellers, writes.approve),
    writes.administer,
    *(commands.run_quick_commands, commands.reconcile, commands.close_month, commands.pay_by_bank_file),
)
_START_SECONDS = 60
_SERIALS = ("batch", "bank_line", "journal", "closing_paise")


async def measure_one(
    path: Path, examples: dict[str, str], copies: int, parts: Sequence[Part] = PARTS
) -> dict[str, Cost]:
    async with open_meter(path, examples, copies) as meter:
        for part in parts:
            progress_note(f"{copies:,} copies: {part.__name__.replace('_', ' ')}.")
            await part(meter)
    return meter.costs


@asynccontextmanager
async def open_meter(path: Path, examples: dict[str, str], copies: int) -> AsyncIterator[Meter]:
    """The calls go to a `serve` of their own, so that its memory is theirs."""
    async with AsyncExitStack() as parts:
        stack = await parts.enter_async_context(open_stack(path))
        await stack.time.finish_work()
        # Without a heartbeat, money would be frozen after two minutes.
        await parts.enter_async_context(Worker([], [stack.services.recovery.periodic_task()]).running())
        session = await parts.enter_async_context(
            aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True), timeout=aiohttp.ClientTimeout())
        )
        (await session.get(console_link(stack.addresses, "checker"))).release()
        statistics = await asyncpg.connect(
            urlsplit(stack.addresses.database_url)._replace(path="/postgres").geturl()
        )
        parts.push_async_callback(statistics.close)
        await statistics.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")

        ids = examples | {name: str(int(examples[name]) * copies) for name in _SERIALS}
        ids |= {
            "today": str(day_of(stack.services.runtime.now())),
            "quarter": quarter_of(date.fromisoformat(f"{ids['month']}-01")),
        }
        for name in ("maker", "checker"):
            _, ids[f"{name}_key"] = await stack.services.keys.create("bench", name, [Scope.READ], name)

        folder = path / "work"
        folder.mkdir(exist_ok=True)
        (folder / "ekbaar.toml").write_text(f'data_dir = "{path}"\n[payout_providers.bank_file]\n')
        environment = {name: value for name, value in os.environ.items() if not name.startswith("EKBAAR_")}
        port = free_port()
        log = parts.enter_context((folder / "serve.log").open("w"))
        command = [sys.executable, "-m", "ekbaar", "serve", "--port", str(port)]
        server = parts.enter_context(
            await asyncio.to_thread(subprocess.Popen, command, env=environment, cwd=folder, stderr=log)
        )
        parts.callback(server.terminate)
        await _await_listening(session, url := f"http://{HOST}:{port}")
        yield Meter(
            Client(session, stack.addresses),
            ids,
            folder,
            environment,
            psutil.Process(server.pid),
            url,
            statistics,
        )


async def _await_listening(session: aiohttp.ClientSession, url: str) -> None:
    async with asyncio.timeout(_START_SECONDS):
        while True:
            with suppress(aiohttp.ClientConnectionError):
                (await session.get(f"{url}/health/live")).release()
                return
            await asyncio.sleep(0.1)
