"""The simulator's workload, run against real processes that are killed as it goes.

Two API processes and two workers reach PostgreSQL through a proxy that counts their commits. Every so many, one of
the five is killed, so kills fall when there is work in flight. The proxy also cuts connections in mid-commit.
"""

import asyncio
import heapq
import os
import signal
import subprocess
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from itertools import count, cycle
from urllib.parse import urlsplit

import aiohttp
import msgspec
from msgspec.structs import replace

from ekbaar.app.services import open_services
from ekbaar.backoffice.audit.run import audit
from ekbaar.core.clock import next_month, start_of_day
from ekbaar.core.errors import Unavailable
from ekbaar.core.settings import Settings
from ekbaar.devkit.simulation.approvers import Approvers, create_approvers
from ekbaar.devkit.simulation.environment import ApiClient, Reply
from ekbaar.devkit.simulation.fault_rates import FaultRates
from ekbaar.devkit.simulation.webhooks import EVENTS_PATH, WEBHOOKS_PATH, WebhookForwarder, open_sink
from ekbaar.devkit.simulation.workload import ROUTES, Workload, first_day
from ekbaar.devkit.stack.folder import HOST, Addresses, dev_settings
from ekbaar.devkit.stack.running import new_state
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.db.embedded import EmbeddedCluster, cluster_folder, make_private_folder
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.infra.jobs.worker import Worker
from ekbaar.sandbox import Sandbox
from tests.free_ports import free_port
from tests.processes.installation import EKBAAR

VICTIMS = ("serve 0", "worker 0", "postgres", "serve 1", "worker 1")
CUT_RATE = 0.01
STEP_SECONDS = 0.02
RETRY_SECONDS = 0.3
LONGEST_STRIDE = timedelta(hours=3)


class ChaosRun:
    programs = ("serve 0", "worker 0", "serve 1", "worker 1")
    victims = VICTIMS

    def __init__(self, installation, seed, commits_between_kills):
        self.installation = installation
        self.fault_rates = FaultRates(seed)
        self.random = self.fault_rates.random_for("mayhem")
        self.commits_between_kills = commits_between_kills
        self.kills = Counter()
        self.cuts = Counter()
        self.processes = {}
        self.ports = [free_port(), free_port()]
        self.kill_is_due = asyncio.Event()
        self.sleepers, self.arrivals = [], count()
        self.calls_in_flight = 0

    # The workload's `Environment`

    def now(self):
        return self.clock.now()

    async def sleep(self, seconds):
        woken = asyncio.get_running_loop().create_future()
        heapq.heappush(self.sleepers, (self.now() + timedelta(seconds=seconds), next(self.arrivals), woken))
        await woken

    async def to_ekbaar(self, method, path, headers, body):
        url, reply = f"http://{HOST}:{self.random.choice(self.ports)}{path}", None
        self.calls_in_flight += 1
        try:
            with suppress(aiohttp.ClientError):
                async with self.session.request(method, url, headers=headers, data=body) as response:
                    reply = Reply(response.status, await response.read())
            if reply is None or reply.status == 503:
                await asyncio.sleep(RETRY_SECONDS)  # A restart takes real time, however the clock jumps.
            return reply
        finally:
            self.calls_in_flight -= 1

    async def to_sandbox(self, method, path, body):
        self.calls_in_flight += 1
        try:
            async with self.session.request(method, self.sandbox.url + path, data=body) as response:
                return Reply(response.status, await response.read())
        finally:
            self.calls_in_flight -= 1

    async def play(self, buyers):
        """The observations for the oracle, and the audit's faults."""
        async with self.running() as api_key, asyncio.TaskGroup() as tasks:
            client = ApiClient(self, api_key)
            workload = Workload(client, self.fault_rates, tasks, buyers, Approvers(self, self.approver_keys))
            forwarder = WebhookForwarder(client, self.fault_rates, tasks, workload.shop.on_event)
            background = [
                tasks.create_task(each) for each in (self.advance_clock(forwarder), self.keep_killing())
            ]
            observed = await workload.play(self.sink.url + EVENTS_PATH, lambda: None)
            for each in (*background, *(woken for *_, woken in self.sleepers)):
                each.cancel()
            return observed, [
                fault for verdict in await audit(self.services.bulk) for fault in verdict.faults
            ]

    @asynccontextmanager
    async def running(self):
        folder = self.installation.data
        make_private_folder(folder.path)
        self.clock = folder.clock()
        month = next_month(self.now().date())
        self.clock.move_to(start_of_day(first_day(month.year, month.month)))
        async with AsyncExitStack() as parts:
            our_url, url = await self.open_database(parts)

            self.sink = await parts.enter_async_context(open_sink())
            self.session = await parts.enter_async_context(aiohttp.ClientSession())
            self.sandbox = Sandbox(runtime=folder.runtime(), webhook_url=self.sink.url + WEBHOOKS_PATH)
            state = replace(new_state(), sandbox_port=urlsplit(await self.sandbox.start()).port)
            parts.push_async_callback(self.sandbox.stop)
            folder.write_state(state)
            folder.write_addresses(Addresses(api_url="", api_key="", sandbox_url="", database_url=url))
            routes = {method.value: [each.model_dump() for each in ROUTES[method]] for method in ROUTES}
            self.environment = self.installation.environment | {
                "EKBAAR_DATABASE_URL": url,
                "EKBAAR_ROUTES": msgspec.json.encode(routes).decode(),
            }

            # Ours does no work. It only says when some is due.
            settings = dev_settings(Settings.model_construct(data_dir=folder.path), state)
            self.services = await parts.enter_async_context(
                open_services(our_url, folder.runtime(), settings)
            )
            parts.callback(self.stop_all)
            for name in self.programs:
                await self.start(name)
            self.approver_keys = await create_approvers(self.services.database, self.services.runtime)
            yield (await self.services.keys.create("test", "shop", [Scope.ADMIN]))[1]

    async def open_database(self, parts):
        """Migrated. The owner's URL for ourselves, and the one for the processes."""
        self.cluster = parts.enter_context(EmbeddedCluster(cluster_folder(self.installation.data.path)))
        async with open_database(self.cluster.url, bulk=True) as owner:
            await migrate(owner)
        return await self.behind_proxy(parts)

    async def behind_proxy(self, parts):
        self.server = urlsplit(self.cluster.url)
        proxy = await asyncio.start_server(self.proxy_connection, HOST, 0)
        parts.callback(proxy.close)
        port = proxy.sockets[0].getsockname()[1]
        return self.cluster.url, self.cluster.url.replace(f":{self.server.port}/", f":{port}/")

    async def advance_clock(self, forwarder):
        """Whenever nothing is in progress, jump the clock to the next time that anything waits for."""
        idle_since, scheduler = self.now(), Worker(self.services.jobs, [])
        while True:
            await asyncio.sleep(STEP_SECONDS)
            for message in self.sink.collect():
                forwarder.forward(message)
            while self.sleepers and self.sleepers[0][0] <= self.now():
                heapq.heappop(self.sleepers)[-1].set_result(None)
                idle_since = self.now()
            with suppress(Unavailable):
                due_at, is_publishing = await scheduler.next_due(), await self.has_unpublished_events()
                now = self.now()
                if self.sleepers and due_at > now and not (self.calls_in_flight or is_publishing):
                    stride = min((now - idle_since) * 2, LONGEST_STRIDE)
                    self.clock.move_to(min(self.sleepers[0][0], max(due_at, now + stride)))

    async def has_unpublished_events(self):
        async with self.services.database.connection() as connection:
            is_pending = await fetch_all(connection, "SELECT true FROM shard.pending_effects LIMIT 1")
            return is_pending or await connection.fetchval("SELECT EXISTS (SELECT FROM unpublished_events)")

    async def keep_killing(self):
        for name in cycle(self.random.sample(self.victims, len(self.victims))):
            await self.kill_is_due.wait()
            if name.startswith("postgres"):
                await kill_server(*self.server_named(name))
            else:
                self.processes[name].kill()
                await asyncio.to_thread(self.processes[name].wait)
            self.kills[name] += 1
            await self.start(name)
            self.kill_is_due.clear()

    async def start(self, name):
        """A process that cannot reach the database as it starts gives up, and is started again."""
        if name.startswith("postgres"):
            await asyncio.to_thread(self.server_named(name)[0].start)
            return
        command, number = name.split()
        port = ["--port", str(self.ports[int(number)])] if command == "serve" else []
        while True:
            log = self.installation.folder / f"{next(self.arrivals)}.log"
            with log.open("w") as output:
                self.processes[name] = process = subprocess.Popen(  # noqa: ASYNC220
                    [*EKBAAR, command, *port],
                    env=self.environment,
                    cwd=self.installation.folder,
                    stderr=output,
                )
            while process.poll() is None:
                if '"is_dev"' in log.read_text():
                    return
                await asyncio.sleep(STEP_SECONDS)
            assert "cannot be reached" in log.read_text(), log.read_text()

    def server_named(self, name):
        return self.cluster, cluster_folder(self.installation.data.path)

    def stop_all(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

    # The proxy

    async def proxy_connection(self, from_client, to_client):
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(HOST, self.server.port)
            back = asyncio.create_task(relay(from_server, to_client))
            try:
                while data := await from_client.read(2**16):
                    cut = self.on_commit() if data.endswith(b"COMMIT\0") else None
                    if cut != "before the server had it":
                        to_server.write(data)
                    if cut:
                        break
            finally:
                back.cancel()
                to_server.close()
        to_client.transport.abort()

    def on_commit(self):
        if self.fault_rates.are_off:
            return None
        if self.random.random() < 1 / self.commits_between_kills:
            self.kill_is_due.set()
        if self.random.random() >= CUT_RATE:
            return None
        cut = self.random.choice(("before the server had it", "before the client heard"))
        self.cuts[cut] += 1
        return cut


async def kill_server(server, folder):
    os.kill(int((folder / "data" / "postmaster.pid").read_text().split()[0]), signal.SIGKILL)
    await asyncio.to_thread(server.stop)  # which finds it dead, and kills its children too


async def relay(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.transport.abort()
