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

AS_IF_RESTARTED = "UPDATE heartbeat SET server_started_at = '2001-01-01', written_by = DEFAULT"


@pytest.fixture
async def market(session, tmp_path, database_url):
    async with RestorableMarket(session, tmp_path, database_url).trading() as market:
        yield market
        assert await market.audit_faults() == []


@asynccontextmanager
async def trading_on(url, session, folder):
    async with open_database(url, bulk=True) as database:
        await migrate(database)
    async with RestorableMarket(session, folder, url).trading(in_june=False) as market:
        await market.earn("silks", 500_00)
        yield market


async def is_back(market):
    return (await market.call("GET", "/payouts")).status == 200


async def feed(market, query=""):
    return (await market.get(f"/events?{query}"))["items"]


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
        async with trading_on(url_of(primary, *others), session, tmp_path) as market:
            payment = await market.paid()
            await market.fault("any", "http_500", provider="cashfree")
            await market.wait()
            await asyncio.to_thread(primary.stop if how == "stop" else primary.kill)
            await asyncio.to_thread(others[0].promote if others else primary.start)
            await eventually(lambda: is_back(market))

            await market.refund(payment, 30_00)
            await market.wait()
            await market.run_payouts()

            assert (await market.received(), await market.provider_amounts("refunds")) == (
                [("silks", 500_00)],
                [30_00],
            )
            assert ((await market.status()).latest, await market.sql("SELECT FROM searches")) == (None, [])


async def test_a_failover_to_an_asynchronous_standby_holds_the_freeze(session, tmp_path):
    with Clusters() as clusters:
        primary = clusters.primary()
        standby = clusters.standby(primary)
        async with trading_on(url_of(primary, standby), session, tmp_path) as market:
            await market.stop()
            await asyncio.to_thread(primary.stop)
            await asyncio.to_thread(standby.promote)
            await market.start()
            await market.recover()
            assert (await market.stage(), await market.case_kinds()) == ("waiting", ["money_frozen"])


@pytest.mark.parametrize("signal", [AS_IF_RESTARTED, "UPDATE heartbeat SET written_by = DEFAULT"])
async def test_a_lost_pause_and_change_of_account_hold_money_out_until_two_people_lift_it(market, signal):
    """The second raises no signal in the database, like a machine that is rolled back with its memory."""
    await market.earn("silks", 500_00)
    backup = await market.back_up()
    await market.post("/payouts/pause", {"seller_id": "silks", "reason": "Its account was taken over"})
    await market.add_bank_account("silks", "009999999999")

    await market.restore(f"{backup}; {signal}")
    await market.post("/payout-runs")
    await market.recover()
    await market.skip(2 * DAY)
    assert await market.received() == []
    assert await market.case_kinds() == ["database_restored", "money_frozen"]

    await market.add_bank_account("silks", "009999999999")
    await market.recover_and_lift()
    await market.skip(2 * DAY)
    assert await market.received() == [("009999999999", 500_00)]


async def test_a_process_that_runs_on_is_a_witness_with_no_disk(market):
    shutil.rmtree(folder := market.folder.path / "witness")
    folder.touch()  # Nothing can be saved under it.
    backup = await market.back_up()
    await market.sql(AS_IF_RESTARTED)
    await market.recover()
    assert (await market.status()).latest is None

    await market.post("/payouts/pause", {"seller_id": "silks", "reason": "A test"})
    async with connected(market.url) as connection:
        tables = await connection.fetchval(
            "SELECT string_agg(tablename, ',') FROM pg_tables WHERE schemaname = current_schema()"
        )
        await connection.execute(f"LOCK {tables}; {backup}; {AS_IF_RESTARTED}")
    await market.recover()
    assert ((await market.status()).freeze.cause, await market.stage()) == ("commits_lost", "waiting")


async def test_a_restart_with_every_witness_gone_holds_the_freeze(market):
    await market.restore(AS_IF_RESTARTED, down_seconds=HOUR)
    await market.recover()
    assert (await market.status()).latest is None

    await market.restore(AS_IF_RESTARTED, with_witness=False)
    await market.recover()
    assert (await market.stage(), await market.case_kinds()) == ("waiting", ["money_frozen"])


async def test_a_host_that_comes_back_late_reports_what_only_it_saw(market, tmp_path):
    await market.wait()
    await market.stop()
    async with open_database(market.url) as database:
        other = Witness(database, market.folder.runtime(), tmp_path / "other")
        async with other.running(is_dev=False):
            pass
    await market.restore_while_stopped(
        f"DELETE FROM commit_markers WHERE written_at = (SELECT max(written_at) FROM commit_markers); {AS_IF_RESTARTED}"
    )
    await market.recover()
    assert await market.stage() is None

    async with Witness(market.database, market.folder.runtime(), tmp_path / "other").running(is_dev=False):
        await market.recover()
    assert ((await market.status()).freeze.cause, await market.stage()) == ("commits_lost", "waiting")


@pytest.mark.parametrize("how", ["kept", "copied", "rolled_back", "damaged"])
async def test_a_data_folder_that_may_have_been_restored_itself_proves_nothing(
    market, tmp_path, how, monkeypatch
):
    await market.wait()
    await market.stop()
    folder = tmp_path
    if how == "copied":
        shutil.copytree(tmp_path / "witness", (folder := tmp_path / "copy") / "witness")
    elif how == "rolled_back":  # with its volume, which leaves no sign but the file's age
        age_files(monkeypatch)
    elif how == "damaged":
        next(tmp_path.glob("witness/*/mark.json")).write_text('{"mark":')
    async with open_database(market.url) as database, database.connection() as connection:
        await connection.execute(AS_IF_RESTARTED)
        async with Witness(database, Runtime(), folder).running(is_dev=False):
            assert (await read_freeze(connection) is None) is (how == "kept")
    await market.start()


async def test_a_dev_stack_whose_folder_was_copied_asks_its_sandbox_and_nobody_else(market):
    await market.wait()
    await market.stop()
    next(market.folder.path.glob("witness/*/mark.json")).chmod(0o400)  # which changes it as a copy would
    next(market.folder.path.glob("witness/*/mark.json")).chmod(0o600)
    await market.restore_while_stopped(AS_IF_RESTARTED)
    await market.recover()
    assert ((await market.status()).latest.is_held, await market.stage()) == (False, None)


async def test_keys_and_operators_stay_revoked_and_a_lost_erasure_is_named(market):
    services = market.stack.services
    key, secret = await services.keys.create("test", "old shop", [Scope.READ])
    personal = await market.operator("asha", "finance")
    checkout = await market.checkout()
    backup = await market.back_up()
    await services.keys.revoke("test", key.id)
    await services.operators.disable("test", "asha")
    erasure = await market.post("/erasures", {"order_id": checkout["order_id"]})

    await market.restore(backup)

    for each in (secret, personal):
        assert (await market.call("GET", "/payouts", **bearer(each))).status == 401
    assert await market.sql("SELECT FROM operators WHERE id = 'asha' AND disabled_at IS NULL") == []
    assert [each["subject"] for each in await market.cases() if each["kind"] == "erasure_forgotten"] == [
        erasure["id"]
    ]


async def test_an_event_that_is_emitted_again_keeps_its_id(market):
    await market.earn("silks", 500_00)
    refunded, disputed, begun, lost = await market.paid(), await market.paid(), await market.pay(), cart()
    backup = await market.back_up()
    await market.finish(begun)
    await market.finish(await market.pay(await market.post("/checkouts", lost)))
    await market.refund(refunded, 30_00, key="once")
    await market.control("disputes", reference=disputed["id"], status="lost")
    await market.run_payouts()
    before = {each["id"]: each["type"] for each in await feed(market)}

    await market.restore(backup)
    await market.refund(refunded, 30_00, key="once")
    await market.post("/checkouts", lost)
    await market.recover_and_lift()

    after = {each["id"]: each["type"] for each in await feed(market)}
    assert after.items() <= before.items()
    assert {before[each] for each in before.keys() - after.keys()} <= {"payout.sent"}


async def cursor_of_reemitted_event(market):
    """Its payment, the cursor, and a payment that is now before it in the feed."""
    begun = await market.pay()
    backup = await market.back_up()
    await market.finish(begun)
    cursor = (await feed(market))[-1]["id"]

    await market.restore(backup)
    await market.fault("status", "http_500")
    meanwhile = await market.paid()
    await market.wait()
    await market.clear_faults()
    await market.recover()
    await market.recover()
    return begun["id"], cursor, meanwhile["id"]


async def test_a_cursor_from_before_a_restore_skips_nothing_whoever_has_read_before(market):
    begun, cursor, meanwhile = await cursor_of_reemitted_event(market)

    async def after(cursor):
        return [each["data"]["id"] for each in await feed(market, f"cursor={cursor}&limit=1")]

    await feed(market)  # Another reader.
    assert await after(cursor) == await after(cursor) == [meanwhile, begun]
    assert await after((await market.get("/events?limit=3"))["next_cursor"]) == [begun]

    await market.approved("lift_freeze")
    await market.recover()
    later = await market.paid()
    assert await after(cursor) == [meanwhile, begun, later["id"]]
    assert await after((await feed(market))[-1]["id"]) == []


async def test_too_many_repeats_are_refused_with_a_way_to_read_them_by_the_page(market, monkeypatch):
    begun, cursor, meanwhile = await cursor_of_reemitted_event(market)
    monkeypatch.setattr(restored_feed, "MAX_REPEATED", 1)

    refused = await market.call("GET", f"/events?cursor={cursor}")
    assert refused.status == 409
    cursor, seen = re.search(r"cursor=(\S+),", str(refused.body))[1], []
    suffix = cursor[cursor.index(".") :]
    while page := await feed(market, f"cursor={cursor}&limit=1"):
        cursor = page[0]["id"] + suffix
        seen.append(page[0]["data"]["id"])
    assert seen == [meanwhile, begun]


async def test_commands_on_a_promoted_copy_leave_the_witness_of_the_original_alone(session, tmp_path):
    with Clusters() as clusters:
        primary = clusters.primary()
        copy = clusters.standby(primary)
        async with trading_on(url_of(primary), session, tmp_path) as market:
            key, _ = await market.stack.services.keys.create("test", "drill", [Scope.READ])
            await eventually(
                lambda: asyncio.to_thread(copy.sql, f"SELECT 1 FROM api_keys WHERE id = '{key.id}'")
            )
            await asyncio.to_thread(copy.promote)
            await market.stop()
            saved = {each: each.read_bytes() for each in tmp_path.glob("witness/*/*")}

            assert (await command(url_of(copy), tmp_path, "recovery", "status")).returncode == 1
            assert (await command(url_of(copy), tmp_path, "keys", "revoke", key.id)).returncode == 0

            assert {each: each.read_bytes() for each in tmp_path.glob("witness/*/*")} == saved
            await market.start()
            await market.recover()
            assert (await market.status()).latest is None


async def test_a_command_writes_a_marker_only_if_it_changes_something(session, tmp_path):
    with Clusters() as clusters:
        url, home = url_of(clusters.primary()), tmp_path / "home"
        async with trading_on(url, session, tmp_path) as market:
            key, _ = await market.stack.services.keys.create("test", "old shop", [Scope.READ])
        async with connected(url) as connection:
            marks = await connection.fetch("SELECT * FROM commit_markers")
            assert (await command(url, home, "recovery", "status")).returncode == 0
            assert (await connection.fetch("SELECT * FROM commit_markers"), home.exists()) == (marks, False)

        assert (await command(url, home, "keys", "revoke", key.id)).returncode == 0
        assert list(home.glob("witness/*/mark.json"))


async def test_a_lost_marker_that_only_commands_read_is_reported_once_and_replaced_after_the_freeze(
    market, tmp_path
):
    async def run_command(*, is_change):
        async with open_database(market.url) as database:
            witness = Witness(database, market.folder.runtime(), tmp_path / "home")
            async with witness.running(is_dev=False, is_command=True):
                if is_change:
                    await witness.commit_marker()
        return next(tmp_path.glob("home/witness/*/mark.json")).read_bytes()

    backup = await market.back_up()
    lost = await run_command(is_change=True)
    await market.restore(backup)
    assert await run_command(is_change=True) == lost
    await market.recover_and_lift()

    await market.stop()
    async with connected(market.url) as connection:
        await connection.execute(AS_IF_RESTARTED)
        assert await run_command(is_change=False) == lost
        assert await connection.fetch("SELECT FROM outside_signals") == []
    await market.start()
    assert (await market.stage(), await run_command(is_change=True) == lost) == (None, False)


@pytest.mark.parametrize("signal", [AS_IF_RESTARTED, "SELECT"])
async def test_a_dev_stack_that_was_stopped_for_hours_freezes_nothing(market, monkeypatch, signal):
    await market.wait()
    await market.stop()
    age_files(monkeypatch)
    await market.restore_while_stopped(
        f"{signal}; UPDATE heartbeat SET written_at = now() - interval '3 hours', written_by = DEFAULT"
    )
    await market.recover()
    assert (await market.status()).latest is None


@pytest.mark.parametrize("has_restarted", [False, True])
async def test_a_process_that_was_rolled_back_with_its_memory_clears_no_signal(
    market, tmp_path, has_restarted
):
    """One that waited for hours while the server was restarted does."""
    await market.wait()
    await market.stop()
    (no_disk := tmp_path / "file").touch()
    async with open_database(market.url) as database, database.connection() as connection:
        witness = Witness(database, Runtime(), no_disk)
        async with witness.running(is_dev=False):
            pass
        witness._last = replace(witness._last, written_at=witness._last.written_at - timedelta(hours=3))
        await connection.execute(
            f"""
            UPDATE commit_markers SET written_at = written_at - interval '3 hours';
            UPDATE heartbeat SET written_at = written_at - interval '3 hours', written_by = DEFAULT;
            {AS_IF_RESTARTED if has_restarted else ""}
            """
        )
        await witness.commit_marker()
        freeze = await read_freeze(connection)
        assert (freeze and freeze.cause) == (None if has_restarted else "pulse_missed")
    await market.start()
