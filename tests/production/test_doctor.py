"""Each of the doctor's checks, where it should pass and where it should not."""

import asyncio
import json
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer
from pydantic import SecretStr

from ekbaar.app.monitoring import doctor
from ekbaar.app.monitoring.doctor import run_checks
from ekbaar.core.settings import KafkaSettings, Route
from ekbaar.core.vault import new_encryption_key
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import service_url
from tests.clusters import Clusters
from tests.free_ports import free_port
from tests.market import MINUTE
from tests.processes.installation import Installation, wait_for

PROVIDERS = [
    f"{section}.{name}" for section in ("providers", "payout_providers") for name in ("razorpay", "cashfree")
]
SINGLE_SERVER = {"standby": "advice", "archiving": "advice"}
WRONG = SecretStr("Zq8vN2mW5kT1xR7bY4cH")


@pytest.fixture
def clusters():
    with Clusters() as clusters:
        yield clusters


@pytest.fixture
def primary(clusters):
    primary = clusters.primary()
    change(primary, fsync="on")
    return primary


@pytest.fixture
async def database_url(primary):
    async with open_database(primary.url) as database:
        await migrate(database)
    return primary.url


def change(server, **settings):
    server.set(**settings)
    wait_for(lambda: all(server.sql(f"SHOW {name}") == value for name, value in settings.items()))


async def test_each_check_passes_and_fails_and_no_failure_hides_another(market, clusters, primary, tmp_path):
    settings, url = market.stack.services.settings, service_url(primary.url)

    async def problems(url=url, ahead_seconds=0, is_dev=True, **changes):
        clock = SimpleNamespace(now=lambda: datetime.now(UTC) + timedelta(seconds=ahead_seconds))
        found = await run_checks(
            settings.model_copy(update=changes), lambda: nullcontext(url), clock, is_dev=is_dev
        )
        assert len(found) == 24 + len({"replica_url", "kafka"} & changes.keys())
        assert all(each.mend for each in found if each.result in ("failed", "advice"))
        for secret in (WRONG.get_secret_value(), "sample-", "owner-password", "926020000000101"):
            assert secret not in str(found)
        return {each.check: each.result for each in found if each.result != "ok"}

    def failed(*checks):
        return SINGLE_SERVER | dict.fromkeys(checks, "failed")

    def each_provider(**changes):
        return {
            section: {
                name: each.model_copy(update=changes) for name, each in getattr(settings, section).items()
            }
            for section in ("providers", "payout_providers")
        }

    await market.wait()
    before = await market.table_hashes()
    assert await problems() == SINGLE_SERVER
    assert [call["method"] for call in await market.calls()] == ["GET"] * 4
    assert await market.table_hashes() == before

    assert await problems(is_dev=False) == SINGLE_SERVER | {"settings": "advice"}  # only the sandbox
    assert await problems(is_dev=False, public_url="https://pay.shop.test") == failed(
        "settings"
    )  # with samples
    assert await problems(routes={"card": [Route(provider="nobody")]}) == failed("settings")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EKBAAR_PROVIDERS", '{"razorpay": {"key_id": "real", "key_secret": "real"}}')
        assert await problems() == failed("settings")
    assert await problems(encryption_keys=[]) == failed("settings", "encryption keys")
    new_key = SecretStr(new_encryption_key())
    assert await problems(encryption_keys=[new_key]) == failed("encryption keys")
    assert await problems(encryption_keys=[new_key, *settings.encryption_keys]) == SINGLE_SERVER
    assert await problems(primary.url) == failed("role")
    assert await problems(primary.url, allow_owner_role=True) == SINGLE_SERVER | {"role": "advice"}

    clocks = [f"clock of {each}" for each in PROVIDERS]
    for seconds in (-60, 60):
        assert await problems(ahead_seconds=seconds) == failed("clock of the database", *clocks)
    assert await problems(**each_provider(key_secret=WRONG)) == failed(*PROVIDERS)
    gone = each_provider(base_url=f"http://127.0.0.1:{free_port()}")
    assert await problems(**gone) == failed(*PROVIDERS) | dict.fromkeys(clocks, "skipped")

    for bad_url in (url.replace("@", WRONG.get_secret_value() + "@"), WRONG.get_secret_value()):
        found = await problems(bad_url, **each_provider(key_secret=WRONG))
        assert [check for check, result in found.items() if result == "failed"] == ["database", *PROVIDERS]
        assert found["schema"] == "skipped"
    unmigrated = url.removesuffix("ekbaar") + "postgres"
    assert await problems(unmigrated) == failed("schema") | dict.fromkeys(
        ["role", "partitions", "shards", "encryption keys", "freeze"], "skipped"
    )

    # The library's own mock broker, on loopback. It lives as long as this client does.
    broker = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (address,) = broker.list_topics("ekbaar.events", 30).brokers.values()
    kafka = KafkaSettings(brokers=[f"127.0.0.1:{address.port}"], tls=False)
    assert await problems(kafka=kafka) == SINGLE_SERVER
    assert await problems(kafka=KafkaSettings(brokers=kafka.brokers, ca_file=tmp_path / "none")) == failed(
        "kafka"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(doctor, "_KAFKA_SECONDS", 0.01)
        assert await problems(kafka=KafkaSettings(brokers=[f"127.0.0.1:{free_port()}"])) == failed("kafka")
    for no_replica in (url, WRONG.get_secret_value()):
        assert await problems(replica_url=SecretStr(no_replica)) == failed("replica")

    await asyncio.to_thread(change, primary, log_error_verbosity="default")
    assert await problems() == SINGLE_SERVER | {"log_error_verbosity": "advice"}
    await asyncio.to_thread(change, primary, log_error_verbosity="terse")

    durability = {"fsync": "failed", "synchronous_commit": "advice", "full_page_writes": "failed"}
    for name, result in durability.items():
        await asyncio.to_thread(
            change, primary, **{each: "off" if each == name else "on" for each in durability}
        )
        assert await problems() == SINGLE_SERVER | {name: result}

    # The command itself, on the dev stack's folder.
    with Installation(tmp_path) as installation:
        installation.environment |= {"EKBAAR_DATA_DIR": str(tmp_path), "EKBAAR_DATABASE_URL": primary.url}
        result = await asyncio.to_thread(installation.run, "doctor")
        assert (result.returncode, result.stderr) == (1, "")
        assert "failed   full_page_writes: It is off" in result.stdout
        assert "ALTER SYSTEM SET full_page_writes = on" in result.stdout
        await asyncio.to_thread(change, primary, full_page_writes="on")
        report = json.loads(await asyncio.to_thread(installation.output, "doctor", "--json"))
        assert (report["is_fit"], len(report["checks"])) == (True, 24)
        result = await asyncio.to_thread(installation.run, "doctor", "--json", EKBAAR_HOME_STATE="Goa")
        assert (result.returncode, "home_state" in json.loads(result.stdout)["checks"][0]["detail"]) == (
            1,
            True,
        )

    primary.set(archive_mode="on", archive_command="true")
    await asyncio.to_thread(lambda: (primary.stop(), primary.start()))
    standby = await asyncio.to_thread(clusters.standby, primary, is_synchronous=True)
    # The restart is a restore signal until a witness clears it, or a freeze begins.
    await asyncio.to_thread(wait_for, lambda: not primary.sql("SELECT cause FROM restore_signals"))
    assert await problems() == {}  # The restart lost nothing.
    await market.stack.services.recovery.freezes.begin("test", None, hold=True)
    await market.skip(MINUTE)
    assert await problems(replica_url=SecretStr(service_url(standby.url))) == {"freeze": "failed"}
    await asyncio.to_thread(change, primary, archive_command="false")
    primary.sql("SELECT pg_create_restore_point('something to archive')", "SELECT pg_switch_wal()")
    await asyncio.to_thread(
        wait_for, lambda: primary.sql("SELECT 1 FROM pg_stat_archiver WHERE failed_count > 0")
    )
    assert await problems() == {"archiving": "failed", "freeze": "failed"}
    await asyncio.to_thread(standby.stop)
    assert (await problems())["database"] == "failed"
    await asyncio.to_thread(change, primary, synchronous_standby_names="")
