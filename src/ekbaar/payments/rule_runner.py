"""Running rules on one shard's checkouts, in batches.

A result is saved only if the checkout is still at the version that the rule saw, and under its lock. So a rule may
start from any of three things. If its result cannot be saved, it runs again on the next:

1. What the caller holds already, such as a new checkout's draft. `_run_on_held`
2. A read that takes no lock. `_run_on_read`
3. A read after waiting for the lock, which nothing can overtake. `_run_locked`

Calls that arrive while a batch is in flight share the next one, so the rule does not run on the caller's stack:

    run -> (Batcher) -> _run_on_read -> store.load, _decide, _commit -> saving.write, Effects.write

Each rule works on its own copy of its checkout, so one that raises affects no other.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct, field

from ekbaar.core.errors import NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.tracing import current_request_id
from ekbaar.infra.db.batching import LOST_INSERT, Batcher
from ekbaar.infra.db.pool import Connection, DatabaseBusy, Source, await_standby
from ekbaar.infra.db.shards.approval_copies import copy_approvals
from ekbaar.infra.db.shards.citus import commit_in_two_phases
from ekbaar.infra.db.shards.queries import InShard
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.payments import store
from ekbaar.payments.aggregate import CheckoutAggregate, Record
from ekbaar.payments.batch import CheckoutBatch, Target
from ekbaar.payments.change import CheckoutChange, IdempotencyKey
from ekbaar.payments.claims import Claims
from ekbaar.payments.records import Cause, Dispute, KeyUse, Refund
from ekbaar.payments.rules import attempts, captures, chargebacks, releases, timers
from ekbaar.payments.rules.refunds import dispute_links, requesting, sending
from ekbaar.tax.rates import Rates, read_rates

_Outcome = tuple[Any, CheckoutChange] | Exception


def run_follow_up_steps(change: CheckoutChange) -> None:
    """These run after every rule, in the same transaction. Each acts only if the checkout's state calls for it."""
    attempts.close_superseded_orders(change)
    if change.aggregate.has_capture:
        captures.end_late_decisions(change)
        dispute_links.match(change)
        requesting.refund_surplus(change)
        if change.aggregate.has(Refund) or change.aggregate.has(Dispute):
            sending.resume_held(change)
            chargebacks.rebalance(change)
            chargebacks.flag_excess(change)
        releases.release_due(change)
        releases.close_undelivered_cases(change)
    timers.schedule_next(change)


class Snapshot(Struct, frozen=True):
    """A checkout and an idempotency key, as they stood at one moment."""

    target: Target
    aggregate: CheckoutAggregate  # the target itself, if that is a draft whose order had no checkout
    key: IdempotencyKey | None = None
    key_use: KeyUse | None = None


class Task(Struct, frozen=True):
    target: Target
    cause: Cause
    key: IdempotencyKey | None
    rule: Callable[..., Any]
    args: tuple[object, ...]
    request_id: str | None = field(default_factory=current_request_id)

    def record_in(self, aggregate: CheckoutAggregate) -> Record:
        return aggregate.get(*self.target) if isinstance(self.target, tuple) else aggregate.checkout


class _Stale(DatabaseBusy):
    """The checkout has changed since the rule saw it, or another transaction has locked it. Nothing was saved."""


class RuleRunner:
    def __init__(
        self,
        shards: ShardRouter,
        claims: Claims,
        runtime: Runtime,
        settings: Settings,
        can_close_orders: frozenset[str],
        shard: int,
    ) -> None:
        self._pool = partial(shards.pool, shard)
        self._shards = shards
        self._claims = claims
        self._runtime = runtime
        self._settings = settings
        self._can_close_orders = can_close_orders
        self._on_held = Batcher(self._run_on_held)
        self._on_read = Batcher(self._run_on_read)
        self._locked = Batcher(self._run_locked)
        self._reader = Batcher(partial(self._read, durable=False))
        self._durable_reader = Batcher(partial(self._read, durable=True))

    def read(self, target: Target, key: IdempotencyKey) -> Awaitable[Snapshot]:
        return self._reader.submit((target, key))

    def read_durably(self, target: Target) -> Awaitable[Snapshot]:
        return self._durable_reader.submit((target, None))

    async def run(self, task: Task, held: Snapshot | None, *, wait: bool) -> tuple[Any, CheckoutChange]:
        """Until its result is committed. Unless it may `wait`, it raises `DatabaseBusy` instead of taking the lock."""
        if held:
            # The violation is of a key that has been used on another checkout since the snapshot.
            with suppress(_Stale, *LOST_INSERT):
                return await self._on_held.submit((task, held))
        try:
            return await self._on_read.submit(task)
        except _Stale:
            if not wait:
                raise
        return await self._locked.submit(task)

    async def run_within(self, home: Connection, task: Task) -> tuple[Any, CheckoutChange]:
        """Inside a transaction at home, through which the shard is reached."""
        shard = InShard((await self._pool()).shard, home)
        await commit_in_two_phases(home, shard.shard)
        await copy_approvals(shard, await store.lock(shard, _wanted_by([task])))
        (outcome,) = await self._run_under_lock(shard, [task], await _rates_for(shard, home))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _run_on_held(self, items: list[tuple[Task, Snapshot]]) -> list[_Outcome]:
        """Only saving a checkout shows that what was held is current, so no other outcome counts, even a refusal.

        No tax rates are held. A rule that asks for one raises, and so runs again on a read.
        """
        stored = [held.aggregate for _, held in items if held.aggregate.version]
        batch = CheckoutBatch(
            store.Loaded(stored, [held.key_use for _, held in items if held.key_use], store.NO_RATES)
        )
        outcomes = [
            self._decide(task, batch) if batch.began_with(held.aggregate) else (None, _Stale())
            for task, held in items
        ]
        await self._commit(batch)
        return [outcome if order_id in batch.saved else _Stale() for order_id, outcome in outcomes]

    async def _run_on_read(self, tasks: list[Task]) -> list[_Outcome]:
        pool = await self._pool()
        batch = CheckoutBatch(
            await store.load(pool, _wanted_by(tasks), await _rates_for(pool, self._shards.home))
        )
        outcomes = [self._decide(task, batch) for task in tasks]
        await self._commit(batch)
        return [_Stale() if order_id in batch.stale else outcome for order_id, outcome in outcomes]

    async def _run_locked(self, tasks: list[Task]) -> list[_Outcome]:
        pool = await self._pool()
        # Whatever it needs from home comes first, so that no lock is held while it waits for a second connection.
        rates = await _rates_for(pool, self._shards.home)
        await self._claims.claim_keys(
            pool.shard, [(each.key.key, each.key.application) for each in tasks if each.key]
        )
        async with pool.source.transaction() as connection:
            await store.lock(shard := InShard(pool.shard, connection), _wanted_by(tasks))
            return await self._run_under_lock(shard, tasks, rates)

    async def _run_under_lock(
        self, shard: InShard[Connection], tasks: list[Task], rates: Rates | None
    ) -> list[_Outcome]:
        batch = CheckoutBatch(await store.load(shard, _wanted_by(tasks), rates))
        outcomes = [self._decide(task, batch) for task in tasks]
        await batch.save(shard)
        return [_Stale() if order_id in batch.stale else outcome for order_id, outcome in outcomes]

    async def _commit(self, batch: CheckoutBatch) -> None:
        pool = await self._pool()
        await self._claims.claim_keys(pool.shard, batch.new_keys())
        if pool.shard.is_distributed or not batch.is_one_statement():
            async with pool.source.transaction() as connection:
                await batch.save(InShard(pool.shard, connection))
            return
        async with pool.source.connection() as connection:
            await batch.save(InShard(pool.shard, connection))
            if not batch.saved:
                # A replay writes nothing, yet reports success, so what it read must be on the standby.
                await await_standby(connection)

    def _decide(self, task: Task, batch: CheckoutBatch) -> tuple[str | None, _Outcome]:
        """Also returns the id of the order whose checkout the rule ran on, if it was found."""
        order_id = None
        try:
            stored, aggregate = batch.aggregate_for(task.target)
            order_id = aggregate.checkout.order_id
            change = CheckoutChange(
                before=stored,
                aggregate=aggregate.copy(),
                cause=task.cause,
                now=self._runtime.now(),
                runtime=self._runtime,
                settings=self._settings,
                can_close_orders=self._can_close_orders,
                rates=batch.rates,
                request_id=task.request_id,
                key=task.key,
                key_use=batch.use_of(task.key),
            )
            result = task.rule(change, task.record_in(aggregate), *task.args)
            run_follow_up_steps(change)
        except Exception as error:
            return order_id, error
        batch.keep(change)
        return order_id, (result, change)

    async def _read(
        self, requests: list[tuple[Target, IdempotencyKey | None]], *, durable: bool
    ) -> list[Snapshot | Exception]:
        pool = await self._pool()
        async with pool.source.connection() as connection:
            batch = CheckoutBatch(await store.load(InShard(pool.shard, connection), _wanted(requests)))
            if durable:
                await await_standby(connection)
        snapshots: list[Snapshot | Exception] = []
        for target, key in requests:
            try:
                snapshots.append(Snapshot(target, batch.aggregate_for(target)[1], key, batch.use_of(key)))
            except NotFound as error:
                snapshots.append(error)
        return snapshots


async def _rates_for(shard: InShard[Source], home: Source) -> Rates | None:
    """None for shard 0, which reads them with its checkouts."""
    return await read_rates(home) if shard.shard.number else None


def _wanted_by(tasks: list[Task]) -> store.Wanted:
    return _wanted([(task.target, task.key) for task in tasks])


def _wanted(requests: Sequence[tuple[Target, IdempotencyKey | None]]) -> store.Wanted:
    return store.Wanted(
        records={target for target, _ in requests if isinstance(target, tuple)},
        order_ids={target.checkout.order_id for target, _ in requests if not isinstance(target, tuple)},
        keys={key for _, key in requests if key},
    )
