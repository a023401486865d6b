"""Saved cards, which belong to the `customer_id` that the merchant gives with each order."""

from hashlib import sha256
from typing import Literal

from msgspec import Struct

from ekbaar.core.clock import IST
from ekbaar.sandbox.cashfree.errors import not_found, refused
from ekbaar.sandbox.cashfree.state import Order, State
from ekbaar.sandbox.saved_cards import LAST_FOUR, SavedCard
from ekbaar.sandbox.wire import Json, Request, decode_text_fields


class _Search(Struct):
    instrument_type: Literal["card"]


def customer_of(state: State, order: Order) -> str | None:
    """The customer for whom the order's page saves cards, or None if it saves none."""
    saves_cards = "card" in order.instruments and not state.quirks.now.saved_cards_disabled
    return order.customer.customer_id if saves_cards else None


def search(state: State, request: Request) -> list[Json]:
    """A deleted card stays in the list. The reply for an unknown customer is undocumented; a 404 is the harder case."""
    decode_text_fields(request.query, _Search)
    if not (cards := state.cards.by_customer[_customer_id(state, request)]):
        raise not_found("customer")
    return [_instrument(card) for card in cards]


def delete(state: State, request: Request) -> Json:
    card = state.cards.find(_customer_id(state, request), request.params["instrument"])
    if card is None:
        raise not_found("instrument")
    state.cards.delete(card)
    return _instrument(card)


def _customer_id(state: State, request: Request) -> str:
    if state.quirks.now.saved_cards_disabled:
        raise refused(400, "request_failed", "Token vault is not enabled or approved.", "feature_not_enabled")
    return request.params["customer"]


def _instrument(card: SavedCard) -> Json:
    return {
        "customer_id": card.customer_id,
        "afa_reference": card.charge_id,
        "instrument_id": card.id,
        "instrument_type": "card",
        "instrument_uid": sha256(LAST_FOUR.encode()).hexdigest(),
        "instrument_display": f"xxxxxxxxxxxx{LAST_FOUR}",
        "instrument_status": "INACTIVE" if card.is_deleted else "ACTIVE",
        "created_at": f"{card.created_at.astimezone(IST):%Y-%m-%d %H:%M:%S}",
        "instrument_meta": {
            "card_network": "VISA",
            "card_bank_name": "HDFC Bank",
            "card_country": "IN",
            "card_type": "CREDIT_CARD",
        },
    }
