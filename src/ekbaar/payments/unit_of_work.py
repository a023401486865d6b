"""The only way in which a checkout changes: run a rule and the follow-up steps, and save the result.

A service names the rule and its arguments, as in `apply(Refund, refund_id, cause, assignment.assign, request)`. This
finds the checkout's shard, and hands the rule to that shard's `RuleRunner`.
"""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, Generic, TypeVar, TypeVarTuple

from msgspec import Struct

from ekbaar.core.errors import NotFound
from ekbaar.core.runtime import Runtime, shard_of
from ekbaar.core.settings import Settings
from ekbaar.core.tracing import trace, trace_checkout, trace_scope
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.ledger.journals import Journal
from ekbaar.payments import store
from ekbaar.payments.aggregate import CheckoutAggregate, R, Record
from ekbaar.payments.batch import Target
from ekbaar.payments.change import CheckoutChange, IdempotencyKey, request_id_of
from ekbaar.payments.claims import Claims
from ekbaar.payments.order_limiter import NewOrderLimiter
from ekbaar.payments.records import Cause, Checkout, Payment, Refund
from ekbaar.payments.rule_runner import RuleRunner, Task
from ekbaar.payments.rule_runner import Snapshot as Snapshot
from ekbaar.payments.transition_log import log_transitions
from ekbaar.providers.routing import Router

T = TypeVar("T")
Args = TypeVarTuple("Args")
# It is given the change, the record that the service named, and the service's arguments. It may be run again.
Rule = Callable[[CheckoutChange, R, *Args], T]
# Recovery may put one of these on a checkout that was opened again in another shard than its id names.
_MAY_BE_ELSEWHERE = (Payment, Refund)


class Decided(Struct, Generic[R, T], frozen=True):
    result: T
    record: R  # as committed
    aggregate: CheckoutAggregate


class CheckoutUnitOfWork:
    def __init__(self, shards: ShardRouter, runtime: Runtime, settings: Settings, router: Router) -> None:
        self.order_limiter = NewOrderLimiter()
        self.claims = Claims(shards, runtime)
        self._shards = shards
        self._router = router
        can_close_orders = frozenset(name for name, it in router.connectors.items() if it.can_close_orders)
        self._runner = cache(partial(RuleRunner, shards, self.claims, runtime, settings, can_close_orders))

    async def read(self, kind: type[Record], record_id: str) -> CheckoutAggregate:
        """What it returns survives a failover, so it may be shown or acted on."""
        target = kind, record_id
        aggregate = (await self._in_its_shard(target, lambda runner: runner.read_durably(target))).aggregate
        trace_checkout(aggregate.checkout.id, request_id_of(aggregate, aggregate.get(kind, record_id)))
        return aggregate

    def snapshot(self, target: Target, key: IdempotencyKey) -> Awaitable[Snapshot]:
        """For a request that must look at its checkout before it calls `apply_to_snapshot`."""
        return self._runner(_shard_named_by(target)).read(target, key)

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
        task = Task((kind, record_id), cause, None, rule, args)
        return self._submit(task, Snapshot(task.target, held) if held else None)

    def apply_unless_locked(
        self, kind: type[R], record_id: str, cause: Cause, rule: Rule[R, *Args, T], *args: *Args
    ) -> Awaitable[Decided[R, T]]:
        """Raises `DatabaseBusy`, with nothing saved, if another transaction has the checkout or gets to it first."""
        return self._submit(Task((kind, record_id), cause, None, rule, args), wait=False)

    def apply_once(
        self, kind: type[R], record_id: str, key: IdempotencyKey, rule: Rule[R, *Args, T], *args: *Args
    ) -> Awaitable[Decided[R, T]]:
        """For a request with an idempotency key. The rule detects a replay with `change.replayed_id`."""
        return self._submit(Task((kind, record_id), Cause.REQUEST, key, rule, args))

    async def apply_to_snapshot(
        self, snapshot: Snapshot, rule: Rule[Checkout, *Args, T], *args: *Args
    ) -> Decided[Checkout, T]:
        """As `apply_once`. For a draft, the rule runs on the checkout that its order has, or else on the draft."""
        task = Task(snapshot.target, Cause.REQUEST, snapshot.key, rule, args)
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
        task = Task((kind, record_id), Cause.REQUEST, None, rule, args)
        result, change = await self._in_its_shard(
            task.target, lambda runner: runner.run_within(connection, task)
        )
        return result, change.journals

    async def _submit(
        self, task: Task, held: Snapshot | None = None, *, wait: bool = True
    ) -> Decided[Any, Any]:
        result, change = await self._in_its_shard(
            task.target, lambda runner: runner.run(task, held, wait=wait)
        )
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

    async def _in_its_shard(self, target: Target, work: Callable[[RuleRunner], Awaitable[T]]) -> T:
        named = _shard_named_by(target)
        try:
            return await work(self._runner(named))
        except NotFound:
            if not (self._shards.is_sharded and isinstance(target, tuple) and target[0] in _MAY_BE_ELSEWHERE):
                raise
            query = f"SELECT checkout_id FROM {store.TABLES[target[0]].name} WHERE id = $1"
            elsewhere = {
                shard_of(each) for (each,) in await self._shards.fetch_available(query, target[1])
            } - {named}
            if not elsewhere:
                raise
        return await work(self._runner(elsewhere.pop()))


def _shard_named_by(target: Target) -> int:
    return shard_of(target[1] if isinstance(target, tuple) else target.checkout.id)
