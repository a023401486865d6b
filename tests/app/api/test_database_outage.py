import asyncio
import json

import pytest

from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from tests.market import cart, eventually


@pytest.fixture
def cluster(tmp_path_factory):
    with EmbeddedCluster(tmp_path_factory.mktemp("stoppable")) as cluster:
        yield cluster


@pytest.fixture
async def database_url(cluster):
    async with open_database(cluster.url) as database:
        await migrate(database)
    return cluster.url


async def health(market):
    statuses = {}
    for probe in ("live", "ready"):
        async with market.session.get(f"{market.addresses.api_url}/health/{probe}") as response:
            statuses[probe] = response.status
    return statuses


async def test_with_the_database_down_we_answer_503_call_nobody_and_recover(market, cluster):
    checkout, paid, unannounced = await market.checkout(), await market.paid(), await market.pay()
    await market.control("pay", reference=unannounced["id"], outcome="success", webhooks=False)
    event = json.dumps(await market.razorpay_event(unannounced)).encode()
    calls = await market.calls()

    await asyncio.to_thread(cluster.stop)
    for reply in [
        await market.try_to_pay(checkout, key="k"),
        await market.call("POST", "/checkouts", cart()),
        await market.call("POST", f"/payments/{paid['id']}/refunds", {"amount_paise": 1_00}),
        await market.call("GET", f"/payments/{paid['id']}"),
        await market.webhook("razorpay", event),
    ]:
        assert (reply.status, reply.body["code"]) == (503, "database_unavailable")
        assert 2 <= int(reply.headers["Retry-After"]) <= 5
    assert await health(market) == {"live": 200, "ready": 503}
    assert await market.calls() == calls

    await asyncio.to_thread(cluster.start)
    assert (await market.pay(checkout, key="k"))["next_action"] is not None
    assert (await market.webhook("razorpay", event)).status == 200

    async def the_worker_is_back():
        return (await market.get(f"/payments/{unannounced['id']}"))["status"] == "SUCCEEDED"

    await eventually(the_worker_is_back)
    assert await health(market) == {"live": 200, "ready": 200}
