"""The simulator's workload, run against real processes whose primary is killed at the worst moments."""

import asyncio
import os
from contextlib import suppress
from unittest.mock import patch

from ekbaar.core.errors import Unavailable
from ekbaar.devkit.oracle.invariants import check_invariants
from ekbaar.devkit.simulation.report import order_history
from ekbaar.infra.db.shards.queries import HOME
from tests.devkit.simulation.chaos import STEP_SECONDS, ChaosRun
from tests.processes.installation import Installation

BUYERS = int(os.environ.get("FAILOVER_BUYERS", "24"))
# With no return window there is no week to wait for payouts. A long aggregator outage would only cost real time.
SHORT_WORKLOAD = {"_FAULTY_DAYS_AFTER": 2, "_OUTAGES_SECONDS": (30,)}
# Each is true while work of its kind is in flight.
PAYING = """
    SELECT count(*) FILTER (WHERE status = 'SUCCEEDED') > 1 AND bool_or(status = 'PENDING' AND due_at > $1)
    FROM shard.payments
"""
PAYING_OUT = """
    SELECT EXISTS (SELECT FROM payouts WHERE status = 'PENDING' AND due_at < $1::timestamptz + interval '1 minute')
"""


class Failovers(ChaosRun):
    """`url` is the owner's, of a migrated database. `fail_over` is called at each of the `moments` in turn."""

    programs = ("serve 0", "worker 0")

    def __init__(self, installation, url, moments, fail_over):
        super().__init__(installation, seed=1, commits_between_kills=None)
        self.ports = self.ports[:1]
        self.url = url
        self.moments = list(moments)
        self.fail_over = fail_over

    async def open_database(self, parts):
        return self.url, self.url

    async def keep_killing(self):
        while self.moments:
            await asyncio.sleep(STEP_SECONDS)
            for moment in self.moments:
                if await self.has_come(moment):
                    await asyncio.to_thread(self.fail_over)
                    self.moments.remove(moment)
                    break

    async def has_come(self, moment):
        with suppress(Unavailable):
            async with self.services.database.connection() as connection:
                return await connection.fetchval(HOME.sql(moment), self.now())


async def run_with_failovers(folder, url, moments, fail_over):
    """Fails unless every invariant holds, with processes that were never restarted."""
    with (
        Installation(folder) as installation,
        patch.multiple("ekbaar.devkit.simulation.workload", **SHORT_WORKLOAD),
    ):
        installation.environment["EKBAAR_RETURN_WINDOW_DAYS"] = "0"
        run = Failovers(installation, url, moments, fail_over)
        observed, audit_faults = await run.play(BUYERS)

    violations = [
        "\n  ".join([each.detail, *(order_history(each.order, observed) if each.order else [])])
        for each in check_invariants(observed)
    ]
    assert not violations, "\n".join(violations)
    assert audit_faults == []
    assert [line for line in installation.logs().splitlines() if '"level": "error"' in line] == []
    assert run.moments == []
    assert "database_unavailable" in installation.logs()
    assert all(observed.books[book] for book in ("charges", "refunds", "payouts"))
