"""A run books one payout for each seller who can be paid. Workers then send them.

It goes through the sellers a few thousand at a time. Each step takes the payouts' turn, reads balances and
books what it finds, so a run may crash and go on, or overlap another, and no rupee is booked twice.
"""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime, timedelta

from msgspec.structs import replace

from ekbaar.core.clock import day_of, latest_slot
from ekbaar.core.money import format_paise
from ekbaar.core.paging import Page
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.core.work import Job
from ekbaar.db.agenda import Agenda
from ekbaar.db.leases import end_lease, lease_first_due
from ekbaar.db.pool import Connection, Database, take_turn
from ekbaar.payouts.booking import book_payout
from ekbaar.payouts.effects import Effects, Trouble
from ekbaar.payouts.pauses import EVERYBODY, PAUSES
from ekbaar.payouts.planning import Owed, next_owed
from ekbaar.payouts.records import PAYOUTS, RUNS, Run, RunStatus
from ekbaar.payouts.series import issue_ids
from ekbaar.providers.errors import ProviderError
from ekbaar.providers.freeze import read_freeze
from ekbaar.providers.payers import Payers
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

Progress = Callable[[Run], None]


class Runs:
    def __init__(
        self,
        database: Database,
        sources: Sources,
        agenda: Agenda,
        settings: Settings,
        payers: Payers,
        first_timer: Callable[[], Awaitable[datetime | None]],
    ) -> None:
        """`database` must be a patient one. `first_timer` is the earliest of those that end return windows."""
        self._first_timer = first_timer
        self._database = database
        self._sources = sources
        self._watch = agenda.watch(RUNS.name)
        self._time = settings.payout_time
        self._payers = payers
        self._scheduled_through: datetime | None = None
        self._was_behind = False

    async def rehearse(self) -> AsyncIterator[Owed]:
        """What a run would do now, its true-up included. Nothing is kept."""
        async with self._database.transaction() as connection:
            await connection.execute("SAVEPOINT rehearsal")
            await true_up(connection, self._sources)
            async for owed in self._all_owed(connection):
                yield owed
            await connection.execute("ROLLBACK TO rehearsal")

    async def run_now(self, progress: Progress = lambda run: None) -> Run:
        return await self.carry_out(await self.request(due_in=_LEASE), progress)

    async def request(self, due_in: timedelta = timedelta()) -> Run:
        """A worker takes it up when it falls due, so it is finished even if whoever asked for it dies."""
        now = self._sources.now()
        run = Run(
            id=self._sources.new_id("run"),
            provider=self._payers.first.name,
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

    async def funds_paise(self) -> int | None:
        """Not knowing stops nothing: an account that is short then refuses payouts one by one."""
        try:
            return await self._payers.first.funds_paise()
        except ProviderError:
            return None

    async def is_paused(self) -> bool:
        async with self._database.connection() as connection:
            return await _is_paused(connection)

    def jobs(self) -> list[Job[Run]]:
        return (
            [Job("payout runs", self._claim, self._work, self._next_due, 1, self._hand_back)]
            if self._payers.names
            else []
        )

    async def _is_frozen(self) -> bool:
        async with self._database.connection() as connection:
            return await read_freeze(connection) is not None

    async def _prepare(self, run: Run) -> Run:
        """A run that cannot be funded pays nobody, since paying some would favour those early in the alphabet."""
        async with self._database.transaction() as connection:
            await true_up(connection, self._sources)
        async with self._database.transaction() as connection:
            planned_paise = sum(
                [owed.amount_paise async for owed in self._all_owed(connection) if not owed.obstacle]
            )
            unsent_paise = await connection.fetchval(
                """
                SELECT coalesce(sum(amount_paise), 0)::bigint FROM payouts
                WHERE sent_at IS NULL AND status = 'PENDING'
                """
            )
        needed_paise = planned_paise and planned_paise + unsent_paise
        funds_paise = await self.funds_paise() if needed_paise else None

        effects, provider = Effects(self._sources, self._sources.now()), self._payers.first.name
        async with self._database.transaction() as connection:
            run = await _lock(connection, run.id)
            if run.last_seller_id or run.status == "DONE":
                return run
            run = replace(
                run, status="RUNNING", provider=provider, needed_paise=needed_paise, funds_paise=funds_paise
            )
            if funds_paise is not None and funds_paise < needed_paise:
                run = _put_off(run, "UNFUNDED", effects.now)
                effects.open_case(
                    Trouble.UNFUNDED,
                    provider,
                    needed_paise - funds_paise,
                    f"The run needs {format_paise(needed_paise)}, and {provider} has {format_paise(funds_paise)}. "
                    "Nobody has been paid. Top up the account.",
                    ours={"needed_paise": needed_paise},
                    theirs={"funds_paise": funds_paise},
                )
            elif funds_paise is not None:
                effects.close_case(Trouble.UNFUNDED, provider, "The account has enough.")
            await RUNS.save(connection, [run])
            await effects.write(connection)
        return run

    async def _step(self, run_id: str, *, was_frozen: bool) -> Run:
        """One that `was_frozen` has not been prepared, so it waits even if the freeze has just ended."""
        async with self._database.transaction() as connection:
            await take_turn(connection, "payouts")
            run, effects = await _lock(connection, run_id), Effects(self._sources, self._sources.now())
            if run.status == "DONE":
                return run
            if was_frozen or await read_freeze(connection):
                run = replace(run, status="FROZEN", due_at=effects.now + _RETRY_FROZEN_AFTER)
            elif await _is_paused(connection):
                run = _put_off(run, "PAUSED", effects.now)
            else:
                owed, last_seller_id = await next_owed(
                    connection, run.last_seller_id, _SELLERS_AT_ONCE, effects.now
                )
                payable = [each for each in owed if not each.obstacle]
                ids = await issue_ids(connection, self._sources, self._payers.first.name, len(payable))
                payouts = [
                    book_payout(self._payers, effects, each, payout_id, run_id=run.id)
                    for each, payout_id in zip(payable, ids, strict=True)
                ]
                await PAYOUTS.insert(connection, payouts)
                await effects.write(connection)
                run = replace(
                    run,
                    status="RUNNING" if last_seller_id else "DONE",
                    last_seller_id=last_seller_id or run.last_seller_id,
                    payouts=run.payouts + len(payouts),
                    amount_paise=run.amount_paise + sum(payout.amount_paise for payout in payouts),
                    left_out=Counter(run.left_out)
                    + Counter(each.obstacle.value for each in owed if each.obstacle),
                    due_at=effects.now + _LEASE if last_seller_id else None,
                )
            await RUNS.save(connection, [run])
        return run

    async def _all_owed(self, connection: Connection) -> AsyncIterator[Owed]:
        after: str | None = ""
        while after is not None:
            owed, after = await next_owed(connection, after, _SELLERS_AT_ONCE, self._sources.now())
            for each in owed:
                yield each

    async def _claim(self, _: int) -> list[Run]:
        now = self._sources.now()
        slot = latest_slot(self._time, now)
        if slot == self._scheduled_through and not await self._watch.is_due():
            return []
        # After downtime, money that should have been released by the run's time is released first.
        if slot != self._scheduled_through and (timer := await self._first_timer()) and timer <= slot:
            self._was_behind = True
            return []
        if slot != self._scheduled_through:
            async with self._database.transaction() as connection:
                await self._schedule(connection, slot, now)
            self._scheduled_through, self._was_behind = slot, False
        async with self._database.connection() as connection:
            claimed = await lease_first_due(connection, "payout_runs", "id", now, now + _LEASE)
            return await RUNS.select(connection, "WHERE id = $1", claimed) if claimed else []

    async def _schedule(self, connection: Connection, slot: datetime, now: datetime) -> None:
        """However many were missed, one run catches up, since a run pays whole balances."""
        run = Run(
            id=self._sources.new_id("run"),
            scheduled_for=day_of(slot),
            provider=self._payers.first.name,
            started_at=now,
            due_at=now + _AFTER_BACKLOG if self._was_behind else now,
        )
        await RUNS.insert(connection, [run], "ON CONFLICT DO NOTHING")
        await connection.execute(
            "UPDATE payout_runs SET due_at = NULL WHERE due_at IS NOT NULL AND scheduled_for < $1",
            day_of(slot),
        )

    async def _work(self, run: Run) -> None:
        await self.carry_out(replace(run, status="RUNNING"))

    async def _hand_back(self, run: Run) -> None:
        await end_lease(self._database, self._sources, "payout_runs", "id", run.id)

    async def _next_due(self) -> datetime:
        due_at = await self._watch.first_due()
        next_slot = latest_slot(self._time, self._sources.now()) + timedelta(days=1)
        return min(next_slot, due_at or next_slot)


async def _lock(connection: Connection, run_id: str) -> Run:
    return (await RUNS.select(connection, "WHERE id = $1 FOR NO KEY UPDATE", run_id))[0]


async def _is_paused(connection: Connection) -> bool:
    return bool(await PAUSES.select(connection, "WHERE id = $1", EVERYBODY))


def _put_off(run: Run, status: RunStatus, now: datetime) -> Run:
    """The schedule's run tries again until the next takes over. Whoever asked for any other has been told."""
    return replace(run, status=status, due_at=now + _RETRY_AFTER if run.scheduled_for else None)
