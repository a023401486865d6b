"""Work that is due once a day, at a time in IST: payout runs, reconciliation and the audit.

Each run is a row, and its table is a queue. Every worker tries to insert the day's row, and a unique index keeps one.
However many days were missed, one run catches up.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime, time, timedelta
from typing import TypeVar

from msgspec import Struct

from ekbaar.core.clock import IST, day_of
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.rows import Table
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Queue, Scheduler

Run = TypeVar("Run", bound=Struct)

_DAY = timedelta(days=1)


def daily_job(
    name: str,
    database: Database,
    scheduler: Scheduler,
    runs: Table[Run],
    *,
    at: time | None,
    lease: timedelta,
    new_run: Callable[[datetime], Awaitable[Run | None]],
    handle: Callable[[Run], Awaitable[object]],
    day_column: str = "scheduled_for",
    superseded_if: str = "true",
) -> Job[Run]:
    """With `at` None nothing is scheduled, and runs that people request are still carried out.

    `new_run` is given the scheduled time. While it returns None, it is asked again and no run is claimed. The day's
    run cancels the unfinished runs of earlier days that meet `superseded_if`.
    """
    (key,), runtime = runs.key, scheduler.runtime
    queue = Queue(database, scheduler, runs.name, key=key, lease=lease)
    scheduled: datetime | None = None

    async def claim(at_most: int) -> list[Run]:
        nonlocal scheduled
        if at is not None and (latest := _latest(at, runtime.now())) != scheduled:
            if (run := await new_run(latest)) is None:
                return []
            async with database.transaction() as connection:
                await runs.insert(connection, [run], "ON CONFLICT DO NOTHING")
                await connection.execute(
                    f"""
                    UPDATE {runs.name} SET due_at = NULL
                    WHERE due_at IS NOT NULL AND {day_column} < $1 AND {superseded_if}
                    """,
                    day_of(latest),
                )
            scheduled = latest
        if not (keys := await queue.claim_keys(at_most)):
            return []
        return await runs.select(database, f"WHERE {key} = ANY($1)", keys)

    async def next_due() -> datetime | None:
        times = [await queue.poller.next_due(), None if at is None else _latest(at, runtime.now()) + _DAY]
        return min(filter(None, times), default=None)

    return Job(name, claim, handle, next_due, 1, lambda run: queue.end_lease(getattr(run, key)))


def _latest(at: time, now: datetime) -> datetime:
    today = datetime.combine(day_of(now), at, IST)
    return today if today <= now else today - _DAY
