"""What a gateway's webhook does to the sale that it is about."""

from functools import partial

import asyncpg

from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Database
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Cause, Payment
from ekbaar.payments.rules import check_schedule, results
from ekbaar.payments.rules.received_update import ReceivedUpdate
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.providers.inbox import Channel, Deferred
from ekbaar.providers.interface.errors import WebhookParseError
from ekbaar.providers.interface.gateway import ChargeState, GatewayConnector, OrderUpdate

# An aggregator may use our own reference as its order's id.
_ATTEMPTS = """
    SELECT provider, provider_order_id, attempt_id FROM payments WHERE provider_order_id = ANY($1)
    UNION ALL SELECT provider, id, attempt_id FROM payments WHERE id = ANY($1)
    UNION ALL SELECT provider, id, attempt_id FROM charges WHERE id = ANY($1)
"""


class Webhooks:
    def __init__(self, database: Database, unit_of_work: CheckoutUnitOfWork) -> None:
        self._unit_of_work = unit_of_work
        self._database = database
        self._finder = Batcher(self._find_attempts)

    def channel(self, connector: GatewayConnector) -> Channel:
        return Channel(connector.verify_webhook, partial(self._apply, connector))

    async def _apply(self, connector: GatewayConnector, body: bytes, is_believed: bool) -> str | None:
        update = connector.parse_webhook(body)
        if update is None:
            return None
        attempt_id, *of_charges = await self._finder.submit((connector.name, _handles_of(update)))
        if attempt_id is None:
            # It may be somebody else's order on the same account.
            raise Deferred("it names no order or payment of ours", matters=_moves_money(update))
        if set(of_charges) - {attempt_id, None}:
            raise WebhookParseError("the payment that it names belongs to another order")
        rule = partial(results.apply_webhook, received=ReceivedUpdate(update)) if is_believed else _only_ask
        try:
            applied = await self._unit_of_work.change(
                Payment, attempt_id, Cause.WEBHOOK, lambda c: rule(c, attempt_id)
            )
        except asyncpg.UniqueViolationError as error:
            if getattr(error, "table_name", None) not in ("refund_tries", "disputes"):
                raise
            raise WebhookParseError("the refund or dispute that it names belongs to another order") from error
        if not applied.result:
            raise Deferred("it is about a capture that the aggregator has not shown us")
        return applied.aggregate.checkout.id

    async def _find_attempts(self, wanted: list[tuple[str, list[str]]]) -> list[list[str | None]]:
        """The attempt that each of an aggregator's handles belongs to."""
        async with self._database.connection() as connection:
            rows = await connection.fetch(_ATTEMPTS, [each for _, handles in wanted for each in handles])
        found = {(provider, handle): attempt_id for provider, handle, attempt_id in rows}
        return [[found.get((provider, each)) for each in handles] for provider, handles in wanted]


def _only_ask(change: CheckoutChange, attempt_id: str) -> bool:
    check_schedule.check_now(change, change.aggregate.get(Payment, attempt_id), in_full=True)
    return True


def _handles_of(update: OrderUpdate) -> list[str]:
    """The aggregator's id for the order, if it gave one, and then those for its charges."""
    charge_ids = [each.id for each in update.charges] + [each.charge_id for each in update.refunds]
    charge_ids += [each.charge_id for each in update.disputes]
    return list(dict.fromkeys(filter(None, [update.order_id, *charge_ids]))) or [""]


def _moves_money(update: OrderUpdate) -> bool:
    is_captured = any(charge.state is ChargeState.CAPTURED for charge in update.charges)
    return is_captured or bool(update.refunds or update.disputes or update.unknown_statuses)
