"""The simulator's workload and its oracle, on Citus."""

import pytest

from ekbaar.devkit.simulation.run import simulate
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from tests.devkit.simulation.chaos import ChaosRun
from tests.devkit.simulation.test_real_crashes import assert_survived
from tests.processes.installation import Installation


class CitusChaosRun(ChaosRun):
    victims = ("serve 0", "postgres 0", "worker 0", "postgres 1", "postgres 2")

    async def open_database(self, parts):
        self.cluster = self.citus.coordinator
        async with open_database(self.citus.url, bulk=True) as owner:
            await migrate(owner, shards=3)
        return await self.behind_proxy(parts)

    def server_named(self, name):
        node = [self.citus.coordinator, *self.citus.workers][int(name.split()[1])]
        return node, self.citus.folder_of(node)


@pytest.mark.timeout(900)
def test_a_seed_keeps_every_invariant(citus):
    report = simulate(5, 40, shards=3, url=citus.url)
    assert report.failures == []
    assert report.payments > 40


@pytest.mark.timeout(1200)
async def test_what_was_acknowledged_survives_kill_9_of_each_node(citus, tmp_path):
    with Installation(tmp_path) as installation:
        chaos = CitusChaosRun(installation, 1, 100)
        chaos.citus = citus
        observed, audit_faults = await chaos.play(40)
    assert_survived(installation, chaos, observed, audit_faults)
