"""The checkouts that one batch of rules works on, from when they are read until they are saved."""

from collections import defaultdict
from typing import Any

from ekbaar.core.errors import NotFound
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import InShard
from ekbaar.ledger.effects import Effects
from ekbaar.payments import pending_effects, saving, store
from ekbaar.payments.aggregate import NAMES, CheckoutAggregate, Record, key_of
from ekbaar.payments.change import CheckoutChange, IdempotencyKey, RowWriter
from ekbaar.payments.records import KeyUse
from ekbaar.tax.deductions import Deduction

# A record of a stored checkout, or the draft of a checkout that may be new.
Target = tuple[type[Record], str] | CheckoutAggregate


class CheckoutBatch:
    """Checkouts are keyed by the shop's order id, which a draft shares with any stored checkout of that order."""

    def __init__(self, loaded: store.Loaded) -> None:
        self.rates = loaded.rates
        # Set by `save`. An order that no rule changed is in neither.
        self.saved: set[str] = set()
        self.stale: set[str] = set()
        self._as_read = {each.checkout.order_id: each for each in loaded.aggregates}
        self._latest = self._as_read.copy()  # as the rules so far have left them
        self._orders_by_record: dict[type[Record], dict[str, str]] = {}
        self._key_uses = {(use.application, use.key): use for use in loaded.key_uses}
        self._new_key_uses: dict[str, list[KeyUse]] = defaultdict(list)
        self._changes: list[CheckoutChange] = []

    def began_with(self, aggregate: CheckoutAggregate) -> bool:
        """False if the batch has another version of this checkout."""
        read = self._as_read.get(aggregate.checkout.order_id)
        return aggregate.version == (read.version if read else None)

    def aggregate_for(self, target: Target) -> tuple[CheckoutAggregate, CheckoutAggregate]:
        """As it is stored, which for a draft is empty, and as a rule is to see it."""
        if isinstance(target, CheckoutAggregate):
            stored = self._latest.get(target.checkout.order_id)
            return (stored, stored) if stored else (CheckoutAggregate(), target)
        kind, record_id = target
        if kind not in self._orders_by_record:
            self._orders_by_record[kind] = {
                key: order_id for order_id, each in self._as_read.items() for key in each.keys(kind)
            }
        if (order_id := self._orders_by_record[kind].get(record_id)) is None:
            raise NotFound(NAMES[kind], record_id)
        return self._latest[order_id], self._latest[order_id]

    def use_of(self, key: IdempotencyKey | None) -> KeyUse | None:
        return self._key_uses.get((key.application, key.key)) if key else None

    def keep(self, change: CheckoutChange) -> None:
        order_id = change.checkout.order_id
        self._changes.append(change)
        self._latest[order_id] = change.aggregate
        if (use := change.key_use) and not self.use_of(change.key):
            self._new_key_uses[order_id].append(use)
            self._key_uses[use.application, use.key] = use

    def is_one_statement(self) -> bool:
        """Whether `save` is atomic without a transaction, other than on Citus."""
        return not any(change.has_effects for change in self._changes)

    def new_keys(self) -> list[tuple[str, str]]:
        return [(use.key, use.application) for uses in self._new_key_uses.values() for use in uses]

    async def save(self, shard: InShard[Connection]) -> None:
        """Write the changes to each checkout that is not stale, and then their effects, which its lock covers."""
        updates = self._updates()
        stale_ids = await saving.write(shard, list(updates.values()))
        self.stale = {order_id for order_id, each in updates.items() if each.after.checkout.id in stale_ids}
        self.saved = updates.keys() - self.stale

        if changes := [each for each in self._changes if each.has_effects and each.order_id in self.saved]:
            effects = Effects(changes[0].runtime, changes[0].now)
            other_rows: dict[RowWriter[Any], list[object]] = defaultdict(list)
            for change in changes:
                effects.extend(change)
                for write, row in change.other_rows:
                    other_rows[write].append(row)
            if shard.shard.number:
                records = (record for order_id in self.saved for record in updates[order_id].records)
                deductions = sorted((each for each in records if isinstance(each, Deduction)), key=key_of)
                checkout_ids = sorted({each.checkout.id for each in changes})
                await pending_effects.enqueue(shard, checkout_ids, effects, deductions)
            else:
                await effects.write(shard.source)
            for write, rows in other_rows.items():
                await write(shard, rows)

    def _updates(self) -> dict[str, saving.Update]:
        with_effects = {change.order_id for change in self._changes if change.has_effects}
        updates = {}
        for order_id, after in self._latest.items():
            before = self._as_read.get(order_id) or CheckoutAggregate()
            records, key_uses = after.changes_since(before), self._new_key_uses.get(order_id, [])
            if records or key_uses or order_id in with_effects:
                updates[order_id] = saving.Update(before, after, records, key_uses)
        return updates
