"""The calls that start, read and capture a payment."""

from typing import Annotated, Literal

from msgspec import Meta

from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.razorpay import buyer, entities
from ekbaar.sandbox.razorpay.conventions import Amount, Fields, Paging, WithNotes, body_of, collection, find
from ekbaar.sandbox.razorpay.errors import invalid, no_such_url, refused
from ekbaar.sandbox.razorpay.state import Order, Payment, State
from ekbaar.sandbox.wire import Json, Request, decode_text_fields

_Email = Annotated[str, Meta(pattern=r"^[^@\s]+@[^@\s]+\Z")]
_Contact = Annotated[str, Meta(pattern=r"^\+?[0-9]{8,15}\Z")]

_ALREADY_PAID = "Your payment has been declined as the order is already paid."


class _UpiFlow(Fields):
    flow: Literal["intent"]


class _NewUpiPayment(WithNotes):
    amount: Amount
    currency: Literal["INR"]
    order_id: str
    email: _Email
    contact: _Contact
    method: Literal["upi"]
    upi: _UpiFlow
    ip: str | None = None
    referer: str | None = None
    user_agent: str | None = None
    description: Annotated[str, Meta(max_length=255)] | None = None


class _Capture(Fields):
    amount: Amount
    currency: Literal["INR"]


def create_upi(state: State, request: Request) -> Json:
    """Every call makes another payment, and no call gives its link a second time."""
    if state.quirks.now.upi_disabled:
        raise no_such_url()
    asked = body_of(request, _NewUpiPayment)
    order = payable_order(state, asked.order_id, asked.amount)
    payment = Payment(
        id=state.new_id("pay"),
        order_id=order.id,
        amount_paise=order.amount_paise,
        method="upi",
        email=asked.email,
        contact=asked.contact,
        created_at=state.now(),
        description=asked.description,
        notes=asked.notes_given or order.notes,
    )
    state.payments.put(payment.id, payment)
    # No bank has this handle, so a real UPI app that scans the link can pay nobody.
    link = (
        f"upi://pay?pa=sandbox@invalid&pn=Sandbox&tr={payment.id.removeprefix('pay_')}"
        f"&am={rupees_from_paise(payment.amount_paise)}&cu=INR&mc=5399"
    )
    return {"razorpay_payment_id": payment.id, "link": link}


def capture(state: State, request: Request) -> Json:
    payment = find(state.payments, request.params["id"])
    asked = body_of(request, _Capture)
    if state.captures(state.orders[payment.order_id]):
        raise refused(_ALREADY_PAID)
    if payment.status != "authorized":
        raise refused("Only payments which have been authorized and not yet captured can be captured")
    if asked.amount != payment.amount_paise:
        raise invalid("Capture amount must be equal to the amount authorized", "amount")
    buyer.capture(state, payment)
    return entities.payment(payment)


def fetch(state: State, request: Request) -> Json:
    return entities.payment(find(state.payments, request.params["id"]))


def search(state: State, request: Request) -> Json:
    return decode_text_fields(request.query, Paging).page(state.payments.newest_first(), entities.payment)


def of_order(state: State, request: Request) -> Json:
    """Unlike the other lists, this one is not paged, and takes no parameter."""
    decode_text_fields(request.query, Fields)
    order = find(state.orders, request.params["id"])
    return collection([entities.payment(each) for each in reversed(state.payments_by_order[order.id])])


def payable_order(state: State, order_id: str, amount_paise: int) -> Order:
    order = find(state.orders, order_id)
    if amount_paise != order.amount_paise:
        raise invalid("Your payment amount is different from your order amount.", "amount")
    if any(each.captured or each.status == "authorized" for each in state.payments_by_order[order.id]):
        raise refused(_ALREADY_PAID)
    return order
