"""Risk screening of a request to pay. It runs before the rule that starts an attempt, and passes it the verdict."""

from dataclasses import dataclass

from ekbaar.core.errors import ApiError
from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import RiskSettings
from ekbaar.infra.db.batching import Batcher, batched_write
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.contacts import Contacts
from ekbaar.payments.records import Charge, Checkout, CheckoutStatus
from ekbaar.providers.interface.gateway import ChargeState
from ekbaar.risk import refusal_log, rules
from ekbaar.risk.engine import RiskEngine
from ekbaar.risk.tries import HISTORY_WINDOW, History, Tries
from ekbaar.risk.verdicts import Payer, RuleHit

# One attempt can hold many declines, since the buyer can go on trying cards on the aggregator's page.
_CARD_RESULTS = """
    SELECT order_id, status = 'PAID' AS is_paid, (
        SELECT count(*) FROM shard.charges
        WHERE checkout_id = checkouts.id AND state = 'FAILED' AND NOT is_outage AND first_seen_at > $2
            AND (SELECT method FROM shard.payments WHERE id = charges.attempt_id) = 'card'
    ) AS declined
    FROM shard.checkouts WHERE order_id = ANY($1)
"""


@dataclass(frozen=True, slots=True)
class Blocked:
    payer: Payer
    objection: RuleHit
    error: ApiError


class Screening:
    def __init__(self, shards: ShardRouter, runtime: Runtime, settings: RiskSettings) -> None:
        self._shards, database = shards, shards.home
        self._runtime = runtime
        self._settings = settings
        self._tries = Tries(database, runtime, follow_guests=settings.limit_guests)
        self._engine = RiskEngine(settings.engine, settings) if settings.engine else None
        self._card_reader = Batcher(self._read_card_results)
        self._record = batched_write(database, refusal_log.record)

    async def screen(
        self, aggregate: CheckoutAggregate, contacts: Contacts, method: Method, draft: Checkout | None = None
    ) -> Blocked | None:
        """`draft` is the checkout as the request describes it, if it does. Its buyer may be on another device."""
        checkout = aggregate.checkout
        if checkout.status is not CheckoutStatus.OPEN:
            return None  # It can never start another attempt.
        payer = Payer(
            order_id=checkout.order_id,
            checkout_id=checkout.id if aggregate.version else None,
            amount_paise=checkout.amount_paise,
            method=method,
            buyer_id=checkout.buyer_id,
            buyer_phone=contacts.phone,
            buyer_email=contacts.email,
            device_id=(draft.device_id if draft else None) or checkout.device_id,
            account_created_at=checkout.account_created_at,
        )
        declines = sum(
            each.state is ChargeState.FAILED and not each.is_outage for each in aggregate.all(Charge)
        )
        history = await self._tries.record(payer, declines)
        hit = rules.evaluate(history, history.as_of, self._settings) or await self._card_testing(history)
        if hit is None and self._engine:
            hit = await self._engine.evaluate(payer)
        return Blocked(payer, hit, hit.as_error()) if hit else None

    async def record(self, blocked: Blocked) -> None:
        """Call it once the request has really been refused. A replay or a double tap is not."""
        await self._record(refusal_log.RiskRefusal.of(blocked.payer, blocked.objection, self._runtime))

    async def _card_testing(self, history: History) -> RuleHit | None:
        if limit := self._settings.card_declines_per_hour:
            for who, order_ids in rules.card_orders(history).items():
                if hit := rules.card_testing(who, await self._card_reader.submit(order_ids), limit):
                    return hit
        return None

    async def _read_card_results(self, groups: list[set[str]]) -> list[rules.CardResults]:
        rows = await self._shards.fetch_available(
            _CARD_RESULTS, sorted(set[str]().union(*groups)), self._runtime.now() - HISTORY_WINDOW
        )
        declined = {row["order_id"]: row["declined"] for row in rows}
        paid = {row["order_id"] for row in rows if row["is_paid"]}
        return [
            rules.CardResults(sum(declined.get(each, 0) for each in group), len(group & paid))
            for group in groups
        ]
