import asyncio
from secrets import token_hex

import pytest

from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from tests.clusters import Clusters, url_of
from tests.market import cart, eventually
from tests.production.patroni import Patroni
from tests.schema_pool import connected

BUYERS_AT_ONCE = 4
RETRY_SECONDS = 0.3


@pytest.fixture
def patroni():
    with Clusters() as clusters, Patroni(clusters) as patroni:
        patroni.start()
        yield patroni


@pytest.fixture
async def database_url(patroni):
    url = url_of(*(node.pooler for node in patroni.nodes.values()))
    async with open_database(url, bulk=True) as owner:
        await migrate(owner)
    return url


async def standbys_awaited_once_promoted(node):
    async with asyncio.timeout(180), connected(url_of(node)) as connection:
        while await connection.fetchval("SELECT pg_is_in_recovery()"):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return await connection.fetchval("SHOW synchronous_standby_names")


@pytest.mark.timeout(600)
async def test_nothing_acknowledged_is_lost_when_patroni_replaces_a_leader_whose_machine_died(
    market, patroni
):
    payments, refunds, is_over = [], [], asyncio.Event()

    async def call_with_retries(method, path, body=None):
        key = token_hex(8)
        while (reply := await market.call(method, path, body, key=key)).status >= 300:
            assert reply.body["code"] in ("database_unavailable", "database_busy", "request_in_progress")
            await asyncio.sleep(RETRY_SECONDS)
        return reply.body

    async def keep_buying():
        while not is_over.is_set():
            checkout = await call_with_retries("POST", "/checkouts", cart())
            asked = {"method": "upi_intent", "amount_paise": 100_00}
            payment = await call_with_retries("POST", f"/checkouts/{checkout['id']}/payments", asked)
            if payment["next_action"]:
                await market.control("pay", reference=payment["id"], outcome="success")
                payments.append(payment)
                path = f"/payments/{payment['id']}"
                await asyncio.sleep(RETRY_SECONDS)
                if (await call_with_retries("GET", path))["status"] == "SUCCEEDED":
                    refunds.append(await call_with_retries("POST", f"{path}/refunds", {"amount_paise": 1_00}))

    async def more_refunds():
        before = len(refunds)

        async def are_made():
            return len(refunds) >= before + 2 * BUYERS_AT_ONCE

        await eventually(are_made, 180)

    leader, standby = patroni.await_role("leader"), patroni.await_role("sync_standby")
    async with asyncio.TaskGroup() as buyers:
        for _ in range(BUYERS_AT_ONCE):
            buyers.create_task(keep_buying())
        await more_refunds()
        await asyncio.to_thread(patroni.lose, leader)
        # From the moment of its promotion, it takes no commit without a standby of its own.
        assert await standbys_awaited_once_promoted(standby) != ""
        await more_refunds()
        is_over.set()

    assert patroni.await_role("leader") is standby
    await market.wait(15 * 60)
    assert {(await market.get(f"/payments/{each['id']}"))["status"] for each in payments} == {"SUCCEEDED"}
    assert {(await market.get(f"/refunds/{each['id']}"))["status"] for each in refunds} == {"SUCCEEDED"}
    assert await market.provider_amounts("charges") == [100_00] * len(payments)
    assert await market.provider_amounts("refunds") == [1_00] * len(refunds)
