"""The only way in which a checkout changes: lock it, run a rule and the follow-up steps, and save the result.

A service names the rule and its arguments, as in `apply(Refund, refund_id, cause, assignment.assign, request)`. Calls
that arrive while a transaction is in flight share the next one, so the rule does not run on the caller's stack:

    apply -> _submit -> (Batcher) -> _run -> _run_within -> store.lock, _decide, store.write, Effects.write

Each rule works on its own copy of its checkout, so one that raises affects no other.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar, TypeVarTuple

from msgspec import Struct, field

from ekbaar.core.errors import NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.tracing import current_request_id, trace_checkout
from ekbaar.infra.db.batching import Batcher, batched_read
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.ledger.effects import Effects
from ekbaar.ledger.journals import Journal
from ekbaar.payments import store
from ekbaar.payments.aggregate import NAMES, CheckoutAggregate, R, Record
from ekbaar.payments.change import CheckoutChange, IdempotencyKey, request_id_of
from ekbaar.payments.order_limiter import NewOrderLimiter
from ekbaar.payments.records import Cause, Checkout, Dispute, KeyUse, Refund
from ekbaar.payments.rules import attempts, captures, chargebacks, releases, timers
from ekbaar.payments.rules.refunds import dispute_links, requesting, sending
from ekbaar.payments.transition_log import log_transitions
from ekbaar.providers.routing import Router

T = TypeVar("T")
Args = TypeVarTuple("Args")
# It is given the change, the record that the service named as it stands under the lock, and the service's arguments.
Rule = Callable[[CheckoutChange, R, *Args], T]
# A record of a stored checkout, or the draft of a checkout that may be new.
_Target = tuple[type[Record], str] | CheckoutAggregate


def run_follow_up_steps(change: CheckoutChange) -> None:
    """These run after every rule, in the same transaction. Each acts only if the checkout's state calls for it."""
    attempts.close_superseded_orders(change)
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


class _Task(Struct, frozen=True):
    target: _Target
    cause: Cause
    key: IdempotencyKey | None
    rule: Callable[..., Any]
    args: tuple[object, ...]
    request_id: str | None = field(default_factory=current_request_id)

    def record_in(self, aggregate: CheckoutAggregate) -> Record:
        return aggregate.get(*self.target) if isinstance(self.target, tuple) else aggregate.checkout


class _LockedElsewhere(Exception):
    """Another transaction has locked the checkout. The task then waits in a second batcher, and delays no other."""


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
        self._batcher = Batcher(partial(self._run, wait=False))
        self._blocking_batcher = Batcher(partial(self._run, wait=True))
        self._reader = batched_read(database, _read_by_id, durable=True)

    async def read(self, kind: type[Record], record_id: str) -> CheckoutAggregate:
        aggregate = await self._reader(record_id)
        if aggregate is None or (record := aggregate.find(kind, record_id)) is None:
            raise NotFound(NAMES[kind], record_id)
        trace_checkout(aggregate.checkout.id, request_id_of(aggregate, record))
        return aggregate

    def apply(
        self, kind: type[R], record_id: str, cause: Cause, rule: Rule[R, *Args, T], *args: *Args
    ) -> Awaitable[Decided[R, T]]:
        """Run `rule(change, record, *args)` on the checkout that this record belongs to."""
        return self._submit(_Task((kind, record_id), cause, None, rule, args))

    def apply_once(
        self, kind: type[R], record_id: str, key: IdempotencyKey, rule: Rule[R, *Args, T], *args: *Args
    ) -> Awaitable[Decided[R, T]]:
        """For a request with an idempotency key. The rule detects a replay with `change.replayed_id`."""
        return self._submit(_Task((kind, record_id), Cause.REQUEST, key, rule, args))

    async def apply_within(
        self, connection: Connection, kind: type[R], record_id: str, rule: Rule[R, *Args, T], *args: *Args
    ) -> tuple[T, list[Journal]]:
        """Inside the caller's transaction, and not batched. Returns the rule's result and the journals posted."""
        (outcome,) = await self._run_within(
            connection, [_Task((kind, record_id), Cause.REQUEST, None, rule, args)]
        )
        if isinstance(outcome, Exception):
            raise outcome
        result, change = outcome
        return result, change.journals

    async def open(
        self,
        draft: CheckoutAggregate,
        key: IdempotencyKey | None,
        rule: Rule[Checkout, *Args, T],
        *args: *Args,
    ) -> Decided[Checkout, T]:
        """Run the rule on the checkout that the draft's order already has, or else on the draft."""
        async with self.order_limiter.slot():
            return await self._submit(_Task(draft, Cause.REQUEST, key, rule, args))

    async def _submit(self, task: _Task) -> Decided[Any, Any]:
        try:
            result, change = await self._batcher.submit(task)
        except _LockedElsewhere:
            result, change = await self._blocking_batcher.submit(task)
        # It is committed by now, and this runs in the caller's task, which has the request's log context.
        aggregate, record = change.aggregate, task.record_in(change.aggregate)
        trace_checkout(aggregate.checkout.id, request_id_of(aggregate, record))
        log_transitions(change)
        if change.breaker_samples:
            await self._router.record_samples(change.breaker_samples)
        return Decided(result, record, aggregate)

    async def _run(self, tasks: list[_Task], *, wait: bool) -> list[tuple[Any, CheckoutChange] | Exception]:
        async with self._database.transaction() as connection:
            return await self._run_within(connection, tasks, wait=wait)

    async def _run_within(
        self, connection: Connection, tasks: list[_Task], *, wait: bool = True
    ) -> list[tuple[Any, CheckoutChange] | Exception]:
        records = {task.target for task in tasks if isinstance(task.target, tuple)}
        order_ids = {task.target.checkout.order_id for task in tasks if not isinstance(task.target, tuple)}
        keys = {task.key for task in tasks if task.key}
        locked = await store.lock(connection, records, order_ids, keys, wait=wait)
        batch = _Batch(locked, Effects(self._runtime, self._runtime.now()))
        outcomes = [self._decide(task, batch) for task in tasks]
        await store.write(connection, batch.changes, batch.new_key_uses)
        await batch.effects.write(connection)
        other_rows = defaultdict(list)
        for change in batch.changes:
            for write, row in change.other_rows:
                other_rows[write].append(row)
        for write, rows in other_rows.items():
            await write(connection, rows)
        return outcomes

    def _decide(self, task: _Task, batch: "_Batch") -> tuple[Any, CheckoutChange] | Exception:
        try:
            stored, aggregate = batch.aggregate_for(task.target)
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
            return error
        batch.keep(change)
        return result, change


class _Batch:
    """The locked checkouts, each as the rules so far have left it."""

    def __init__(self, locked: store.Locked, effects: Effects) -> None:
        self.effects = effects
        self._locked_elsewhere = locked.locked_elsewhere
        self.rates = locked.rates
        self.changes: list[CheckoutChange] = []
        self.new_key_uses: list[KeyUse] = []
        self._by_order = {each.checkout.order_id: each for each in locked.aggregates}
        self._order_of = {key: order for order, each in self._by_order.items() for key in _ids_in(each)}
        self._key_uses = {(use.application, use.key): use for use in locked.key_uses}

    def aggregate_for(self, target: _Target) -> tuple[CheckoutAggregate, CheckoutAggregate]:
        """As it is stored, which for a draft is empty, and as the rule is to see it."""
        if isinstance(target, CheckoutAggregate):
            if target.checkout.order_id in self._locked_elsewhere:
                raise _LockedElsewhere
            stored = self._by_order.get(target.checkout.order_id)
            return (stored, stored) if stored else (CheckoutAggregate(), target)
        kind, record_id = target
        stored = self._by_order[self._order_of[record_id]] if record_id in self._order_of else None
        if stored is None or stored.find(kind, record_id) is None:
            raise _LockedElsewhere if self._locked_elsewhere else NotFound(NAMES[kind], record_id)
        return stored, stored

    def use_of(self, key: IdempotencyKey | None) -> KeyUse | None:
        return self._key_uses.get((key.application, key.key)) if key else None

    def keep(self, change: CheckoutChange) -> None:
        self.changes.append(change)
        self.effects.extend(change)
        self._by_order[change.checkout.order_id] = change.aggregate
        if (use := change.key_use) and not self.use_of(change.key):
            self.new_key_uses.append(use)
            self._key_uses[use.application, use.key] = use


async def _read_by_id(connection: Connection, ids: list[str]) -> dict[str, CheckoutAggregate]:
    return {each: aggregate for aggregate in await store.read(connection, ids) for each in _ids_in(aggregate)}


def _ids_in(aggregate: CheckoutAggregate) -> list[str]:
    return [each.id for kind in store.WITH_IDS for each in aggregate.all(kind)]
