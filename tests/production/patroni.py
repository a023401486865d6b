"""Three machines' worth of Patroni and PgBouncer, from the files that we ship, and an etcd."""

import json
import signal
from base64 import b64encode
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

from tests.clusters import HOST, PASSWORD, ROLES, signal_tree
from tests.free_ports import free_port
from tests.processes.installation import wait_for
from tests.production.pgbouncer import DEPLOY, PgBouncer


def fetch(url, body=None):
    data = body and json.dumps(body).encode()
    with suppress(OSError), build_opener(ProxyHandler({})).open(url, data, timeout=5) as reply:
        return json.load(reply)


class Node:
    def __init__(self, clusters, name, etcd_address):
        self.clusters = clusters
        self.name = name
        self.port, self.api_address = free_port(), f"{HOST}:{free_port()}"
        self.data = clusters.folder / name
        ours = {
            "PATRONI_NAME": name,
            "PATRONI_ETCD3_HOSTS": etcd_address,
            "PATRONI_RESTAPI_LISTEN": self.api_address,
            "PATRONI_RESTAPI_CONNECT_ADDRESS": self.api_address,
            "PATRONI_POSTGRESQL_LISTEN": f"{HOST}:{self.port}",
            "PATRONI_POSTGRESQL_CONNECT_ADDRESS": f"{HOST}:{self.port}",
            "PATRONI_POSTGRESQL_BIN_DIR": str(clusters.binaries),
            "PATRONI_POSTGRESQL_DATA_DIR": str(self.data),
            "PATRONI_POSTGRESQL_PGPASS": f"{self.data}.pgpass",
        } | {f"PATRONI_{whose}_PASSWORD": PASSWORD for whose in ("RESTAPI", "SUPERUSER", "REPLICATION")}
        lines = (DEPLOY / "patroni/patroni.env").read_text().splitlines()
        shipped = dict(line.split("=") for line in lines if line.startswith("PATRONI_"))
        assert ours.keys() <= shipped.keys()
        self.process = clusters.start(name, "patroni", "patroni.yml", **shipped | ours)
        self.pooler = PgBouncer(clusters, self)

    def kill(self):
        """As when its machine is lost. Patroni's PostgreSQL is no child of it."""
        if self.process.poll() is None:
            signal_tree(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.pooler.process.kill()
        pid_file = self.data / "postmaster.pid"
        with suppress(FileNotFoundError, ProcessLookupError):
            signal_tree(abs(int(pid_file.read_text().split()[0])), signal.SIGKILL)
            pid_file.unlink()

    def sql(self, *statements):
        url = f"postgresql://postgres:{PASSWORD}@{HOST}:{self.port}/postgres"
        return self.clusters.run("psql", "-XAtq", url, *(f"--command={each}" for each in statements))


class Patroni:
    def __init__(self, clusters):
        self.clusters = clusters
        self.nodes = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes.values():
            node.kill()

    def start(self):
        """Returns once it has a synchronous standby, the database and both roles."""
        # A copy, since the servers' account may be unable to enter the checkout.
        (self.clusters.folder / "patroni.yml").write_text((DEPLOY / "patroni/patroni.yml").read_text())
        etcd_address, peer = f"{HOST}:{free_port()}", f"http://{HOST}:{free_port()}"
        self.clusters.start(
            "etcd",
            "etcd",
            *(f"--{use}-client-urls=http://{etcd_address}" for use in ("listen", "advertise")),
            *(f"--{use}-peer-urls={peer}" for use in ("listen", "initial-advertise")),
            f"--initial-cluster=default={peer}",
        )
        wait_for(lambda: (fetch(f"http://{etcd_address}/health") or {}).get("health") == "true")
        self._etcd = f"http://{etcd_address}/v3"
        for name in ("db1", "db2", "db3"):
            self.nodes[name] = Node(self.clusters, name, etcd_address)
        self.await_role("sync_standby")
        self.await_role("leader").sql(
            f"CREATE ROLE ekbaar LOGIN PASSWORD '{PASSWORD}'", ROLES, "CREATE DATABASE ekbaar OWNER ekbaar"
        )

    def lose(self, leader):
        """Its machine dies, and its lease in etcd ends now, as it would once `ttl` had passed."""
        key = {"key": b64encode(b"/service/ekbaar/leader").decode()}
        (held,) = wait_for(lambda: fetch(f"{self._etcd}/kv/range", key))["kvs"]
        leader.kill()
        fetch(f"{self._etcd}/lease/revoke", {"ID": held["lease"]})

    def await_role(self, role):
        def holder():
            node = next(each for each in self.nodes.values() if each.process.poll() is None)
            members = (fetch(f"http://{node.api_address}/cluster") or {}).get("members", [])
            return next((self.nodes[each["name"]] for each in members if each["role"] == role), None)

        return wait_for(holder, 180)
