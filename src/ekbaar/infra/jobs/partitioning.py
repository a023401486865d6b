"""The worker's task that makes partitions ahead."""

from ekbaar.core.clock import day_of
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.partitions import make_partitions
from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.definitions import PeriodicTask

# Writers wait while a table's last partition is read, and this much takes about a tenth of a second.
_LARGEST_SPLIT_BYTES = 32 * 2**20


def partitioning_task(database: Database, runtime: Runtime) -> PeriodicTask:
    """Once a day is enough. If a table's lock cannot be had, it is tried again each minute."""
    done_on = None

    async def make() -> int:
        nonlocal done_on
        now = runtime.now()
        if day_of(now) != done_on:
            await make_partitions(database, now, largest_bytes=_LARGEST_SPLIT_BYTES)
            done_on = day_of(now)
        return 0

    return PeriodicTask("make partitions", make, interval_seconds=60)
