"""Orders, which expire, and which a merchant can close."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from ekbaar.sandbox.cashfree import entities
from ekbaar.sandbox.cashfree.conventions import body_of, find, paise_of
from ekbaar.sandbox.cashfree.errors import refused
from ekbaar.sandbox.cashfree.state import Customer, Order, OrderMeta, State
from ekbaar.sandbox.scripted_payments import Instrument
from ekbaar.sandbox.wire import BadField, Json, Request

_SHORTEST_LIFE = timedelta(minutes=15)
_LONGEST_LIFE = timedelta(days=30)
_INSTRUMENTS: dict[str, Instrument] = {
    "cc": "card",
    "dc": "card",
    "ccc": "card",
    "ppc": "card",
    "upi": "upi",
    "nb": "netbanking",
    "app": "wallet",
}

_Tag = Annotated[str, Meta(min_length=1, max_length=255)]


class _NewOrder(Struct):
    order_amount: Raw
    order_currency: Literal["INR"]
    customer_details: Customer
    order_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{3,45}\Z")] | None = None
    order_expiry_time: Annotated[datetime, Meta(tz=True)] | None = None
    order_meta: OrderMeta | None = None
    order_note: Annotated[str, Meta(min_length=3, max_length=200)] | None = None
    order_tags: Annotated[dict[str, _Tag], Meta(max_length=10)] | None = None


class _Termination(Struct):
    order_status: Literal["TERMINATED"]


def create(state: State, request: Request) -> Json:
    asked = body_of(request, _NewOrder)
    amount_paise = paise_of(asked.order_amount, "order_amount")
    meta = asked.order_meta or OrderMeta()
    instruments = _instruments(meta)
    now = state.now()
    expires_at = _expiry(asked.order_expiry_time, now)
    if asked.order_id is not None and state.orders.get(asked.order_id) is not None:
        raise refused(409, "order_already_exists", "order with same id is already present")

    cf_id = state.shared.ids.numeric()
    order = Order(
        id=asked.order_id or f"order_{cf_id}",
        cf_id=cf_id,
        session_id=f"session_{state.shared.runtime.new_token()}{cf_id}",
        amount_paise=amount_paise,
        customer=asked.customer_details,
        meta=meta,
        note=asked.order_note,
        tags=asked.order_tags,
        instruments=instruments,
        created_at=now,
        expires_at=expires_at,
    )
    state.orders.put(order.id, order)
    return entities.order(state, order)


def fetch(state: State, request: Request) -> Json:
    return entities.order(state, find(state.orders, request, "order"))


def terminate(state: State, request: Request) -> Json:
    """Always a 200: only the status in the reply says whether the order is closed."""
    order = find(state.orders, request, "order")
    body_of(request, _Termination)
    if state.status_of(order) == "ACTIVE":
        order.termination_asked = True
        state.orders.put(order.id, order)
    return entities.order(state, order)


def _expiry(asked: datetime | None, now: datetime) -> datetime:
    if asked is None:
        return now + _LONGEST_LIFE
    if asked.microsecond or not _SHORTEST_LIFE < asked - now < _LONGEST_LIFE:
        raise BadField(
            "order_expiry_time", "should be in whole seconds, over 15 minutes and under 30 days ahead"
        )
    return asked


def _instruments(meta: OrderMeta) -> list[Instrument]:
    codes = (
        [code.strip() for code in meta.payment_methods.split(",")] if meta.payment_methods else _INSTRUMENTS
    )
    if any(code not in _INSTRUMENTS for code in codes):
        raise BadField("order_meta.payment_methods", f"should be a list of {', '.join(_INSTRUMENTS)}")
    return list(dict.fromkeys(_INSTRUMENTS[code] for code in codes))
