"""Schedule and execute runs.

A run takes the sellers a few thousand at a time. Each step holds the `payouts` advisory lock while it reads balances
and books them, so a run may crash and resume, or overlap another, and no rupee is booked twice.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from ekbaar.core.clock import day_of
from ekbaar.core.fields import Request
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.jobs.daily import daily_job
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Scheduler
from ekbaar.payouts.booking import book_payout
from ekbaar.payouts.debts import update_debt_cases
from ekbaar.payouts.effects import PayoutEffects
from ekbaar.payouts.id_series import issue_ids
from ekbaar.payouts.pauses import find_global_pause
from ekbaar.payouts.records import PAYOUTS, RUNS, Run
from ekbaar.payouts.rules import cases
from ekbaar.payouts.runs import dry_runs, large_runs, left_out, planning, size_limit, waiting
from ekbaar.payouts.runs.dry_runs import DryRun, DryRunLine
from ekbaar.providers.freeze import read_freeze
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.payout_providers import PayoutProviders
from ekbaar.tax.true_up import true_up

# Renewed by each step. It outlasts the true-up and the plan, which come before the first.
_LEASE = timedelta(minutes=5)
# A backlog of timers looks finished once the last is claimed. This gives workers time to complete it.
_AFTER_BACKLOG = timedelta(seconds=30)

_STOPPED = ("DONE", "NEEDS_APPROVAL", "SUPERSEDED")

Progress = Callable[[Run], None]


class RunRequest(Request):
    dry_run: bool = False


@dataclass(slots=True)
class Runs:
    database: Database  # the bulk pool
    runtime: Runtime
    scheduler: Scheduler
    settings: Settings
    payout_providers: PayoutProviders
    first_timer: Callable[[], Awaitable[datetime | None]]  # the earliest timer that ends a return window
    drain_shards: Callable[[], Awaitable[None]]
    _delayed_run_at: datetime | None = None

    async def dry_run(self, show: Callable[[DryRunLine], None] = lambda line: None) -> DryRun:
        return await dry_runs.dry_run(
            self.database, self.runtime, self.settings, self.payout_providers.first, show
        )

    async def run_now(self, progress: Progress = lambda run: None) -> Run:
        return await self._execute(await self.request(due_in=_LEASE), progress)

    async def request(self, due_in: timedelta = timedelta()) -> Run:
        """A worker claims it when it is due, so it finishes even if the process that requested it dies."""
        run = self._new_run()
        run = replace(run, due_at=run.started_at + due_in)
        async with self.database.connection() as connection:
            await RUNS.insert(connection, [run])
        return run

    async def _execute(self, run: Run, progress: Progress = lambda run: None) -> Run:
        async with self.database.connection() as connection:
            was_frozen = await read_freeze(connection) is not None
        if not run.last_seller_id and not was_frozen:
            run = await self._prepare(run)
        while run.status == "RUNNING":
            progress(run)
            run = await self._step(run.id, was_frozen=was_frozen)
        return run

    async def page(self, cursor: str | None, limit: int) -> Page[Run]:
        return await RUNS.page(self.database, cursor, limit)

    def jobs(self) -> list[Job[Run]]:
        if not self.payout_providers.names:
            return []
        job = daily_job(
            "payout runs",
            self.database,
            self.scheduler,
            RUNS,
            at=self.settings.payout_time,
            lease=_LEASE,
            new_run=self._scheduled_run,
            handle=lambda run: self._execute(replace(run, status="RUNNING")),
            superseded_if="approval_id IS NULL",
        )
        return [job]

    async def _prepare(self, run: Run) -> Run:
        """A run that cannot be funded pays nobody, since paying some would favour those early in the alphabet."""
        await self.drain_shards()
        async with self.database.transaction() as connection:
            await true_up(connection, self.runtime)
        provider = self.payout_providers.first
        async with self.database.transaction() as connection:
            totals = planning.RunTotals()
            async for owed in planning.remaining_steps(connection, self.runtime, self.settings, run):
                totals.add(owed)
            plan = await planning.with_plan(connection, replace(run, provider=provider.name), totals)
        is_answered = True
        try:
            if plan.needed_paise:
                plan = replace(plan, funds_paise=await planning.fetch_funds_paise(provider))
        except ProviderError:
            is_answered = False

        async with self.database.transaction() as connection:
            stored, effects = await _lock(connection, run.id), PayoutEffects(self.runtime, self.runtime.now())
            if stored.last_seller_id or stored.status in _STOPPED or stored.approval_id != run.approval_id:
                return stored
            run = replace(plan, status="RUNNING", note=None, due_at=effects.now + _LEASE)
            if pause := await find_global_pause(connection):
                run = waiting.wait_for_pause(effects, run, pause)
            elif size_limit.is_exceeded(run, run.planned_paise):
                run = await self._hold(connection, effects, run)
            else:
                run = waiting.check_funds(effects, run, is_answered=is_answered)
            await RUNS.save(connection, [run])
            await effects.write(connection)
        return run

    async def _step(self, run_id: str, *, was_frozen: bool) -> Run:
        """A run that `was_frozen` has not been prepared, so it waits even if the freeze has just ended."""
        await self.drain_shards()
        async with self.database.transaction() as connection:
            run, effects = await _lock(connection, run_id), PayoutEffects(self.runtime, self.runtime.now())
            if run.status in _STOPPED:
                return run
            if was_frozen or await read_freeze(connection):
                run = waiting.wait_for_freeze(run, effects.now)
            elif pause := await find_global_pause(connection):
                run = waiting.wait_for_pause(effects, run, pause)
            else:
                run = await self._book(connection, effects, run)
            await RUNS.save(connection, [run])
            await effects.write(connection)
        return run

    async def _book(self, connection: Connection, effects: PayoutEffects, run: Run) -> Run:
        owed, last_seller_id = await planning.next_step(
            connection, self.runtime, self.settings, run, run.last_seller_id
        )
        totals = planning.RunTotals(run.payouts, run.amount_paise, Counter(run.left_out), run.left_out_paise)
        totals.add(owed)
        if totals.payouts > run.payouts:
            run = await size_limit.with_current_limit(connection, run)
        if size_limit.is_exceeded(run, totals.amount_paise):  # Balances have grown since it was planned.
            return await self._hold(connection, effects, run)
        for each in owed:
            if each.seller_id and each.overstated:
                cases.open_overstated(effects, each.seller_id, each.overstated)
        payable = [each for each in owed if not each.obstacle]
        ids = await issue_ids(connection, self.runtime, self.payout_providers.first.name, len(payable))
        payouts = [
            book_payout(self.payout_providers, effects, each, payout_id, run_id=run.id)
            for each, payout_id in zip(payable, ids, strict=True)
        ]
        await PAYOUTS.insert(connection, payouts)
        await left_out.record(connection, run.id, owed)
        run = replace(
            run,
            status="RUNNING" if last_seller_id else "DONE",
            note=None,
            last_seller_id=last_seller_id or run.last_seller_id,
            payouts=totals.payouts,
            amount_paise=totals.amount_paise,
            left_out=totals.left_out,
            left_out_paise=totals.left_out_paise,
            due_at=effects.now + _LEASE if last_seller_id else None,
        )
        if run.status == "DONE":
            await large_runs.supersede_others(connection, effects, run)
            await update_debt_cases(connection, self.settings, effects)
        return run

    async def _hold(self, connection: Connection, effects: PayoutEffects, run: Run) -> Run:
        steps = planning.remaining_steps(connection, self.runtime, self.settings, run)
        return await large_runs.hold(connection, effects, run, steps)

    def _new_run(self) -> Run:
        provider, now = self.payout_providers.first.name, self.runtime.now()
        return Run(id=self.runtime.new_id("run"), provider=provider, started_at=now)

    async def _scheduled_run(self, scheduled_at: datetime) -> Run | None:
        """After downtime, None until all the money that was due for release by the run's time is released."""
        if (timer := await self.first_timer()) and timer <= scheduled_at:
            self._delayed_run_at = scheduled_at
            return None
        run, delay = self._new_run(), _AFTER_BACKLOG if self._delayed_run_at == scheduled_at else timedelta()
        return replace(run, scheduled_for=day_of(scheduled_at), due_at=run.started_at + delay)


async def _lock(connection: Connection, run_id: str) -> Run:
    await advisory_lock(connection, "payouts")
    return await RUNS.get(connection, "payout run", run_id, "FOR NO KEY UPDATE")
