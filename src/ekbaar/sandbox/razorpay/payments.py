"""The calls that start, read and capture a payment."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.buyer_page import buyer_page
from ekbaar.sandbox.cues import Instrument
from ekbaar.sandbox.razorpay import buyer, entities
from ekbaar.sandbox.razorpay.conventions import (
    Amount,
    Fields,
    NotesSent,
    Paging,
    body_of,
    collection,
    find,
    notes_from,
)
from ekbaar.sandbox.razorpay.errors import invalid, no_such_url, refused
from ekbaar.sandbox.razorpay.state import Order, Payment, State
from ekbaar.sandbox.wire import Json, Reply, Request, decode_text_fields

_Email = Annotated[str, Meta(pattern=r"^[^@\s]+@[^@\s]+\Z")]
_Contact = Annotated[str, Meta(pattern=r"^\+?[0-9]{8,15}\Z")]

_ALREADY_PAID = "Your payment has been declined as the order is already paid."


class _UpiFlow(Fields):
    flow: Literal["intent"]


class _NewUpiPayment(Fields):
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
    notes: NotesSent = None


class _CheckoutForm(Struct):
    key_id: str
    order_id: str
    amount: Amount
    currency: Literal["INR"]
    name: Annotated[str, Meta(min_length=1)]
    callback_url: Annotated[str, Meta(pattern=r"^https?://")]
    method: Instrument | None = None
    prefilled_method: Instrument | None = field(name="prefill[method]", default=None)
    email: str = field(name="prefill[email]", default="")
    contact: str = field(name="prefill[contact]", default="")


class _Capture(Fields):
    amount: Amount
    currency: Literal["INR"]


def create_upi(state: State, request: Request) -> Json:
    """Every call makes another payment, and no call gives its link a second time."""
    if state.quirks.now.upi_disabled:
        raise no_such_url()
    asked = body_of(request, _NewUpiPayment)
    order = _payable_order(state, asked.order_id, asked.amount)
    payment = Payment(
        id=state.new_id("pay"),
        order_id=order.id,
        amount_paise=order.amount_paise,
        method="upi",
        email=asked.email,
        contact=asked.contact,
        created_at=state.now(),
        description=asked.description,
        notes=notes_from(asked.notes) or order.notes,
    )
    state.payments.put(payment.id, payment)
    # No bank has this handle, so a real UPI app that scans the link can pay nobody.
    link = (
        f"upi://pay?pa=sandbox@invalid&pn=Sandbox&tr={payment.id.removeprefix('pay_')}"
        f"&am={rupees_from_paise(payment.amount_paise)}&cu=INR&mc=5399"
    )
    return {"razorpay_payment_id": payment.id, "link": link}


def open_checkout(state: State, request: Request) -> Reply:
    """The hosted page. Opening it makes no payment: the buyer has yet to try."""
    form = decode_text_fields(request.form, _CheckoutForm)
    if form.key_id != state.account.key_id:
        raise refused("The api key provided is invalid", 401)
    order = _payable_order(state, form.order_id, form.amount)
    order.method = form.method or form.prefilled_method or order.method
    order.email = form.email or order.email
    order.contact = form.contact or order.contact
    state.orders.put(order.id, order)
    return buyer_page(order.reference, order.amount_paise, form.callback_url, payee=form.name)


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


def _payable_order(state: State, order_id: str, amount_paise: int) -> Order:
    order = find(state.orders, order_id)
    if amount_paise != order.amount_paise:
        raise invalid("Your payment amount is different from your order amount.", "amount")
    if any(each.captured or each.status == "authorized" for each in state.payments_by_order[order.id]):
        raise refused(_ALREADY_PAID)
    return order
