"""Real PostgreSQL primaries and standbys on loopback, to be killed, frozen and promoted."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.infra.db.binaries import Account, find_binaries
from ekbaar.infra.db.roles import service_password
from tests.free_ports import free_port
from tests.processes.installation import wait_for

HOST = "127.0.0.1"
PASSWORD = "owner-password"
# As the embedded cluster has them, so that `service_url` and a dev stack work here too.
ROLES = f"CREATE ROLE {SERVICE_ROLE} LOGIN PASSWORD '{service_password(PASSWORD)}'"
# Only processes are killed here, and never the machine, so nothing has to reach the disk.
_SETTINGS = f"""
    listen_addresses = '{HOST}'
    unix_socket_directories = ''
    fsync = off
    log_error_verbosity = terse
    shared_buffers = 32MB
    dynamic_shared_memory_type = mmap
    wal_keep_size = 256MB
    wal_retrieve_retry_interval = 100ms
"""


def url_of(*servers):
    """The owner's, naming each of these."""
    return f"postgresql://ekbaar:{PASSWORD}@{','.join(f'{HOST}:{each.port}' for each in servers)}/ekbaar"


def signal_tree(pid, number):
    """A process and its children. It is stopped first, so that it makes no more and notices nothing."""
    os.kill(pid, signal.SIGSTOP)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # It has just ended.
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                os.kill(int(stat.parent.name), number)
    os.kill(pid, number)


class Clusters:
    """A folder that the servers' account can reach, and all that is started in it. Leaving ends both."""

    def __enter__(self):
        self.account = Account.for_new_cluster()
        self.binaries = find_binaries(self.account)
        self.folder = Path(tempfile.mkdtemp(prefix="ekbaar-clusters-"))
        os.chown(self.folder, self.account.uid, self.account.gid)
        self._processes = []
        return self

    def __exit__(self, *_):
        for process in self._processes:
            if process.poll() is None:
                signal_tree(process.pid, signal.SIGKILL)
                process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def server(self, name):
        return Server(self, name)

    def primary(self, name="primary"):
        """Running, with the database and both roles, and no schema."""
        server, password_file = self.server(name), self.folder / "password"
        password_file.write_text(PASSWORD)
        options = "--username=ekbaar --encoding=UTF8 --locale=C --auth=scram-sha-256 --no-sync"
        self.run("initdb", *options.split(), f"--pwfile={password_file}", server.data)
        with (server.data / "postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS)
        server.start()
        server.sql(ROLES, "CREATE DATABASE ekbaar", database="postgres")
        return server

    def standby(self, primary, name="standby", *, is_synchronous=False):
        """Running, and streaming from the primary."""
        server = self.server(name)
        server.follow(primary)
        if is_synchronous:
            primary.set(synchronous_standby_names=name)
        primary.await_standby(name, is_synchronous=is_synchronous)
        return server

    def run(self, program, *arguments):
        """One of PostgreSQL's programs, to its end. Returns what it printed."""
        result = self.account.run(self.binaries / program, *arguments, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode().strip()

    def start(self, name, *command, **variables):
        """Any server, as the account, with its output in `name`.log."""
        account = self.account
        user = {} if account.is_ours else {"user": account.uid, "group": account.gid, "extra_groups": []}
        environment = {"PATH": f"{self.binaries}:/usr/bin:/usr/sbin:/bin", "LC_ALL": "C", **variables}
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                command, env=environment, cwd=self.folder, stdout=log, stderr=log, **user
            )
        self._processes.append(process)
        return process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()


class Server:
    def __init__(self, clusters, name):
        self.clusters = clusters
        self.name = name
        self.data = clusters.folder / name
        self.port = free_port()
        self.url = url_of(self)

    def start(self):
        settings = ("-p", str(self.port), "-c", f"cluster_name={self.name}")
        self.process = self.clusters.start(self.name, "postgres", "-D", self.data, *settings)

        def is_ready():
            assert self.process.poll() is None, self.clusters.log(self.name)
            with suppress(FileNotFoundError):
                lines = (self.data / "postmaster.pid").read_text().split()
                return lines[:1] == [str(self.process.pid)] and lines[-1] == "ready"

        wait_for(is_ready)

    def follow(self, primary):
        """Start as its standby, from a new copy."""
        shutil.rmtree(self.data, ignore_errors=True)
        options = "--checkpoint=fast --write-recovery-conf --no-sync --no-manifest"
        self.clusters.run(
            "pg_basebackup", *options.split(), f"--dbname={primary.url}", f"--pgdata={self.data}"
        )
        self.start()

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def kill(self):
        signal_tree(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def freeze(self):
        """Its port still takes connections, and nothing is ever answered."""
        signal_tree(self.process.pid, signal.SIGSTOP)

    def thaw(self):
        signal_tree(self.process.pid, signal.SIGCONT)

    def promote(self):
        self.clusters.run("pg_ctl", "promote", "--wait", "-D", self.data)

    def sql(self, *statements, database="ekbaar"):
        url = self.url.removesuffix("ekbaar") + database
        return self.clusters.run("psql", "-XAtq", url, *(f"--command={each}" for each in statements))

    def set(self, **settings):
        changes = (f"ALTER SYSTEM SET {name} = '{value}'" for name, value in settings.items())
        self.sql(*changes, "SELECT pg_reload_conf()")

    def await_standby(self, name, *, is_synchronous=True):
        streaming = f"""
            SELECT true FROM pg_stat_replication
            WHERE application_name = '{name}' AND state = 'streaming' AND (sync_state <> 'async') = {is_synchronous}
        """
        wait_for(lambda: self.sql(streaming))
