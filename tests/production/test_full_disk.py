"""PostgreSQL on a small filesystem that really fills up. Mounting it takes root."""

import asyncio
import errno
import json
import subprocess
from contextlib import contextmanager

import pytest

from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.pool import DatabaseUnavailable
from tests.market import cart, eventually
from tests.processes.installation import Installation
from tests.production.test_alerts import (
    AlertHarness,
    database_url,  # noqa: F401
)


@pytest.fixture
def disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def cluster(disk):
    with EmbeddedCluster(disk / "postgres") as cluster:
        yield cluster


@contextmanager
def filled(folder):
    file = folder / "filler"
    try:
        with file.open("wb", buffering=0) as filler, pytest.raises(OSError, match=rf"Errno {errno.ENOSPC}"):  # noqa: PT012
            while True:
                filler.write(bytes(2**20))
        yield
    finally:
        file.unlink()


async def test_a_full_disk_is_named_everywhere_and_all_recovers_once_there_is_room(
    market, cluster, disk, tmp_path, logs
):
    await market.paid()
    # PostgreSQL stops altogether if there is no room for WAL. This gives it a fresh 16 MB segment.
    await market.sql("SELECT pg_switch_wal()")
    await market.checkout()
    with Installation(tmp_path) as installation:
        installation.environment |= {"EKBAAR_DATA_DIR": str(tmp_path), "EKBAAR_DATABASE_URL": cluster.url}
        harness = AlertHarness(market, installation)
        await harness.start(("serve", "--port", "0"), ("worker",))
        server, worker = harness.processes

        async def error_reply():
            reply = await harness.through(server).call("POST", "/checkouts", cart())
            return reply.status != 201 and reply

        async def readiness_is(expected):
            found = []
            for url in (server.url, worker.metrics_url):
                async with market.session.get(f"{url}/health/ready") as response:
                    found.append((response.status, (await response.json())["status"]))
            return found == [expected] * 2

        async def doctor():
            result = await asyncio.to_thread(installation.run, "doctor", "--json")
            failed = {
                each["check"]: each["detail"]
                for each in json.loads(result.stdout)["checks"]
                if each["result"] == "failed"
            }
            return result.returncode, failed

        with filled(disk):
            reply = await eventually(error_reply)
            assert (reply.status, reply.body["code"]) == (503, "database_unavailable")
            assert "disk is full" in reply.body["detail"]
            (line, *_) = [each for each in server.lines() if each["event"] == "the database's disk is full"]
            assert "No space left on device" in line["reason"]
            await eventually(lambda: readiness_is((503, "database_disk_full")))
            await harness.fires("DatabaseDiskFull", "RequestsFailing")
            code, failed = await doctor()
            assert (code, list(failed)) == (1, ["disk"])
            assert "disk is full" in failed["disk"]

        await eventually(lambda: readiness_is((200, "ok")))
        assert (await harness.through(server).paid())["status"] == "SUCCEEDED"
        await harness.fires()
        assert await doctor() == (0, {})
    logs.clear()


async def test_the_doctor_names_a_full_disk_that_has_stopped_the_embedded_server(
    cluster, database, disk, tmp_path
):
    async def write_more_wal():
        for _ in range(10):
            async with database.connection() as connection:
                await connection.execute(
                    "SELECT pg_switch_wal(), pg_logical_emit_message(true, 'test', 'more')"
                )

    with Installation(tmp_path) as installation, filled(disk):
        with pytest.raises(DatabaseUnavailable):
            await write_more_wal()
        result = await asyncio.to_thread(installation.run, "doctor", "--json", EKBAAR_DATA_DIR=str(disk))
    results = {each["check"]: each["result"] for each in json.loads(result.stdout)["checks"]}
    assert (result.returncode, results["disk"]) == (1, "failed")
