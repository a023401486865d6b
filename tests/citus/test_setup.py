"""The manual's steps, for an owner who is no superuser, as `deploy/roles.sql` makes one."""

import asyncio
import json
from urllib.parse import urlsplit

import pytest

from bench.citus_cluster import port_of, run_sql
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import service_url
from tests.citus.conftest import until_available
from tests.market import DAY
from tests.shards.conftest import paid_in


def in_shop(node, user=None):
    url = urlsplit(node.url)
    return url._replace(
        netloc=f"{user or url.username}:{url.password}@{url.hostname}:{url.port}", path="/shop"
    ).geturl()


def set_up(citus):
    login, service = urlsplit(citus.url), urlsplit(service_url(citus.url))
    passwords = {login.username: login.password, "keeper": login.password, service.username: service.password}
    rows = ", ".join(f"(0, '{role}', 'password={password}')" for role, password in passwords.items())
    for node in (citus.coordinator, *citus.workers):
        run_sql(
            node.url,
            "SET citus.enable_create_role_propagation = off",
            f"CREATE ROLE keeper LOGIN PASSWORD '{login.password}'",
            "CREATE DATABASE shop OWNER keeper",
            "REVOKE ALL ON DATABASE shop FROM PUBLIC",
            f"GRANT CONNECT, TEMPORARY ON DATABASE shop TO {service.username}",
        )
        run_sql(in_shop(node), "CREATE EXTENSION citus", f"INSERT INTO pg_dist_authinfo VALUES {rows}")
    run_sql(
        in_shop(citus.coordinator),
        f"SELECT citus_set_coordinator_host('127.0.0.1', {port_of(citus.coordinator)})",
        *(f"SELECT citus_add_node('127.0.0.1', {port_of(each)})" for each in citus.workers[:2]),
        "GRANT EXECUTE ON FUNCTION replicate_reference_tables TO keeper",
    )


@pytest.fixture
async def database_url(citus):
    await asyncio.to_thread(set_up, citus)
    async with open_database(url := in_shop(citus.coordinator, "keeper"), bulk=True) as owner:
        await migrate(owner)
    return url


async def test_the_owner_adds_shards_moves_one_and_migrates(citus, database_url, market, ekbaar):
    addresses = [f"127.0.0.1:{port_of(each)}" for each in citus.workers]
    for number, address in enumerate(addresses[:2], 1):
        added = await ekbaar("shards", "add", "--node", address)
        assert added.stdout == f"Added shard {number}, on {address}.\n", added.stderr
    await until_available(market, [0, 1, 2])
    payment = await paid_in(market, 1)

    add_node = f"SELECT citus_add_node('127.0.0.1', {port_of(citus.workers[2])})"
    await asyncio.to_thread(run_sql, in_shop(citus.coordinator), add_node)
    for command in (("shards", "move", "1", addresses[2]), ("migrate",), ("shards", "status")):
        done = await ekbaar(*command)
        assert done.returncode == 0, done.stderr
    await market.add_seller("newcomer")
    refund = await market.refund(payment, 10_00)
    await market.wait(DAY)
    assert (await market.reload(refund))["status"] == "SUCCEEDED"

    doctor = await ekbaar("doctor", "--json", EKBAAR_DATABASE_URL=service_url(database_url))
    results = {each["check"]: each["result"] for each in json.loads(doctor.stdout)["checks"]}
    assert [results[each] for each in ("shards", "citus", f"citus on {addresses[2]}")] == 3 * ["ok"]
