"""The cards that buyers save on an aggregator's page. Each belongs to a customer."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from ekbaar.core.runtime import Runtime
from ekbaar.sandbox.scripted_payments import ActionResult, CannotHappen, Pay
from ekbaar.sandbox.store import Store

LAST_FOUR = "1111"  # of the one card that every buyer has


class SavedCard(Struct):
    id: str
    customer_id: str
    charge_id: str  # of the payment that saved it
    created_at: datetime
    is_deleted: bool = False


class SavedCards:
    def __init__(self, store: Store, runtime: Runtime, provider: str, new_id: Callable[[], str]) -> None:
        self._runtime = runtime
        self._new_id = new_id
        self._cards = store.table(f"{provider}.saved_cards", SavedCard)
        self.by_customer = self._cards.index(lambda card: card.customer_id)

    def usable(self, customer_id: str | None) -> list[SavedCard] | None:
        """None if the page has no customer, and so can save no card."""
        if customer_id is None:
            return None
        return [card for card in self.by_customer[customer_id] if not card.is_deleted]

    def find(self, customer_id: str, card_id: str) -> SavedCard | None:
        return next((card for card in self.usable(customer_id) or () if card.id == card_id), None)

    def delete(self, card: SavedCard) -> None:
        card.is_deleted = True
        self._cards.put(card.id, card)

    def pay(
        self, action: Pay, customer_id: str | None, make_payment: Callable[[Pay], ActionResult]
    ) -> ActionResult:
        """`customer_id` is that of the order's page. A card is saved only by a payment that succeeds."""
        if not (action.save_card or action.saved_card):
            return make_payment(action)
        if customer_id is None:
            raise CannotHappen(f"{action.reference} has no page that takes cards for a customer.")
        if action.saved_card and not self.find(customer_id, action.saved_card):
            raise CannotHappen(f"{action.saved_card} is not among the cards of this order's customer.")
        result = make_payment(action)
        is_saved = action.saved_card or any(
            card.charge_id == result.id for card in self.by_customer[customer_id]
        )
        if action.effect() == "success" and not is_saved:
            card = SavedCard(self._new_id(), customer_id, result.id, self._runtime.now())
            self._cards.put(card.id, card)
        return result
