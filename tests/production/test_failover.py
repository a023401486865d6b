import pytest

from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from tests.clusters import Clusters, url_of
from tests.processes.installation import wait_for
from tests.production.failovers import PAYING, PAYING_OUT, run_with_failovers


@pytest.mark.timeout(900)
async def test_nothing_acknowledged_is_lost_when_the_primary_is_killed_and_its_standby_promoted(tmp_path):
    with Clusters() as clusters:
        primary = clusters.primary()
        servers = [primary, clusters.standby(primary, is_synchronous=True)]
        async with open_database(primary.url, bulk=True) as owner:
            await migrate(owner)

        def refusals_logged():
            return sum(log.read_text().count("database_unavailable") for log in tmp_path.glob("*.log"))

        def fail_over():
            old, new = servers
            refusals = refusals_logged()
            old.kill()
            wait_for(
                lambda: refusals_logged() > refusals
            )  # An idle worker could sleep through a quick failover.
            new.promote()
            new.set(synchronous_standby_names=old.name)
            old.follow(new)
            servers.reverse()

        # The standby comes first, and there is no target_session_attrs.
        await run_with_failovers(tmp_path, url_of(*servers[::-1]), [PAYING, PAYING_OUT], fail_over)
