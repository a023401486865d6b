"""An audit's list of tasks, and the short step by which it works through them."""

from dataclasses import dataclass, field
from math import ceil
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.backoffice.audit import entry_sums, ledger, payments, payouts, recon, tampering, tax
from ekbaar.backoffice.audit.gathering import gathered
from ekbaar.backoffice.audit.invariant import AuditResult
from ekbaar.backoffice.audit.pruned_events import PrunedCount, count_pruned
from ekbaar.backoffice.audit.subjects import CHECKOUTS, JOURNALS, SUBJECTS, WHOLE, Part, Subject
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_json
from ekbaar.infra.db.shards.queries import HOME, fetch_all

INVARIANTS = [each for area in (ledger, payments, tax, payouts, recon, tampering) for each in area.INVARIANTS]
CLAIMS = [*dict.fromkeys(each.claim for each in INVARIANTS), tampering.GUARDS_IN_PLACE]

# A slice is at least this part of a step, which costs little, and rechecks a small ledger within days.
_LEAST_SLICES_IN_A_STEP = 20
_MARKED = [each for each in SUBJECTS.values() if not each.is_checked_whole_nightly]
_CHECKED = [each for each in _MARKED if any(invariant.subject is each for invariant in INVARIANTS)]


class Checkpoint(Struct, frozen=True):
    """Each is by the name of a subject."""

    marks: dict[str, str | None] = {}  # everything up to this key has been checked
    rows: dict[str, int] = {}  # how many rows that is
    slices: dict[str, str | None] = {}  # the next slice of the past begins after this


class Task(Struct, frozen=True):
    action: Literal["find_failed", "check", "check_new", "check_slice", "count_pruned", "recount"]
    part: Part  # what is left to do
    done: int = 0  # in rows. For `find_failed`, the last number that it found
    pruned: PrunedCount | None = None


class Plan(Struct, kw_only=True):
    """All that is needed to resume."""

    since: Checkpoint  # empty, if everything is to be checked
    reached: Checkpoint  # once the tasks are done
    recheck_days: int | None  # None for a full audit
    last_failed: int = 0  # those up to this number in `failed_checks` are being checked again
    tasks: list[Task]

    def slice_of(self, subject: Subject) -> int:
        """As many rows as are new, to keep pace with them, and enough more to go round in `recheck_days`.

        One night is allowed for the slice that ends a round, which may be short.
        """
        assert self.recheck_days is not None
        rows = self.reached.rows.get(subject.name, 0)
        new = rows - self.since.rows.get(subject.name, 0)
        return max(
            new + ceil(rows / (self.recheck_days - 1)), ceil(subject.rows_at_once / _LEAST_SLICES_IN_A_STEP)
        )


async def make_plan(connection: Connection, since: Checkpoint, recheck_days: int | None) -> Plan:
    at_home = [each for each in _MARKED if not each.is_sharded]
    (row,) = await connection.fetch(f"SELECT {', '.join(each.mark for each in at_home)}")
    marks = {each.name: mark for each, mark in zip(at_home, row, strict=True)}
    last_ids = [each for (each,) in await fetch_all(connection, f"SELECT {CHECKOUTS.mark}") if each]
    marks[CHECKOUTS.name] = max(last_ids, default=None)
    tasks = [
        Task("check_new", Part(each.name, after=since.marks.get(each.name)))
        for each in _MARKED
        if each in _CHECKED or any(since.marks.get(changed.name) for changed, _ in each.changes)
    ]
    tasks += [
        Task("check_slice", Part(each.name, after=since.slices.get(each.name), through=mark))
        for each in _CHECKED
        if (mark := since.marks.get(each.name))
    ]
    if not since.marks:
        tasks.append(Task("count_pruned", Part(CHECKOUTS.name)))
    if recheck_days is None:
        await entry_sums.restart_recount(connection)
    if recheck_days is None or since.marks:
        tasks.append(Task("recount", Part(JOURNALS.name)))
    reached = Checkpoint(marks, dict(since.rows))
    return Plan(since=since, reached=reached, recheck_days=recheck_days, tasks=tasks)


@dataclass(slots=True)
class Work:
    """One process's work on a plan. What an earlier one found is in `failed_checks`, and is found again from there."""

    plan: Plan
    results: dict[str, AuditResult] = field(
        default_factory=lambda: {each: AuditResult(each, 0, []) for each in CLAIMS}
    )
    _last_changed: dict[tuple[Subject, Subject], set[str]] = field(default_factory=dict)

    async def start(self, connection: Connection, *, with_failed_checks: bool) -> None:
        plan = self.plan
        plan.last_failed = await connection.fetchval("SELECT coalesce(max(number), 0) FROM failed_checks")
        plan.tasks = [
            *([Task("find_failed", Part(WHOLE.name))] if with_failed_checks else []),
            *(task for task in plan.tasks if SUBJECTS[task.part.subject] in _MARKED),
            *(Task("check", Part(name)) for name, each in SUBJECTS.items() if each not in _MARKED),
        ]

    async def step(self, connection: Connection) -> float:
        """Returns the size of what it did, where 1 is enough for a transaction."""
        task = self.plan.tasks.pop(0)
        if task.action == "find_failed":
            return await self._find_failed(connection, task)
        if task.action == "count_pruned":
            return await self._count_pruned(connection, task)
        if task.action == "recount":
            return await self._recount(connection, task)
        subject = SUBJECTS[task.part.subject]
        if subject not in _MARKED and await entry_sums.count_new(connection) == entry_sums.JOURNALS_AT_ONCE:
            self._do_next(task)
            return 1
        return await self._check(connection, subject, task)

    async def end(self, connection: Connection) -> None:
        # Those that failed again have been given higher numbers.
        await connection.execute("DELETE FROM failed_checks WHERE number <= $1", self.plan.last_failed)
        if any(result.faults for result in self.results.values()):
            # It may have counted a false entry, and would then fail an audit long after that was mended.
            await entry_sums.restart_recount(connection)

    async def _find_failed(self, connection: Connection, task: Task) -> float:
        for number, failed in await connection.fetch(
            "SELECT number, task FROM failed_checks WHERE number > $1 AND number <= $2 ORDER BY 1 LIMIT 1",
            task.done,
            self.plan.last_failed,
        ):
            self._do_next(msgspec.json.decode(failed, type=Task), replace(task, done=number))
        return 0

    async def _count_pruned(self, connection: Connection, task: Task) -> float:
        part, rows = await CHECKOUTS.next_part(connection, task.part, CHECKOUTS.rows_at_once)
        if not await connection.fetchval("SELECT EXISTS (TABLE pruned_events)"):
            return 0
        async with gathered(connection, CHECKOUTS, part) as rows_of_part:
            count = await count_pruned(rows_of_part, part, task.pruned)
        if count is None:
            return 0
        if rows == CHECKOUTS.rows_at_once:
            self._do_next(Task(task.action, replace(task.part, after=part.through), task.done + rows, count))
        else:
            await self._record(connection, Task(task.action, Part(CHECKOUTS.name)), count.result)
        return rows / CHECKOUTS.rows_at_once

    async def _recount(self, connection: Connection, task: Task) -> float:
        at_most, is_last = self._limit(JOURNALS, task, entry_sums.JOURNALS_AT_ONCE)
        journals = await entry_sums.recount(connection, at_most)
        if journals == at_most and not is_last:
            self._do_next(replace(task, done=task.done + journals))
        return journals / entry_sums.JOURNALS_AT_ONCE

    async def _check(self, connection: Connection, subject: Subject, task: Task) -> float:
        at_most, is_last = self._limit(subject, task, subject.rows_at_once)
        part, rows = await subject.next_part(connection, task.part, at_most)
        for result in await _check_part(connection, subject, part):
            await self._record(connection, Task("check", part), result)
        if rows == at_most and not is_last:
            self._do_next(Task(task.action, replace(task.part, after=part.through), task.done + rows))
        if task.action == "check_slice":
            self.plan.reached.slices[subject.name] = part.through if rows == at_most else None
        if task.action == "check_new":
            if part.keys is None or not subject.is_sorted_by_age:
                self.plan.reached.rows[subject.name] = self.plan.reached.rows.get(subject.name, 0) + rows
            await self._find_changed(connection, subject, part)
        return rows / subject.rows_at_once

    def _limit(self, subject: Subject, task: Task, at_once: int) -> tuple[int, bool]:
        """The rows that this step may take, and whether they would complete the night's slice."""
        if task.action in ("check", "check_new") or self.plan.recheck_days is None:
            return at_once, False
        left = self.plan.slice_of(subject) - task.done
        return min(left, at_once), left <= at_once

    async def _record(self, connection: Connection, task: Task, result: AuditResult) -> None:
        self.results[result.claim] = self.results[result.claim].merged_with(result)
        if result.faults and SUBJECTS[task.part.subject] in _MARKED:
            await connection.execute(
                """
                INSERT INTO failed_checks (task) VALUES ($1)
                ON CONFLICT (jsonb_hash_extended(task, 0)) DO UPDATE SET number = DEFAULT
                """,
                as_json(task),
            )

    async def _find_changed(self, connection: Connection, subject: Subject, part: Part) -> None:
        """Those beyond their own subject's mark are left out, since they are checked as new."""
        for changed, query in subject.changes:
            if not (mark := self.plan.since.marks.get(changed.name)):
                continue
            rows = await connection.fetch(
                f"""
                SELECT DISTINCT changed_key::text
                FROM (SELECT * FROM {subject.rows} WHERE {subject.in_part(subject.key)}) AS new,
                    LATERAL ({query}) AS changed (changed_key)
                WHERE (changed_key <= $4::text::{changed.key_type}) IS TRUE  -- so worded that no index fits it
                """,
                *part.arguments,
                mark,
            )
            keys = {row[0] for row in rows}
            # One true-up or batch may be named by lakhs of rows in a row, and need not be checked for each part.
            if unchecked := keys - self._last_changed.get((subject, changed), set()):
                self._do_next(Task("check_new", Part(changed.name, keys=sorted(unchecked))))
            self._last_changed[subject, changed] = keys

    def _do_next(self, *tasks: Task) -> None:
        self.plan.tasks[:0] = tasks


async def _check_part(connection: Connection, subject: Subject, part: Part) -> list[AuditResult]:
    """A transfer's end changes its payout at home and its refund in a shard, and two nodes do not show a commit at
    the same instant. So a fault in what was gathered counts only if it is there the second time."""
    for _ in range(2):
        async with gathered(connection, subject, part) as rows:
            results = [await each.check(rows, part) for each in INVARIANTS if each.subject is subject]
        if rows.shard is HOME or not any(each.faults for each in results):
            break
    return [*results, await tampering.check_guards(connection)] if subject is WHOLE else results
