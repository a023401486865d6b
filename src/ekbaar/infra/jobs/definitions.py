"""The two kinds of background work. A domain describes its work with these, and `Worker` runs it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, TypeVar

T = TypeVar("T")

# How long a claimed row belongs to one worker. It outlasts several provider calls at their usual timeout.
# A worker that overruns it does no harm, since every job is idempotent.
LEASE = timedelta(seconds=60)


@dataclass(frozen=True, slots=True)
class Job(Generic[T]):
    """Work on the rows of a queue: `claim` leases those that are due, and `handle` runs once for each."""

    name: str
    claim: Callable[[int], Awaitable[Sequence[T]]]  # at most that many
    handle: Callable[[T], Awaitable[object]]
    next_due: Callable[[], Awaitable[datetime | None]]
    concurrency: int
    # For work with a long lease. A worker that is stopping cancels it, and calls this so that another can resume it.
    end_lease: Callable[[T], Awaitable[None]] | None = None


@dataclass(frozen=True, slots=True)
class PeriodicTask:
    """Work that is one short transaction. `run` returns how much it did, and is repeated while that is not 0."""

    name: str
    run: Callable[[], Awaitable[int]]
    interval_seconds: float = 0


# A callback for long work: the name of its current stage, how much of that is done, and the total if it is known.
Progress = Callable[[str, int, int | None], None]


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The `Progress` that reports nothing."""
