"""A data folder, and real `ekbaar` processes that work on it."""

import json
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager

from ekbaar.devkit.stack.folder import DevFolder
from ekbaar.infra.db.embedded import EmbeddedCluster, cluster_folder
from ekbaar.infra.db.pool import open_database
from tests.market import Market

EKBAAR = [sys.executable, "-m", "ekbaar"]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Installation:
    def __init__(self, folder):
        self.folder = folder
        self.data = DevFolder(folder / "data")
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("EKBAAR_")
        }
        self.environment["EKBAAR_DATA_DIR"] = str(self.data.path)
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            process.wait(30)
        if (cluster_folder(self.data.path) / "data" / "postmaster.pid").exists():
            with EmbeddedCluster(cluster_folder(self.data.path)):
                pass  # The last to leave stops a server that a killed process left behind.

    def run(self, *arguments, command=EKBAAR, **variables):
        environment = {**self.environment, **variables}
        return subprocess.run(
            [*command, *arguments], env=environment, cwd=self.folder, capture_output=True, text=True
        )

    def output(self, *arguments, **variables):
        result = self.run(*arguments, **variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start(self, *arguments, until, command=EKBAAR, **variables):
        """Returns the process and the line of its output that holds `until`."""
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*command, *arguments],
                env={**self.environment, **variables},
                cwd=self.folder,
                stdout=output,
                stderr=output,
            )
        self.processes.append(process)

        def is_ready():
            assert process.poll() is None, log.read_text()
            return next((line for line in log.read_text().splitlines() if until in line), None)

        return process, wait_for(is_ready)

    def dev(self):
        return self.start("dev", "--port", "0", until="Ready.")[0]

    def serve(self, **variables):
        process, line = self.start("serve", "--port", "0", until='"serving"', **variables)
        return process, f"http://127.0.0.1:{json.loads(line)['port']}"

    def logs(self):
        return "".join(log.read_text() for log in self.folder.glob("*.log"))

    @asynccontextmanager
    async def market(self, session):
        addresses = self.data.read_addresses()
        async with open_database(addresses.database_url) as database:
            market = Market(session, addresses, database)
            await market.add_sellers()
            yield market
            assert await market.audit_faults() == []
