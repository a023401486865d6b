"""Razorpay's webhooks: verifying the signature, and parsing each event type."""

import hmac
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ekbaar.providers.connectors.razorpay.entities import Dispute, Payment, Refund, order_update
from ekbaar.providers.interface.errors import WebhookParseError
from ekbaar.providers.interface.gateway import ChargeState, OrderUpdate, VerifiedWebhook
from ekbaar.providers.toolkit.fields import MalformedJson, convert, pick, text, unix_time
from ekbaar.providers.toolkit.webhooks import (
    JsonObject,
    parse_event_json,
    redact_card_details,
    require_signature,
)

_PAYMENT_EVENTS = {"payment.authorized", "payment.captured", "payment.failed", "order.paid"}
_REFUND_EVENTS = {"refund.created", "refund.processed", "refund.failed", "refund.speed_changed"}
_DISPUTE_EVENTS = {
    f"payment.dispute.{step}"
    for step in ("created", "under_review", "action_required", "won", "lost", "closed")
}
# Razorpay's other products, which share an account's webhook with the gateway.
_UNUSED_FAMILIES = (
    "account.",
    "banking_accounts.",
    "fund_account.",
    "invoice.",
    "order.notification.",
    "payment.downtime.",
    "payment_link.",
    "payout.",
    "payout_link.",
    "product.",
    "qr_code.",
    "settlement.",
    "subscription.",
    "token.",
    "transaction.",
    "transfer.",
    "virtual_account.",
)

# The fields that we may keep of each object that describes a card.
_MAY_KEEP = {"card": ("network", "last4"), "token": ("id",), "service_provider_token": ("id",)}
# One of those keys, or an escape that could spell one. A UPI payment has neither, and so is parsed only once here.
_MAY_HAVE_CARD = re.compile(rb'card"|token"|\\u')


def verify_event(secrets: Sequence[bytes], headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
    signatures = [hmac.digest(secret, body, "sha256").hex() for secret in secrets]
    require_signature(headers, "x-razorpay-signature", signatures)
    signed_at = None
    with suppress(MalformedJson):
        signed_at = unix_time(pick(parse_event_json(body), "created_at"))
    return VerifiedWebhook(
        body=redact_card_details(body, _redact_card) if _MAY_HAVE_CARD.search(body) else body,
        signed_at=signed_at,
        event_id=text(headers.get("x-razorpay-event-id")),
        signature_headers={"x-razorpay-signature": headers["x-razorpay-signature"]},
    )


def parse_event(kind: str, payload: object) -> OrderUpdate | None:
    payment = pick(payload, "payment", "entity")
    order_id = text(pick(payment, "order_id"))
    if kind in _PAYMENT_EVENTS:
        return order_update(order_id, [convert(payment, Payment)])
    if kind in _REFUND_EVENTS and pick(payment, "captured") is False:
        # Razorpay announces its own return of uncaptured money just as it does a refund.
        returned = replace(convert(payment, Payment).to_update(), state=ChargeState.RETURNED)
        return OrderUpdate(order_id=order_id, charges=(returned,))
    if kind in _REFUND_EVENTS:
        refund = convert(pick(payload, "refund", "entity"), Refund)
        return order_update(order_id, _payment_if_complete(payment), refunds=[refund])
    if kind in _DISPUTE_EVENTS:
        dispute = convert(pick(payload, "dispute", "entity"), Dispute)
        return order_update(order_id, _payment_if_complete(payment), disputes=[dispute])
    if kind.startswith(_UNUSED_FAMILIES):
        return None
    raise WebhookParseError(f"unknown event type {kind}")


def _payment_if_complete(payment: object) -> list[Payment]:
    """A refund or dispute event is still usable when the payment in it is only a stub."""
    try:
        return [convert(payment, Payment)]
    except MalformedJson:
        return []


def _redact_card(key: str, value: JsonObject) -> JsonObject:
    if key not in _MAY_KEEP:
        return value
    return {field: value[field] for field in _MAY_KEEP[key] if field in value}
