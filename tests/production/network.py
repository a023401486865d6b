"""Hosts in network namespaces of the test's own, joined by links that can silently lose every packet.

No address or link is in the machine's own namespace, so tests that run at once do not meet.
"""

import ctypes
import os
import subprocess
from contextlib import ExitStack, contextmanager
from itertools import combinations
from pathlib import Path
from secrets import token_hex

from tests.clusters import HOST, PASSWORD, Clusters, Server

_SUBNET = "192.0.2"  # kept for examples, and routed nowhere
# With one address at both ends a link needs no ARP, whose failure would tell the sender of a cut.
_LINK_ADDRESS = "02:00:00:00:00:01"
_CLONE_NEWNET = 0x40000000


def _run(command):
    result = subprocess.run(command.split(), capture_output=True, text=True)
    assert result.returncode == 0, f"{command}: {result.stderr}"


def _join(namespace):
    """Python has `os.setns` only from 3.12."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Network:
    """Each host has a link of its own to each other, named for the host at its far end."""

    def __init__(self, *hosts):
        self.addresses = {host: f"{_SUBNET}.{number}" for number, host in enumerate(hosts, 1)}
        self._namespaces = {host: f"ekbaar-{token_hex(6)}-{host}" for host in hosts}

    def __enter__(self):
        names = self._namespaces
        with ExitStack() as made:
            for name in names.values():
                _run(f"ip netns add {name}")
                made.callback(_run, f"ip netns delete {name}")
                _run(f"ip -n {name} link set lo up")
            for one, other in combinations(names, 2):
                _run(f"ip -n {names[one]} link add to-{other} type veth peer to-{one} netns {names[other]}")
                for near, far in (one, other), (other, one):
                    ours, theirs = self.addresses[near], self.addresses[far]
                    _run(f"ip -n {names[near]} link set to-{far} address {_LINK_ADDRESS} arp off up")
                    _run(f"ip -n {names[near]} address add {ours} peer {theirs} dev to-{far}")
            self._made = made.pop_all()
        return self

    def __exit__(self, *_):
        self._made.close()

    @contextmanager
    def inside(self, host):
        """This thread is on the host, and so are the sockets, threads and processes that it makes meanwhile."""
        with (
            Path("/proc/thread-self/ns/net").open() as former,
            Path("/run/netns", self._namespaces[host]).open() as namespace,
        ):
            _join(namespace)
            try:
                yield
            finally:
                _join(former)

    def cut(self, one, other):
        """Each end now drops what arrives, as it is for another card. Neither is told, and nothing is reset."""
        self._set_link_address(one, other, "02:00:00:00:00:02")

    def heal(self, one, other):
        self._set_link_address(one, other, _LINK_ADDRESS)

    def _set_link_address(self, one, other, address):
        _run(f"ip -n {self._namespaces[one]} link set to-{other} address {address}")


class NetworkedClusters(Clusters):
    """Each server runs on the host of its name."""

    def __init__(self, network):
        self.network = network

    def server(self, name):
        return _NetworkedServer(self, name)

    def url(self, *servers):
        hosts = ",".join(f"{self.network.addresses[each.name]}:{each.port}" for each in servers)
        return f"postgresql://ekbaar:{PASSWORD}@{hosts}/ekbaar?sslmode=disable"


class _NetworkedServer(Server):
    def __init__(self, clusters, name):
        super().__init__(clusters, name)
        self.url = self.url.replace(HOST, clusters.network.addresses[name])

    def start(self):
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write("listen_addresses = '0.0.0.0'\n")
        rules = (f"host {database} all {_SUBNET}.0/24 scram-sha-256\n" for database in ("all", "replication"))
        (self.data / "pg_hba.conf").write_text("".join(rules))
        with self.clusters.network.inside(self.name):
            super().start()

    def follow(self, primary):
        with self.clusters.network.inside(self.name):
            super().follow(primary)

    def sql(self, *statements, **options):
        """From its own host, which no cut parts from it."""
        with self.clusters.network.inside(self.name):
            return super().sql(*statements, **options)
