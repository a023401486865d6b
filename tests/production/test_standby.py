"""What happens while the synchronous standby lacks a commit that the primary shows."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest

from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import DatabaseUnavailable, StandbyMissing, open_database
from tests.clusters import Clusters, url_of
from tests.market import eventually
from tests.schema_pool import SchemaPool, connected

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def pair():
    with Clusters() as clusters:
        primary = clusters.primary()
        # Neither may weaken the service.
        primary.set(synchronous_commit="off", client_min_messages="error")
        yield primary, clusters.standby(primary, is_synchronous=True)


@pytest.fixture
async def database_url(pair):
    url = await SchemaPool(pair[0].url).empty()
    async with open_database(url, bulk=True) as owner:
        await migrate(owner)
    return url


@asynccontextmanager
async def frozen(standby):
    standby.freeze()
    try:
        yield
    finally:
        standby.thaw()


@asynccontextmanager
async def ending_each_wait(primary, function="pg_cancel_backend"):
    """As an administrator or a watchdog might. Each such commit is then visible, on the primary alone."""

    async def keep_ending():
        async with connected(primary.url) as administrator:
            while True:
                await administrator.execute(f"SELECT {function}(pid) {WAITING}")
                await asyncio.sleep(0.02)

    task = asyncio.create_task(keep_ending())
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def test_nothing_is_sent_or_acknowledged_on_a_commit_that_the_standby_lacks(
    market, pair, database_url, open_receiver, logs
):
    primary, standby = pair
    shop = await open_receiver()
    shop.status = 500
    await market.post("/subscribers", {"name": "shop", "url": shop.url})
    await market.start_in_may()
    await market.add_bank_account("silks")
    await market.earn("silks", 100_00)
    await market.skip(7 * 86400 + 60)
    checkout, paid, unannounced = await market.checkout(), await market.paid(), await market.pay()
    await market.control("pay", reference=unannounced["id"], outcome="success", webhooks=False)
    webhook = json.dumps(await market.razorpay_event(unannounced)).encode()
    for_a_worker = json.dumps(await market.razorpay_event(paid, age_seconds=3 * 86400)).encode()
    await market.wait()
    await market.sql("UPDATE deliveries SET due_at = due_at + interval '1 day'")
    calls, deliveries = await market.calls(), len(shop.requests)
    refund = {"amount_paise": 1_00}

    async def was_deferred():
        deferred = {entry["work"] for entry in logs if entry["event"] == "work put off"}
        return deferred >= {"refunds at razorpay", "inbox", "deliver events", "payout runs"}

    async with frozen(standby), ending_each_wait(primary), connected(database_url) as direct:
        for _ in ("first", "replay"):
            for reply in [
                await market.try_to_pay(checkout, key="pay"),
                await market.call("POST", f"/payments/{paid['id']}/refunds", refund, key="refund"),
                await market.webhook("razorpay", webhook),
                await market.webhook("razorpay", for_a_worker),
                await market.call("POST", "/payout-runs"),
                await market.call("GET", f"/payments/{paid['id']}"),
                await market.call("GET", "/events"),
            ]:
                assert (reply.status, (reply.body or {}).get("code")) == (503, "database_unavailable")
        assert await direct.fetchval("SELECT count(*) FROM refunds") == 1
        await direct.execute("UPDATE deliveries SET due_at = $1", market.now())
        await eventually(was_deferred, 60)
        assert (await market.calls(), len(shop.requests)) == (calls, deliveries)

    shop.status = 200
    await market.refund(paid, 1_00, key="refund")
    await market.skip(10 * 60)
    assert (await market.provider_amounts("refunds"), await market.provider_amounts("payouts")) == (
        [1_00],
        [100_00],
    )
    assert (await market.reload(unannounced))["status"] == "SUCCEEDED"


@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
async def test_a_transaction_that_writes_nothing_waits_for_the_standby_too(database, pair, function):
    primary, standby = pair
    await database.ping()
    async with frozen(standby), ending_each_wait(primary, function):
        with pytest.raises(DatabaseUnavailable):
            async with database.transaction() as connection:
                await connection.execute("SELECT FROM payments")


async def test_a_cancelled_wait_is_a_failure_though_another_task_is_next_for_the_connection(
    database_url, pair
):
    primary, standby = pair

    async def write(database):
        async with database.transaction() as connection:
            await connection.execute("SELECT FROM payments")

    async with open_database(database_url, connections=1) as database:
        await database.ping()
        async with frozen(standby), ending_each_wait(primary):
            outcomes = await asyncio.gather(*(write(database) for _ in range(3)), return_exceptions=True)
    assert [type(each) for each in outcomes] == [StandbyMissing] * 3


async def test_a_restarted_primary_is_not_read_until_its_standby_has_caught_up(database, pair):
    primary, standby = pair

    async def nobody_waits():
        return primary.sql(f"SELECT count(*) {WAITING}") == "0"

    standby.stop()
    primary.sql("SET synchronous_commit = local", "CREATE TABLE unreplicated ()")
    primary.kill()
    primary.start()
    try:
        with pytest.raises(StandbyMissing):
            await database.ping()
        await eventually(nobody_waits)
    finally:
        standby.start()
    primary.await_standby(standby.name)
    await database.ping()


async def test_a_primary_that_hangs_is_left_for_its_successor_and_never_returned_to(monkeypatch):
    async def port_of(database):
        with suppress(DatabaseUnavailable):
            async with database.connection() as connection:
                return await connection.fetchval("SELECT inet_server_port()")

    monkeypatch.setattr("ekbaar.infra.db.pool._STATEMENT_SECONDS", 1)
    with Clusters() as clusters:
        old = clusters.primary()
        new = clusters.standby(old)
        url = url_of(old, new)
        async with open_database(url) as database, open_database(url, bulk=True) as bulk:
            assert set(await asyncio.gather(*map(port_of, [database] * 5), port_of(bulk))) == {old.port}
            old.freeze()
            new.promote()
            async with asyncio.timeout(30):
                assert await asyncio.gather(port_of(database), port_of(bulk)) == [None, None]
            assert await eventually(lambda: port_of(database)) == new.port

            # It wakes, and can commit, having no synchronous standby to wait for.
            old.thaw()
            assert set(await asyncio.gather(*map(port_of, [database, bulk] * 5))) == {new.port}
