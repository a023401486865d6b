import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import asyncpg
import pytest
import structlog
import uvloop
from hypothesis import HealthCheck, settings

from bench.citus_cluster import citus_cluster
from ekbaar.app.process import tune_process
from ekbaar.core.settings import Settings
from ekbaar.devkit.stack.running import running_stack
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.pool import open_database
from tests.event_receiver import Receiver
from tests.market import Market, folder_at_noon, waive_taxes
from tests.schema_pool import SchemaPool

pytest_plugins = ["tests.quick_runs", "tests.sharded_runs"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    tune_process()


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}  # as the commands use


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"A skipped test proves nothing, so it fails: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("cluster")
    with (
        citus_cluster(folder)
        if pytestconfig.option.citus
        else EmbeddedCluster(folder, fsync=False) as cluster
    ):
        asyncio.run(_stop_waiting_for_the_disk(cluster.url))
        yield cluster


async def _stop_waiting_for_the_disk(url):
    """Nothing in this cluster has to outlive a crash. The tests of crashes make their own."""
    connection = await asyncpg.connect(url)
    await connection.execute("ALTER SYSTEM SET full_page_writes = off")
    await connection.execute("SELECT pg_reload_conf()")
    await connection.close()


@pytest.fixture(scope="session")
def schemas(cluster, pytestconfig):
    return SchemaPool(cluster.url, pytestconfig.option.shards)


@pytest.fixture
async def empty_database_url(schemas):
    return await schemas.empty()


@pytest.fixture
async def database_url(schemas):
    async with schemas.migrated() as url:
        yield url


@pytest.fixture
async def database(database_url):
    async with open_database(database_url) as database:
        yield database


@pytest.fixture
def logs():
    with structlog.testing.capture_logs([structlog.processors.format_exc_info]) as entries:
        yield entries


@pytest.fixture
async def session():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


@pytest.fixture
async def open_market(database, database_url, session, tmp_path, logs):
    """Start a whole stack. `each_provider` changes every aggregator's settings, and `only` picks one.

    Unless it is `taxed`, every tax rate is zero, so that a test's sums are about what it tests.
    """
    folder = folder_at_noon(tmp_path)

    @asynccontextmanager
    async def run(only=None, each_provider=None, taxed=False, **given):
        def adjust(settings):
            providers = {
                name: provider.model_copy(update=each_provider)
                for name, provider in settings.providers.items()
                if only in (None, name)
            }
            payout_providers = {
                name: each for name, each in settings.payout_providers.items() if only in (None, name)
            }
            return settings.model_copy(update={"providers": providers, "payout_providers": payout_providers})

        if not taxed:
            await waive_taxes(database)

        settings = Settings(
            **{"database_connections": 4, "reconcile_daily": False, "audit_nightly": False, **given}
        )
        async with AsyncExitStack() as parts:
            stack = await parts.enter_async_context(
                running_stack(folder, database_url, settings, adjust=adjust)
            )
            await stack.time.finish_work()  # the day's payout run, which is due at once
            market = Market(session, stack.addresses, database, stack)
            market.stop = parts.aclose  # for a test that must go on without it
            await market.add_sellers()
            parts.push_async_callback(market.control, "faults", "DELETE")
            yield market
        assert [entry for entry in logs if entry["log_level"] == "error"] == []
        assert await market.audit_faults() == market.expected_faults

    async with AsyncExitStack() as running:
        yield lambda *arguments, **options: running.enter_async_context(run(*arguments, **options))


@pytest.fixture
async def market(open_market):
    """Both aggregators, Razorpay first. The audit must pass when the test is over."""
    return await open_market()


@pytest.fixture(params=["razorpay", "cashfree"])
async def solo(request, open_market):
    """A market with one aggregator, for each aggregator."""
    return await open_market(only=request.param)


@pytest.fixture
async def open_receiver():
    async with AsyncExitStack() as running:
        yield lambda: running.enter_async_context(Receiver.running())
