"""What can be run of the shipped deployments with no Docker engine and no running systemd."""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from urllib.parse import quote

import pytest
import yaml
from typer.main import get_command

from ekbaar.app.cli import app
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import new_encryption_key
from ekbaar.devkit.stack.folder import Addresses
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.db.pool import open_database
from ekbaar.sandbox import SAMPLE_ACCOUNTS, Sandbox
from tests.clusters import PASSWORD, Clusters
from tests.free_ports import free_port
from tests.market import BUYER, Market, eventually
from tests.processes.installation import Installation, wait_for

ROOT = Path(__file__).parents[2]
UNITS = sorted((ROOT / "deploy" / "systemd").iterdir())
COMPOSE = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())["services"]
INSTALLED = "/opt/ekbaar/bin/ekbaar"

REFUSE_WAL_FUNCTIONS = """
    REVOKE ALL ON FUNCTION pg_current_wal_lsn, pg_current_wal_flush_lsn, pg_current_wal_insert_lsn, pg_walfile_name,
        pg_last_wal_replay_lsn, pg_last_wal_receive_lsn FROM PUBLIC
"""


def line_of(unit, name):
    return re.search(rf"^{name}=(.*)", (ROOT / "deploy" / "systemd" / unit).read_text(), re.M)[1].replace(
        "%i", "1"
    )


def documented_settings(*values):
    """The page's file of settings, with each `...` filled in."""
    text = re.search(r"```sh\n(.*?)```", (ROOT / "docs" / "deploying.md").read_text(), re.S)[1]
    return dict(each.split("=", 1) for each in shlex.split(text.replace("...", "{}").format(*values)))


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_each_unit_is_well_formed_and_confined(unit, tmp_path):
    copy = tmp_path / unit.name.replace("@", "@1")
    copy.write_text(unit.read_text().replace(INSTALLED, sys.executable))
    verified = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert (verified.returncode, copy.name in verified.stderr) == (0, False), verified.stderr
    # An exposure of at most 2 in 10, where a unit with no protection has 9.6.
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=20", copy], check=True)


def test_each_shipped_command_line_is_one_that_ekbaar_takes():
    lines = [line_of(unit.name, "ExecStart").removeprefix(INSTALLED) for unit in UNITS]
    lines += [service["command"] for service in COMPOSE.values() if "build" in service]
    lines.append(" ".join(json.loads(re.search(r"^CMD (.*)", (ROOT / "Dockerfile").read_text(), re.M)[1])))

    for name, *arguments in map(str.split, lines):
        get_command(app).get_command(None, name).make_context(name, arguments)


def test_prometheus_scrapes_just_the_units_that_the_page_starts():
    """Any other target would be down from the first day, and raise an alert."""
    (started,) = re.findall(r"systemctl enable --now ([^#\n]*)", (ROOT / "docs" / "deploying.md").read_text())
    targets = []
    for name, _, number in (each.partition("@") for each in started.split()):
        targets.append(f"127.0.0.1:{line_of(f'{name}@.service', 'ExecStart')[-4:-1]}{number}")
    (job,) = yaml.safe_load((ROOT / "deploy" / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": targets}]


async def test_the_units_take_a_payment_on_the_shipped_roles_and_documented_settings(tmp_path, session):
    owner = f"{token_hex(12)}'@/"  # which neither SQL nor a URL takes as it is
    service = f'{token_hex(12)} $x"\\'  # which a file of settings keeps only in single quotes
    key_secret, webhook_secret = token_hex(12), token_hex(12)
    account = replace(SAMPLE_ACCOUNTS["razorpay"], key_secret=key_secret, webhook_secret=webhook_secret)
    ports = {shipped: str(free_port()) for shipped in ("8001", "9101", "9201")}
    api_url = f"http://127.0.0.1:{ports['8001']}"
    sandbox = Sandbox(runtime=Runtime(), webhook_url=f"{api_url}/v1/webhooks", accounts={"razorpay": account})

    def command(unit, name="ExecStart"):
        return (
            re.sub(r"\b\d{4}\b", lambda port: ports[port[0]], line_of(unit, name)).removeprefix("-").split()
        )

    with Clusters() as clusters, Installation(tmp_path) as installation:
        port = bare_server(clusters)
        psql = [clusters.binaries / "psql", f"postgresql://postgres:{PASSWORD}@127.0.0.1:{port}/postgres"]
        # As on a managed host, whose administrator is no superuser, and which may refuse positions in the WAL.
        installation.output(
            "--command", f"CREATE ROLE admin LOGIN CREATEROLE CREATEDB PASSWORD '{PASSWORD}'", command=psql
        )
        roles = [psql[1].replace("//postgres", "//admin"), "--file", ROOT / "deploy" / "roles.sql"]
        assert installation.run(*roles, command=psql[:1], OWNER_PASSWORD=owner).returncode != 0
        installation.output(*roles, command=psql[:1], OWNER_PASSWORD=owner, SERVICE_PASSWORD=service)
        installation.output("--command", r"\connect ekbaar", "--command", REFUSE_WAL_FUNCTIONS, command=psql)
        migrate = COMPOSE["migrate"]
        url = migrate["environment"]["EKBAAR_DATABASE_URL"].replace("@database", f"@127.0.0.1:{port}")
        installation.output(migrate["command"], EKBAAR_DATABASE_URL=url, PGPASSWORD=owner)

        settings = documented_settings(
            service, new_encryption_key(), account.key_id, key_secret, webhook_secret
        )
        settings["EKBAAR_DATABASE_URL"] = settings["EKBAAR_DATABASE_URL"].replace("5432", str(port))
        sandbox_url = await sandbox.start(0)
        try:
            installation.environment |= settings | {
                "EKBAAR_PROVIDERS__RAZORPAY__BASE_URL": f"{sandbox_url}/razorpay"
            }
            server, _ = installation.start(*command("ekbaar-serve@.service")[1:], until="")
            worker, _ = installation.start(*command("ekbaar-worker@.service")[1:], until='"working"')
            installation.output(command=command("ekbaar-serve@.service", "ExecStartPost"))
            async with open_database(url.replace("@", f":{quote(owner, safe='')}@")) as database:
                _, key = await ApiKeys(database, Runtime()).create("test", "shop", [Scope.ADMIN])
                addresses = Addresses(api_url=api_url, api_key=key, sandbox_url=sandbox_url, database_url=url)
                market = Market(session, addresses, database)
                await market.add_sellers()
                payment = await market.pay()
                await market.control("pay", reference=payment["id"], outcome="success")

                async def is_paid():
                    return (await market.checkout_of(payment))["status"] == "PAID"

                await eventually(is_paid, 60)
                for shipped in ("9101", "9201"):  # They are said to be fit to leave India.
                    async with session.get(f"http://127.0.0.1:{ports[shipped]}/metrics") as reply:
                        metrics = await reply.text()
                    assert "ekbaar_process" in metrics
                    assert not re.search(r"_[0-9a-v]{28}|OD-|silks|buyer-1|@", metrics)
                erasure = json.loads(installation.output("erase", "--email", BUYER["email"], "--json"))
                assert (erasure["status"], erasure["checkouts_erased"]) == ("DONE", 1)
                assert await market.audit_faults() == []
        finally:
            await sandbox.stop()
    assert (server.returncode, worker.returncode) == (0, 0)
    assert [each.name for each in installation.data.path.iterdir()] == [
        "witness"
    ]  # and no database of its own


def bare_server(clusters):
    """As a package or an image leaves it: a superuser, and nothing of ours. Returns its port."""
    port, data, password_file = free_port(), clusters.folder / "bare", clusters.folder / "password"
    password_file.write_text(PASSWORD)
    clusters.run(
        "initdb", "-U", "postgres", "--auth=scram-sha-256", "--no-sync", f"--pwfile={password_file}", data
    )
    clusters.start("bare", "postgres", "-D", data, "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F")
    wait_for(lambda: "ready to accept" in (clusters.folder / "bare.log").read_text())
    return port
