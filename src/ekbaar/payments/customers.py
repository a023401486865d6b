"""The customer record that an aggregator keeps for a signed-in buyer, and that holds their saved cards.

A buyer is identified by their id and the time at which their account was created. So an id that the shop has reused
is two buyers, and a guest, who has no such time, has no customer.
"""

from dataclasses import dataclass
from datetime import datetime

import structlog
from msgspec import Struct

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.rows import Table
from ekbaar.payments.records import Checkout
from ekbaar.payments.requests import fingerprint
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.interface.gateway import GatewayConnector

log = structlog.get_logger()


class Customer(Struct, frozen=True, kw_only=True):
    id: str
    provider: str
    provider_customer_id: str
    buyer_id: str
    account_created_at: datetime | None
    is_cleared: bool = False
    errors: int = 0
    due_at: datetime | None = None


CUSTOMERS = Table("customers", Customer)

# Without the OFFSET, the planner might get the order by walking the primary key through every buyer.
_FIRST_PROVIDER = """
    SELECT provider FROM (SELECT * FROM customers WHERE buyer_id = $1 AND account_created_at = $2 OFFSET 0) AS own
    ORDER BY id LIMIT 1
"""


@dataclass(frozen=True, slots=True)
class Customers:
    database: Database
    runtime: Runtime

    async def usual_provider(self, checkout: Checkout) -> str | None:
        """Where the buyer first had a customer, and so most likely has cards."""
        if checkout.account_created_at is None:
            return None
        provider = await self.database.fetchval(
            _FIRST_PROVIDER, checkout.buyer_id, checkout.account_created_at
        )
        return str(provider) if provider else None

    async def get_or_create(self, checkout: Checkout, connector: GatewayConnector) -> str | None:
        """The aggregator's id for the buyer. With None, they pay as a guest would."""
        if checkout.account_created_at is None or connector.cards is None:
            return None
        if (customer := await self._find(checkout, connector.name)) is None:
            customer_id = self.runtime.new_id("cus")
            try:
                provider_customer_id = await connector.cards.create_customer(fingerprint(customer_id))
            except ProviderError as error:
                log.warning("no customer for saved cards", provider=connector.name, reason=error.reason)
                return None
            new = Customer(
                id=customer_id,
                provider=connector.name,
                provider_customer_id=provider_customer_id,
                buyer_id=checkout.buyer_id,
                account_created_at=checkout.account_created_at,
            )
            async with self.database.connection() as connection:
                # The conflict is with the same buyer in another tab, or with another buyer who has this customer.
                await CUSTOMERS.insert(connection, [new], "ON CONFLICT DO NOTHING")
            customer = await self._find(checkout, connector.name)
        return customer.provider_customer_id if customer else None

    async def _find(self, checkout: Checkout, provider: str) -> Customer | None:
        where = "WHERE buyer_id = $1 AND account_created_at = $2 AND provider = $3"
        return await CUSTOMERS.first(
            self.database, where, checkout.buyer_id, checkout.account_created_at, provider
        )
