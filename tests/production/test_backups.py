"""The manual's backups and restores, with the commands as it gives them, on real servers."""

import asyncio
import json
import os
import shlex
import subprocess
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from msgspec.structs import replace

from ekbaar.backoffice.audit.chain import read_head
from ekbaar.backoffice.audit.run import audit
from ekbaar.infra.db.embedded import EmbeddedCluster, cluster_folder
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.providers.freeze import read_freeze
from ekbaar.sandbox import Sandbox
from tests.clusters import Clusters, Server, url_of
from tests.docs.pages import blocks, text_of
from tests.market import bearer, eventually
from tests.processes.installation import Installation, wait_for
from tests.restorable_market import RestorableMarket

PAGE = text_of("disaster-recovery")


@pytest.fixture
def clusters():
    with Clusters() as clusters:
        yield clusters


def example(folder, word, language="sh"):
    (block,) = [each for each in blocks(PAGE, language) if word in each]
    return block.replace("/backups", str(folder))


def run_example(clusters, word, **variables):
    ended = clusters.start("example", "sh", "-ec", example(clusters.folder, word), **variables).wait()
    assert ended == 0, clusters.log("example")


async def migrated(url):
    async with open_database(url, bulk=True) as database:
        await migrate(database)
    return url


@asynccontextmanager
async def sandbox_alone(folder):
    """The aggregators of a stack that has stopped."""
    state = folder.read_state()
    sandbox = Sandbox(
        runtime=folder.runtime(),
        webhook_url=f"http://127.0.0.1:{state.api_port}/v1/webhooks",
        state_file=folder.sandbox_file,
    )
    await sandbox.start(state.sandbox_port)
    try:
        yield
    finally:
        await sandbox.stop()


async def test_a_server_and_a_worker_started_on_an_earlier_point_in_time_pay_nobody_twice(
    clusters, session, tmp_path, logs
):
    primary = clusters.primary()
    clusters.start("mkdir", "mkdir", "wal").wait()
    with (primary.data / "postgresql.conf").open("a") as settings:
        settings.write(example(clusters.folder, "archive_mode", "ini"))
    primary.stop()
    primary.start()

    with Installation(tmp_path) as installation:
        installation.data.path.mkdir()
        market = RestorableMarket(session, installation.data.path, await migrated(primary.url))
        async with market.trading():
            run_example(clusters, "pg_verifybackup", OWNER_URL=primary.url)
            await market.earn("silks", 500_00)
            payment = await market.paid()
            await market.wait()
            earlier_head = await read_head(market.database)
            target = primary.sql("SELECT now()")
            (payout,) = await market.run_payouts()
            await market.refund(payment, 30_00, key="return")
            await market.wait()
            last_event = (await market.get("/events"))["items"][-1]
            later_head = await read_head(market.database)
        segment = primary.sql("SELECT pg_walfile_name(pg_switch_wal())")
        wait_for(lambda: primary.sql("SELECT last_archived_wal FROM pg_stat_archiver") >= segment)
        primary.kill()

        restored = Server(clusters, "restored")
        run_example(clusters, "recovery.signal", PGDATA=str(restored.data), TARGET=target)
        restored.start()
        wait_for(lambda: restored.sql("SELECT pg_is_in_recovery()") == "f")
        assert restored.sql("SELECT count(*) FROM payouts", "SELECT count(*) FROM refunds").split() == [
            "0",
            "0",
        ]

        installation.data.write_addresses(replace(market.addresses, database_url=restored.url))
        installation.environment["EKBAAR_DATABASE_URL"] = restored.url
        async with sandbox_alone(installation.data), open_database(restored.url) as market.database:
            installation.start(
                "serve", "--port", market.addresses.api_url.rpartition(":")[2], until='"serving"'
            )
            run = await market.post("/payout-runs")
            refund = await market.refund(payment, 30_00, key="return")
            status = installation.run(*example("", "recovery status").split()[1:])
            assert (status.returncode, "frozen: server_changed" in status.stdout) == (1, True)
            installation.start("worker", until='"working"')

            async def is_searched():
                async with market.database.connection() as connection:
                    return (await read_freeze(connection)).stage == "waiting"

            await eventually(is_searched, 90)
            held = await asyncio.to_thread(installation.output, *example("", "recovery begin").split()[1:])
            assert "held until two people" in held
            await eventually(is_searched, 90)
            maker, checker = [bearer(await market.operator(name, "finance")) for name in ("maker", "checker")]
            asked = await market.post(
                "/approvals", json.loads(shlex.split(example("", "lift_freeze"))[-1]), **maker
            )
            await market.post(f"/approvals/{asked['id']}/approve", {}, **checker)
            assert "not frozen" in await asyncio.to_thread(installation.output, "recovery", "status")

            async def is_over():
                runs = (await market.get("/payout-runs"))["items"]
                return [each["status"] for each in runs if each["id"] == run["id"]] == ["DONE"]

            await eventually(is_over, 90)
            assert (await market.get(f"/refunds/{refund['id']}"))["status"] == "SUCCEEDED"
            assert [(each["id"], each["status"]) for each in await market.payouts()] == [
                (payout["id"], "PAID")
            ]
            assert (await market.received(), await market.provider_amounts("refunds")) == (
                [("silks", 500_00)],
                [30_00],
            )
            assert last_event["id"] in [each["id"] for each in (await market.get("/events"))["items"]]
            for head, is_sound in [(earlier_head, True), (later_head, False)]:
                assert all(not each.faults for each in await audit(market.database, [head])) is is_sound


async def test_a_dump_restores_to_another_server_with_its_grants_and_triggers(
    clusters, session, tmp_path, logs
):
    old, new = clusters.primary("old"), clusters.primary("new")
    market = RestorableMarket(session, tmp_path, await migrated(old.url), "razorpay")
    async with market.trading():
        await market.earn("silks", 500_00)
        await market.earn("wool", 300_00)
        await market.post("/payouts/pause", {"seller_id": "wool", "reason": "A test"})
        assert await market.reconciled() == []
        await market.earn("silks", 40_00)
        run_example(clusters, "pg_dump", OWNER_URL=old.url)
        await market.run_payouts()
        await market.stop()

        run_example(clusters, "pg_restore", RESTORED_OWNER_URL=new.url)
        grants = """
            SELECT relname, relacl FROM pg_class
            WHERE relnamespace = 'public'::regnamespace AND relacl <> acldefault('r', relowner)
            UNION ALL SELECT proname, proacl FROM pg_proc WHERE pronamespace = 'public'::regnamespace ORDER BY 1
        """
        assert new.sql(grants) == old.sql(grants)
        market.url = await migrated(new.url)
        await market.start()
        assert await market.audit_faults() == []
        await market.recover_and_lift()
        await market.post("/payouts/resume", {"seller_id": "wool"})
        await market.run_payouts()

        assert await market.received() == [("silks", 40_00), ("silks", 500_00), ("wool", 300_00)]
        assert await market.reconciled() == []
        assert await market.audit_faults() == []


async def test_a_copy_of_the_embedded_cluster_is_a_data_folder_and_freezes_though_its_timeline_is_the_same(
    clusters, session, tmp_path, logs
):
    with EmbeddedCluster(cluster_folder(tmp_path), fsync=False) as cluster:
        market = RestorableMarket(session, tmp_path, await migrated(cluster.url), "cashfree")
        async with market.trading():
            await market.earn("silks", 500_00)
            variables = {
                "PATH": f"{clusters.binaries}:{os.environ['PATH']}",
                "EKBAAR_DATA_DIR": str(tmp_path),
            }
            command = ["sh", "-ec", example(tmp_path / "backups", "PGPASSWORD")]
            await asyncio.to_thread(subprocess.run, command, env=variables, check=True)
            await market.run_payouts()

    with EmbeddedCluster(cluster_folder(tmp_path / "backups" / "embedded"), fsync=False) as cluster:
        async with open_database(cluster.url) as database, database.connection() as connection:
            assert await connection.fetchval("SELECT timeline_id FROM pg_control_checkpoint()") == 1
            assert (await read_freeze(connection)).cause == "server_changed"
        market.url = cluster.url
        try:
            await market.start()
            await market.post("/payout-runs")
            await market.recover_and_lift()
            assert (await market.stage(), await market.received()) == (None, [("silks", 500_00)])
            assert await market.audit_faults() == []
        finally:
            await market.stop()


async def test_a_standby_that_was_behind_is_promoted_and_nobody_is_paid_twice(
    clusters, session, tmp_path, logs
):
    primary = clusters.primary()
    await migrated(primary.url)
    standby = clusters.standby(primary)
    market = RestorableMarket(session, tmp_path, url_of(primary, standby), "cashfree")
    async with market.trading():
        await market.earn("silks", 500_00)
        payment, begun = await market.paid(), await market.pay()
        await market.wait()
        written = primary.sql("SELECT pg_current_wal_lsn()")
        wait_for(lambda: standby.sql(f"SELECT pg_last_wal_replay_lsn() >= '{written}'") == "t")
        standby.set(primary_conninfo="")
        wait_for(lambda: primary.sql("SELECT count(*) FROM pg_stat_replication") == "0")
        await market.run_payouts()
        await market.refund(payment, 30_00, key="return")
        await market.finish(begun)
        balances = await market.balances()
        assert standby.sql("SELECT count(*) FROM payouts") == "0"

        primary.kill()  # Nothing of ours is restarted, and nobody runs a command.
        standby.promote()

        async def is_taken(path, body=None):
            return (await market.call("POST", path, body, key="return")).status < 300

        await eventually(lambda: is_taken("/payout-runs"), 60)
        await eventually(lambda: is_taken(f"/payments/{payment['id']}/refunds", {"amount_paise": 30_00}), 60)
        await market.recover()
        await market.recover_and_lift()

        assert (await market.stage(), await market.balances()) == (None, balances)
        assert (await market.received(), await market.provider_amounts("refunds")) == (
            [("silks", 500_00)],
            [30_00],
        )
        assert await market.audit_faults() == []


async def test_a_restart_of_dev_keeps_no_refund_and_no_run_waiting(session, tmp_path):
    with Installation(tmp_path) as installation:
        process = installation.dev()
        async with installation.market(session) as market:
            payment = await market.paid()
            await market.fault("any", "http_502", "cashfree")
        process.terminate()
        process.wait()
        assert json.loads(installation.output("payouts", "run", "--json"))["status"] == "DONE"

        clock = installation.data.clock()
        clock.move_to(clock.now() + timedelta(hours=5))
        installation.dev()
        async with installation.market(session) as market:
            assert (await market.reload(await market.refund(payment, 30_00)))["status"] == "SUCCEEDED"
            assert await market.case_kinds() == []
