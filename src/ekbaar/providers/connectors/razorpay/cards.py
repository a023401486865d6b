"""Razorpay's customers, and the tokens of the cards that they save."""

from msgspec import Struct

from ekbaar.providers.connectors.razorpay.api import Api, Entity
from ekbaar.providers.interface.gateway import SavedCard
from ekbaar.providers.toolkit.fields import Id, code, id_text, last_four, pick, text
from ekbaar.providers.toolkit.transport import Endpoint, path_of

_ENDED = ("deactivated", "failed")


class _Token(Struct):
    """Mandates and saved UPI ids are tokens too."""

    id: Id
    method: str
    status: object = None  # absent from older samples
    card: object = None

    def to_card(self) -> SavedCard:
        last4 = pick(self.card, "last4")
        return SavedCard(
            id=id_text(self.id),
            is_usable=self.status in ("active", None),
            network=code(pick(self.card, "network")),
            last4=last_four(f"{last4:04}" if isinstance(last4, int) else last4),
            issuer=text(pick(self.card, "issuer")),
            type=code(pick(self.card, "type")),
        )


class RazorpayCards:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def create_customer(self, reference: str) -> str:
        """Sends a placeholder address and none of the buyer's contacts.

        Razorpay would merge two buyers who share contacts, and it has no call that deletes a customer.
        """
        body = {"name": f"Buyer {reference}", "email": f"{reference}@buyers.invalid", "fail_existing": "0"}
        reply = await self._api.call(Endpoint.ORDER, "POST", "/customers", body)
        return id_text(reply.read(Entity).id)

    def customer_of_guest(self, reference: str) -> None:
        return None

    async def list_cards(self, customer_id: str) -> list[SavedCard]:
        path = path_of("customers", customer_id, "tokens")
        tokens = await self._api.list_unpaged(Endpoint.CARD, path, _Token)
        return [each.to_card() for each in tokens if each.method == "card" and each.status not in _ENDED]

    async def delete_card(self, customer_id: str, card_id: str) -> None:
        await self._api.call(Endpoint.CARD, "DELETE", path_of("customers", customer_id, "tokens", card_id))
