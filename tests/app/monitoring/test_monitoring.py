import asyncio
import re

import pytest

from ekbaar.app.api.admission import LoadShedder
from ekbaar.app.monitoring import database_metrics
from ekbaar.core.tracing import begin_trace, traced_ids
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.worker import Worker
from tests.market import cart


async def test_a_well_formed_request_id_comes_back_and_any_other_is_replaced(market):
    async def id_for(given, path="/sellers/silks"):
        return (await market.call("GET", path, headers={"X-Request-Id": given})).headers["X-Request-Id"]

    assert await id_for("Shop_1.a-7") == await id_for("Shop_1.a-7", "/nowhere") == "Shop_1.a-7"
    made = {await id_for(given) for given in (None, "", "a b", 'a"b', "a@example.com", "x" * 65)}
    assert [bool(re.fullmatch("[0-9a-f]{32}", each)) for each in made] == [True] * 6


async def test_an_overloaded_server_is_live_and_ready(market, monkeypatch):
    monkeypatch.setattr(LoadShedder, "_cause_to_shed", lambda *_: "too many requests are in progress")
    refused = await market.call("POST", "/checkouts", cart(), headers={"X-Request-Id": "mine"})
    assert (refused.status, refused.headers["X-Request-Id"]) == (503, "mine")
    for probe in ("live", "ready"):
        async with market.session.get(f"{market.addresses.api_url}/health/{probe}") as response:
            assert (response.status, await response.json()) == (200, {"status": "ok"})


@pytest.mark.one_shard
async def test_a_status_change_that_fails_to_commit_is_not_logged(market, logs):
    checkout = await market.checkout()
    await market.sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE division_by_zero; END'"
    )
    await market.sql(
        "CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON payments INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION fail()"
    )
    assert (await market.try_to_pay(checkout)).status == 500
    assert {"request failed", "payment"} & {entry["event"] for entry in logs} == {"request failed"}
    await market.sql("DROP FUNCTION fail CASCADE")
    logs.clear()
    await market.pay(checkout)
    assert [entry["status"] for entry in logs if entry["event"] == "payment"] == ["CREATED", "PENDING"]


async def test_a_batch_carries_the_ids_of_none_of_its_callers():
    async def run(items):
        return [traced_ids()] * len(items)

    begin_trace(request_id="first")
    assert await Batcher(run).submit(None) == {}


async def test_a_worker_that_is_stopped_in_mid_claim_still_does_what_it_claimed():
    claiming, answered, handled = asyncio.Event(), asyncio.Event(), []

    async def claim(_):
        claiming.set()
        await answered.wait()
        return ["row"]

    async def handle(item):
        handled.append(item)

    async with Worker([Job("work", claim, handle, None, 1)], []).running():
        await claiming.wait()
        asyncio.get_running_loop().call_later(0.01, answered.set)
    assert handled == ["row"]


async def test_no_scrape_reads_a_whole_table_that_grows_with_payments(database):
    plans = ""
    async with database.connection() as connection:
        for metric in database_metrics._METRICS:
            for query in filter(None, (metric.query, metric.in_each_shard)):
                plans += "\n".join(line for (line,) in await fetch_all(connection, f"EXPLAIN {query}"))
    assert set(re.findall(r"Seq Scan on (\w+)", plans)) <= {"subscribers", "statements"}
    assert set(re.findall(r"(?:using|Index Scan on) (pay\w+)", plans)) <= {
        "payments_by_status",
        "payments_in_doubt",
        "payments_due",
        "payouts_due",
        "payouts_pending",
    }
