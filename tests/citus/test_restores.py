"""Nodes that are restored from copies of their folders, or replaced by one."""

import asyncio
import subprocess
from contextlib import ExitStack, suppress

import pytest

from bench.citus_cluster import port_of, run_sql
from ekbaar.core.errors import Unavailable
from ekbaar.core.runtime import shard_of
from ekbaar.infra.db.embedded import EmbeddedCluster
from tests.citus.conftest import node_of, start, until_available
from tests.market import DAY, MINUTE, eventually
from tests.shards.conftest import orders_go_to, paid_in, undrained


async def back_up(citus, node, name):
    await asyncio.to_thread(node.stop)
    folder = citus.folder_of(node)
    await asyncio.to_thread(subprocess.run, ["cp", "-a", folder / "data", folder / name], check=True)


async def restore(citus, node, name):
    await asyncio.to_thread(node.stop)
    folder = citus.folder_of(node)
    await asyncio.to_thread(subprocess.run, ["rm", "-r", folder / "data"], check=True)
    await asyncio.to_thread(subprocess.run, ["cp", "-a", folder / name, folder / "data"], check=True)


async def test_a_node_restored_to_before_its_last_drain_is_shut_until_it_is_restored_whole(
    citus, market, logs
):
    freezes, node = market.stack.services.recovery.freezes, await node_of(citus, market, 1)
    await back_up(citus, node, "early")
    await start(market, node)
    await market.wait(MINUTE)
    payment = await paid_in(market, 1)
    await back_up(citus, node, "whole")

    await restore(citus, node, "early")
    await asyncio.to_thread(node.start)

    async def is_shut():
        reply = await market.call("GET", f"/payments/{payment['id']}")
        return "not restored to the same moment" in reply.body["detail"]

    await eventually(is_shut)
    assert shard_of((await market.checkout())["id"]) == 2
    assert (await freezes.status()).freeze
    assert [each["shard"] for each in logs if each["log_level"] == "error"] == [1]
    logs.clear()

    await restore(citus, node, "whole")
    await start(market, node)
    await market.wait(MINUTE)
    assert (await freezes.status()).freeze.stage == "waiting"
    await market.approved("lift_freeze")
    refund = await market.refund(payment, 10_00)
    await market.wait(DAY)
    assert (await market.reload(refund))["status"] == "SUCCEEDED"


async def test_a_payment_that_a_restored_node_lost_before_it_was_drained_is_found_again(citus, market):
    freezes, node = market.stack.services.recovery.freezes, await node_of(citus, market, 1)
    with orders_go_to(market, 1):
        checkout = await market.checkout()
    await market.wait()
    with undrained(1):
        await back_up(citus, node, "early")
        await start(market, node)
        await market.wait(MINUTE)
        payment = await market.finish(await market.pay(checkout))
        await restore(citus, node, "early")
    await start(market, node)
    assert await market.events(payment) == []

    await market.wait(MINUTE)
    assert (await market.reload(payment))["status"] == "SUCCEEDED"
    assert await market.events(payment) == ["payment.succeeded"]
    assert (await freezes.status()).freeze.stage == "waiting"


@pytest.fixture
def until_the_end():
    with ExitStack() as running:
        yield running


async def test_every_process_follows_a_node_to_the_address_that_citus_is_given(until_the_end, citus, market):
    node, payment = await node_of(citus, market, 1), await paid_in(market, 1)
    await asyncio.to_thread(node.stop)
    await until_available(market, [0, 2])
    folder = citus.folder / "promoted"
    await asyncio.to_thread(subprocess.run, ["cp", "-a", citus.folder_of(node), folder], check=True)
    (folder / "port").unlink()
    promoted = until_the_end.enter_context(EmbeddedCluster(folder, fsync=False))
    await asyncio.to_thread(
        run_sql,
        citus.url,
        f"SELECT citus_update_node(nodeid, nodename, {port_of(promoted)}, force => true) "
        f"FROM pg_dist_node WHERE nodeport = {port_of(node)}",
    )
    await until_available(market, [0, 1, 2])
    refund = await market.refund(payment, 10_00)
    await paid_in(market, 1)
    await market.wait(DAY)
    assert (await market.reload(refund))["status"] == "SUCCEEDED"
    assert (await market.stack.services.recovery.freezes.status()).latest.cause == "node_restarted"


async def test_all_the_nodes_restored_to_one_restore_point_agree_and_what_followed_it_is_found(citus, market):
    nodes = [citus.coordinator, *citus.workers[:2]]
    for node in nodes:
        await asyncio.to_thread(run_sql, node.url, "ALTER SYSTEM SET wal_keep_size = '1GB'")
        await back_up(citus, node, "base")
        await asyncio.to_thread(node.start)
    await until_available(market, [0, 1, 2])
    await market.wait(MINUTE)
    kept = await paid_in(market, 1)
    with orders_go_to(market, 2):
        checkout = await market.checkout()
    await asyncio.to_thread(run_sql, citus.url, "SELECT citus_create_restore_point('shared')")
    lost = await market.finish(await market.pay(checkout))

    for node in nodes:
        await back_up(citus, node, "last")
    for node in reversed(nodes):
        await restore(citus, node, "base")
        folder = citus.folder_of(node)
        await asyncio.to_thread(
            subprocess.run, ["cp", "-a", folder / "last" / "pg_wal", folder / "data" / "archive"], check=True
        )
        with (folder / "data" / "postgresql.auto.conf").open("a") as file:
            file.write(
                "restore_command = 'cp archive/%f %p'\nhot_standby = off\n"
                "recovery_target_name = 'shared'\nrecovery_target_action = promote\n"
            )
        (folder / "data" / "recovery.signal").touch()
        await asyncio.to_thread(node.start)

    async def is_frozen():
        with suppress(Unavailable):
            return (await market.stack.services.recovery.freezes.status()).freeze

    await eventually(is_frozen)
    await until_available(market, [0, 1, 2])
    await market.wait(MINUTE)
    assert (await is_frozen()).stage == "waiting"
    assert await market.sql("SELECT FROM drains WHERE has_diverged") == []
    for payment in (kept, lost):
        assert (await market.reload(payment))["status"] == "SUCCEEDED"
        assert await market.events(payment) == ["payment.succeeded"]
