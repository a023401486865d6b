"""Runs one simulation, from an empty database to its report."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from dataclasses import replace as with_fields
from datetime import UTC, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import structlog
from msgspec.structs import replace
from structlog.typing import EventDict

from ekbaar.app.logs import describe_exception
from ekbaar.backoffice.audit.run import audit
from ekbaar.core.clock import start_of_day
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.devkit.oracle.invariants import check_invariants
from ekbaar.devkit.oracle.observations import Observations, Violation
from ekbaar.devkit.simulation.approvers import Approvers, create_approvers
from ekbaar.devkit.simulation.cluster import Cluster
from ekbaar.devkit.simulation.environment import DAY, ApiClient, Json, UnexpectedReply
from ekbaar.devkit.simulation.fault_injection import SimulatedIO
from ekbaar.devkit.simulation.fault_rates import FaultRates
from ekbaar.devkit.simulation.hosts import task_factory
from ekbaar.devkit.simulation.incidents import AdminAccess
from ekbaar.devkit.simulation.loop import SteppedLoop
from ekbaar.devkit.simulation.report import AUDIT, NO_ERRORS, SimulationReport, make_report
from ekbaar.devkit.simulation.webhooks import EVENTS_PATH, WEBHOOKS_PATH, WebhookForwarder, open_sink
from ekbaar.devkit.simulation.workload import HOME_STATE, ROUTES, Workload, first_day
from ekbaar.devkit.stack.folder import dev_settings
from ekbaar.devkit.stack.running import new_state
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.key_checks import require_keys
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import Database, open_database
from ekbaar.infra.db.roles import service_url
from ekbaar.infra.db.shards.queries import list_shards
from ekbaar.infra.jobs.definitions import Progress, no_progress
from ekbaar.sandbox import Sandbox

_YEAR = 2027
# Nothing may move rows about at a time that the seed did not choose. No crash here is the server's own.
_SERVER_SETTINGS = ("autovacuum = off", "full_page_writes = off")
# Simulated time passes only in a delay that the oracle is given, or in a short wait for a rate limit.
_LEEWAY = timedelta(seconds=5)


class _Finished(Exception):
    """Ends the tasks that would go on for ever."""


def simulate(
    seed: int, buyers: int, progress: Progress = no_progress, *, shards: int = 1, url: str | None = None
) -> SimulationReport:
    """On a PostgreSQL server of its own, which is then deleted, or else in the empty embedded database at `url`."""
    fault_rates = FaultRates(seed)
    start = start_of_day(first_day(_YEAR, 1 + seed % 12)).astimezone(UTC)
    loop = SteppedLoop(fault_rates.random_for("turns"), start)
    loop.set_task_factory(task_factory)
    with (
        nullcontext(url) if url else _throwaway_database() as database_url,
        _errors_logged() as errors,
        asyncio.Runner(loop_factory=lambda: loop) as runner,
    ):
        return runner.run(_Simulation(loop, fault_rates, buyers, errors, progress, shards).run(database_url))


@contextmanager
def _throwaway_database() -> Iterator[str]:
    with (
        TemporaryDirectory(prefix="ekbaar-simulation-") as folder,
        EmbeddedCluster(Path(folder) / "postgres", fsync=False) as server,
    ):
        yield server.url


@dataclass(frozen=True, slots=True)
class _Simulation:
    loop: SteppedLoop
    fault_rates: FaultRates
    buyers: int
    errors: list[Violation]
    progress: Progress
    shards: int

    async def run(self, url: str) -> SimulationReport:
        stack = AsyncExitStack()
        try:
            return await self._run(url, stack)
        finally:
            async with self.loop.io_slot():
                await stack.aclose()

    async def _run(self, url: str, stack: AsyncExitStack) -> SimulationReport:
        loop, fault_rates = self.loop, self.fault_rates

        def runtime(name: str) -> Runtime:
            return Runtime(loop, fault_rates.random_for(name))

        async with loop.io_slot():
            owner = await stack.enter_async_context(open_database(url, bulk=True))
            await _prepare(owner, self.shards)
            shards = await list_shards(owner)
            database = await stack.enter_async_context(open_database(service_url(url), is_service=True))
            bulk = await stack.enter_async_context(
                open_database(service_url(url), bulk=True, is_service=True)
            )
            _, api_key = await ApiKeys(database, runtime("key")).create(SYSTEM_ACTOR, "shop", [Scope.ADMIN])
            approver_keys = await create_approvers(database, runtime("staff"))
            sink = await stack.enter_async_context(open_sink())
            sandbox = Sandbox(runtime=runtime("sandbox"), webhook_url=sink.url + WEBHOOKS_PATH)
            port = int((await sandbox.start(ticking=False)).rpartition(":")[2])
            stack.push_async_callback(sandbox.stop)
            session = await stack.enter_async_context(aiohttp.ClientSession())
            rules = Settings.model_construct(home_state=HOME_STATE, routes=ROUTES, audit_nightly=False)
            settings = dev_settings(rules, replace(new_state(), sandbox_port=port))
            vault = Vault(settings.encryption_keys)
            await require_keys(database, vault)

        observed: Observations | None = None
        cases: list[Json] = []
        try:
            async with asyncio.TaskGroup() as tasks:
                io = SimulatedIO(loop, fault_rates, database, bulk, shards, session, sandbox, sink, tasks)
                cluster = Cluster(io, vault)
                client, approvers = ApiClient(cluster, api_key), Approvers(cluster, approver_keys)
                admin = AdminAccess(loop, bulk, runtime("backstage"))
                workload = Workload(client, fault_rates, tasks, self.buyers, approvers, admin)
                io.on_message = WebhookForwarder(client, fault_rates, tasks, workload.shop.on_event).forward
                cluster.start(settings)
                tasks.create_task(self._nightly(owner))
                observed = await workload.play(sink.url + EVENTS_PATH, cluster.inject_host_faults)
                window = timedelta(days=settings.return_window_days)
                observed = with_fields(observed, return_window=window, delays=io.delays, leeway=_LEEWAY)
                cases = await client.list_all("/cases?status=closed")
                raise _Finished
        except* _Finished:
            pass
        except* UnexpectedReply as unexpected:
            self.errors.extend(Violation(NO_ERRORS, str(each)) for each in unexpected.exceptions)
        finally:
            for host in cluster.hosts:
                host.kill()
        async with loop.io_slot():
            audit_results = await audit(bulk)
        violations = [
            *(check_invariants(observed) if observed else []),
            *(Violation(AUDIT, f"{each.claim}: {fault}") for each in audit_results for fault in each.faults),
            *self.errors,
        ]
        return make_report(fault_rates, workload.shop, observed, cases, violations, io.trace.hexdigest())

    async def _nightly(self, database: Database) -> None:
        while True:
            self.progress("Days", int(self.loop.time() // DAY), None)
            await asyncio.sleep(DAY)
            async with self.loop.io_slot(), database.connection() as connection:
                await connection.execute("VACUUM")


async def _prepare(database: Database, shards: int) -> None:
    async with database.connection() as connection:
        for setting in _SERVER_SETTINGS:
            await connection.execute(f"ALTER SYSTEM SET {setting}")
        await connection.execute("SELECT pg_reload_conf()")
    await migrate(database, shards=shards)


@contextmanager
def _errors_logged() -> Iterator[list[Violation]]:
    """Faults give warnings, and only a bug gives an error."""
    errors: list[Violation] = []

    def keep(_: object, level: str, entry: EventDict) -> EventDict:
        if level in ("error", "exception"):
            errors.append(Violation(NO_ERRORS, f"The log has {describe_exception(entry)}"))
        raise structlog.DropEvent

    before = structlog.get_config()
    structlog.configure(processors=[keep])
    try:
        yield errors
    finally:
        structlog.configure(**before)
