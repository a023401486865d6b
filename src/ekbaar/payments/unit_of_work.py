"""The only way in which a checkout changes: run a rule and the follow-up steps, and save the result.

The result is saved only if the checkout is still at the version that the rule saw, and under its lock. So a rule may
start from any of three things. If its result cannot be saved, it runs again on the next:

1. What the caller holds already, such as a new checkout's draft. `_run_on_held`
2. A read that takes no lock. `_run_on_read`
3. A read after waiting for the lock, which nothing can overtake. `_run_locked`

A service names the rule and its arguments, as in `apply(Refund, refund_id, cause, assignment.assign, request)`. Calls
that arrive while a batch is in flight share the next one, so the rule does not run on the caller's stack:

    apply -> _submit -> (Batcher) -> _run_on_read -> store.load, _decide, _commit -> store.write, Effects.write

Each rule works on its own copy of its checkout, so one that raises affects no other.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar, TypeVarTuple

import asyncpg
from msgspec import Struct, field

from ekbaar.core.errors import NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.tracing import current_request_id, trace, trace_checkout, trace_scope
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database, DatabaseBusy, await_standby
from ekbaar.ledger.journals import Journal
from ekbaar.payments import store
from ekbaar.payments.aggregate import CheckoutAggregate, R, Record
from ekbaar.payments.batch import CheckoutBatch, Target
from ekbaar.payments.change import CheckoutChange, IdempotencyKey, request_id_of
from ekbaar.payments.order_limiter import NewOrderLimiter
from ekbaar.payments.records import Cause, Checkout, Dispute, KeyUse, Refund
from ekbaar.payments.rules import attempts, captures, chargebacks, releases, timers
from ekbaar.payments.rules.refunds import dispute_links, requesting, sending
from ekbaar.payments.transition_log import log_transitions
from ekbaar.providers.routing import Router
from ekbaar.tax.rates import Rates

T = TypeVar("T")
Args = TypeVarTuple("Args")
# It is given the change, the record that the service named, and the service's arguments. It may be run again.
Rule = Callable[[CheckoutChange, R, *Args], T]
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


class Decided(Struct, Generic[R, T], frozen=True):
    result: T
    record: R  # as committed
    aggregate: CheckoutAggregate


class Snapshot(Struct, frozen=True):
    """A checkout and an idempotency key, as they stood at one moment."""

    target: Target
    aggregate: CheckoutAggregate  # the target itself, if that is a draft whose order had no checkout
    key: IdempotencyKey | None = None
    key_use: KeyUse | None = None


class _Task(Struct, frozen=True):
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


class CheckoutUnitOfWork:
    def __init__(self, database: Database, runtime: Runtime, settings: Settings, router: Router) -> None:
        self._database = database
        self._runtime = runtime
        self._router = router
        self._settings = settings
        self._can_close_orders = frozenset(
            name for name, it in router.connectors.items() if it.can_close_orders
        )
        self.order_limiter = NewOrderLimiter()
        self._on_held = Batcher(self._run_on_held)
        self._on_read = Batcher(self._run_on_read)
        self._locked = Batcher(self._run_locked)
        self._reader = Batcher(partial(self._read, durable=False))
        self._durable_reader = Batcher(partial(self._read, durable=True))

    async def read(self, kind: type[Record], record_id: str) -> CheckoutAggregate:
        """What it returns survives a failover, so it may be shown or acted on."""
        aggregate = (await self._durable_reader.submit(((kind, record_id), None))).aggregate
        trace_checkout(aggregate.checkout.id, request_id_of(aggregate, aggregate.get(kind, record_id)))
        return aggregate

    def snapshot(self, target: Target, key: IdempotencyKey) -> Awaitable[Snapshot]:
        """For a request that must look at its checkout before it calls `apply_to_snapshot`."""
        return self._reader.submit((target, key))

    def apply(
        self,
        kind: type[R],
        record_id: str,
        cause: Cause,
        rule: Rule[R, *Args, T],
        *args: *Args,
        held: CheckoutAggregate | None = None,
    ) -> Awaitable[Decided[R, T]]:
        """Run `rule(change, record, *args)` on the checkout that this record belongs to.

        `held` is that checkout as the caller last saw it. If it has not changed since, it is not read again.
        """
        task = _Task((kind, record_id), cause, None, rule, args)
        return self._submit(task, Snapshot(task.target, held) if held else None)

    def apply_unless_locked(
        self, kind: type[R], record_id: str, cause: Cause, rule: Rule[R, *Args, T], *args: *Args
    ) -> Awaitable[Decided[R, T]]:
        """Raises `DatabaseBusy`, with nothing saved, if another transaction has the checkout or gets to it first."""
        return self._submit(_Task((kind, record_id), cause, None, rule, args), wait=False)

    def apply_once(
        self, kind: type[R], record_id: str, key: IdempotencyKey, rule: Rule[R, *Args, T], *args: *Args
    ) -> Awaitable[Decided[R, T]]:
        """For a request with an idempotency key. The rule detects a replay with `change.replayed_id`."""
        return self._submit(_Task((kind, record_id), Cause.REQUEST, key, rule, args))

    async def apply_to_snapshot(
        self, snapshot: Snapshot, rule: Rule[Checkout, *Args, T], *args: *Args
    ) -> Decided[Checkout, T]:
        """As `apply_once`. For a draft, the rule runs on the checkout that its order has, or else on the draft."""
        task = _Task(snapshot.target, Cause.REQUEST, snapshot.key, rule, args)
        if isinstance(snapshot.target, tuple):
            return await self._submit(task, snapshot)
        async with self.order_limiter.slot():
            return await self._submit(task, snapshot)

    def open(
        self, draft: CheckoutAggregate, rule: Rule[Checkout, *Args, T], *args: *Args
    ) -> Awaitable[Decided[Checkout, T]]:
        """Most orders are new, so nothing is read unless the draft's insert finds that its order has a checkout."""
        return self.apply_to_snapshot(Snapshot(draft, draft), rule, *args)

    async def apply_within(
        self, connection: Connection, kind: type[R], record_id: str, rule: Rule[R, *Args, T], *args: *Args
    ) -> tuple[T, list[Journal]]:
        """Inside the caller's transaction, which keeps the lock. Returns the rule's result and the journals posted."""
        (outcome,) = await self._run_within(
            connection, [_Task((kind, record_id), Cause.REQUEST, None, rule, args)]
        )
        if isinstance(outcome, Exception):
            raise outcome
        result, change = outcome
        return result, change.journals

    async def _submit(
        self, task: _Task, held: Snapshot | None = None, *, wait: bool = True
    ) -> Decided[Any, Any]:
        result, change = await self._run_until_saved(task, held, wait)
        # It is committed by now, and this runs in the caller's task, which has the request's log context.
        aggregate, record = change.aggregate, task.record_in(change.aggregate)
        request_id = request_id_of(aggregate, record)
        trace_checkout(aggregate.checkout.id, request_id)
        if task.cause is Cause.WEBHOOK and request_id:
            # Under the call that began the payment, as a worker would, and not the aggregator's call.
            with trace_scope():
                trace(request_id=request_id)
                log_transitions(change)
        else:
            log_transitions(change)
        if change.breaker_samples:
            await self._router.record_samples(change.breaker_samples)
        return Decided(result, record, aggregate)

    async def _run_until_saved(
        self, task: _Task, held: Snapshot | None, wait: bool
    ) -> tuple[Any, CheckoutChange]:
        if held:
            # The violation is of a key that has been used on another checkout since the snapshot.
            with suppress(_Stale, asyncpg.UniqueViolationError):
                return await self._on_held.submit((task, held))
        try:
            return await self._on_read.submit(task)
        except _Stale:
            if not wait:
                raise
        return await self._locked.submit(task)

    async def _run_on_held(self, items: list[tuple[_Task, Snapshot]]) -> list[_Outcome]:
        """Only saving a checkout shows that what was held is current, so no other outcome counts, even a refusal.

        No tax rates are held. A rule that asks for one raises, and so runs again on a read.
        """
        stored = [held.aggregate for _, held in items if held.aggregate.version]
        batch = CheckoutBatch(
            store.Loaded(stored, [held.key_use for _, held in items if held.key_use], Rates(()))
        )
        outcomes = [
            self._decide(task, batch) if batch.began_with(held.aggregate) else (None, _Stale())
            for task, held in items
        ]
        await self._commit(batch)
        return [outcome if order_id in batch.saved else _Stale() for order_id, outcome in outcomes]

    async def _run_on_read(self, tasks: list[_Task]) -> list[_Outcome]:
        batch = CheckoutBatch(await store.load(self._database, _wanted_by(tasks)))
        outcomes = [self._decide(task, batch) for task in tasks]
        await self._commit(batch)
        return [_Stale() if order_id in batch.stale else outcome for order_id, outcome in outcomes]

    async def _run_locked(self, tasks: list[_Task]) -> list[_Outcome]:
        async with self._database.transaction() as connection:
            return await self._run_within(connection, tasks)

    async def _run_within(self, connection: Connection, tasks: list[_Task]) -> list[_Outcome]:
        wanted = _wanted_by(tasks)
        await store.lock(connection, wanted)
        batch = CheckoutBatch(await store.load(connection, wanted))
        outcomes = [self._decide(task, batch) for task in tasks]
        await batch.save(connection)
        return [_Stale() if order_id in batch.stale else outcome for order_id, outcome in outcomes]

    async def _commit(self, batch: CheckoutBatch) -> None:
        if not batch.is_one_statement():
            async with self._database.transaction() as connection:
                await batch.save(connection)
            return
        async with self._database.connection() as connection:
            await batch.save(connection)
            if not batch.saved:
                # A replay writes nothing, yet reports success, so what it read must be on the standby.
                await await_standby(connection)

    def _decide(self, task: _Task, batch: CheckoutBatch) -> tuple[str | None, _Outcome]:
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
        async with self._database.connection() as connection:
            batch = CheckoutBatch(await store.load(connection, _wanted(requests)))
            if durable:
                await await_standby(connection)
        snapshots: list[Snapshot | Exception] = []
        for target, key in requests:
            try:
                snapshots.append(Snapshot(target, batch.aggregate_for(target)[1], key, batch.use_of(key)))
            except NotFound as error:
                snapshots.append(error)
        return snapshots


def _wanted_by(tasks: list[_Task]) -> store.Wanted:
    return _wanted([(task.target, task.key) for task in tasks])


def _wanted(requests: Sequence[tuple[Target, IdempotencyKey | None]]) -> store.Wanted:
    return store.Wanted(
        records={target for target, _ in requests if isinstance(target, tuple)},
        order_ids={target.checkout.order_id for target, _ in requests if not isinstance(target, tuple)},
        keys={key for _, key in requests if key},
    )
