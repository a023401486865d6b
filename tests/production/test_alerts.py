"""Each fault is really caused, two real servers are scraped, and the shipped alert rules are run on the samples."""

import asyncio
import re
import shlex
import subprocess
from dataclasses import replace
from datetime import timedelta

import pytest
import typer
from msgspec import structs

from ekbaar.app.cli import app
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.events.relay import register_relay, unregister_relay
from tests.market import DAY, HOUR, MINUTE, cart, eventually
from tests.processes.installation import Installation
from tests.production.monitoring import (
    PROMETHEUS,
    ROOT,
    assert_firing,
    metrics_page,
    promtool,
    scrape,
    start_monitored,
    values,
)

ALERTS = re.findall(r"alert: Ekbaar(\w+)", (PROMETHEUS / "alerts.yml").read_text())


def test_promtool_accepts_the_rules_and_each_has_a_test_and_a_runbook_entry():
    promtool("check", "config", PROMETHEUS / "prometheus.yml")
    promtool("check", "rules", "--lint-fatal", PROMETHEUS / "alerts.yml")
    promtool("test", "rules", PROMETHEUS / "alerts.test.yml")
    assert set(re.findall(r'alertname="Ekbaar(\w+)', (PROMETHEUS / "alerts.test.yml").read_text())) == set(
        ALERTS
    )
    assert re.findall(r"^## Ekbaar(\w+)", (ROOT / "docs" / "runbook.md").read_text(), re.M) == ALERTS
    links = re.findall(r"runbook: docs/runbook.md#ekbaar(\w+)", (PROMETHEUS / "alerts.yml").read_text())
    assert links == [name.lower() for name in ALERTS]


@pytest.fixture
def cluster(tmp_path_factory):
    with EmbeddedCluster(tmp_path_factory.mktemp("stoppable")) as cluster:
        yield cluster


@pytest.fixture
async def database_url(cluster):
    async with open_database(cluster.url) as database:
        await migrate(database)
    return cluster.url


class AlertHarness:
    """The market's own worker does the work, in step with its clock. The real processes report the metrics."""

    def __init__(self, market, installation):
        self.market, self.installation = market, installation
        self.processes, self.samples, self.still_firing, self.seen = [], {}, set(), set()

    async def start(self, *commands, **variables):
        self.processes += await start_monitored(self.installation, *commands, **variables)

    def through(self, server):
        return replace(self.market, addresses=structs.replace(self.market.addresses, api_url=server.url))

    async def now(self, name, **labels):
        return values(await scrape(self.market.session, self.processes), name, **labels)

    async def fires(self, *names, without=()):
        """Assert that exactly these alerts fire, with those in `still_firing`."""
        before, self.samples = self.samples, await scrape(self.market.session, self.processes)
        expected = {*self.still_firing, *names} - set(without)
        await asyncio.to_thread(assert_firing, self.installation.folder, before, self.samples, expected)
        self.seen |= expected


async def test_each_real_fault_fires_its_own_alert(open_market, open_receiver, cluster, tmp_path, logs):
    market = await open_market(return_window_days=0)
    with Installation(tmp_path) as installation:
        installation.environment |= {"EKBAAR_DATA_DIR": str(tmp_path), "EKBAAR_DATABASE_URL": cluster.url}
        harness = AlertHarness(market, installation)
        await harness.start(("serve", "--port", "0"), ("serve", "--port", "0"))
        await _processes(harness)
        await _payments(harness)
        await _events(harness, await open_receiver())
        await _books(harness)
        await _payouts(harness)
        await _runbook(harness)
        await _outage(harness, cluster)
        assert harness.seen == set(ALERTS) - {"DatabaseDiskFull"}  # That one has a test of its own.
    logs.clear()


async def _processes(harness):
    market, (first, second) = harness.market, harness.processes
    await harness.start(("worker",), EKBAAR_AUDIT_NIGHTLY="false", EKBAAR_RECONCILE_DAILY="false")
    worker = harness.processes[-1]
    for server in (first, second, second):
        payment = await harness.through(server).pay()
    for path in ("/metrics", "/no/such/1", "/no/such/2"):
        async with market.session.get(first.url + path) as response:
            assert response.status == 404
    await harness.fires()
    assert await harness.now("ekbaar_payment_moves_total", status="PENDING") == [1, 2]
    assert await harness.now("ekbaar_requests_total", route="/v1/checkouts", status="201") == [1, 2]
    assert await harness.now("ekbaar_request_seconds_count", route="/v1/checkouts") == [1, 2]
    assert await harness.now("ekbaar_provider_calls_total", endpoint="order", outcome="ok") == [1, 2]
    assert await harness.now("ekbaar_requests_total", route="unknown") == [3]

    await market.sql("ALTER TABLE event_counter ADD CONSTRAINT broken CHECK (false) NOT VALID")
    await market.control("pay", reference=payment["id"], outcome="success")

    async def has_failed():
        return any(await harness.now("ekbaar_work_failures_total", work="publish events"))

    await eventually(has_failed)
    _advance_clock(market, 2 * MINUTE)
    await harness.fires("WorkFailing", "EventsUnpublished")
    await market.sql("ALTER TABLE event_counter DROP CONSTRAINT broken")
    for each in (first, worker):
        promtool("check", "metrics", given=await metrics_page(market.session, each))

    worker.process.terminate()
    await asyncio.to_thread(worker.process.wait)
    await market.wait()
    harness.still_firing |= {"NoWorker", "ProcessDown"}
    await harness.fires()


async def _payments(harness):
    market = harness.market
    await market.skip(3 * HOUR)
    assert await market.sql("SELECT count(*) FROM payments WHERE status = 'PENDING'") == [(2,)]
    await harness.fires()  # They were abandoned.

    debited = await market.finish(await market.pay(), "authorized")
    await market.skip(20 * MINUTE)
    await harness.fires("OldPendingPayments")
    await market.finish(debited)
    await market.fault("status", "http_502")
    await market.pay()
    await market.wait(20 * MINUTE)
    await harness.fires("OldPendingPayments")
    assert await harness.now("ekbaar_payments_in_doubt") == [1, 1]
    await market.clear_faults()
    await market.skip(HOUR)
    await harness.fires()

    # No worker can claim a row that is locked.
    await market.queue_webhooks_as_unread(market.now() + timedelta(minutes=1))
    async with market.database.transaction() as connection:
        await connection.execute("SELECT FROM inbox_queue FOR UPDATE; SELECT FROM payments FOR UPDATE")
        _advance_clock(market, DAY + 2 * HOUR)
        await harness.fires("WebhooksWaiting", "WorkOverdue")
    await market.wait()

    await market.fault("order", "http_502")
    for _ in range(8):
        await market.pay()
    await market.clear_faults()
    await harness.fires("BreakerOpen")
    assert await harness.now("ekbaar_breaker_open", provider="razorpay", method="upi_intent") == [1, 1]
    await market.skip(MINUTE)
    for _ in range(3):
        await market.paid()

    await market.fault("order", "http_401", times=1)
    await market.pay()
    await harness.fires("KeyRefused")
    await market.skip(MINUTE)


async def _events(harness, receiver):
    market, receiver.status = harness.market, 500
    assert await harness.now("ekbaar_relay_lag_seconds") == []
    await market.post("/subscribers", {"name": "shop", "url": receiver.url})
    await market.paid()
    await market.skip(6 * MINUTE)
    await harness.fires("SubscriberBehind")
    receiver.status = 200
    await market.skip(HOUR)
    await register_relay(market.database)
    await harness.fires("RelayBehind")
    await unregister_relay(market.database)


async def _books(harness):
    market = harness.market

    async def audit_after(change):
        async with market.database.transaction() as connection:
            await connection.execute(
                f"SET LOCAL session_replication_role = replica; UPDATE journals SET recorded_at = recorded_at {change} "
                "WHERE kind = 'capture'"
            )
        await market.sql(
            "INSERT INTO audit_runs (night, due_at) SELECT current_date + count(*)::int, $1 FROM audit_runs",
            market.now(),
        )
        await market.wait()

    await market.skip(8 * DAY)
    await harness.fires("AuditNotRun", "ReconciliationNotRun", "FileMissing")
    async with market.session.get(f"{market.addresses.sandbox_url}/control/files/bank") as statement:
        await market.post("/recon/files", data=await statement.read())
    await market.skip(8 * DAY)
    await harness.fires("AuditNotRun", "ReconciliationNotRun")
    await market.post("/recon/runs")
    await audit_after("- interval '1 day'")
    harness.still_firing.add("FileMissing")  # The statement is now old.
    await harness.fires("AuditFailed")
    await audit_after("+ interval '1 day'")
    await market.approved("resume_payouts")
    await harness.fires()


async def _payouts(harness):
    market = harness.market
    await market.add_bank_account("silks")
    await market.control("funds", provider=market.provider, amount_paise=1_00)
    await market.earn("silks", 100_00)
    await market.run_payouts()
    await harness.fires("MoneyOwed")
    await market.control("funds", provider=market.provider, amount_paise=1000_00)
    await market.control("payouts/mode", provider=market.provider, outcome="pending")
    await market.run_payouts()
    await harness.fires()
    await market.skip(DAY + HOUR)
    await harness.fires("PayoutStuck")
    await market.stack.services.recovery.freezes.begin("test", None, hold=True)
    await market.wait()
    await harness.fires("PayoutStuck", "MoneyFrozen")


async def _runbook(harness):
    """Its queries are run. Its `ekbaar` commands, which have their own tests, are only parsed."""
    market = harness.market
    (subscriber,) = (await market.get("/subscribers"))["items"]
    variables = {
        "API": market.addresses.api_url,
        "KEY": market.addresses.api_key,
        "SUBSCRIBER": subscriber["id"],
    }
    environment = {**harness.installation.environment, **variables}
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "runbook.md").read_text(), re.S)
    for line in {line for block in blocks for line in block.splitlines()}:
        program, *words = shlex.split(line)
        if program == "ekbaar":
            command = typer.main.get_command(app)
            while hasattr(command, "commands"):
                command = command.get_command(None, words.pop(0))
            command.make_context(line, words)
        else:
            await asyncio.to_thread(
                subprocess.check_output, line, shell=True, env=environment, cwd=harness.installation.folder
            )


async def _outage(harness, cluster):
    market, servers = harness.market, harness.processes[:2]
    await asyncio.to_thread(cluster.stop)
    assert (await harness.through(servers[0]).call("POST", "/checkouts", cart())).status == 503
    await harness.fires("DatabaseDown", "RequestsFailing", without=["FileMissing"])
    assert await harness.now("ekbaar_audit_failed") == []
    for path, status in {"live": 200, "ready": 503}.items():
        async with market.session.get(f"{servers[0].metrics_url}/health/{path}") as response:
            assert response.status == status
    await asyncio.to_thread(cluster.start)

    for each in servers:
        each.process.terminate()
    assert [await asyncio.to_thread(each.process.wait) for each in servers] == [0, 0]
    await harness.fires("NoServer", without=["FileMissing"])


def _advance_clock(market, seconds):
    """Without waiting for work that cannot be done."""
    market.stack.services.runtime.clock.move_to(market.now() + timedelta(seconds=seconds))
