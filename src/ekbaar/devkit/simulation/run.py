"""One simulation, from an empty database to the verdict."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from dataclasses import replace as with_fields
from datetime import UTC, datetime, timedelta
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
from ekbaar.devkit.oracle.invariants import check_invariants
from ekbaar.devkit.oracle.observations import Breach, Evidence
from ekbaar.devkit.simulation.approvers import Staff, hire
from ekbaar.devkit.simulation.cluster import Cluster
from ekbaar.devkit.simulation.environment import DAY, Caller, Json, Unexpected
from ekbaar.devkit.simulation.fault_rates import Luck
from ekbaar.devkit.simulation.hosts import own_task
from ekbaar.devkit.simulation.incidents import Backstage
from ekbaar.devkit.simulation.loop import SteppedLoop
from ekbaar.devkit.simulation.report import AUDIT, ORDERLY, Report, make_report
from ekbaar.devkit.simulation.webhooks import EVENTS_PATH, WEBHOOKS_PATH, Post, open_letterbox
from ekbaar.devkit.simulation.workload import HOME_STATE, ROUTES, Season, first_day
from ekbaar.devkit.stack.folder import dev_settings
from ekbaar.devkit.stack.running import new_state
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import Database, open_database
from ekbaar.infra.db.roles import service_url
from ekbaar.infra.jobs.definitions import Progress, no_progress
from ekbaar.sandbox import Sandbox

_YEAR = 2027
# Nothing may move rows about at a time that the seed did not choose. No crash here is the server's own.
_SERVER_SETTINGS = ("autovacuum = off", "full_page_writes = off")
# Simulated time passes only in a delay that the judge is told of, or in a short wait for a rate limit.
_LEEWAY = timedelta(seconds=5)


class _Over(Exception):
    """Ends the tasks that would go on for ever."""


@dataclass(frozen=True, slots=True)
class _Clock:
    now: Callable[[], datetime]


def simulate(seed: int, buyers: int, progress: Progress = no_progress) -> Report:
    """On a server of its own, which is then thrown away."""
    luck = Luck(seed)
    loop = SteppedLoop(luck.of("turns"))
    loop.set_task_factory(own_task)
    with (
        TemporaryDirectory(prefix="ekbaar-simulation-") as folder,
        EmbeddedCluster(Path(folder) / "postgres", fsync=False) as server,
        _errors_logged() as errors,
        asyncio.Runner(loop_factory=lambda: loop) as runner,
    ):
        return runner.run(_Simulation(loop, luck, seed, buyers, errors, progress).run(server.url))


@dataclass(frozen=True, slots=True)
class _Simulation:
    loop: SteppedLoop
    luck: Luck
    seed: int
    buyers: int
    errors: list[Breach]
    progress: Progress

    @property
    def start(self) -> datetime:
        return start_of_day(first_day(_YEAR, 1 + self.seed % 12)).astimezone(UTC)

    async def run(self, url: str) -> Report:
        parts = AsyncExitStack()
        try:
            return await self._run(url, parts)
        finally:
            async with self.loop.turn():
                await parts.aclose()

    async def _run(self, url: str, parts: AsyncExitStack) -> Report:
        clock = _Clock(lambda: self.start + timedelta(seconds=self.loop.time()))
        async with self.loop.turn():
            owner = await parts.enter_async_context(open_database(url, bulk=True))
            await _prepare(owner)
            database = await parts.enter_async_context(open_database(service_url(url)))
            bulk = await parts.enter_async_context(open_database(service_url(url), bulk=True))
            keys = ApiKeys(database, Runtime(clock, self.luck.of("key")))
            _, api_key = await keys.create(SYSTEM_ACTOR, "shop", [Scope.ADMIN])
            staff_keys = await hire(database, Runtime(clock, self.luck.of("staff")))
            letterbox = await parts.enter_async_context(open_letterbox())
            sandbox = Sandbox(
                runtime=Runtime(clock, self.luck.of("sandbox")), webhook_url=letterbox.url + WEBHOOKS_PATH
            )
            port = int((await sandbox.start(ticking=False)).rpartition(":")[2])
            parts.push_async_callback(sandbox.stop)
            session = await parts.enter_async_context(aiohttp.ClientSession())
        rules = Settings.model_construct(home_state=HOME_STATE, routes=ROUTES, audit_nightly=False)
        settings = dev_settings(rules, replace(new_state(), sandbox_port=port))

        evidence: Evidence | None = None
        cases: list[Json] = []
        try:
            async with asyncio.TaskGroup() as tasks:
                cluster = Cluster(
                    self.loop, self.luck, self.start, tasks, (database, bulk), session, sandbox, letterbox
                )
                caller = Caller(cluster, api_key)
                backstage = Backstage(self.loop, bulk, Runtime(clock, self.luck.of("backstage")))
                season = Season(caller, self.luck, tasks, self.buyers, Staff(cluster, staff_keys), backstage)
                cluster.carry = Post(caller, self.luck, tasks, season.shop.hear).carry
                cluster.start(settings)
                tasks.create_task(self._nightly(owner))
                evidence = with_fields(
                    await season.play(letterbox.url + EVENTS_PATH, cluster.upset),
                    return_window=timedelta(days=settings.return_window_days),
                    delays=cluster.wiring.delays,
                    leeway=_LEEWAY,
                )
                cases = await caller.every("/cases?status=closed")
                raise _Over
        except* _Over:
            pass
        except* Unexpected as surprises:
            self.errors.extend(Breach(ORDERLY, str(each)) for each in surprises.exceptions)
        finally:
            for host in cluster.hosts:
                host.kill()

        async with self.loop.turn():
            verdicts = await audit(bulk)
        breaches = [
            *(check_invariants(evidence) if evidence else []),
            *(Breach(AUDIT, f"{each.claim}: {fault}") for each in verdicts for fault in each.faults),
            *self.errors,
        ]
        return make_report(
            self.seed, self.luck, season.shop, evidence, cases, breaches, cluster.wiring.trace.hexdigest()
        )

    async def _nightly(self, database: Database) -> None:
        while True:
            self.progress("Days", int(self.loop.time() // DAY), None)
            await asyncio.sleep(DAY)
            async with self.loop.turn(), database.connection() as connection:
                await connection.execute("VACUUM")


async def _prepare(database: Database) -> None:
    async with database.connection() as connection:
        for setting in _SERVER_SETTINGS:
            await connection.execute(f"ALTER SYSTEM SET {setting}")
        await connection.execute("SELECT pg_reload_conf()")
    await migrate(database)


@contextmanager
def _errors_logged() -> Iterator[list[Breach]]:
    """Faults give warnings, and only a bug gives an error."""
    errors: list[Breach] = []

    def keep(_: object, level: str, entry: EventDict) -> EventDict:
        if level in ("error", "exception"):
            errors.append(Breach(ORDERLY, f"The log has {describe_exception(entry)}"))
        raise structlog.DropEvent

    before = structlog.get_config()
    structlog.configure(processors=[keep])
    try:
        yield errors
    finally:
        structlog.configure(**before)
