"""Nodes that are added and stopped, and shards that move between them."""

import asyncio
import json
import re
from collections import Counter

import pytest

from bench.citus_cluster import port_of, run_sql
from ekbaar.backoffice.audit.tampering import check_guards
from ekbaar.core.runtime import shard_of
from ekbaar.infra.db.pool import DatabaseUnavailable
from ekbaar.infra.db.roles import service_url
from ekbaar.infra.db.shards.queries import fetch_all
from tests.citus.conftest import node_of, start, until_available
from tests.devkit.simulation.chaos import kill_server
from tests.market import DAY, HOUR, cart, eventually
from tests.shards.conftest import orders_go_to, paid_in


async def test_a_payments_transactions_stay_on_its_shards_node(citus, open_market):
    for node in citus.workers:
        settings = (
            "ALTER SYSTEM SET citus.log_remote_commands = on",
            "ALTER SYSTEM SET log_min_messages = notice",
        )
        await asyncio.to_thread(run_sql, node.url, *settings, "SELECT pg_reload_conf()")
    market = await open_market(taxed=True)
    logs = [citus.folder_of(each) / "server.log" for each in citus.workers[:2]]
    before = [len(each.read_text()) for each in logs]
    for shard in (1, 2):
        await market.refund(await paid_in(market, shard), 10_00)
    await market.wait(DAY)
    for log, start_at in zip(logs, before, strict=True):
        lines = log.read_text()[start_at:].splitlines()
        assert [each for each in lines if "executing the command locally: INSERT" in each or "COPY" in each]
        sent = [each for each in lines if "issuing" in each]
        # Citus's own daemon asks the other nodes what waits for a lock, and what is prepared.
        assert [each for each in sent if re.search("COPY|PREPARE TRANSACTION|_shard_", each)] == []


@pytest.mark.parametrize("shards", [1])
async def test_one_database_gains_shards_and_one_moves_under_load_with_no_payment_refused(
    citus, market, ekbaar
):
    first, spare = await market.paid(), f"127.0.0.1:{port_of(citus.workers[2])}"
    statuses, payments, is_done = Counter(), [], asyncio.Event()

    async def buy():
        while not is_done.is_set():
            opened = await market.call("POST", "/checkouts", cart())
            paying = await market.try_to_pay(opened.body) if opened.status == 201 else opened
            statuses.update([opened.status, paying.status])
            if paying.status == 201:
                await market.control("pay", reference=paying.body["id"], outcome="success")
                payments.append(paying.body)

    async def until_each_has_more(*numbers):
        start_at = len(payments)

        async def is_so():
            return (
                min(Counter(shard_of(each["id"]) for each in payments[start_at:])[n] for n in numbers) >= 15
            )

        await eventually(is_so, 60)

    buying = asyncio.gather(*(buy() for _ in range(4)))
    try:
        for number in (1, 2):
            assert (await ekbaar("shards", "add")).stdout.startswith(f"Added shard {number}, on 127.0.0.1:")
        await until_each_has_more(1, 2)
        assert "is not a Citus worker node" in (await ekbaar("shards", "move", "1", spare)).stderr
        assert (
            "is on the coordinator"
            in (await ekbaar("shards", "move", "0", f"127.0.0.1:{port_of(citus.workers[0])}")).stderr
        )
        await asyncio.to_thread(citus.add_to_citus, citus.workers[2])
        moved = await ekbaar("shards", "move", "1", spare)
        assert moved.stdout == f"Moved shard 1 to {spare}.\n", moved.stderr
        await until_each_has_more(1, 2)
    finally:
        is_done.set()
        await buying
    await market.wait(HOUR)

    assert set(statuses) == {201}
    paid = await fetch_all(market.database, "SELECT id FROM shard.payments WHERE status = 'SUCCEEDED'")
    assert {each for (each,) in paid} == {each["id"] for each in (first, *payments)}
    assert len(await market.every("/events?type=payment.succeeded")) == len(paid)
    assert spare in map(str, market.stack.services.shards.nodes)
    status = json.loads((await ekbaar("shards", "status", "--json")).stdout)
    assert [(each["state"], each["takes_new_orders"]) for each in status] == [
        ("ok", False),
        *2 * [("ok", True)],
    ]
    assert status[1]["node"] == spare

    doctor = await ekbaar("doctor", "--json", EKBAAR_DATABASE_URL=service_url(citus.url))
    results = {each["check"]: each["result"] for each in json.loads(doctor.stdout)["checks"]}
    assert [results[each] for each in ("shards", "citus", f"node {spare}", f"citus on {spare}")] == 4 * ["ok"]
    assert results[f"fsync on {spare}"] == "failed"  # as these nodes are run


async def test_with_a_node_down_the_other_shards_sell_and_payouts_wait(citus, open_market, ekbaar):
    market = await open_market(return_window_days=0, only="razorpay")
    services = market.stack.services
    await market.add_bank_account("silks")
    await market.wait(2 * DAY)
    with orders_go_to(market, 1):
        await market.earn("silks", 1000_00)
        stranded = await market.pay()
    await market.wait()

    node = await node_of(citus, market, 1)
    await kill_server(node, citus.folder_of(node))
    await until_available(market, [0, 2])
    await market.control("pay", reference=stranded["id"], outcome="success")
    assert (await market.call("GET", f"/payments/{stranded['id']}")).status == 503
    for _ in range(5):
        payment = await market.pay()
        await market.control("pay", reference=payment["id"], outcome="success")

    async def the_shop_has_heard():
        return len(await market.every("/events?type=payment.succeeded")) == 6

    await eventually(the_shop_has_heard)
    await market.post("/payout-runs")
    with pytest.raises(Exception, match="cannot be reached"):
        await services.runs.run_now()
    assert await market.payouts() == []
    async with market.database.transaction() as connection:
        with pytest.raises(
            DatabaseUnavailable
        ):  # A failed audit would stop payouts until two people resumed them.
            await check_guards(connection)
    status = await ekbaar("shards", "status")
    assert (status.returncode, status.stdout.count(" down ")) == (1, 1)

    await start(market, node)
    await market.wait(HOUR)
    assert (await market.reload(stranded))["status"] == "SUCCEEDED"
    assert await market.provider_amounts("payouts") == [1000_00]
    assert (await services.recovery.freezes.status()).latest.cause == "node_restarted"
