"""A Citus worker node that restarts may have been restored, so that too is a restore signal.

The drains prove that its shards have lost nothing that the books hold. The search that follows the signal finds any
payment that the node lost before it was drained, and the freeze lifts by itself if there is none.
"""

from contextlib import suppress

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import DatabaseUnavailable
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.infra.jobs.definitions import PeriodicTask

_RECORD_START = """
    WITH signalled AS (
        INSERT INTO outside_signals SELECT 'node_restarted', seen_at FROM node_starts
        WHERE node_group = $1 AND started_at <> $2
        ON CONFLICT (cause) DO UPDATE SET since = least(outside_signals.since, excluded.since)
    )
    INSERT INTO node_starts VALUES ($1, $2, $3)
    ON CONFLICT (node_group) DO UPDATE SET started_at = excluded.started_at, seen_at = excluded.seen_at
"""


def node_restarts_task(shards: ShardRouter, runtime: Runtime) -> PeriodicTask:
    async def watch() -> int:
        for node, database in list(shards.nodes.items()):
            with suppress(DatabaseUnavailable):
                started_at = await database.fetchval("SELECT pg_postmaster_start_time()")
                await shards.home.execute(_RECORD_START, node.group, started_at, runtime.now())
        return 0

    return PeriodicTask("watch worker nodes", watch, interval_seconds=1)
