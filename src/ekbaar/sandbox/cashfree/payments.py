"""The calls that start and read a payment."""

import struct
import zlib
from base64 import b64encode
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.cashfree import entities
from ekbaar.sandbox.cashfree.conventions import body_of, find
from ekbaar.sandbox.cashfree.errors import not_found, refused
from ekbaar.sandbox.cashfree.state import Payment, State
from ekbaar.sandbox.scripted_payments import Instrument
from ekbaar.sandbox.wire import BadField, Json, MissingField, Request

_APP_SCHEMES = {
    "default": "upi://pay",
    "bhim": "upi://pay",
    "gpay": "tez://upi/pay",
    "phonepe": "phonepe://pay",
    "paytm": "paytmmp://pay",
}


class _Upi(Struct):
    channel: Literal["link", "qrcode"]


class _Netbanking(Struct):
    channel: Literal["link"]
    netbanking_bank_code: Annotated[int, Meta(ge=1000, le=9999)] | None = None
    netbanking_bank_name: Annotated[str, Meta(pattern=r"^[A-Z]{5}\Z")] | None = None


class _Wallet(Struct):
    channel: Literal["link"]
    provider: Literal["gpay", "phonepe", "ola", "paytm", "amazon", "airtel", "freecharge", "mobikwik", "jio"]
    phone: Annotated[str, Meta(pattern=r"^[0-9]{10}\Z")]


class _Method(Struct, forbid_unknown_fields=True):
    """A card is not among them: its number may be sent only by a merchant with PCI DSS."""

    upi: _Upi | None = None
    netbanking: _Netbanking | None = None
    app: _Wallet | None = None

    def instrument(self) -> Instrument:
        if sum(each is not None for each in (self.upi, self.netbanking, self.app)) != 1:
            raise BadField("payment_method", "should hold exactly one of upi, netbanking and app")
        bank = self.netbanking
        if bank and not (bank.netbanking_bank_code or bank.netbanking_bank_name):
            raise MissingField("payment_method.netbanking.netbanking_bank_code")
        return "upi" if self.upi else "netbanking" if self.netbanking else "wallet"


class _NewPayment(Struct):
    payment_session_id: str
    payment_method: _Method


def create(state: State, request: Request) -> Json:
    """Every call makes another payment, unless it repeats an idempotency key."""
    if (quirks := state.quirks.now).upi_disabled:
        message = "Server-to-server payments are not enabled or approved."
        raise refused(quirks.upi_refusal_status, "s2s_enabled_not_approved", message, "feature_not_enabled")
    asked = body_of(request, _NewPayment)
    method, upi = asked.payment_method.instrument(), asked.payment_method.upi
    order = next(iter(state.orders_by_session[asked.payment_session_id]), None)
    if order is None:
        raise BadField("payment_session_id", "is not present or is invalid")
    if state.status_of(order) != "ACTIVE":
        raise refused(404, "orderpay_not_found", "order is no longer active")
    if method not in order.instruments:
        raise BadField("payment_method", "is not among the order's payment_methods")

    channel = upi.channel if upi else "link"
    payment = Payment(state.shared.ids.numeric(), order.id, order.amount_paise, method, state.now(), channel)
    state.payments.put(payment.id, payment)
    page_url = f"{request.base_url}/pg/view/gateway/{payment.id}"
    return {
        "cf_payment_id": payment.id,
        "payment_amount": rupees_from_paise(payment.amount_paise),
        "payment_method": "app" if method == "wallet" else method,
        "channel": channel,
        "action": "custom" if upi else "link",
        "data": {
            "url": None if upi else page_url,
            "payload": _upi_payload(payment, page_url) if upi else None,
            "content_type": None,
            "method": None,
        },
    }


def fetch(state: State, request: Request) -> Json:
    order, payment = find(state.orders, request, "order"), find(state.payments, request, "payment")
    if payment.order_id != order.id:
        raise not_found("payment")
    return entities.payment(state, payment)


def of_order(state: State, request: Request) -> list[Json]:
    payments = state.payments_by_order[find(state.orders, request, "order").id]
    return [entities.payment(state, each) for each in reversed(payments)]


def _upi_payload(payment: Payment, page_url: str) -> Json:
    if payment.channel == "qrcode":
        return {"qrcode": f"data:image/png;base64,{b64encode(_blank_png()).decode()}"}
    # No bank has this handle, so a real UPI app that opens the link can pay nobody.
    query = (
        f"pa=sandbox@invalid&pn=Sandbox&tr={payment.id}&am={rupees_from_paise(payment.amount_paise)}&cu=INR"
    )
    return {**{app: f"{scheme}?{query}" for app, scheme in _APP_SCHEMES.items()}, "web": page_url}


def _blank_png() -> bytes:
    """One grey pixel stands in for the QR code, which nobody could pay by scanning anyway."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(b"\0\x80"),
        b"IEND",
    ]
    framed = ((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
