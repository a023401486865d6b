"""Cashfree's saved cards, which it calls instruments. A customer is whatever id an order was given."""

from hashlib import sha256

from msgspec import Struct

from ekbaar.providers.connectors.cashfree.api import Api
from ekbaar.providers.interface.errors import Rejected
from ekbaar.providers.interface.gateway import SavedCard
from ekbaar.providers.toolkit.fields import Id, code, id_text, last_four, pick, text
from ekbaar.providers.toolkit.transport import Endpoint, path_of

_ENDED = ("inactive", "expired", "failed")
# Cashfree knows of a customer only once they have saved a card.
_NONE_SAVED = ("customer_not_found", "instrument_not_found")


class _Instrument(Struct):
    instrument_id: Id
    instrument_status: object
    instrument_display: object = None
    instrument_meta: object = None

    def to_card(self) -> SavedCard:
        kind = code(pick(self.instrument_meta, "card_type"))
        return SavedCard(
            id=id_text(self.instrument_id),
            is_usable=code(self.instrument_status) == "active",
            network=code(pick(self.instrument_meta, "card_network")),
            last4=last_four(self.instrument_display),
            issuer=text(pick(self.instrument_meta, "card_bank_name")),
            type=kind and kind.removesuffix("_card"),
        )


class CashfreeCards:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def create_customer(self, reference: str) -> str:
        return reference

    def customer_of_guest(self, reference: str) -> str:
        """Only letters and digits will do."""
        return "guest" + sha256(reference.encode()).hexdigest()[:32]

    async def list_cards(self, customer_id: str) -> list[SavedCard]:
        path = path_of("customers", customer_id, "instruments")
        try:
            reply = await self._api.call(Endpoint.CARD, "GET", path, query={"instrument_type": "card"})
        except Rejected as rejection:
            if rejection.reason in _NONE_SAVED:
                return []
            raise
        listed = reply.read(list[_Instrument])
        return [each.to_card() for each in listed if code(each.instrument_status) not in _ENDED]

    async def delete_card(self, customer_id: str, card_id: str) -> None:
        path = path_of("customers", customer_id, "instruments", card_id)
        await self._api.call(Endpoint.CARD, "DELETE", path)
