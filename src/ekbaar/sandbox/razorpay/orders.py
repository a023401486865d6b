"""Orders. Razorpay's never expire and cannot be closed."""

from functools import partial
from typing import Annotated, Literal

from msgspec import Meta

from ekbaar.sandbox.razorpay import entities
from ekbaar.sandbox.razorpay.conventions import Amount, Fields, Paging, Receipt, WithNotes, body_of, find
from ekbaar.sandbox.razorpay.errors import invalid, require_a_rupee
from ekbaar.sandbox.razorpay.state import Order, State
from ekbaar.sandbox.wire import Json, MissingField, Request, decode_text_fields

_Minutes = Annotated[int, Meta(ge=12, le=7200)]


class _CaptureOptions(Fields):
    automatic_expiry_period: _Minutes | None = None
    manual_expiry_period: _Minutes = 7200
    refund_speed: Literal["normal"] = "normal"


class _Capture(Fields):
    capture: Literal["automatic", "manual"]
    capture_options: _CaptureOptions | None = None


class _NewOrder(WithNotes):
    amount: Amount
    currency: Literal["INR"]
    receipt: Receipt | None = None
    partial_payment: bool = False
    payment: _Capture | None = None


class _Search(Paging):
    receipt: str = ""


def create(state: State, request: Request) -> Json:
    asked = body_of(request, _NewOrder)
    require_a_rupee(asked.amount)
    if asked.payment is not None:
        _check_capture(asked.payment)
    earlier = state.orders_by_reference[asked.receipt] if asked.receipt else []
    if earlier and state.quirks.now.duplicate_receipt == "refuse":
        raise invalid("Order receipt should be unique.", metadata={"order_id": earlier[0].id})
    if earlier and state.quirks.now.duplicate_receipt == "same_order":
        return entities.order(state, earlier[0])

    order = Order(
        id=state.new_id("order"),
        amount_paise=asked.amount,
        receipt=asked.receipt,
        notes=asked.notes_given,
        captures_by_itself=asked.payment is None or asked.payment.capture == "automatic",
        created_at=state.now(),
    )
    state.orders.put(order.id, order)
    return entities.order(state, order)


def fetch(state: State, request: Request) -> Json:
    return entities.order(state, find(state.orders, request.params["id"]))


def search(state: State, request: Request) -> Json:
    """The filter finds every receipt that contains the text, and not only an equal one."""
    asked = decode_text_fields(request.query, _Search)
    candidates = state.orders.newest_first()
    if len(asked.receipt) >= state.orders_by_reference.longest_value:
        # No receipt has room for more than this text, so the usual look-up needs no scan.
        candidates = reversed(state.orders_by_reference[asked.receipt])
    found = (order for order in candidates if asked.receipt in (order.receipt or ""))
    return asked.page(found, partial(entities.order, state))


def _check_capture(payment: _Capture) -> None:
    options = payment.capture_options or _CaptureOptions()
    if payment.capture == "automatic" and options.automatic_expiry_period is None:
        raise MissingField("payment.capture_options.automatic_expiry_period")
    if options.manual_expiry_period < (options.automatic_expiry_period or 0):
        raise invalid("The manual expiry period cannot be below the automatic one.", "manual_expiry_period")
