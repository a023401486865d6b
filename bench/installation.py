"""Real `serve` and `worker` processes with production's settings, the sandbox in another, and what each costs."""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from multiprocessing import get_context
from secrets import token_hex

import msgspec
import psutil

from bench import aggregator
from bench.aggregator import PROVIDER
from bench.minimal_http import HOST, Client, free_port
from bench.rig import Rig, WrongResult, load_sellers
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.db.roles import service_url
from ekbaar.payments.waiting_room import RoomRequest, WaitingRoom
from ekbaar.sandbox.interfaces import Account

SELLERS = 30_000
_START_SECONDS = 60
_AMPLE_PER_MINUTE = 1_000_000


@dataclass(frozen=True, slots=True)
class Installation:
    servers: list[Client]
    sandbox: Client
    _parts: dict[str, list[psutil.Process]]
    _postmasters: dict[str, psutil.Process]

    def cpu_seconds(self) -> dict[str, float]:
        """So far, by part. A process of PostgreSQL's that has ended counts among its parent's children."""
        seconds = {
            name: sum(sum(each.cpu_times()[:2]) for each in part) for name, part in self._parts.items()
        }
        for name, postmaster in self._postmasters.items():
            seconds[name] = sum(postmaster.cpu_times()[:4])
            for backend in postmaster.children():
                with suppress(psutil.NoSuchProcess):
                    seconds[name] += sum(backend.cpu_times()[:2])
        return seconds

    def memory_mb(self) -> dict[str, int]:
        """Of each part's largest process."""
        return {
            name: round(max(each.memory_info().rss for each in part) / 1e6)
            for name, part in self._parts.items()
        }


@asynccontextmanager
async def install(rig: Rig, processes: int, *, is_rate_limited: bool) -> AsyncIterator[Installation]:
    await load_sellers(rig, SELLERS)
    _, key = await ApiKeys(rig.database, Runtime()).create("bench", "shop", [Scope.ADMIN])
    sandbox_port, *ports = [free_port() for _ in range(1 + processes)]
    account = Account("rzp_test_bench", token_hex(16), token_hex(16))
    provider = {
        "key_id": account.key_id,
        "key_secret": account.key_secret,
        "webhook_secrets": [account.webhook_secret],
        "base_url": f"http://{HOST}:{sandbox_port}/{PROVIDER}",
        "calls_per_minute": {"all": _AMPLE_PER_MINUTE} if is_rate_limited else {},
    }
    if is_rate_limited:
        await WaitingRoom(rig.database, Runtime()).set(
            "bench", RoomRequest(checkouts_per_minute=_AMPLE_PER_MINUTE)
        )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("EKBAAR_")} | {
        "EKBAAR_DATABASE_URL": service_url(rig.url),
        "EKBAAR_PUBLIC_URL": f"http://{HOST}:{ports[0]}",
        "EKBAAR_HOME_STATE": "29",
        "EKBAAR_ENCRYPTION_KEYS": f'["{rig.settings.encryption_keys[0].get_secret_value()}"]',
        "EKBAAR_PROVIDERS": msgspec.json.encode({PROVIDER: provider}).decode(),
        # Each would begin at once in a new database, and neither falls in a sale's peak.
        "EKBAAR_RECONCILE_DAILY": "false",
        "EKBAAR_AUDIT_NIGHTLY": "false",
    }
    async with AsyncExitStack() as parts:
        log = parts.enter_context((rig.folder / "ekbaar.log").open("a"))

        def start(*words: str) -> psutil.Process:
            command = [sys.executable, "-m", "ekbaar", *words]
            process = subprocess.Popen(command, env=environment, cwd=rig.folder, stderr=log)
            parts.enter_context(process)
            parts.callback(process.terminate)
            return psutil.Process(process.pid)

        sandbox = get_context("spawn").Process(target=aggregator.run, args=(account, sandbox_port, ports))
        sandbox.start()
        parts.callback(sandbox.kill)
        installation = Installation(
            [Client(port, f"authorization: Bearer {key}\r\n") for port in ports],
            Client(sandbox_port),
            {
                "serve": [start("serve", "--port", str(port)) for port in ports],
                "worker": [start("worker") for _ in ports],
                "sandbox": [psutil.Process(sandbox.pid)],
                "generator": [psutil.Process()],
            },
            {
                file.parent.parent.name: psutil.Process(int(file.read_text().split()[0]))
                for file in rig.folder.glob("*/data/postmaster.pid")
            },
        )
        for client in (*installation.servers, installation.sandbox):
            parts.callback(client.close)
            await _await_listening(client)
        yield installation
    for line in (rig.folder / "ekbaar.log").open():
        if '"error"' in line and msgspec.json.decode(line)["level"] == "error":
            raise WrongResult(f"An error was logged: {line}")


async def _await_listening(client: Client) -> None:
    async with asyncio.timeout(_START_SECONDS):
        while True:
            with suppress(ConnectionError):
                await client.call("GET", "/health/live")
                return
            await asyncio.sleep(0.1)
