"""A Citus coordinator and its worker nodes on loopback, set up as docs/sharding.md says."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import asyncpg

from ekbaar.core.errors import SetupError
from ekbaar.infra.db.embedded import EmbeddedCluster
from ekbaar.infra.db.roles import service_url

HOW_TO_INSTALL = (
    "Citus is not installed for this PostgreSQL. Install Citus 13 from its makers' packages or its source, as "
    "https://docs.citusdata.com says under Installation, and run this again."
)
SETTINGS = {
    "shared_preload_libraries": "citus",
    "max_prepared_transactions": "200",
    "wal_level": "logical",
    "citus.enable_statistics_collection": "off",
    "citus.recover_2pc_interval": "1s",
    # These nodes are on loopback, and have no certificates.
    "citus.node_conninfo": "sslmode=disable",
    "citus.local_hostname": "127.0.0.1",
}


@dataclass
class CitusCluster:
    coordinator: EmbeddedCluster
    workers: list[EmbeddedCluster]
    folder: Path

    @property
    def url(self) -> str:
        return self.coordinator.url

    def folder_of(self, node: EmbeddedCluster) -> Path:
        return self.folder / _name([self.coordinator, *self.workers].index(node))

    def add_to_citus(self, worker: EmbeddedCluster) -> None:
        run_sql(self.url, f"SELECT citus_add_node('127.0.0.1', {port_of(worker)})")


def _name(number: int) -> str:
    return f"node-{number}" if number else "coordinator"


def port_of(node: EmbeddedCluster) -> int:
    return urlsplit(node.url).port or 0


def run_sql(url: str, *statements: str) -> list[asyncpg.Record]:
    """Returns the last one's rows. It has a loop of its own, so a coroutine must call it in a thread."""

    async def run() -> list[asyncpg.Record]:
        connection = await asyncpg.connect(url)
        try:
            return [await connection.fetch(each) for each in statements][-1]
        finally:
            await connection.close()

    return asyncio.run(run())


@contextmanager
def citus_cluster(
    folder: Path,
    *,
    workers: int = 2,
    spares: int = 0,
    fsync: bool = False,
    settings: dict[str, str] | None = None,
) -> Iterator[CitusCluster]:
    """The last `spares` of its workers are running, and not yet added to Citus."""
    template = folder / "template"
    with EmbeddedCluster(template, fsync=False) as server:
        if not _has_citus(server):
            raise SetupError(HOW_TO_INSTALL)
    with (template / "data" / "postgresql.conf").open("a") as file:
        file.writelines(f"{name} = '{value}'\n" for name, value in (SETTINGS | (settings or {})).items())
    (template / "port").unlink()
    with ExitStack() as running:
        nodes = []
        for number in range(1 + workers + spares):  # Copies, so that each has the same roles and passwords.
            subprocess.run(["cp", "-a", template, folder / _name(number)], check=True)
            nodes.append(node := running.enter_context(EmbeddedCluster(folder / _name(number), fsync=fsync)))
            logins = map(urlsplit, (node.url, service_url(node.url)))
            passwords = ", ".join(f"(0, '{each.username}', 'password={each.password}')" for each in logins)
            run_sql(node.url, "CREATE EXTENSION citus", f"INSERT INTO pg_dist_authinfo VALUES {passwords}")
        cluster = CitusCluster(nodes[0], nodes[1:], folder)
        run_sql(cluster.url, f"SELECT citus_set_coordinator_host('127.0.0.1', {port_of(nodes[0])})")
        for each in cluster.workers[:workers]:
            cluster.add_to_citus(each)
        yield cluster


def _has_citus(server: EmbeddedCluster) -> bool:
    return bool(run_sql(server.url, "SELECT name FROM pg_available_extensions WHERE name = 'citus'"))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, EmbeddedCluster(Path(scratch) / "probe", fsync=False) as probe:
        sys.exit(None if _has_citus(probe) else HOW_TO_INSTALL)
