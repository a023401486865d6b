"""What a buyer's browser opens: the hosted form, and a stand-in for Standard Checkout."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from ekbaar.sandbox.buyer_page import buyer_page
from ekbaar.sandbox.razorpay.conventions import Amount, find
from ekbaar.sandbox.razorpay.errors import invalid, refused
from ekbaar.sandbox.razorpay.payments import payable_order
from ekbaar.sandbox.razorpay.state import State
from ekbaar.sandbox.scripted_payments import Instrument
from ekbaar.sandbox.wire import Reply, Request, decode_text_fields

# The real script draws its page in a frame. This one posts the same options to a page of the sandbox's.
_SCRIPT = b"""{
  const action = new URL("v1/checkout/public", document.currentScript.src);
  window.Razorpay = class {
    constructor({ key, prefill = {}, config, modal, ...options }) {
      this.fields = { ...options, key_id: key };
      for (const name in prefill) this.fields[`prefill[${name}]`] = prefill[name];
    }
    open() {
      const form = Object.assign(document.createElement("form"), { method: "post", action });
      for (const [name, value] of Object.entries(this.fields)) {
        if (value === undefined) continue;
        form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
      }
      document.body.appendChild(form).submit();
    }
  };
}
"""


class _Options(Struct):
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
    customer_id: str | None = None
    remember_customer: bool = False


def script(state: State, request: Request) -> Reply:
    return Reply(200, _SCRIPT, "text/javascript")


def open_form(state: State, request: Request) -> Reply:
    options = decode_text_fields(request.form, _Options)
    if "upi" in (options.method, options.prefilled_method):
        raise invalid("This page has no UPI intent, and UPI collect has ended.", "method")
    return _open(state, options, None)  # It is not documented to know of customers.


def open_standard_checkout(state: State, request: Request) -> Reply:
    options = decode_text_fields(request.form, _Options)
    customer_id = options.customer_id and find(state.customers, options.customer_id).id
    saves_cards = options.remember_customer and not state.quirks.now.saved_cards_disabled
    return _open(state, options, customer_id if saves_cards else None)


def _open(state: State, options: _Options, customer_id: str | None) -> Reply:
    """Opening a page makes no payment: the buyer has yet to try."""
    if options.key_id != state.account.key_id:
        raise refused("The api key provided is invalid", 401)
    order = payable_order(state, options.order_id, options.amount)
    order.method = options.method or options.prefilled_method or order.method
    order.email = options.email or order.email
    order.contact = options.contact or order.contact
    order.customer_id = customer_id
    state.orders.put(order.id, order)
    cards = state.cards.usable(customer_id)
    return buyer_page(
        order.reference, order.amount_paise, options.callback_url, payee=options.name, cards=cards
    )
