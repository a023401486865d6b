"""Runs one simulation, from an empty database to its report."""

import asyncio
import gc
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from dataclasses import replace as with_fields
from datetime import UTC, timedelta
from itertools import count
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
from ekbaar.core.settings import BANK_FILE, BankFileSettings, Settings
from ekbaar.core.vault import Vault
from ekbaar.devkit.oracle.invariants import check_invariants
from ekbaar.devkit.oracle.observations import Observations, Violation
from ekbaar.devkit.simulation.admin import AdminAccess
from ekbaar.devkit.simulation.approvers import Approvers, create_approvers
from ekbaar.devkit.simulation.carts import HOME_STATE
from ekbaar.devkit.simulation.cluster import Cluster
from ekbaar.devkit.simulation.database import SimulatedDatabase
from ekbaar.devkit.simulation.environment import DAY, ApiClient, UnexpectedReply
from ekbaar.devkit.simulation.fault_injection import SimulatedIO
from ekbaar.devkit.simulation.fault_rates import FaultRates
from ekbaar.devkit.simulation.hosts import task_factory
from ekbaar.devkit.simulation.loop import SteppedLoop
from ekbaar.devkit.simulation.report import AUDIT, NO_ERRORS, SimulationReport, make_report
from ekbaar.devkit.simulation.variants import Variant, choose_variant
from ekbaar.devkit.simulation.webhooks import EVENTS_PATH, WEBHOOKS_PATH, WebhookForwarder, open_sink
from ekbaar.devkit.simulation.workload import ROUTES, Workload
from ekbaar.devkit.stack.folder import dev_settings
from ekbaar.devkit.stack.running import new_state
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.key_checks import require_keys
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.shards.queries import list_shards
from ekbaar.infra.jobs.definitions import Progress, no_progress
from ekbaar.sandbox import Sandbox

# Nothing may move rows about at a time that the seed did not choose. No crash here is the server's own.
_SERVER_SETTINGS = ("autovacuum = off", "full_page_writes = off")
# Simulated time passes only in a delay that the oracle is given, or in a short wait for a rate limit.
_LEEWAY = timedelta(seconds=5)
# A vacuum visits every table, and a smaller run leaves too few dead rows in a day to repay that.
_BUYERS_FOR_DAILY_VACUUMS = 1000
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Finished(Exception):
    """Ends the tasks that would go on for ever."""


def simulate(
    seed: int,
    buyers: int,
    progress: Progress = no_progress,
    *,
    shards: int | None = None,
    url: str | None = None,
    variant: Variant | None = None,
) -> SimulationReport:
    """On a PostgreSQL server of its own, which is then deleted, or else in the empty embedded database at `url`.

    The seed chooses the variant unless one is given. It never has a database at `url` restored, which may be Citus.
    """
    chosen = choose_variant(seed)
    variant = variant or replace(chosen, has_restore=chosen.has_restore and not url)
    variant = replace(variant, shards=shards or variant.shards)
    fault_rates = FaultRates(seed)
    loop = SteppedLoop(fault_rates.random_for("turns"), start_of_day(variant.first_day).astimezone(UTC))
    loop.set_task_factory(task_factory)
    with (
        nullcontext(url) if url else _throwaway_database() as database_url,
        _errors_logged() as errors,
        _seldom_collecting_garbage(),
        asyncio.Runner(loop_factory=lambda: loop) as runner,
    ):
        return runner.run(_Simulation(loop, fault_rates, variant, buyers, errors, progress).run(database_url))


@contextmanager
def _seldom_collecting_garbage() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)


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
    variant: Variant
    buyers: int
    errors: list[Violation]
    progress: Progress

    async def run(self, url: str) -> SimulationReport:
        stack = AsyncExitStack()
        try:
            return await self._run(url, stack)
        finally:
            async with self.loop.io_slot():
                await stack.aclose()

    async def _run(self, url: str, stack: AsyncExitStack) -> SimulationReport:
        loop, fault_rates, variant = self.loop, self.fault_rates, self.variant

        def runtime(name: str) -> Runtime:
            return Runtime(loop, fault_rates.random_for(name))

        async with loop.io_slot():
            await (database := SimulatedDatabase(url)).open()
            stack.push_async_callback(database.close)
            await _prepare(database.owner, variant.shards)
            shards = await list_shards(database.owner)
            _, api_key = await ApiKeys(database.service, runtime("key")).create(
                SYSTEM_ACTOR, "shop", [Scope.ADMIN]
            )
            approver_keys = await create_approvers(database.service, runtime("staff"))
            sink = await stack.enter_async_context(open_sink())
            sandbox = Sandbox(runtime=runtime("sandbox"), webhook_url=sink.url + WEBHOOKS_PATH)
            port = int((await sandbox.start(ticking=False)).rpartition(":")[2])
            stack.push_async_callback(sandbox.stop)
            session = await stack.enter_async_context(aiohttp.ClientSession())
            settings = _settings(variant, port)
            vault = Vault(settings.encryption_keys)
            await require_keys(database.service, vault)

        observed: Observations | None = None
        try:
            async with asyncio.TaskGroup() as tasks:
                io = SimulatedIO(loop, fault_rates, database, shards, session, sandbox, sink, tasks)
                cluster = Cluster(io, settings, vault)
                client = ApiClient(cluster, api_key)
                approvers = Approvers(cluster, approver_keys, client.requests)
                admin = AdminAccess(cluster, runtime("backstage"))
                workload = Workload(client, fault_rates, tasks, self.buyers, approvers, admin, variant)
                io.on_message = WebhookForwarder(client, fault_rates, tasks, workload.shop.on_event).forward
                await cluster.start()
                tasks.create_task(self._nightly(database))
                observed = await workload.play(sink.url + EVENTS_PATH, cluster.inject_host_faults)
                observed = with_fields(
                    observed,
                    injections=[*observed.injections, *io.interrupted_penny_drops()],
                    return_window=timedelta(days=settings.return_window_days),
                    delays=io.delays,
                    leeway=_LEEWAY,
                )
                raise _Finished
        except* _Finished:
            pass
        except* UnexpectedReply as unexpected:
            self.errors.extend(Violation(NO_ERRORS, str(each)) for each in unexpected.exceptions)
        finally:
            for host in cluster.hosts:
                host.kill()
        async with loop.io_slot():
            audit_results = await audit(database.bulk)
        violations = [
            *(check_invariants(observed) if observed else []),
            *(Violation(AUDIT, f"{each.claim}: {fault}") for each in audit_results for fault in each.faults),
            *self.errors,
        ]
        return make_report(fault_rates, variant, workload.shop, observed, violations, io.trace.hexdigest())

    async def _nightly(self, database: SimulatedDatabase) -> None:
        for day in count():
            self.progress("Days", day, None)
            await asyncio.sleep(DAY)
            if (day + 1) % max(_BUYERS_FOR_DAILY_VACUUMS // self.buyers, 1) == 0:
                async with self.loop.io_slot():
                    await database.owner.execute("VACUUM")


def _settings(variant: Variant, sandbox_port: int) -> Settings:
    state, bank, provider = new_state(), variant.bank, variant.payout_api
    state = replace(
        state,
        sandbox_port=sandbox_port,
        payout_accounts={provider: state.payout_accounts[provider]},
        bank_accounts={each: state.bank_accounts[each] for each in ("main", variant.paying_account)},
    )
    by_file = {BANK_FILE: BankFileSettings(layout=bank.layout, client_code="SAMPLE")} if bank else {}
    rules = Settings.model_construct(
        home_state=HOME_STATE, routes=ROUTES, audit_nightly=False, payout_providers={**by_file}
    )
    return dev_settings(rules, state)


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
