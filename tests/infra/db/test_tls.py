"""A database on another machine must prove who it is. A server of our own on loopback plays that machine."""

import os
from urllib.parse import parse_qs, urlsplit

import asyncpg
import pytest

from ekbaar.infra.db import urls
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.pool import DatabaseUnavailable, open_database
from tests.kafka.certificates import write_self_signed
from tests.market import eventually


@pytest.fixture(autouse=True)
def no_libpq_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


def modes(url):
    each = urls.url_for_each_host(f"postgresql://{url}")
    return [
        parse_qs(urlsplit(urls.with_tls_verification(one)).query).get("sslmode", [None])[0] for one in each
    ]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("u@db.example,192.0.2.1,[2001:db8::1]/d", ["verify-full"] * 3),
        ("u@localhost.example,127.0.0.1.example/d?sslrootcert=ca.pem", ["verify-full"] * 2),
        ("u@/d?host=db.example,/run/postgresql", ["verify-full", None]),
        ("u@db.example/d?sslmode=", ["verify-full"]),
        ("/d?service=books", ["verify-full"]),
        ("u@db.example/d?sslmode=disable", ["disable"]),
        ("u@LocalHost,127.0.0.1:1,127.0.1.1,[::1],:1/d", [None] * 5),
        ("/d", [None]),
    ],
)
def test_only_a_host_on_another_machine_is_verified_unless_the_url_says_otherwise(url, expected):
    assert modes(url) == expected


@pytest.mark.parametrize(
    ("hosts", "expected"), [("db.example", "verify-full"), ("/run/postgresql,localhost:1,[::1]:1", None)]
)
def test_a_remote_host_that_only_pghost_names_is_verified_too(monkeypatch, hosts, expected):
    monkeypatch.setenv("PGHOST", hosts)
    monkeypatch.setenv("PGSSLMODE", "prefer")
    assert modes("/d") == [expected]


async def is_encrypted(url, **options):
    async with open_database(url, **options) as database, database.connection() as connection:
        return await connection.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


async def install_certificate(url, data, address):
    """Returns the self-signed certificate's file, once the server presents it."""
    file = write_self_signed(data / f"{address}.pem", address)
    file.chmod(0o600)
    os.chown(file, data.stat().st_uid, data.stat().st_gid)
    connection = await asyncpg.connect(url, ssl=False)
    for name, value in ("ssl", "on"), ("ssl_cert_file", file.name), ("ssl_key_file", file.name):
        await connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
    await connection.execute("SELECT pg_reload_conf()")
    await eventually(lambda: connection.fetchval("SELECT current_setting('ssl_key_file') = $1", file.name))
    await connection.close()
    return file


async def test_a_server_that_cannot_prove_who_it_is_gets_no_connection_and_the_log_says_what_to_do(
    monkeypatch, tmp_path, logs
):
    async def assert_refused(url, reason):
        for for_writing in (True, False):  # the primary, and a replica
            with pytest.raises(DatabaseUnavailable):
                await is_encrypted(url, for_writing=for_writing)
            assert reason in logs.pop()["reasons"][0]
        assert logs == []

    with EmbeddedCluster(tmp_path / "cluster", fsync=False) as cluster:
        url, data = cluster.url, tmp_path / "cluster" / "data"
        assert not await is_encrypted(url)
        monkeypatch.setattr(urls, "_is_this_machine", lambda _: False)
        monkeypatch.setenv("SSL_CERT_FILE", str(write_self_signed(tmp_path / "system.pem", "127.0.0.1")))
        await assert_refused(url, "sslmode=disable")
        assert not await is_encrypted(f"{url}?sslmode=disable")

        anothers = await install_certificate(url, data, "127.0.0.2")
        await assert_refused(f"{url}?sslrootcert={anothers}", "mismatch")

        its_own = await install_certificate(url, data, "127.0.0.1")
        await assert_refused(url, "sslrootcert=FILE")
        assert await is_encrypted(f"{url}?sslrootcert={its_own}")
        monkeypatch.setenv("SSL_CERT_FILE", str(its_own))
        assert await is_encrypted(url)
        assert await is_encrypted(f"{url}?sslmode=verify-full&sslrootcert=system")
        monkeypatch.setenv("PGSSLROOTCERT", str(anothers))
        await assert_refused(url, "sslrootcert=FILE")
