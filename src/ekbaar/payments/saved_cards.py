"""Listing and deleting saved cards. The aggregators are asked each time, as buyers can delete cards there too."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import asdict

from ekbaar.core.errors import NotFound, Unavailable
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Database
from ekbaar.ledger.effects import Effects
from ekbaar.payments.change import CaseType
from ekbaar.payments.customers import CUSTOMERS, Customer
from ekbaar.providers.interface.errors import NotEnabled, ProviderError, Rejected
from ekbaar.providers.interface.gateway import GatewayConnector, SavedCard
from ekbaar.providers.jobs import Claim, ProviderJobs, QueueTable
from ekbaar.providers.retries import schedule_retry
from ekbaar.providers.toolkit.transport import Endpoint

# If the shop has given one id to two accounts, it means the newer one.
_OF_BUYER = """
    WHERE buyer_id = $1 AND account_created_at = (SELECT max(account_created_at) FROM customers WHERE buyer_id = $1)
    ORDER BY provider
"""
_IS_CLAIMED = "id = $1 AND due_at = $2"
_CLEARED = f"UPDATE customers SET is_cleared = true, errors = 0, due_at = $3 WHERE {_IS_CLAIMED}"
_FAILED = f"UPDATE customers SET errors = $3, due_at = $4 WHERE {_IS_CLAIMED}"
# An erasure never gives up.
_FINAL_RETRY_AFTER = timedelta(days=1)
# A page that was open at the erasure can still save a card, since a Razorpay order never closes.
_RECHECK_AFTER = timedelta(days=7)
# An account that has saved cards turned off may once have had some, so it is asked until it answers.
_WHILE_NOT_ENABLED = timedelta(days=30)


class SavedCardView(SavedCard, frozen=True, kw_only=True):
    provider: str


class SavedCardList(Struct, frozen=True):
    items: list[SavedCardView]


class CardsUnavailable(Unavailable):
    """The aggregator that `provider` names did not answer for its saved cards. Send the same request again."""

    code = "provider_unavailable"

    def __init__(self, provider: str, error: ProviderError) -> None:
        super().__init__(
            f"{provider} did not answer for its saved cards ({error.reason}).", provider=provider
        )


class SavedCards:
    def __init__(
        self, database: Database, runtime: Runtime, gateways: ProviderJobs[GatewayConnector]
    ) -> None:
        self._database = database
        self._runtime = runtime
        self.vaults = {name: each.cards for name, each in gateways.connectors.items() if each.cards}
        self.jobs = gateways.for_each_provider(
            "erase cards", QueueTable("customers"), Endpoint.CARD, self._erase
        )

    async def list_for_buyer(self, buyer_id: str) -> SavedCardList:
        """All of them or an error, since part of a list would be mistaken for the whole."""
        lists = await asyncio.gather(*map(self._cards_of, await self._customers(buyer_id)))
        return SavedCardList([card for cards in lists for card in cards])

    async def delete(self, buyer_id: str, card_id: str) -> None:
        """One aggregator that is down does not keep a card at another from being deleted."""
        error: NotFound | CardsUnavailable = NotFound("saved card", card_id)
        for customer in await self._customers(buyer_id):
            try:
                if any(card.id == card_id for card in await self._cards_of(customer)):
                    with _unavailable_on_error(customer.provider):
                        return await self._delete(customer, card_id)
            except CardsUnavailable as unavailable:
                error = unavailable
        raise error

    async def erase_due(self) -> int:
        """Run one round of the erasure job here. Returns the number of customers tried."""
        claims = [claim for job in self.jobs for claim in await job.claim(job.concurrency)]
        await asyncio.gather(*map(self._erase, claims))
        return len(claims)

    async def _customers(self, buyer_id: str) -> list[Customer]:
        customers = await CUSTOMERS.select(self._database, _OF_BUYER, buyer_id)
        return [each for each in customers if each.provider in self.vaults]

    async def _cards_of(self, customer: Customer) -> list[SavedCardView]:
        with _unavailable_on_error(customer.provider):
            try:
                cards = await self._list(customer)
            except NotEnabled:
                return []
        return [SavedCardView(**asdict(card), provider=customer.provider) for card in cards]

    async def _list(self, customer: Customer) -> list[SavedCard]:
        return await self.vaults[customer.provider].list_cards(customer.provider_customer_id)

    async def _delete(self, customer: Customer, card_id: str) -> None:
        """A rejection may only mean that we or the buyer have just deleted the card, so list the cards to find out."""
        try:
            await self.vaults[customer.provider].delete_card(customer.provider_customer_id, card_id)
        except Rejected:
            if any(card.id == card_id for card in await self._list(customer)):
                raise

    async def _erase(self, claim: Claim[GatewayConnector]) -> None:
        if (customer := await CUSTOMERS.first(self._database, "WHERE id = $1", claim.id)) is None:
            return
        try:
            for card in await self._list(customer):
                await self._delete(customer, card.id)
        except NotEnabled:
            await self._mark_cleared(claim, _WHILE_NOT_ENABLED)
        except ProviderError as error:
            await self._retry(claim, customer, error)
        else:
            await self._mark_cleared(claim, None if customer.is_cleared else _RECHECK_AFTER)

    async def _mark_cleared(self, claim: Claim[GatewayConnector], recheck_after: timedelta | None) -> None:
        effects = Effects(self._runtime, self._runtime.now())
        effects.close_case(CaseType.CALLS_FAILING, claim.id, "It answered.")
        async with self._database.transaction() as connection:
            await effects.write(connection)
            if recheck_after is None:
                await connection.execute(f"DELETE FROM customers WHERE {_IS_CLAIMED}", claim.id, claim.lease)
            else:
                await connection.execute(_CLEARED, claim.id, claim.lease, effects.now + recheck_after)

    async def _retry(self, claim: Claim[GatewayConnector], customer: Customer, error: ProviderError) -> None:
        effects = Effects(self._runtime, self._runtime.now())
        retry = schedule_retry(error, customer.errors, effects.now, self._runtime)
        if retry.needs_person:
            summary = f"{customer.provider} will not delete an erased buyer's saved cards. Ask it to."
            theirs = {"customer_id": customer.provider_customer_id, "error": str(error)}
            effects.open_case(CaseType.CALLS_FAILING, customer.id, None, summary, ours={}, theirs=theirs)
        due_at = retry.due_at or effects.now + _FINAL_RETRY_AFTER
        async with self._database.transaction() as connection:
            await effects.write(connection)
            await connection.execute(_FAILED, claim.id, claim.lease, retry.errors, due_at)


@contextmanager
def _unavailable_on_error(provider: str) -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        raise CardsUnavailable(provider, error) from error
