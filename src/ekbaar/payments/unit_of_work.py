"""Lock, decide, write: the one way in which a sale changes.

Requests that arrive while a transaction is in flight share the next one. Each is decided on its own copy of
its sale, so one that is refused affects no other.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar, cast

from msgspec import Struct, field

from ekbaar.core.errors import NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.tracing import current_request_id, trace_checkout
from ekbaar.infra.db.batching import Batcher, batched_read
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.ledger.journals import Journal
from ekbaar.payments import store
from ekbaar.payments.aggregate import NAMES, CheckoutAggregate, Record
from ekbaar.payments.change import CheckoutChange, IdempotencyKey, Policy, request_id_of
from ekbaar.payments.order_limiter import NewOrderLimiter
from ekbaar.payments.records import Cause, KeyUse
from ekbaar.payments.rules.timers import settle
from ekbaar.payments.transition_log import log_transitions
from ekbaar.providers.routing import Router

T = TypeVar("T")
Rule = Callable[[CheckoutChange], T]


class Decided(Struct, Generic[T], frozen=True):
    result: T
    aggregate: CheckoutAggregate  # as committed


class _Task(Struct, frozen=True):
    rule: Rule[Any]
    cause: Cause
    key: IdempotencyKey | None
    target: tuple[type[Record], str] | CheckoutAggregate  # a record of the sale, or a draft of it
    request_id: str | None = field(default_factory=current_request_id)


class _HeldElsewhere(Exception):
    """Another transaction has the sale. The task then waits in a lane of its own, and holds up no other."""


class CheckoutUnitOfWork:
    def __init__(self, database: Database, runtime: Runtime, settings: Settings, router: Router) -> None:
        self._database = database
        self._runtime = runtime
        self._router = router
        closers = frozenset(name for name, each in router.connectors.items() if each.can_close_orders)
        self._policy = Policy(settings, closers)
        self.order_limiter = NewOrderLimiter()
        self._changer = Batcher(partial(self._run, wait=False))
        self._waiter = Batcher(partial(self._run, wait=True))
        self._reader = batched_read(database, _read_by_id, durable=True)

    async def read(self, kind: type[Record], record_id: str) -> CheckoutAggregate:
        aggregate = await self._reader(record_id)
        if aggregate is None or (record := aggregate.find(kind, record_id)) is None:
            raise NotFound(NAMES[kind], record_id)
        trace_checkout(aggregate.checkout.id, request_id_of(aggregate, record))
        return aggregate

    def change(
        self,
        kind: type[Record],
        record_id: str,
        cause: Cause,
        rule: Rule[T],
        key: IdempotencyKey | None = None,
    ) -> Awaitable[Decided[T]]:
        """Run the rule on the sale that this record belongs to."""
        return self._submit(_Task(rule, cause, key, (kind, record_id)))

    async def change_within(
        self, connection: Connection, kind: type[Record], record_id: str, rule: Rule[T]
    ) -> tuple[T, list[Journal]]:
        """As part of another domain's transaction, which commits it or not."""
        (outcome,) = await self._run_within(connection, [_Task(rule, Cause.REQUEST, None, (kind, record_id))])
        if isinstance(outcome, Exception):
            raise outcome
        result, change = outcome
        return result, change.journals

    async def open(
        self, draft: CheckoutAggregate, rule: Rule[T], key: IdempotencyKey | None = None
    ) -> Decided[T]:
        """Run the rule on the sale that the draft's order has already, or else on the draft."""
        async with self.order_limiter.slot():
            return await self._submit(_Task(rule, Cause.REQUEST, key, draft))

    async def _submit(self, task: _Task) -> Decided[T]:
        try:
            result, change = await self._changer.submit(task)
        except _HeldElsewhere:
            result, change = await self._waiter.submit(task)
        # Only here is it committed, and are we back in the task that asked for it.
        aggregate = change.aggregate
        record = (
            aggregate.checkout if isinstance(task.target, CheckoutAggregate) else aggregate.get(*task.target)
        )
        trace_checkout(aggregate.checkout.id, request_id_of(aggregate, record))
        log_transitions(change)
        if change.breaker_samples:
            await self._router.record_samples(change.breaker_samples)
        return Decided(cast(T, result), aggregate)

    async def _run(self, tasks: list[_Task], *, wait: bool) -> list[tuple[Any, CheckoutChange] | Exception]:
        async with self._database.transaction() as connection:
            return await self._run_within(connection, tasks, wait=wait)

    async def _run_within(
        self, connection: Connection, tasks: list[_Task], *, wait: bool = True
    ) -> list[tuple[Any, CheckoutChange] | Exception]:
        records = {task.target for task in tasks if not isinstance(task.target, CheckoutAggregate)}
        order_ids = {
            task.target.checkout.order_id for task in tasks if isinstance(task.target, CheckoutAggregate)
        }
        keys = {task.key for task in tasks if task.key}
        batch = _Batch(await store.lock(connection, records, order_ids, keys, wait=wait))
        outcomes = [self._decide(task, batch) for task in tasks]
        await store.write(connection, batch.changes, batch.new_key_uses)
        return outcomes

    def _decide(self, task: _Task, batch: "_Batch") -> tuple[Any, CheckoutChange] | Exception:
        try:
            stored, aggregate = batch.sale_for(task.target)
            change = CheckoutChange(
                before=stored,
                aggregate=aggregate.copy(),
                cause=task.cause,
                now=self._runtime.now(),
                runtime=self._runtime,
                policy=self._policy,
                rates=batch.rates,
                request_id=task.request_id,
                key=task.key,
                key_use=batch.use_of(task.key),
            )
            result = task.rule(change)
            settle(change)
        except Exception as error:
            return error
        batch.keep(change)
        return result, change


class _Batch:
    """The locked sales, each as the decisions so far have left it."""

    def __init__(self, locked: store.Locked) -> None:
        sales = locked.sales
        self._held_elsewhere = locked.held_elsewhere
        self.rates = locked.rates
        self.changes: list[CheckoutChange] = []
        self.new_key_uses: list[KeyUse] = []
        self._by_order = {aggregate.checkout.order_id: aggregate for aggregate in sales}
        self._order_of = {
            each: aggregate.checkout.order_id for aggregate in sales for each in _ids_in(aggregate)
        }
        self._key_uses = {(use.application, use.key): use for use in locked.key_uses}

    def sale_for(
        self, target: tuple[type[Record], str] | CheckoutAggregate
    ) -> tuple[CheckoutAggregate, CheckoutAggregate]:
        """As it is stored, which for a draft is empty, and as it is to be worked on."""
        if isinstance(target, CheckoutAggregate):
            if target.checkout.order_id in self._held_elsewhere:
                raise _HeldElsewhere
            stored = self._by_order.get(target.checkout.order_id)
            return (stored, stored) if stored else (CheckoutAggregate(), target)
        kind, record_id = target
        stored = self._by_order[self._order_of[record_id]] if record_id in self._order_of else None
        if stored is None or stored.find(kind, record_id) is None:
            raise _HeldElsewhere if self._held_elsewhere else NotFound(NAMES[kind], record_id)
        return stored, stored

    def use_of(self, key: IdempotencyKey | None) -> KeyUse | None:
        return self._key_uses.get((key.application, key.key)) if key else None

    def keep(self, change: CheckoutChange) -> None:
        self.changes.append(change)
        self._by_order[change.aggregate.checkout.order_id] = change.aggregate
        if (use := change.key_use) and not self.use_of(change.key):
            self.new_key_uses.append(use)
            self._key_uses[use.application, use.key] = use


async def _read_by_id(connection: Connection, ids: list[str]) -> dict[str, CheckoutAggregate]:
    return {each: aggregate for aggregate in await store.read(connection, ids) for each in _ids_in(aggregate)}


def _ids_in(aggregate: CheckoutAggregate) -> list[str]:
    return [each.id for kind in store.WITH_IDS for each in aggregate.all(kind)]
