import asyncio

import pytest
from pydantic import SecretStr

from ekbaar.backoffice.reports.catalogue import CATALOGUE
from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.core.clock import day_of
from ekbaar.devkit.stack.folder import dev_settings
from ekbaar.infra.access.operators import Role
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import DatabaseUnavailable, open_database
from ekbaar.infra.db.replica import Replica
from ekbaar.infra.db.roles import service_url
from tests.clusters import Clusters
from tests.free_ports import free_port
from tests.market import order
from tests.operators import Tab, hash_cheaply


@pytest.fixture(scope="module")
def pair():
    with Clusters() as clusters:
        primary = clusters.primary()
        replica = clusters.standby(primary, "replica")
        replica.set(log_statement="all")
        yield primary, replica


@pytest.fixture
async def database_url(pair):
    async with open_database(pair[0].url, bulk=True) as owner:
        await migrate(owner)
    return pair[0].url


@pytest.fixture
async def market(open_market, pair, monkeypatch):
    hash_cheaply(monkeypatch)
    monkeypatch.setattr("ekbaar.infra.db.replica._CATCH_UP_SECONDS", 60)
    replica = {"replica_url": SecretStr(service_url(pair[1].url))}
    # A dev stack uses nobody's real replica, so it has to be patched in.
    monkeypatch.setattr(
        "ekbaar.devkit.stack.running.dev_settings",
        lambda *given: dev_settings(*given).model_copy(update=replica),
    )
    return await open_market()


def reasons(logs):
    return [entry["reason"] for entry in logs if entry["event"] == "the replica is passed over"]


async def is_on_replica(replica, primary):
    async with replica.snapshot(primary) as connection:
        return await connection.fetchval("SELECT pg_is_in_recovery()")


async def test_the_replica_serves_only_reports_and_never_a_stale_one(market, pair, logs, monkeypatch):
    replica, reports = pair[1], market.stack.services.reports
    tab = await Tab(market).sign_in_as("finance", "finance")

    def asked():
        return replica.clusters.log("replica")

    await market.start_in_may()
    await market.add_bank_account("silks")
    payment = await market.delivered(order("silks", 100_00, return_window_days=0))
    await market.refund(payment, 1_00)
    (payout,) = await market.run_payouts()
    async with market.session.get(f"{market.addresses.sandbox_url}/control/files/bank") as statement:
        await market.post("/recon/files", data=await statement.read())
    await market.post("/recon/runs")
    assert (await market.reload(payment))["refunded_paise"] == 1_00
    assert (await market.audit_faults(), "pg_backend_pid" in asked()) == ([], False)

    assert "₹100" in (await tab.get("/")).text
    assert "money_tallies" in asked()
    wanted = {"payout": payout["id"], "seller": "silks", "find": "silks", "day": str(day_of(market.now()))}
    await market.post(
        "/month-locks", {"month": MONTH.text_or_default(None, day_of(market.now())), "despite": "A test"}
    )
    for report in CATALOGUE:
        given = {each.name: wanted[each.name] for each in report.parameters if each.name in wanted}
        before = asked().count("force_custom_plan")
        await reports.preview(Role.ADMIN, report.name, given)
        assert asked().count("force_custom_plan") == before + 1
    assert reasons(logs) == []

    monkeypatch.setattr("ekbaar.infra.db.replica._CATCH_UP_SECONDS", 1)
    replica.sql("SELECT pg_wal_replay_pause()")
    try:
        later = await market.paid()
        assert replica.sql("SELECT count(*) FROM payments") == "1"
        assert later["id"] in "".join([piece async for piece in reports.journal()])
        assert "₹200" in (await tab.get("/")).text
        assert reasons(logs) == ["is behind"]
    finally:
        replica.sql("SELECT pg_wal_replay_resume()")


async def test_the_primary_stands_in_for_a_replica_that_is_down_or_is_not_its_standby(database, pair, logs):
    replica = pair[1]
    down = replica.url.replace(str(replica.port), str(free_port()))
    for url in (down, replica.url.removesuffix("ekbaar") + "postgres"):
        async with open_database(url, bulk=True, for_writing=False) as copy:
            assert not await is_on_replica(Replica(copy), database)
    assert reasons(logs) == ["cannot be reached", "is not a standby of this database"]


async def test_a_report_whose_replica_hangs_fails_and_is_then_made_on_the_primary(
    database, pair, monkeypatch
):
    monkeypatch.setattr("ekbaar.infra.db.pool._STATEMENT_SECONDS", 0.2)
    monkeypatch.setattr("ekbaar.infra.db.replica._CATCH_UP_SECONDS", 60)

    async def report():
        async with asyncio.timeout(30), replica.snapshot(database) as connection:
            pair[1].freeze()
            await connection.execute("SELECT")

    async with open_database(pair[1].url, bulk=True, for_writing=False) as copy:
        replica = Replica(copy)
        assert await is_on_replica(replica, database)
        try:
            with pytest.raises(DatabaseUnavailable):
                await report()
        finally:
            pair[1].thaw()
        assert not await is_on_replica(replica, database)
