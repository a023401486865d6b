"""A run books one payout for each seller who can be paid. Workers then send them.

It goes through the sellers a few thousand at a time. Each step takes the payouts' turn, reads balances and
books what it finds, so a run may crash and go on, or overlap another, and no rupee is booked twice.
"""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from heapq import nlargest

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.clock import day_of
from ekbaar.core.fields import Request
from ekbaar.core.money import format_paise
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.jobs.daily import daily_job
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Scheduler
from ekbaar.payouts import rules
from ekbaar.payouts.booking import book_payout
from ekbaar.payouts.effects import Effects, PayoutCaseType
from ekbaar.payouts.id_series import issue_ids
from ekbaar.payouts.pauses import ALL_SELLERS, HOW_TO_RESUME, PAUSES, Pause
from ekbaar.payouts.records import PAYOUTS, RUNS, Run, RunStatus
from ekbaar.payouts.runs import large_runs, size_limit
from ekbaar.payouts.runs.funding import ask_funds_paise, fees_and_unsent_paise
from ekbaar.payouts.runs.large_runs import PLANNED_PAYOUTS, PlannedPayout
from ekbaar.payouts.runs.planning import Obstacle, Owed, next_owed
from ekbaar.providers.freeze import read_freeze
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.payout_providers import PayoutProviders
from ekbaar.tax.true_up import true_up

# A step of this many takes under a second, and a few tens of megabytes.
_SELLERS_AT_ONCE = 5000
# Renewed by each step. It outlasts the true-up and the plan, which come before the first.
_LEASE = timedelta(minutes=5)
# How soon the scheduled run looks again at a pause or an empty account.
_RETRY_AFTER = timedelta(minutes=15)
# How soon any run looks again at a freeze, most of which end within seconds.
_RETRY_FROZEN_AFTER = timedelta(seconds=10)
# A backlog of timers looks gone once the last of it is claimed. This is time for workers to finish that.
_AFTER_BACKLOG = timedelta(seconds=30)
# The waits before a provider that fails to tell its balance is asked again. After the last, the run goes ahead.
_ASK_FUNDS_AFTER = [timedelta(minutes=minutes) for minutes in (1, 2, 4, 8)]
_SELLERS_IN_A_DRY_RUN = 1000

_AT_REST = ("DONE", "NEEDS_APPROVAL", "SUPERSEDED")
_FROZEN = "Money is frozen, and a worker finishes the run when that ends. See `ekbaar recovery status`."

Progress = Callable[[Run], None]


class RunRequest(Request):
    dry_run: bool = False


class DryRunLine(Struct, frozen=True):
    seller_id: str | None
    amount_paise: int
    left_out: str | None


class DryRun(Struct, frozen=True, kw_only=True):
    """What a run would do now."""

    dry_run: bool = True
    status: RunStatus  # DONE, unless something would make it wait
    note: str | None
    payouts: int
    amount_paise: int
    limit_paise: int | None
    fees_paise: int
    needed_paise: int
    funds_paise: int | None
    is_paused: bool
    left_out: dict[str, int]
    sellers: list[DryRunLine]  # the 1,000 who are owed most


@dataclass(slots=True)
class _Totals:
    payouts: int = 0
    amount_paise: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    left_out_paise: int = 0
    on_hold_paise: int = 0  # apart from the rest, since a change of account must earn a run no allowance

    def add(self, owed: list[Owed]) -> "_Totals":
        for each in owed:
            if each.obstacle:
                self.left_out[each.obstacle.value] += 1
                if each.obstacle is Obstacle.ON_HOLD:
                    self.on_hold_paise += each.amount_paise
                else:
                    self.left_out_paise += each.amount_paise
            else:
                self.payouts += 1
                self.amount_paise += each.amount_paise
        return self


class Runs:
    def __init__(
        self,
        database: Database,
        runtime: Runtime,
        scheduler: Scheduler,
        settings: Settings,
        payout_providers: PayoutProviders,
        first_timer: Callable[[], Awaitable[datetime | None]],
    ) -> None:
        """`database` must be a patient one. `first_timer` is the earliest of those that end return windows."""
        self._first_timer = first_timer
        self._database = database
        self._runtime = runtime
        self._scheduler = scheduler
        self._time = settings.payout_time
        self._payout_providers = payout_providers
        self._delayed_run_at: datetime | None = None

    async def dry_run(self, show: Callable[[DryRunLine], None] = lambda line: None) -> DryRun:
        """`show` is given every seller who is owed. The tax true-up is worked out, and not kept."""
        totals, largest = _Totals(), list[DryRunLine]()
        run = Run(id="", provider=self._payout_providers.first.name, started_at=self._runtime.now())
        async with self._database.transaction() as connection:
            await connection.execute("SAVEPOINT dry_run")
            await true_up(connection, self._runtime)
            async for owed in self._all_owed(connection, run):
                totals.add(owed)
                lines = [DryRunLine(each.seller_id, each.amount_paise, each.obstacle) for each in owed]
                for line in lines:
                    show(line)
                largest = nlargest(_SELLERS_IN_A_DRY_RUN, largest + lines, lambda line: line.amount_paise)
            await connection.execute("ROLLBACK TO dry_run")
            run = await self._planned(connection, run, totals)
            is_frozen, pause = await read_freeze(connection), await _pause_of_all(connection)
        status: RunStatus = "FUNDS_UNKNOWN"
        note: str | None = _funds_unknown(run)
        with suppress(ProviderError):
            run = replace(run, funds_paise=await ask_funds_paise(self._payout_providers.first))
            status, note = ("UNFUNDED", _unfunded(run)) if _is_short(run) else ("DONE", None)
        if is_frozen:
            status, note = "FROZEN", _FROZEN
        elif pause:
            status, note = "PAUSED", _paused(pause)
        elif _is_over_limit(run, run.planned_paise):
            status, note = "NEEDS_APPROVAL", large_runs.why_it_waits(run.planned_paise, run.limit_paise or 0)
        return DryRun(
            status=status,
            note=note,
            payouts=totals.payouts,
            amount_paise=totals.amount_paise,
            limit_paise=run.limit_paise,
            fees_paise=run.fees_paise,
            needed_paise=run.needed_paise,
            funds_paise=run.funds_paise,
            is_paused=pause is not None,
            left_out=dict(totals.left_out),
            sellers=largest,
        )

    async def run_now(self, progress: Progress = lambda run: None) -> Run:
        return await self.carry_out(await self.request(due_in=_LEASE), progress)

    async def request(self, due_in: timedelta = timedelta()) -> Run:
        """A worker takes it up when it falls due, so it is finished even if whoever asked for it dies."""
        now = self._runtime.now()
        run = Run(
            id=self._runtime.new_id("run"),
            provider=self._payout_providers.first.name,
            started_at=now,
            due_at=now + due_in,
        )
        async with self._database.connection() as connection:
            await RUNS.insert(connection, [run])
        return run

    async def carry_out(self, run: Run, progress: Progress = lambda run: None) -> Run:
        was_frozen = await self._is_frozen()
        if not run.last_seller_id and not was_frozen:
            run = await self._prepare(run)
        while run.status == "RUNNING":
            progress(run)
            run = await self._step(run.id, was_frozen=was_frozen)
        return run

    async def page(self, cursor: str | None, limit: int) -> Page[Run]:
        async with self._database.connection() as connection:
            return await RUNS.page(connection, cursor, limit)

    async def approve(self, connection: Connection, approval_id: str, run_id: str) -> str:
        effects = Effects(self._runtime, self._runtime.now())
        return await large_runs.approve(connection, effects, run_id, approval_id)

    def jobs(self) -> list[Job[Run]]:
        if not self._payout_providers.names:
            return []
        job = daily_job(
            "payout runs",
            self._database,
            self._scheduler,
            RUNS,
            at=self._time,
            lease=_LEASE,
            new_run=self._scheduled_run,
            handle=lambda run: self.carry_out(replace(run, status="RUNNING")),
            superseded_if="approval_id IS NULL",
        )
        return [job]

    async def _is_frozen(self) -> bool:
        async with self._database.connection() as connection:
            return await read_freeze(connection) is not None

    async def _prepare(self, run: Run) -> Run:
        """A run that cannot be funded pays nobody, since paying some would favour those early in the alphabet."""
        async with self._database.transaction() as connection:
            await true_up(connection, self._runtime)
        async with self._database.transaction() as connection:
            totals = _Totals()
            async for owed in self._all_owed(connection, run):
                totals.add(owed)
            plan = await self._planned(
                connection, replace(run, provider=self._payout_providers.first.name), totals
            )
        is_answered = True
        try:
            if plan.needed_paise:
                plan = replace(plan, funds_paise=await ask_funds_paise(self._payout_providers.first))
        except ProviderError:
            is_answered = False

        async with self._database.transaction() as connection:
            await advisory_lock(connection, "payouts")
            stored, effects = await _lock(connection, run.id), Effects(self._runtime, self._runtime.now())
            if stored.last_seller_id or stored.status in _AT_REST or stored.approval_id != run.approval_id:
                return stored
            run = replace(plan, status="RUNNING", note=None, due_at=effects.now + _LEASE)
            if pause := await _pause_of_all(connection):
                run = _wait_for_pause(effects, run, pause)
            elif _is_over_limit(run, run.planned_paise):
                run = await self._hold(connection, effects, run)
            else:
                run = _check_funds(effects, run, is_answered=is_answered)
            await RUNS.save(connection, [run])
            await effects.write(connection)
        return run

    async def _planned(self, connection: Connection, run: Run, totals: _Totals) -> Run:
        fees_paise, unsent_paise = await fees_and_unsent_paise(connection, run.provider, totals.payouts)
        if not run.approval_id:
            unpaid_paise = totals.left_out_paise + totals.on_hold_paise
            run = replace(run, limit_paise=await size_limit.limit_paise(connection, run, unpaid_paise))
        return replace(
            run,
            planned_paise=totals.amount_paise,
            fees_paise=totals.amount_paise and fees_paise,
            needed_paise=totals.amount_paise and totals.amount_paise + unsent_paise + fees_paise,
        )

    async def _step(self, run_id: str, *, was_frozen: bool) -> Run:
        """One that `was_frozen` has not been prepared, so it waits even if the freeze has just ended."""
        async with self._database.transaction() as connection:
            await advisory_lock(connection, "payouts")
            run, effects = await _lock(connection, run_id), Effects(self._runtime, self._runtime.now())
            if run.status in _AT_REST:
                return run
            if was_frozen or await read_freeze(connection):
                run = replace(run, status="FROZEN", note=_FROZEN, due_at=effects.now + _RETRY_FROZEN_AFTER)
            elif pause := await _pause_of_all(connection):
                run = _wait_for_pause(effects, run, pause)
            else:
                run = await self._book(connection, effects, run)
            await RUNS.save(connection, [run])
            await effects.write(connection)
        return run

    async def _book(self, connection: Connection, effects: Effects, run: Run) -> Run:
        owed, last_seller_id = await self._next_owed(connection, run, run.last_seller_id)
        totals = _Totals(run.payouts, run.amount_paise, Counter(run.left_out), run.left_out_paise).add(owed)
        if totals.payouts > run.payouts:
            run = await _after_other_runs(connection, run)
        if _is_over_limit(run, totals.amount_paise):  # Balances have grown since it was planned.
            return await self._hold(connection, effects, run)
        for each in owed:
            if each.seller_id and each.overstated:
                rules.open_overstated(effects, each.seller_id, each.overstated)
        payable = [each for each in owed if not each.obstacle]
        ids = await issue_ids(connection, self._runtime, self._payout_providers.first.name, len(payable))
        payouts = [
            book_payout(self._payout_providers, effects, each, payout_id, run_id=run.id)
            for each, payout_id in zip(payable, ids, strict=True)
        ]
        await PAYOUTS.insert(connection, payouts)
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
        return run

    async def _hold(self, connection: Connection, effects: Effects, run: Run) -> Run:
        async for owed in self._all_owed(connection, run):
            await PLANNED_PAYOUTS.insert(
                connection,
                [
                    PlannedPayout(run.id, each.seller_id or "", each.amount_paise)
                    for each in owed
                    if not each.obstacle
                ],
            )
        return await large_runs.hold(connection, effects, run)

    async def _all_owed(self, connection: Connection, run: Run) -> AsyncIterator[list[Owed]]:
        """Those whom the run has yet to reach, a step's worth at a time."""
        after: str | None = run.last_seller_id
        while after is not None:
            owed, after = await self._next_owed(connection, run, after)
            yield owed

    async def _next_owed(self, connection: Connection, run: Run, after: str) -> tuple[list[Owed], str | None]:
        owed, last_seller_id = await next_owed(connection, after, _SELLERS_AT_ONCE, self._runtime.now())
        return await large_runs.as_approved(
            connection, run.id, owed
        ) if run.approval_id else owed, last_seller_id

    async def _scheduled_run(self, scheduled_at: datetime) -> Run | None:
        """None after downtime, until the money that should have been released by the run's time has been."""
        now = self._runtime.now()
        if (timer := await self._first_timer()) and timer <= scheduled_at:
            self._delayed_run_at = scheduled_at
            return None
        return Run(
            id=self._runtime.new_id("run"),
            scheduled_for=day_of(scheduled_at),
            provider=self._payout_providers.first.name,
            started_at=now,
            due_at=now + _AFTER_BACKLOG if self._delayed_run_at == scheduled_at else now,
        )


async def _lock(connection: Connection, run_id: str) -> Run:
    return (await RUNS.select(connection, "WHERE id = $1 FOR NO KEY UPDATE", run_id))[0]


async def _pause_of_all(connection: Connection) -> Pause | None:
    return next(iter(await PAUSES.select(connection, "WHERE id = $1", ALL_SELLERS)), None)


async def _after_other_runs(connection: Connection, run: Run) -> Run:
    """One that overlaps it may have used some of the day's limit since it was planned."""
    if run.approval_id or run.limit_paise is None:
        return run
    left_paise = await size_limit.limit_paise(connection, run, 0)
    if left_paise is None or left_paise >= run.limit_paise:
        return run
    return replace(run, limit_paise=max(left_paise, run.amount_paise))


def _is_over_limit(run: Run, paise: int) -> bool:
    return run.limit_paise is not None and paise > run.limit_paise


def _is_short(run: Run) -> bool:
    return run.funds_paise is not None and run.funds_paise < run.needed_paise


def _wait_for_pause(effects: Effects, run: Run, pause: Pause) -> Run:
    """The audit's own case closes when an audit passes, and payouts are then still stopped."""
    if pause.audit_failed_at and run.planned_paise:
        effects.open_case(
            PayoutCaseType.STOPPED, ALL_SELLERS, run.planned_paise, _paused(pause), ours={}, theirs={}
        )
    return _put_off(run, "PAUSED", _paused(pause), effects.now)


def _check_funds(effects: Effects, run: Run, *, is_answered: bool) -> Run:
    """When the provider never answers, whatever it last told this run stands."""
    if not is_answered and run.funds_errors < len(_ASK_FUNDS_AFTER):
        return replace(
            run,
            status="FUNDS_UNKNOWN",
            note=_funds_unknown(run),
            funds_errors=run.funds_errors + 1,
            due_at=effects.now + _ASK_FUNDS_AFTER[run.funds_errors],
        )
    if _is_short(run):
        effects.open_case(
            PayoutCaseType.UNFUNDED,
            run.provider,
            run.needed_paise - (run.funds_paise or 0),
            _unfunded(run),
            ours={"needed_paise": run.needed_paise, "fees_paise": run.fees_paise},
            theirs={"funds_paise": run.funds_paise},
        )
        return _put_off(run, "UNFUNDED", _unfunded(run), effects.now)
    if run.funds_paise is not None:
        effects.close_case(PayoutCaseType.UNFUNDED, run.provider, "The account has enough.")
    return run


def _put_off(run: Run, status: RunStatus, note: str, now: datetime) -> Run:
    """The schedule's run, or an approved one, tries again. Whoever asked for any other has been told."""
    tries_again = run.scheduled_for or run.approval_id
    return replace(run, status=status, note=note, due_at=now + _RETRY_AFTER if tries_again else None)


def _paused(pause: Pause) -> str:
    if pause.audit_failed_at:
        return f"Payouts are stopped because the audit failed. {HOW_TO_RESUME}"
    return "Payouts are paused for every seller. See `ekbaar payouts resume`."


def _unfunded(run: Run) -> str:
    return (
        f"The run needs {format_paise(run.needed_paise)}, with about {format_paise(run.fees_paise)} of fees, and "
        f"{run.provider} has {format_paise(run.funds_paise or 0)}. Nobody has been paid. Top up the account."
    )


def _funds_unknown(run: Run) -> str:
    return f"{run.provider} has not told its balance. A worker asks again for 15 minutes, and the run then goes ahead."
