"""`ekbaar relay`, as a real process with the service's role, and a real broker."""

import json
import re
import signal
import sys
import tomllib
from asyncio import gather, to_thread
from pathlib import Path
from secrets import token_hex
from urllib.parse import urlsplit

import psutil
import pytest

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import KafkaSettings
from ekbaar.infra.db.roles import service_url
from ekbaar.infra.events.kafka import KafkaProducer
from ekbaar.infra.events.relay import Relay, register_relay
from ekbaar.infra.jobs.worker import Worker
from tests.infra.events.test_relay import emit_for, lag
from tests.kafka.streams import first_copies, published
from tests.market import eventually

pytestmark = [pytest.mark.xdist_group("kafka"), pytest.mark.timeout(400)]

DOCS = Path(__file__).parents[2] / "docs" / "kafka.md"


class Relays:
    def __init__(self, installation, broker, database_url):
        self.installation, self.topic = installation, broker.add_topic(max_bytes=5000)
        self._database_url = service_url(database_url)
        self.database_address = urlsplit(database_url).netloc.rpartition("@")[2]
        self.settings = {"brokers": [broker.plain], "tls": False, "topic": self.topic}

    def _variables(self, changes):
        return {
            "EKBAAR_DATABASE_URL": self._database_url,
            "EKBAAR_KAFKA": json.dumps(self.settings | changes),
        }

    async def start(self, **changes):
        return (
            await to_thread(self.installation.start, "relay", until='"relaying"', **self._variables(changes))
        )[0]

    async def startup_error(self, **changes):
        """Why it will not run. This also checks that every line of its log is JSON."""
        result = await to_thread(self.installation.run, "relay", **self._variables(changes))
        *_, last = [json.loads(line) for line in result.stderr.splitlines()]
        assert (result.returncode, result.stdout) == (1, "")
        assert changes["password"] not in result.stderr
        return last["error"]


@pytest.fixture
def relays(installation, broker, market, database_url):
    return Relays(installation, broker, database_url)


async def caught_up(market):
    async def has_none():
        return (await lag(market)).unsent == 0

    await market.wait()
    await eventually(has_none, 120)


async def in_process_relay(market, **settings):
    """The same relay, without the seconds that a process takes to start."""
    kafka, services = KafkaProducer(KafkaSettings(**settings)), market.stack.services
    await kafka.await_topic()
    await register_relay(services.database)
    return Worker([Relay(services.database, services.runtime, kafka.send).job()], [])


async def test_two_groups_see_every_event_in_order_though_relays_and_the_broker_are_killed(
    market, broker, relays
):
    async def start_sending():
        held = await to_thread(broker.count, relays.topic)
        relay = await relays.start()
        await market.sql("UPDATE relay SET due_at = now()")  # Ends the previous relay's lease.
        await to_thread(broker.await_more, relays.topic, held + 3)
        return relay

    # A key's events go one at a time, so these take a while. However late one is killed, no relay has finished,
    # since the broker refuses the last until we let it.
    await emit_for(market, ["silks", "wool", "tea"] * 100)
    await emit_for(market, ["silks"], padding=token_hex(10_000))
    await to_thread(broker.await_more, relays.topic, -1)
    stalled = await start_sending()
    stalled.send_signal(signal.SIGSTOP)
    try:
        (await start_sending()).kill()
        await start_sending()
        broker.kill()
        try:
            for _ in range(3):
                await market.reload(await market.refund(await market.paid(), 1_00))
            assert (await lag(market)).unsent == 310
        finally:
            await to_thread(broker.serve)
    finally:
        stalled.send_signal(signal.SIGCONT)
    await to_thread(broker.limit_messages, relays.topic, 100_000)
    await caught_up(market)

    expected = await published(market)
    assert len(expected) == 6
    for group in ("orders", "analytics"):
        messages = await to_thread(broker.read, relays.topic, group)
        assert first_copies(messages) == expected
        assert len(messages) > 310
    events = {json.loads(line)["event"] for line in relays.installation.logs().splitlines()}
    assert "kafka client" in events


async def test_an_event_that_the_broker_refuses_is_never_overtaken_by_its_key(market, broker, relays, logs):
    async def has_failed_twice():
        return sum("Message size too large" in entry.get("error", "") for entry in logs) >= 2

    async with (await in_process_relay(market, **relays.settings)).running():
        await emit_for(market, ["silks"])
        await caught_up(market)
        await emit_for(market, ["silks"], padding=token_hex(10_000))
        await emit_for(market, ["silks"])
        await eventually(has_failed_twice, 60)
        assert (len(await to_thread(broker.read, relays.topic)), (await lag(market)).unsent) == (1, 2)
        await to_thread(broker.limit_messages, relays.topic, 100_000)
        await caught_up(market)
    assert first_copies(await to_thread(broker.read, relays.topic)) == await published(market)


async def test_a_password_or_a_certificate_lets_the_relay_in_over_tls(market, broker, relays):
    documented = tomllib.loads(re.search(r"```toml\n(.*?)```", DOCS.read_text(), re.S)[1])["kafka"]
    ours = {"topic": relays.topic, "ca_file": str(broker.certificate)}
    by_password = documented | ours | {"brokers": [broker.sasl], "password": broker.password}
    client = str(broker.client_certificate)
    relays.settings = by_password
    relay = await relays.start()
    await market.paid()
    await caught_up(market)
    peers = {
        "{}:{}".format(*each.raddr) for each in psutil.Process(relay.pid).net_connections() if each.raddr
    }
    assert peers == {broker.sasl, relays.database_address}
    relay.terminate()
    assert await to_thread(relay.wait, 60) == 0

    for settings in (
        by_password | {"sasl_mechanism": "PLAIN"},
        ours | {"brokers": [broker.mutual], "certificate_file": client, "key_file": client},
    ):
        async with (await in_process_relay(market, **settings)).running():
            await market.paid()
            await caught_up(market)
    messages = await to_thread(broker.read, relays.topic)
    assert (len(messages), first_copies(messages)) == (3, await published(market))
    assert broker.password not in relays.installation.logs()


async def test_a_wrong_password_certificate_or_topic_gives_a_clear_error(market, broker, relays):
    async def startup_error(**changes):
        with pytest.raises(SetupError) as refused:
            await in_process_relay(market, **relays.settings | changes)
        return str(refused.value)

    secure = {"brokers": [broker.sasl], "tls": True, "username": "relay", "ca_file": str(broker.certificate)}
    wrong_authority = {"password": broker.password, "ca_file": str(broker.client_certificate)}
    of_password, of_certificate, of_no_certificate, of_topic = await gather(
        relays.startup_error(**secure, password=token_hex(8)),
        startup_error(**secure | wrong_authority),
        startup_error(brokers=[broker.mutual], tls=True, ca_file=str(broker.certificate)),
        startup_error(topic="misspelt"),
    )
    assert "refused kafka.username, password" in of_password
    assert "certificate verify failed" in of_certificate
    assert "certificate_file" in of_no_certificate
    assert "topic misspelt cannot be used" in of_topic
    assert "misspelt" not in broker.topics()
    assert await lag(market) is None


def test_without_the_extra_the_command_says_how_to_install_it(installation):
    hide = "import sys; sys.modules['confluent_kafka'] = None; from ekbaar.app.cli import main; main()"
    result = installation.run("relay", command=[sys.executable, "-c", hide])
    assert (result.returncode, "pip install '.[kafka]'" in result.stderr) == (1, True)
