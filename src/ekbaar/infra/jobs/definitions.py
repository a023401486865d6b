"""The two shapes of background work. A domain describes its work this way, and the worker runs it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, TypeVar

T = TypeVar("T")

# How long a claimed row is left to one worker. It outlasts several provider calls at their usual timeout.
# A worker that overruns it does no harm, since every job is safe to do twice.
LEASE = timedelta(seconds=60)


@dataclass(frozen=True, slots=True)
class Job(Generic[T]):
    """Work on rows that carry their own `due_at`. Claiming a row moves that to the end of a lease."""

    name: str
    claim: Callable[[int], Awaitable[Sequence[T]]]  # at most that many
    handle: Callable[[T], Awaitable[None]]
    next_due: Callable[[], Awaitable[datetime | None]]
    concurrency: int
    # For work with a long lease. A worker that is stopping cuts it off, and calls this to end the lease.
    end_lease: Callable[[T], Awaitable[None]] | None = None


@dataclass(frozen=True, slots=True)
class PeriodicTask:
    """Work that is one short transaction. `run` says how much it did, and runs again while that is not 0."""

    name: str
    run: Callable[[], Awaitable[int]]
    interval_seconds: float = 0


# For long work: the name of its present stage, how much of that is done, and how much there is if that is known.
Progress = Callable[[str, int, int | None], None]


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The `Progress` of work that nobody is watching."""
