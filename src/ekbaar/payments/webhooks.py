"""Applying a gateway's webhook to its checkout. `providers.inbox` verifies it, and queues it if this raises."""

from functools import partial

import asyncpg

from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.shards.citus import without_shard_id
from ekbaar.infra.db.shards.router import ShardRouter, ShardUnavailable
from ekbaar.payments.attempt_lookup import attempt_id_sql
from ekbaar.payments.change import CheckoutChange, ReceivedUpdate
from ekbaar.payments.records import Cause, Payment
from ekbaar.payments.rules import check_schedule, results
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.providers.inbox import store
from ekbaar.providers.inbox.channels import Applied, Channel, Deferred, Message
from ekbaar.providers.interface.errors import WebhookParseError
from ekbaar.providers.interface.gateway import ChargeState, GatewayConnector, OrderUpdate

_ATTEMPTS = f"""
    SELECT name, their_id, {attempt_id_sql("name", order_id="their_id", reference="their_id", charge_ids=["their_id"])}
    FROM unnest($1::text[], $2::text[]) AS wanted (name, their_id)
"""

_HAS_THEM_AND_NOT_IT = """
    SELECT NOT EXISTS (SELECT FROM shard.payments WHERE id = $2) AND (
        EXISTS (SELECT FROM shard.refund_attempts WHERE provider_refund_id = ANY($3) AND provider = $1)
        OR EXISTS (SELECT FROM shard.disputes WHERE provider_dispute_id = ANY($4) AND provider = $1)
    )
"""
_OF_ANOTHER_ORDER = "the refund or dispute that it names belongs to another order"


class Webhooks:
    def __init__(self, shards: ShardRouter, unit_of_work: CheckoutUnitOfWork) -> None:
        self._unit_of_work = unit_of_work
        self._shards = shards
        self._finder = Batcher(self._find_attempts)

    def channel(self, connector: GatewayConnector) -> Channel:
        return Channel(connector.verify_webhook, partial(self._apply, connector))

    async def _apply(self, connector: GatewayConnector, message: Message) -> Applied | None:
        update = connector.parse_webhook(message.body)
        if update is None:
            return None
        if not message.is_trusted:
            message.leave_to_worker()  # Or each replay of it would cost a status check.
        attempt_id, *of_charges = await self._finder.submit((connector.name, _provider_ids(update)))
        if attempt_id is None and not self._shards.has_all:
            raise ShardUnavailable
        if attempt_id is None:
            # It may be somebody else's order on the same account.
            raise Deferred("it names no order or payment of ours", matters=_moves_money(update))
        if set(of_charges) - {attempt_id, None}:
            raise WebhookParseError("the payment that it names belongs to another order")
        if await self._is_known_elsewhere(connector.name, attempt_id, update):
            raise WebhookParseError(_OF_ANOTHER_ORDER)
        apply = self._unit_of_work.apply if message.is_queued else self._unit_of_work.apply_unless_locked
        try:
            applied = await apply(Payment, attempt_id, Cause.WEBHOOK, _apply_and_save, update, message)
        except asyncpg.UniqueViolationError as error:
            # Each of these tables is unique on the aggregator's id.
            table = without_shard_id(getattr(error, "table_name", None) or "")
            if table not in ("refund_attempts", "disputes"):
                raise
            raise WebhookParseError(_OF_ANOTHER_ORDER) from error
        if not applied.result:
            raise Deferred("it is about a capture that the aggregator has not shown us")
        return Applied(applied.aggregate.checkout.id, is_saved=True)

    async def _is_known_elsewhere(self, provider: str, attempt_id: str, update: OrderUpdate) -> bool:
        """Whether another shard has one of its refunds or disputes. In its own, a unique index refuses that."""
        if not (self._shards.is_sharded and (update.refunds or update.disputes)):
            return False
        ids = [each.id for each in update.refunds], [each.id for each in update.disputes]
        return any(
            row[0]
            for row in await self._shards.fetch_available(_HAS_THEM_AND_NOT_IT, provider, attempt_id, *ids)
        )

    async def _find_attempts(self, wanted: list[tuple[str, list[str]]]) -> list[list[str | None]]:
        """The attempt that each of an aggregator's ids belongs to. They name no shard, so each is asked."""
        pairs = [(provider, each) for provider, ids in wanted for each in ids]
        rows = await self._shards.fetch_available(_ATTEMPTS, *zip(*pairs, strict=True))
        found = {(provider, their_id): attempt_id for provider, their_id, attempt_id in rows if attempt_id}
        return [[found.get((provider, each)) for each in ids] for provider, ids in wanted]


def _apply_and_save(change: CheckoutChange, attempt: Payment, update: OrderUpdate, message: Message) -> bool:
    """False if it must be applied again. An untrusted webhook only schedules a status check."""
    if not message.is_trusted:
        check_schedule.request_full_check(change, attempt)
    elif not results.apply_webhook(change, attempt, ReceivedUpdate(update)):
        return False
    row = message.applied_to(change.checkout.id, without_contacts=change.checkout.is_erased)
    change.also_write(store.save, row)
    return True


def _provider_ids(update: OrderUpdate) -> list[str]:
    """The aggregator's id for the order, if it gave one, and then those for its charges."""
    charge_ids = [each.id for each in update.charges] + [each.charge_id for each in update.refunds]
    charge_ids += [each.charge_id for each in update.disputes]
    return list(dict.fromkeys(filter(None, [update.order_id, *charge_ids]))) or [""]


def _moves_money(update: OrderUpdate) -> bool:
    is_captured = any(charge.state is ChargeState.CAPTURED for charge in update.charges)
    return is_captured or bool(update.refunds or update.disputes or update.unknown_statuses)
