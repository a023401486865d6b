"""Erasing a buyer from their `customers` rows, which queues those for a worker to delete the saved cards."""

from collections.abc import Mapping
from dataclasses import dataclass

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import fetch_by_id
from ekbaar.payments.customers import CUSTOMERS, Customer
from ekbaar.payments.rules.erasure import ERASED
from ekbaar.providers.interface.gateway import CardVault

_MARK = (
    f"UPDATE customers SET buyer_id = '{ERASED}', account_created_at = NULL, is_cleared = false, due_at = $2"
)
_BUYERS = (
    "SELECT buyer_id, account_created_at FROM shard.checkouts WHERE id = ANY($1) AND phone_hash IS NOT NULL"
)
_OF_BUYER = (
    "SELECT id FROM customers WHERE buyer_id = $1 AND (account_created_at = $2 OR account_created_at IS NULL)"
)
_CARD_ATTEMPTS = """
    SELECT id, provider FROM shard.payments
    WHERE checkout_id = ANY($1) AND method = 'card' AND handover IS NOT NULL AND provider = ANY($2)
"""


@dataclass(frozen=True, slots=True)
class CardEraser:
    """Each `mark_` method returns the customers' ids. Marking a customer again has its cards listed again."""

    runtime: Runtime
    vaults: Mapping[str, CardVault]

    async def mark_buyer(self, connection: Connection, buyer_id: str) -> list[str]:
        return await self._mark(connection, "buyer_id = $1", buyer_id)

    async def mark_buyers_of(self, connection: Connection, checkout_ids: list[str]) -> list[str]:
        """Call it before the buyers are erased from those checkouts."""
        buyers = await fetch_by_id(connection, _BUYERS, checkout_ids)
        customer_ids = [row["id"] for buyer in buyers for row in await connection.fetch(_OF_BUYER, *buyer)]
        return await self.mark_again(connection, customer_ids)

    async def mark_guests_of(self, connection: Connection, checkout_ids: list[str]) -> list[str]:
        """An aggregator's page may have saved a card under the guest customer that was created for one attempt."""
        attempts = await fetch_by_id(connection, _CARD_ATTEMPTS, checkout_ids, list(self.vaults))
        guests = [
            Customer(
                id=f"cus_{attempt_id}",  # so that a second erasure finds the same row
                provider=provider,
                provider_customer_id=guest_id,
                buyer_id=ERASED,
                account_created_at=None,
            )
            for attempt_id, provider in attempts
            if (guest_id := self.vaults[provider].customer_of_guest(attempt_id))
        ]
        await CUSTOMERS.insert(connection, guests, "ON CONFLICT DO NOTHING")
        return await self.mark_again(connection, [each.id for each in guests])

    async def mark_again(self, connection: Connection, customer_ids: list[str]) -> list[str]:
        return await self._mark(connection, "id = ANY($1)", customer_ids)

    async def list_uncleared(self, connection: Connection, customer_ids: list[str]) -> list[str]:
        """Customers whose cards are not yet deleted, except at an aggregator that is not configured."""
        rows = await connection.fetch(
            "SELECT id FROM customers WHERE id = ANY($1) AND NOT is_cleared AND provider = ANY($2)",
            customer_ids,
            list(self.vaults),
        )
        return [row["id"] for row in rows]

    async def _mark(self, connection: Connection, condition: str, given: object) -> list[str]:
        rows = await connection.fetch(f"{_MARK} WHERE {condition} RETURNING id", given, self.runtime.now())
        return [row["id"] for row in rows]
