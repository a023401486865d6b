"""Cashfree's webhooks: verifying the signature, and parsing each event type."""

import hmac
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ekbaar.providers.connectors.cashfree.entities import CARD_METHODS, Dispute, Payment, Refund, order_update
from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.interface.gateway import ChargeState, ChargeUpdate, OrderUpdate, VerifiedWebhook
from ekbaar.providers.toolkit.fields import convert, last_four, pick, text, unix_time
from ekbaar.providers.toolkit.webhooks import JsonObject, redact_card_details, require_signature

_PAYMENT_EVENTS = {"PAYMENT_SUCCESS_WEBHOOK", "PAYMENT_FAILED_WEBHOOK", "PAYMENT_USER_DROPPED_WEBHOOK"}
# Its guides have one name, and its schema the other.
_REFUND_EVENTS = {"REFUND_STATUS_WEBHOOK", "REFUND_SUCCESS_WEBHOOK"}
_DISPUTE_EVENTS = {"DISPUTE_CREATED", "DISPUTE_UPDATED", "DISPUTE_CLOSED"}
_UNUSED_EVENTS = {"PAYMENT_CHARGES_WEBHOOK", "PAYMENT_LINK_EVENT", "WEBHOOK"}  # the last is a dashboard test
_UNUSED_FAMILIES = (
    "ICA_",
    "PAYMENT_VERIFICATION_",
    "INSTRUMENT_",
    "SETTLEMENT_",
    "SUBSCRIPTION_",
    "TERMINAL_",
    "TRANSFER_",
    "VENDOR_",
)

# The automatic refunds of money that Cashfree never counted as a success: a payment that was incomplete, had
# no order, did not match its order or came too late. Only the wording of `refund_reason` tells them from
# those of a second payment or a dispute, which take back money that we were told is ours.
_NEVER_CAPTURED = re.compile(r"incomplete payment|without order|not match|\bTTL\b", re.I)

# Seconds or milliseconds. Nothing separates the timestamp from the body in what is signed, so a looser rule would
# let the start of a signed body be moved into the header.
_TIMESTAMP = re.compile(r"([0-9]{10})([0-9]{3})?")


def verify_event(secrets: Sequence[bytes], headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
    timestamp = _TIMESTAMP.fullmatch(headers.get("x-webhook-timestamp", ""))
    if timestamp is None:
        raise BadSignature("x-webhook-timestamp")
    signed = timestamp[0].encode() + body
    signatures = [b64encode(hmac.digest(secret, signed, "sha256")).decode() for secret in secrets]
    require_signature(headers, "x-webhook-signature", signatures)
    return VerifiedWebhook(
        body=redact_card_details(body, _redact_card),
        signed_at=unix_time(int(timestamp[1])),
        event_id=text(headers.get("x-idempotency-key")),
        signature_headers={name: headers[name] for name in ("x-webhook-signature", "x-webhook-timestamp")},
    )


def parse_event(kind: str, data: object) -> OrderUpdate | None:
    if kind in _PAYMENT_EVENTS:
        # The status decides, not the type: a success webhook can carry a payment that is still pending.
        payment = convert(_merge_sibling(data, "payment", "error_details"), Payment)
        return order_update(text(pick(data, "order", "order_id")), [payment])
    if kind in _REFUND_EVENTS:
        return _parse_refund(pick(data, "refund"))
    if kind == "AUTO_REFUND_STATUS_WEBHOOK":
        return _parse_refund(pick(data, "auto_refund"), default_type="PAYMENT_AUTO_REFUND")
    if kind in _DISPUTE_EVENTS:
        dispute = _merge_sibling(data, "dispute", "order_details")
        order_id = text(pick(dispute, "order_details", "order_id"))
        return order_update(order_id, disputes=[convert(dispute, Dispute)])
    if kind in _UNUSED_EVENTS or kind.startswith(_UNUSED_FAMILIES):
        return None
    raise WebhookParseError(f"unknown event type {kind}")


def _parse_refund(entity: object, default_type: str | None = None) -> OrderUpdate:
    order_id = text(pick(entity, "order_id"))
    refund = convert(entity, Refund)
    refund = replace(refund, refund_type=refund.refund_type or default_type)
    reason = text(pick(entity, "refund_reason")) or ""
    if refund.refund_type == "UNRECONCILED_AUTO_REFUND" or (
        refund.is_automatic and _NEVER_CAPTURED.search(reason)
    ):
        amount_paise = refund.to_update().amount_paise
        returned = ChargeUpdate(id=refund.charge_id, state=ChargeState.RETURNED, amount_paise=amount_paise)
        return OrderUpdate(order_id=order_id, charges=(returned,))
    return order_update(order_id, refunds=[refund])


def _merge_sibling(data: object, key: str, sibling: str) -> object:
    """A webhook puts beside an entity what the API puts inside it."""
    entity = pick(data, key)
    if not isinstance(entity, dict):
        return entity
    return {**entity, sibling: entity.get(sibling) or pick(data, sibling)}


def _redact_card(key: str, value: JsonObject) -> JsonObject:
    if key not in (*CARD_METHODS, "instrument") and "card_number" not in value:
        return value
    kept = {field: each for field, each in value.items() if field in ("card_network", "instrument_id")}
    # Cashfree's masked number still shows the issuer's digits.
    return {**kept, "card_number": last_four(value.get("card_number"))}
