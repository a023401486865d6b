"""Risk screening of a request to pay. It runs before the checkout is locked, in one batched statement."""

from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from ekbaar.core.errors import ApiError
from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import RiskSettings
from ekbaar.infra.db.batching import Batcher, batched_write
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.rows import as_json
from ekbaar.payments.records import Checkout
from ekbaar.risk import refusal_log, rules
from ekbaar.risk.engine import RiskEngine
from ekbaar.risk.tries import HISTORY_WINDOW, History, Tries
from ekbaar.risk.verdicts import Payer, RuleHit

_IS_DECLINE = "charges.state = 'FAILED' AND NOT charges.is_outage"

# A closed checkout gives no row, as it can never start another attempt. A draft's order may have a checkout already,
# which `require_same_order` will then require to agree with the draft.
_PAYERS = f"""
    SELECT place, method, checkouts.id AS checkout_id,
        coalesce(checkouts.order_id, asked.order_id) AS order_id,
        coalesce(checkouts.amount_paise, asked.amount_paise) AS amount_paise,
        coalesce(checkouts.buyer_id, asked.buyer_id) AS buyer_id,
        coalesce(checkouts.buyer_phone, asked.buyer_phone) AS buyer_phone,
        coalesce(checkouts.buyer_email, asked.buyer_email) AS buyer_email,
        coalesce(asked.device_id, checkouts.device_id) AS device_id,
        coalesce(checkouts.account_created_at, asked.account_created_at) AS account_created_at,
        (SELECT count(*) FROM charges WHERE checkout_id = checkouts.id AND {_IS_DECLINE}) AS declines
    FROM ROWS FROM (json_to_recordset($1) AS (
        method text, checkout_id text, order_id text, amount_paise bigint, buyer_id text, buyer_phone text,
        buyer_email text, device_id text, account_created_at timestamptz
    )) WITH ORDINALITY AS asked (
        method, checkout_id, order_id, amount_paise, buyer_id, buyer_phone, buyer_email, device_id,
        account_created_at, place
    )
    LEFT JOIN LATERAL (
        SELECT * FROM checkouts
        WHERE id = coalesce(asked.checkout_id, (SELECT id FROM checkouts WHERE order_id = asked.order_id)) LIMIT 1
    ) AS checkouts ON true
    WHERE coalesce(checkouts.status = 'OPEN', asked.order_id IS NOT NULL)
"""

# One attempt can hold many declines, since the buyer can go on trying cards on the aggregator's page.
_CARD_RESULTS = f"""
    SELECT order_id, status = 'PAID' AS is_paid, (
        SELECT count(*) FROM charges
        WHERE checkout_id = checkouts.id AND {_IS_DECLINE} AND first_heard_at > $2
            AND (SELECT method FROM payments WHERE id = charges.attempt_id) = 'card'
    ) AS declined
    FROM checkouts WHERE order_id = ANY($1)
"""


class _CheckoutPayer(Struct, frozen=True):
    checkout_id: str
    method: Method


@dataclass(frozen=True, slots=True)
class Blocked:
    payer: Payer
    objection: RuleHit
    error: ApiError


class Screening:
    def __init__(self, database: Database, runtime: Runtime, settings: RiskSettings) -> None:
        self._database = database
        self._runtime = runtime
        self._settings = settings
        self._tries = Tries(_PAYERS, follow_guests=settings.limit_guests)
        self._engine = RiskEngine(settings.engine, settings) if settings.engine else None
        self._recorder = Batcher(self._record_attempts)
        self._card_reader = Batcher(self._read_card_results)
        self._record = batched_write(database, refusal_log.record)

    async def screen_checkout(self, checkout_id: str, method: Method) -> Blocked | None:
        return await self._screen(_CheckoutPayer(checkout_id, method))

    async def screen_draft(self, draft: Checkout, method: Method) -> Blocked | None:
        return await self._screen(
            Payer(
                order_id=draft.order_id,
                checkout_id=None,
                amount_paise=draft.amount_paise,
                method=method,
                buyer_id=draft.buyer_id,
                buyer_phone=draft.buyer_phone,
                buyer_email=draft.buyer_email,
                device_id=draft.device_id,
                account_created_at=draft.account_created_at,
            )
        )

    async def record(self, blocked: Blocked) -> None:
        """Call it once the request has really been refused. A replay or a double tap is not."""
        await self._record(refusal_log.RiskRefusal.of(blocked.payer, blocked.objection, self._runtime))

    async def _screen(self, payer: _CheckoutPayer | Payer) -> Blocked | None:
        history, now = await self._recorder.submit(payer)
        if history is None:
            return None
        hit = rules.evaluate(history, now, self._settings) or await self._card_testing(history)
        if hit is None and self._engine:
            hit = await self._engine.evaluate(history.payer)
        return Blocked(history.payer, hit, hit.as_error()) if hit else None

    async def _record_attempts(
        self, payers: list[_CheckoutPayer | Payer]
    ) -> list[tuple[History | None, datetime]]:
        async with self._database.connection() as connection:
            now = self._runtime.now()
            histories = await self._tries.record(connection, as_json(payers), now)
        return [(histories.get(index), now) for index in range(1, len(payers) + 1)]

    async def _card_testing(self, history: History) -> RuleHit | None:
        if limit := self._settings.card_declines_per_hour:
            for who, order_ids in rules.card_orders(history).items():
                if hit := rules.card_testing(who, await self._card_reader.submit(order_ids), limit):
                    return hit
        return None

    async def _read_card_results(self, groups: list[set[str]]) -> list[rules.CardResults]:
        rows = await self._database.fetch(
            _CARD_RESULTS, sorted(set[str]().union(*groups)), self._runtime.now() - HISTORY_WINDOW
        )
        declined = {row["order_id"]: row["declined"] for row in rows}
        paid = {row["order_id"] for row in rows if row["is_paid"]}
        return [
            rules.CardResults(sum(declined.get(each, 0) for each in group), len(group & paid))
            for group in groups
        ]
