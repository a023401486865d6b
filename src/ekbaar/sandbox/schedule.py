"""Timers that survive a restart."""

import heapq
from datetime import datetime

from msgspec import Struct

from ekbaar.sandbox.store import Store


class Job(Struct, frozen=True, order=True):
    due_at: datetime
    subject: str
    attempts: int = 0


class Schedule:
    def __init__(self, store: Store, name: str) -> None:
        self._pending = store.table(name, Job)
        self._waiting: list[Job] = []
        self.resume()

    def resume(self) -> None:
        """Requeue every job that was taken and never finished."""
        self._waiting = sorted(self._pending.newest_first())

    def add(self, job: Job) -> None:
        self._pending.put(job.subject, job)
        heapq.heappush(self._waiting, job)

    def begin(self, job: Job) -> None:
        """Store a job that the caller runs at once."""
        self._pending.put(job.subject, job)

    def next_due(self) -> datetime | None:
        return self._waiting[0].due_at if self._waiting else None

    def take_due(self, now: datetime) -> list[Job]:
        """Each stays stored until it is finished, or added again for later."""
        due = []
        while self._waiting and self._waiting[0].due_at <= now:
            due.append(heapq.heappop(self._waiting))
        return due

    def finish(self, job: Job) -> None:
        self._pending.delete(job.subject)
