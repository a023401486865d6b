"""`ekbaar doctor`: is this installation fit to take money? Every check runs, whatever the others find."""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, AsyncExitStack
from importlib.util import find_spec

import aiohttp
import asyncpg
from msgspec.structs import replace

from ekbaar.app.monitoring.check_results import CheckResult
from ekbaar.app.monitoring.database_checks import FULL_DISK, Check, DatabaseChecks
from ekbaar.app.monitoring.provider_checks import check_provider, provider_probes
from ekbaar.app.monitoring.shard_checks import check_citus_settings, check_node_answers
from ekbaar.app.services import Services
from ekbaar.core.clock import Clock
from ekbaar.core.errors import SetupError, Unavailable
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE, KafkaSettings, Settings, load_settings
from ekbaar.core.vault import Vault
from ekbaar.infra.db.embedded import cluster_folder
from ekbaar.infra.db.pool import Database, DiskFull, StandbyMissing, open_database
from ekbaar.infra.db.shards.citus import list_workers
from ekbaar.infra.db.urls import with_host
from ekbaar.payouts.bank_files.layouts import load_layout

_SETTINGS_REMEDY = "Correct them in ekbaar.toml or the EKBAAR_ variables: see docs/reference/settings.md."
# A healthy broker answers in milliseconds, and the client tries again every second.
_KAFKA_SECONDS = 5
# With less room than this, PostgreSQL cannot start another WAL segment.
_WAL_FILE_BYTES = 16 * 2**20


async def run_checks(
    settings: Settings, database_url: Callable[[], AbstractContextManager[str]], clock: Clock, *, is_dev: bool
) -> list[CheckResult]:
    """`clock` is the machine's own, even on a dev stack."""
    results = [await _settings(settings, is_dev=is_dev), *await _database(settings, database_url, clock)]
    if settings.kafka:
        results.append(await _kafka(settings.kafka))
    if settings.bank_file:
        results.append(_bank_file(settings))
    provider_checks = (check_provider(*each, clock) for each in provider_probes(settings).items())
    return results + [result for found in await asyncio.gather(*provider_checks) for result in found]


def invalid_settings_results(error: SetupError) -> list[CheckResult]:
    return [
        CheckResult("settings", "failed", str(error), _SETTINGS_REMEDY),
        CheckResult("everything else", "skipped", "It needs settings that can be read."),
    ]


async def _settings(settings: Settings, *, is_dev: bool) -> CheckResult:
    try:
        if not is_dev:
            settings.require_real_secrets()
        elif load_settings().providers:
            raise SetupError(
                f"Real aggregators are configured, but {settings.data_dir} is a dev stack's folder."
            )
        # Constructing the services validates routes, rate limits and keys, and connects to nothing.
        async with open_database("postgresql://") as unused, aiohttp.ClientSession() as session:
            Services(unused, unused, Runtime(), settings, Vault(settings.encryption_keys), session)
    except SetupError as error:
        return CheckResult("settings", "failed", str(error), _SETTINGS_REMEDY)
    if is_dev:
        return CheckResult("settings", "ok", "They are a dev stack's, with the sandbox and play money.")
    if settings.is_sandbox_only:
        return CheckResult(
            "settings",
            "advice",
            "They are a rehearsal's, with the sandbox's public keys and play money.",
            "To go live, give real keys, an https public_url and a new database.",
        )
    if not (settings.public_url or "").startswith("https://"):
        return CheckResult(
            "settings",
            "advice",
            "public_url is not https, so pay links travel in the clear.",
            "Put a proxy that ends TLS in front, and give its address.",
        )
    return CheckResult("settings", "ok", "They are complete, and hold no sample secret.")


def _bank_file(settings: Settings) -> CheckResult:
    check = f"payout_providers.{BANK_FILE}"
    try:
        layout = load_layout(settings)
    except SetupError as error:
        return CheckResult(check, "failed", str(error), "See docs/bank-files.md#layouts.")
    return CheckResult(
        check,
        "ok",
        f"Its layout of {len(layout.columns)} columns can be written. Only your bank can say that it fits.",
    )


async def _database(
    settings: Settings, database_url: Callable[[], AbstractContextManager[str]], clock: Clock
) -> list[CheckResult]:
    checks = DatabaseChecks(settings, clock).by_name()
    async with AsyncExitStack() as stack:
        try:
            url = stack.enter_context(database_url())
            database = await stack.enter_async_context(open_database(url))
            await database.ping()
        except (SetupError, Unavailable) as error:
            found = {name: CheckResult(name, "skipped", "It needs the database.") for name in checks}
            if isinstance(error, DiskFull) or _is_embedded_disk_full(settings):
                found["disk"] = FULL_DISK
            remedy = (
                "Check database_url, and that the primary and any synchronous standby are up. "
                "A server stops if its disk has no room for its log."
            )
            return [CheckResult("database", "failed", _describe_error(error), remedy), *found.values()]
        found = {name: await _run(database, name, check) for name, check in checks.items()}
        of_nodes = await _citus_nodes(database, url, DatabaseChecks(settings, clock))
    return [CheckResult("database", "ok", "It answers."), *found.values(), *of_nodes]


async def _citus_nodes(home: Database, url: str, checks: DatabaseChecks) -> list[CheckResult]:
    """A worker node holds money's records as the coordinator does, so it gets the same checks of its server."""
    workers = await list_workers(home)
    results = [await _run(home, "citus", check_citus_settings)] if workers else []
    for node in workers:
        async with open_database(with_host(url, node.host, node.port)) as database:
            results.append(answers := await check_node_answers(database, f"node {node}"))
            for name, check in checks.of_a_worker_node().items() if answers.result == "ok" else ():
                results.append(replace(await _run(database, name, check), check=f"{name} on {node}"))
    return results


def _is_embedded_disk_full(settings: Settings) -> bool:
    """The embedded server cannot be asked once a full disk has stopped it."""
    folder = cluster_folder(settings.data_dir)
    return (
        settings.database_url is None and folder.exists() and shutil.disk_usage(folder).free < _WAL_FILE_BYTES
    )


async def _kafka(settings: KafkaSettings) -> CheckResult:
    """It looks the topic up as the relay does, and sends nothing."""
    if find_spec("confluent_kafka") is None:
        return CheckResult("kafka", "skipped", "It needs the kafka extra. Run this where the relay runs.")
    from ekbaar.infra.events.kafka import KafkaProducer

    try:
        async with asyncio.timeout(_KAFKA_SECONDS):
            await KafkaProducer(settings).await_topic()
    except SetupError as error:
        return CheckResult("kafka", "failed", str(error), "See docs/kafka.md#when-something-fails.")
    except TimeoutError:
        return CheckResult(
            "kafka",
            "failed",
            "No broker answers.",
            "Check kafka.brokers. A broker also hangs up if kafka.tls does not fit, or if it wants a username.",
        )
    return CheckResult("kafka", "ok", f"A broker lets us in, and has the topic {settings.topic}.")


async def _run(database: Database, name: str, check: Check) -> CheckResult:
    try:
        return await check(database, name)
    except SetupError as error:
        problem, _, remedy = str(error).partition(". ")
        return CheckResult(name, "failed", f"{problem.rstrip('.')}.", remedy or _SETTINGS_REMEDY)
    except (asyncpg.UndefinedTableError, asyncpg.InsufficientPrivilegeError):
        return CheckResult(name, "skipped", "It needs the schema, and the role's grants.")
    except (Unavailable, asyncpg.PostgresError) as error:
        return CheckResult(
            name, "failed", _describe_error(error), "See PostgreSQL's log, and run this again."
        )


def _describe_error(error: Exception) -> str:
    """PostgreSQL's own messages never hold a password. Any other cause might quote the URL, so it is only named."""
    cause = error.__cause__ or error
    if isinstance(error, SetupError):
        return str(error)
    if isinstance(error, StandbyMissing):
        return "The synchronous standby has confirmed no commit."
    if isinstance(cause, asyncpg.PostgresError):
        return f"PostgreSQL says: {str(cause).splitlines()[0]}."
    return f"It cannot be used ({type(cause).__name__})."
