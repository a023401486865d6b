"""The embedded cluster, tried with real servers and real signals, as whichever user runs the tests."""

import asyncio
import os
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from ekbaar.core.errors import SetupError
from ekbaar.infra.db import binaries
from ekbaar.infra.db.binaries import Account, find_binaries
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.file_locks import open_descriptor, wait_until

TIMEOUT_SECONDS = 60  # reached only by a test that is failing

# Enters, prints the URL, and leaves when its input ends. On Ctrl-C it says whether the server is still there.
USER = """
import pathlib, signal, socket, sys, urllib.parse
from ekbaar.infra.db.embedded import EmbeddedCluster

signal.signal(signal.SIGINT, signal.default_int_handler)
with EmbeddedCluster(pathlib.Path(sys.argv[1])) as cluster:
    try:
        print(cluster.url, flush=True)
        sys.stdin.read()
    except KeyboardInterrupt:
        socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(cluster.url).port)).close()
        print("still serving")
"""

Spawn = Callable[..., subprocess.Popen[str]]


@pytest.fixture(scope="module")
def original(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A stopped cluster that holds one row. Copying it is several times quicker than making another."""
    folder = tmp_path_factory.mktemp("original") / "it's new" / "a $folder"
    with EmbeddedCluster(folder) as cluster:
        ask(cluster.url, "CREATE TABLE kept AS SELECT 42 AS answer")
    return folder


@pytest.fixture
def folder(original: Path, tmp_path: Path) -> Path:
    copy = tmp_path / "with spaces"
    subprocess.run(["cp", "-Rp", original, copy], check=True)
    return copy


@pytest.fixture
def spawn() -> Iterator[Spawn]:
    with ExitStack() as cleanup:

        def start(*command: str | Path, **options: object) -> subprocess.Popen[str]:
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            return process

        yield start


def ask(url: str, query: str) -> object:
    async def fetch() -> object:
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(query)
        finally:
            connection.terminate()

    return asyncio.run(fetch())


def holds_the_row(url: str) -> bool:
    return ask(url, "SELECT answer FROM kept") == 42


def is_listening(url: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def eventually(condition: Callable[[], bool]) -> None:
    assert wait_until(condition, TIMEOUT_SECONDS)


def url_of(user: subprocess.Popen[str]) -> str:
    url = user.stdout.readline().strip()
    assert url, user.stderr.read()
    return url


def postmaster_pid(folder: Path) -> int:
    return int((folder / "data/postmaster.pid").read_text().split()[0])


def as_the_server(folder: Path) -> dict[str, int]:
    account = Account.owning(folder / "data")
    return {} if account.is_ours else {"user": account.uid}


def test_the_server_is_durable_and_listens_on_loopback_only(folder: Path) -> None:
    promised = {
        "fsync": "on",
        "server_encoding": "UTF8",
        "is_superuser": "on",
        "listen_addresses": "127.0.0.1",
        "unix_socket_directories": "",
    }
    with EmbeddedCluster(folder) as cluster:
        assert {name: ask(cluster.url, f"SHOW {name}") for name in promised} == promised
        assert ask(cluster.url, "SELECT datcollate FROM pg_database WHERE datname = 'ekbaar'") == "C"


def test_nobody_gets_in_without_the_password(folder: Path) -> None:
    with EmbeddedCluster(folder) as cluster:
        password = urlsplit(cluster.url).password
        with pytest.raises(asyncpg.InvalidPasswordError):
            ask(cluster.url.replace(password, "wrong"), "SELECT 1")
        stored = ask(cluster.url, "SELECT rolpassword FROM pg_authid WHERE rolname = 'ekbaar'")
    assert stored.startswith("SCRAM-SHA-256")
    assert password not in (folder / "server.log").read_text()


def test_no_other_user_can_read_what_was_made(original: Path) -> None:
    for path in [original.parent, original, *original.iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path


def test_variables_meant_for_another_server_are_ignored(
    folder: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("PGDATA", "/no/such/folder")
    monkeypatch.setenv("PGDATESTYLE", "German")
    with EmbeddedCluster(folder) as cluster:
        assert ask(cluster.url, "SHOW DateStyle").startswith("ISO")


def test_the_url_outlives_an_outage_and_a_restart(folder: Path) -> None:
    with EmbeddedCluster(folder) as cluster:
        url = cluster.url
        cluster.stop()
        assert not is_listening(url)
        cluster.start()
        assert holds_the_row(url)
    assert not is_listening(url)
    with EmbeddedCluster(folder) as cluster:
        assert cluster.url == url


def test_a_taken_port_is_given_up_for_another(folder: Path) -> None:
    port = int((folder / "port").read_text())
    with socket.create_server(("127.0.0.1", port)), EmbeddedCluster(folder) as cluster:
        assert urlsplit(cluster.url).port != port
        assert holds_the_row(cluster.url)


def test_the_last_to_leave_stops_the_server_whoever_started_it(folder: Path, spawn: Spawn) -> None:
    first = spawn(sys.executable, "-c", USER, folder)
    url = url_of(first)
    with EmbeddedCluster(folder) as cluster:
        assert cluster.url == url
        # This returns only once every holder of the pipes has closed them, so the server is not one.
        assert first.communicate(timeout=TIMEOUT_SECONDS) == ("", "")
        assert holds_the_row(url)
    assert not is_listening(url)


def test_concurrent_users_of_an_empty_folder_share_one_server_and_leave_none(
    tmp_path: Path, spawn: Spawn
) -> None:
    users = [spawn(sys.executable, "-c", USER, tmp_path / "postgres") for _ in range(4)]
    (url,) = {url_of(user) for user in users}
    assert ask(url, "SELECT 1") == 1
    for user in users:
        user.stdin.close()
    assert [user.wait(TIMEOUT_SECONDS) for user in users] == [0, 0, 0, 0]
    assert not is_listening(url)


def test_ctrl_c_leaves_the_server_up_until_we_have_finished_with_it(folder: Path, spawn: Spawn) -> None:
    user = spawn(sys.executable, "-c", USER, folder)
    url = url_of(user)
    assert os.getsid(postmaster_pid(folder)) != os.getsid(user.pid)
    os.killpg(user.pid, signal.SIGINT)
    assert user.wait(TIMEOUT_SECONDS) == 0
    assert user.stdout.read() == "still serving\n"
    assert not is_listening(url)


def test_the_server_of_a_killed_owner_is_adopted_and_then_stopped(folder: Path, spawn: Spawn) -> None:
    owner = spawn(sys.executable, "-c", USER, folder)
    url = url_of(owner)
    pid = postmaster_pid(folder)
    owner.kill()
    owner.wait()
    with EmbeddedCluster(folder) as cluster:
        assert (cluster.url, postmaster_pid(folder)) == (url, pid)
    assert not is_listening(url)


def test_a_busy_orphan_of_a_killed_postmaster_is_ended_and_no_commit_is_lost(folder: Path) -> None:
    # Of itself, a backend notices that its postmaster is gone only when it next waits for something.
    spin = "DO $$ BEGIN RAISE LOG 'spinning'; FOR i IN 1..2000000000 LOOP END LOOP; END $$"
    with ThreadPoolExecutor() as threads, EmbeddedCluster(folder) as first:
        ask(first.url, "INSERT INTO kept VALUES (43)")
        orphan = threads.submit(ask, first.url, spin)
        eventually(lambda: "spinning" in (folder / "server.log").read_text())
        os.kill(postmaster_pid(folder), signal.SIGKILL)
        eventually(lambda: not is_listening(first.url))
        with EmbeddedCluster(folder) as second:
            assert second.url == first.url
            assert ask(second.url, "SELECT max(answer) FROM kept") == 43
        assert orphan.exception(TIMEOUT_SECONDS) is not None


@pytest.mark.parametrize("state", ["running", "zombie"])
def test_an_unrelated_process_with_the_old_pid_is_neither_trusted_nor_signalled(
    folder: Path, spawn: Spawn, state: str
) -> None:
    pid_file = folder / "data/postmaster.pid"
    with EmbeddedCluster(folder):
        _, rest = pid_file.read_text().split("\n", 1)
    # PostgreSQL itself is fooled only by a process of its own account.
    stranger = spawn("/bin/cat", **as_the_server(folder))
    if state == "zombie":
        stranger.stdin.close()
        stranger.stdout.read()  # It has now exited, and we do not reap it.
    pid_file.write_text(f"{stranger.pid}\n{rest}")
    with EmbeddedCluster(folder) as cluster:
        assert holds_the_row(cluster.url)
    assert stranger.poll() == {"running": None, "zombie": 0}[state]


def test_a_copy_of_a_running_cluster_leaves_the_original_alone(folder: Path, tmp_path: Path) -> None:
    copy = tmp_path / "copy"
    with EmbeddedCluster(folder) as running:
        pid = postmaster_pid(folder)
        subprocess.run(["cp", "-Rp", folder, copy], check=True)
        with EmbeddedCluster(copy) as copied:
            assert copied.url != running.url
            assert holds_the_row(copied.url)
        assert holds_the_row(running.url)
        assert postmaster_pid(folder) == pid


def test_a_server_started_by_hand_is_left_running_with_its_pid_file(folder: Path) -> None:
    account = Account.owning(folder / "data")
    postgres = find_binaries(account, int((folder / "data/PG_VERSION").read_text())) / "postgres"
    port = (folder / "port").read_text()
    with ExitStack() as cleanup:
        data = cleanup.enter_context(open_descriptor(folder / "data"))
        path = folder / "data" if account.is_ours else f"/proc/self/fd/{data}"
        server = subprocess.Popen(
            [postgres, "-D", path, "-p", port, "-h", "127.0.0.1", "-k", ""],
            cwd="/",
            env={"LC_ALL": "C"},
            pass_fds=[data],
            **as_the_server(folder),
        )
        cleanup.enter_context(server)
        cleanup.callback(server.terminate)
        eventually(lambda: '"-p"' in (folder / "data/postmaster.opts").read_text())
        with pytest.raises(SetupError, match="another"), EmbeddedCluster(folder):
            pass
        assert (server.poll(), postmaster_pid(folder)) == (None, server.pid)


def test_a_first_run_killed_during_initdb_is_made_afresh(tmp_path: Path, spawn: Spawn) -> None:
    owner = spawn(sys.executable, "-c", USER, tmp_path)
    eventually((tmp_path / "data.draft/global/pg_control").exists)
    owner.kill()
    with EmbeddedCluster(tmp_path) as cluster:
        assert ask(cluster.url, "SELECT current_database()") == "ekbaar"
    assert not (tmp_path / "data.draft").exists()


def test_a_server_that_will_not_start_says_why_and_blocks_nobody(folder: Path) -> None:
    settings = folder / "data/postgresql.auto.conf"
    settings.write_text("shared_buffers = plenty\n")
    with pytest.raises(SetupError, match=r'"shared_buffers": "plenty"'), EmbeddedCluster(folder):
        pass
    settings.write_text("")
    with EmbeddedCluster(folder) as cluster:
        assert holds_the_row(cluster.url)
    assert not is_listening(cluster.url)


def test_a_file_in_place_of_the_folder_is_a_setup_error(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="cannot be used"), EmbeddedCluster(tmp_path / "file/postgres"):
        pass


@pytest.mark.parametrize("version", ["99", ""])
def test_a_cluster_is_never_started_by_another_major_version(folder: Path, version: str) -> None:
    (folder / "data/PG_VERSION").write_text(version)
    expected = "install .*postgresql[-@]99" if version else "PG_VERSION is damaged"
    with pytest.raises(SetupError, match=expected), EmbeddedCluster(folder):
        pass


def test_with_only_an_old_postgresql_the_error_says_how_to_install_one(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    for name in ("postgres", "initdb", "pg_ctl"):
        (tmp_path / name).write_text("#!/bin/sh\necho 'postgres (PostgreSQL) 14.9'\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(binaries, "_PACKAGED_FOLDERS", ())
    with pytest.raises(SetupError, match=r"15 or later.*\n.*(apt-get|brew) install .*postgresql"):
        find_binaries(Account.owning(tmp_path))
