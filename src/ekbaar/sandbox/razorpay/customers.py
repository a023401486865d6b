"""Customers, and the tokens of their saved cards."""

from typing import Annotated, Literal

from msgspec import Meta

from ekbaar.sandbox.razorpay.conventions import WithNotes, body_of, collection, find
from ekbaar.sandbox.razorpay.errors import invalid, no_such_url
from ekbaar.sandbox.razorpay.state import Customer, State
from ekbaar.sandbox.saved_cards import LAST_FOUR, SavedCard
from ekbaar.sandbox.wire import Json, Request


class _NewCustomer(WithNotes):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9 .'/@()]{3,50}\Z")] | None = None
    contact: Annotated[str, Meta(pattern=r"^\+?[0-9]{8,14}\Z")] | None = None
    email: Annotated[str, Meta(max_length=64, pattern=r"^[^@\s]+@[^@\s]+\Z")] | None = None
    fail_existing: Literal["0", "1"] = "1"


def create(state: State, request: Request) -> Json:
    """Which details make two customers the same is not documented. Here it is their contacts, even if absent."""
    asked = body_of(request, _NewCustomer)
    customer = Customer(state.new_id("cust"), asked.name, asked.contact, asked.email, state.now())
    if same := state.customers_by_contacts[customer.contacts]:
        if asked.fail_existing == "1":
            raise invalid("Customer already exists for the merchant")
        customer = same[0]
    state.customers.put(customer.id, customer)
    return {
        "id": customer.id,
        "entity": "customer",
        "name": customer.name,
        "email": customer.email,
        "contact": customer.contact,
        "gstin": None,
        "notes": [],
        "created_at": customer.created_at,
    }


def tokens(state: State, request: Request) -> Json:
    return collection([_token(card) for card in state.cards.usable(_customer_id(state, request)) or ()])


def delete_token(state: State, request: Request) -> Json:
    card = state.cards.find(_customer_id(state, request), request.params["token_id"])
    if card is None:
        raise invalid("The id provided does not exist")
    state.cards.delete(card)
    return {"deleted": True}


def _customer_id(state: State, request: Request) -> str:
    if state.quirks.now.saved_cards_disabled:
        raise no_such_url()
    return find(state.customers, request.params["id"]).id


def _token(card: SavedCard) -> Json:
    return {
        "id": card.id,
        "entity": "token",
        "method": "card",
        "status": "active",
        "card": {
            "entity": "card",
            "last4": LAST_FOUR,
            "network": "Visa",
            "type": "credit",
            "sub_type": "consumer",
            "issuer": "HDFC",
            "international": False,
            "emi": False,
        },
        "recurring": False,
        "compliant_with_tokenisation_guidelines": True,
        "used_at": int(card.created_at.timestamp()),
        "created_at": int(card.created_at.timestamp()),
    }
