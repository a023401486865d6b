"""A restart that lost nothing freezes nothing. A loss, or one that cannot be ruled out, needs two people."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from ekbaar.backoffice.recovery import witness_files
from ekbaar.backoffice.recovery.witness import Witness
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.events import restored_feed
from ekbaar.providers.freeze import read_freeze
from tests.clusters import Clusters, url_of
from tests.market import DAY, HOUR, bearer, cart, eventually
from tests.restorable_market import RestorableMarket
from tests.schema_pool import connected

AS_IF_RESTARTED = "UPDATE pulse SET server_started_at = '2001-01-01', written_by = DEFAULT"


@pytest.fixture
async def site(session, tmp_path, database_url):
    async with RestorableMarket(session, tmp_path, database_url).trading() as site:
        yield site
        assert await site.audit_faults() == []


@asynccontextmanager
async def trading_on(url, session, folder):
    async with open_database(url, bulk=True) as database:
        await migrate(database)
    async with RestorableMarket(session, folder, url).trading(in_june=False) as site:
        await site.earn("silks", 500_00)
        yield site


async def is_back(site):
    return (await site.call("GET", "/payouts")).status == 200


async def feed(site, query=""):
    return (await site.get(f"/events?{query}"))["items"]


def age_files(monkeypatch):
    later = SimpleNamespace(time=lambda: time.time() + 3 * HOUR, monotonic=time.monotonic, sleep=time.sleep)
    monkeypatch.setattr(witness_files, "time", later)


async def command(url, folder, *arguments):
    variables = {**os.environ, "EKBAAR_DATABASE_URL": url, "EKBAAR_DATA_DIR": str(folder)}
    program = Path(sys.executable).with_name("ekbaar")
    return await asyncio.to_thread(
        subprocess.run, [program, *arguments], env=variables, capture_output=True, text=True
    )


@pytest.mark.parametrize("how", ["stop", "kill", "promote"])
async def test_a_restart_or_failover_that_lost_nothing_stops_nothing_while_cashfree_is_down(
    how, session, tmp_path
):
    with Clusters() as clusters:
        primary = clusters.primary()
        others = [clusters.standby(primary, is_synchronous=True)] if how == "promote" else []
        async with trading_on(url_of(primary, *others), session, tmp_path) as site:
            payment = await site.paid()
            await site.fault("any", "http_500", provider="cashfree")
            await site.wait()
            await asyncio.to_thread(primary.stop if how == "stop" else primary.kill)
            await asyncio.to_thread(others[0].promote if others else primary.start)
            await eventually(lambda: is_back(site))

            await site.refund(payment, 30_00)
            await site.wait()
            await site.run_payouts()

            assert (await site.received(), await site.provider_amounts("refunds")) == (
                [("silks", 500_00)],
                [30_00],
            )
            assert ((await site.status()).latest, await site.sql("SELECT FROM searches")) == (None, [])


async def test_a_failover_to_an_asynchronous_standby_holds_the_freeze(session, tmp_path):
    with Clusters() as clusters:
        primary = clusters.primary()
        standby = clusters.standby(primary)
        async with trading_on(url_of(primary, standby), session, tmp_path) as site:
            await site.stop()
            await asyncio.to_thread(primary.stop)
            await asyncio.to_thread(standby.promote)
            await site.start()
            await site.recover()
            assert (await site.stage(), await site.case_kinds()) == ("waiting", ["money_frozen"])


@pytest.mark.parametrize("signal", [AS_IF_RESTARTED, "UPDATE pulse SET written_by = DEFAULT"])
async def test_a_lost_pause_and_change_of_account_hold_money_out_until_two_people_lift_it(site, signal):
    """The second raises no signal in the database, like a machine that is rolled back with its memory."""
    await site.earn("silks", 500_00)
    backup = await site.back_up()
    await site.post("/payouts/pause", {"seller_id": "silks", "reason": "Its account was taken over"})
    await site.add_bank_account("silks", "009999999999")

    await site.restore(f"{backup}; {signal}")
    await site.post("/payout-runs")
    await site.recover()
    await site.skip(2 * DAY)
    assert await site.received() == []
    assert await site.case_kinds() == ["database_restored", "money_frozen"]

    await site.add_bank_account("silks", "009999999999")
    await site.recover_and_lift()
    await site.skip(2 * DAY)
    assert await site.received() == [("009999999999", 500_00)]


async def test_a_process_that_runs_on_is_a_witness_with_no_disk(site):
    shutil.rmtree(folder := site.folder.path / "witness")
    folder.touch()  # Nothing can be saved under it.
    backup = await site.back_up()
    await site.sql(AS_IF_RESTARTED)
    await site.recover()
    assert (await site.status()).latest is None

    await site.post("/payouts/pause", {"seller_id": "silks", "reason": "A test"})
    async with connected(site.url) as connection:
        tables = await connection.fetchval(
            "SELECT string_agg(tablename, ',') FROM pg_tables WHERE schemaname = current_schema()"
        )
        await connection.execute(f"LOCK {tables}; {backup}; {AS_IF_RESTARTED}")
    await site.recover()
    assert ((await site.status()).freeze.cause, await site.stage()) == ("commits_lost", "waiting")


async def test_a_restart_with_every_witness_gone_holds_the_freeze(site):
    await site.restore(AS_IF_RESTARTED, down_seconds=HOUR)
    await site.recover()
    assert (await site.status()).latest is None

    await site.restore(AS_IF_RESTARTED, with_witness=False)
    await site.recover()
    assert (await site.stage(), await site.case_kinds()) == ("waiting", ["money_frozen"])


async def test_a_host_that_comes_back_late_reports_what_only_it_saw(site, tmp_path):
    await site.wait()
    await site.stop()
    async with open_database(site.url) as database:
        other = Witness(database, site.folder.runtime(), tmp_path / "other")
        async with other.running(is_dev=False):
            pass
    await site.restore_while_stopped(
        f"DELETE FROM marks WHERE written_at = (SELECT max(written_at) FROM marks); {AS_IF_RESTARTED}"
    )
    await site.recover()
    assert await site.stage() is None

    async with Witness(site.database, site.folder.runtime(), tmp_path / "other").running(is_dev=False):
        await site.recover()
    assert ((await site.status()).freeze.cause, await site.stage()) == ("commits_lost", "waiting")


@pytest.mark.parametrize("how", ["kept", "copied", "rolled_back", "damaged"])
async def test_a_data_folder_that_may_have_been_restored_itself_proves_nothing(
    site, tmp_path, how, monkeypatch
):
    await site.wait()
    await site.stop()
    folder = tmp_path
    if how == "copied":
        shutil.copytree(tmp_path / "witness", (folder := tmp_path / "copy") / "witness")
    elif how == "rolled_back":  # with its volume, which leaves no sign but the file's age
        age_files(monkeypatch)
    elif how == "damaged":
        next(tmp_path.glob("witness/*/mark.json")).write_text('{"mark":')
    async with open_database(site.url) as database, database.connection() as connection:
        await connection.execute(AS_IF_RESTARTED)
        async with Witness(database, Runtime(), folder).running(is_dev=False):
            assert (await read_freeze(connection) is None) is (how == "kept")
    await site.start()


async def test_a_dev_stack_whose_folder_was_copied_asks_its_sandbox_and_nobody_else(site):
    await site.wait()
    await site.stop()
    next(site.folder.path.glob("witness/*/mark.json")).chmod(0o400)  # which changes it as a copy would
    next(site.folder.path.glob("witness/*/mark.json")).chmod(0o600)
    await site.restore_while_stopped(AS_IF_RESTARTED)
    await site.recover()
    assert ((await site.status()).latest.is_held, await site.stage()) == (False, None)


async def test_keys_and_operators_stay_revoked_and_a_lost_erasure_is_named(site):
    services = site.stack.services
    key, secret = await services.keys.create("test", "old shop", [Scope.READ])
    personal = await site.operator("asha", "finance")
    checkout = await site.checkout()
    backup = await site.back_up()
    await services.keys.revoke("test", key.id)
    await services.operators.disable("test", "asha")
    erasure = await site.post("/erasures", {"order_id": checkout["order_id"]})

    await site.restore(backup)

    for each in (secret, personal):
        assert (await site.call("GET", "/payouts", **bearer(each))).status == 401
    assert await site.sql("SELECT FROM operators WHERE id = 'asha' AND disabled_at IS NULL") == []
    assert [each["subject"] for each in await site.cases() if each["kind"] == "erasure_forgotten"] == [
        erasure["id"]
    ]


async def test_an_event_that_is_emitted_again_keeps_its_id(site):
    await site.earn("silks", 500_00)
    refunded, disputed, begun, lost = await site.paid(), await site.paid(), await site.pay(), cart()
    backup = await site.back_up()
    await site.finish(begun)
    await site.finish(await site.pay(await site.post("/checkouts", lost)))
    await site.refund(refunded, 30_00, key="once")
    await site.control("disputes", reference=disputed["id"], status="lost")
    await site.run_payouts()
    before = {each["id"]: each["type"] for each in await feed(site)}

    await site.restore(backup)
    await site.refund(refunded, 30_00, key="once")
    await site.post("/checkouts", lost)
    await site.recover_and_lift()

    after = {each["id"]: each["type"] for each in await feed(site)}
    assert after.items() <= before.items()
    assert {before[each] for each in before.keys() - after.keys()} <= {"payout.sent"}


async def cursor_of_reemitted_event(site):
    """Its payment, the cursor, and a payment that is now before it in the feed."""
    begun = await site.pay()
    backup = await site.back_up()
    await site.finish(begun)
    cursor = (await feed(site))[-1]["id"]

    await site.restore(backup)
    await site.fault("status", "http_500")
    meanwhile = await site.paid()
    await site.wait()
    await site.clear_faults()
    await site.recover()
    await site.recover()
    return begun["id"], cursor, meanwhile["id"]


async def test_a_cursor_from_before_a_restore_skips_nothing_whoever_has_read_before(site):
    begun, cursor, meanwhile = await cursor_of_reemitted_event(site)

    async def after(cursor):
        return [each["data"]["id"] for each in await feed(site, f"cursor={cursor}&limit=1")]

    await feed(site)  # Another reader.
    assert await after(cursor) == await after(cursor) == [meanwhile, begun]
    assert await after((await site.get("/events?limit=1"))["next_cursor"]) == [begun]

    await site.approved("lift_freeze")
    await site.recover()
    later = await site.paid()
    assert await after(cursor) == [meanwhile, begun, later["id"]]
    assert await after((await feed(site))[-1]["id"]) == []


async def test_too_many_repeats_are_refused_with_a_way_to_read_them_by_the_page(site, monkeypatch):
    begun, cursor, meanwhile = await cursor_of_reemitted_event(site)
    monkeypatch.setattr(restored_feed, "MAX_REPEATED", 1)

    refused = await site.call("GET", f"/events?cursor={cursor}")
    assert refused.status == 409
    cursor, seen = re.search(r"cursor=(\S+),", str(refused.body))[1], []
    suffix = cursor[cursor.index(".") :]
    while page := await feed(site, f"cursor={cursor}&limit=1"):
        cursor = page[0]["id"] + suffix
        seen.append(page[0]["data"]["id"])
    assert seen == [meanwhile, begun]


async def test_commands_on_a_promoted_copy_leave_the_witness_of_the_original_alone(session, tmp_path):
    with Clusters() as clusters:
        primary = clusters.primary()
        copy = clusters.standby(primary)
        async with trading_on(url_of(primary), session, tmp_path) as site:
            key, _ = await site.stack.services.keys.create("test", "drill", [Scope.READ])
            await eventually(
                lambda: asyncio.to_thread(copy.sql, f"SELECT 1 FROM api_keys WHERE id = '{key.id}'")
            )
            await asyncio.to_thread(copy.promote)
            await site.stop()
            saved = {each: each.read_bytes() for each in tmp_path.glob("witness/*/*")}

            assert (await command(url_of(copy), tmp_path, "recovery", "status")).returncode == 1
            assert (await command(url_of(copy), tmp_path, "keys", "revoke", key.id)).returncode == 0

            assert {each: each.read_bytes() for each in tmp_path.glob("witness/*/*")} == saved
            await site.start()
            await site.recover()
            assert (await site.status()).latest is None


async def test_a_command_writes_a_marker_only_if_it_changes_something(session, tmp_path):
    with Clusters() as clusters:
        url, home = url_of(clusters.primary()), tmp_path / "home"
        async with trading_on(url, session, tmp_path) as site:
            key, _ = await site.stack.services.keys.create("test", "old shop", [Scope.READ])
        async with connected(url) as connection:
            marks = await connection.fetch("SELECT * FROM marks")
            assert (await command(url, home, "recovery", "status")).returncode == 0
            assert (await connection.fetch("SELECT * FROM marks"), home.exists()) == (marks, False)

        assert (await command(url, home, "keys", "revoke", key.id)).returncode == 0
        assert list(home.glob("witness/*/mark.json"))


async def test_a_lost_marker_that_only_commands_read_is_reported_once_and_replaced_after_the_freeze(
    site, tmp_path
):
    async def run_command(*, is_change):
        async with open_database(site.url) as database:
            witness = Witness(database, site.folder.runtime(), tmp_path / "home")
            async with witness.running(is_dev=False, is_command=True):
                if is_change:
                    await witness.commit_marker()
        return next(tmp_path.glob("home/witness/*/mark.json")).read_bytes()

    backup = await site.back_up()
    lost = await run_command(is_change=True)
    await site.restore(backup)
    assert await run_command(is_change=True) == lost
    await site.recover_and_lift()

    await site.stop()
    async with connected(site.url) as connection:
        await connection.execute(AS_IF_RESTARTED)
        assert await run_command(is_change=False) == lost
        assert await connection.fetch("SELECT FROM alarms") == []
    await site.start()
    assert (await site.stage(), await run_command(is_change=True) == lost) == (None, False)


@pytest.mark.parametrize("signal", [AS_IF_RESTARTED, "SELECT"])
async def test_a_dev_stack_that_was_stopped_for_hours_freezes_nothing(site, monkeypatch, signal):
    await site.wait()
    await site.stop()
    age_files(monkeypatch)
    await site.restore_while_stopped(
        f"{signal}; UPDATE pulse SET written_at = now() - interval '3 hours', written_by = DEFAULT"
    )
    await site.recover()
    assert (await site.status()).latest is None


@pytest.mark.parametrize("has_restarted", [False, True])
async def test_a_process_that_was_rolled_back_with_its_memory_clears_no_signal(site, tmp_path, has_restarted):
    """One that waited for hours while the server was restarted does."""
    await site.wait()
    await site.stop()
    (no_disk := tmp_path / "file").touch()
    async with open_database(site.url) as database, database.connection() as connection:
        witness = Witness(database, Runtime(), no_disk)
        async with witness.running(is_dev=False):
            pass
        witness._last = replace(witness._last, written_at=witness._last.written_at - timedelta(hours=3))
        await connection.execute(
            f"""
            UPDATE marks SET written_at = written_at - interval '3 hours';
            UPDATE pulse SET written_at = written_at - interval '3 hours', written_by = DEFAULT;
            {AS_IF_RESTARTED if has_restarted else ""}
            """
        )
        await witness.commit_marker()
        freeze = await read_freeze(connection)
        assert (freeze and freeze.cause) == (None if has_restarted else "pulse_missed")
    await site.start()
