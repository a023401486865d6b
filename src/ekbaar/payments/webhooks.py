"""Applying a gateway's webhook to its checkout. `providers.inbox` verifies it, and queues it if this raises."""

from functools import partial

import asyncpg

from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Database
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


class Webhooks:
    def __init__(self, database: Database, unit_of_work: CheckoutUnitOfWork) -> None:
        self._unit_of_work = unit_of_work
        self._database = database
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
        if attempt_id is None:
            # It may be somebody else's order on the same account.
            raise Deferred("it names no order or payment of ours", matters=_moves_money(update))
        if set(of_charges) - {attempt_id, None}:
            raise WebhookParseError("the payment that it names belongs to another order")
        apply = self._unit_of_work.apply if message.is_queued else self._unit_of_work.apply_unless_locked
        try:
            applied = await apply(Payment, attempt_id, Cause.WEBHOOK, _apply_and_save, update, message)
        except asyncpg.UniqueViolationError as error:
            # Each of these tables is unique on the aggregator's id.
            if getattr(error, "table_name", None) not in ("refund_attempts", "disputes"):
                raise
            raise WebhookParseError("the refund or dispute that it names belongs to another order") from error
        if not applied.result:
            raise Deferred("it is about a capture that the aggregator has not shown us")
        return Applied(applied.aggregate.checkout.id, is_saved=True)

    async def _find_attempts(self, wanted: list[tuple[str, list[str]]]) -> list[list[str | None]]:
        """The attempt that each of an aggregator's ids belongs to."""
        pairs = [(provider, each) for provider, ids in wanted for each in ids]
        rows = await self._database.fetch(_ATTEMPTS, *zip(*pairs, strict=True))
        found = {(provider, their_id): attempt_id for provider, their_id, attempt_id in rows}
        return [[found[provider, each] for each in ids] for provider, ids in wanted]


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
