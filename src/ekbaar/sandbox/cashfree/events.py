"""Cashfree's webhooks. Ids that are strings in its replies are numbers here."""

import hmac
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256

from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.cashfree import entities
from ekbaar.sandbox.cashfree.state import NAME, AutoRefundCause, Dispute, Payment, Refund, State
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.webhooks import DeliveryPolicy, Webhook
from ekbaar.sandbox.wire import Json, encode

# So an outage of three quarters of an hour loses a webhook for good.
_RETRY_GAPS_SECONDS = (2 * 60, 10 * 60, 30 * 60)
# Three of Cashfree's five fixed reasons for an automatic refund.
_REASONS: dict[AutoRefundCause, str] = {
    "too_late": "Payment details (amount, bank, etc.) do not match with created order or the payment was made "
    "after TTL.",
    "second_payment": "Multiple payments were performed against same order.",
    "dispute": "Refunded to customer for Dispute.",
}


def signature(secret: str, timestamp: str, body: str) -> str:
    return b64encode(hmac.digest(secret.encode(), (timestamp + body).encode(), "sha256")).decode()


def delivery_policy(secret: str) -> DeliveryPolicy:
    def headers(webhook: Webhook, attempt: int) -> dict[str, str]:
        # Cashfree does not say whether a retry gets a new timestamp. Keeping the first is the harder case.
        milliseconds = str(int(webhook.created_at.timestamp() * 1000))
        return {
            "x-webhook-signature": signature(secret, milliseconds, webhook.body),
            "x-webhook-timestamp": milliseconds,
            "x-webhook-attempt": str(attempt),
            "x-webhook-version": "2025-01-01",
            "x-idempotency-key": webhook.event_id,
        }

    return DeliveryPolicy(headers, accepted=range(200, 201), retry_gaps_seconds=_RETRY_GAPS_SECONDS)


def emit_payment(state: State, payment: Payment, status: str) -> None:
    order = state.orders[payment.order_id]
    data: Json = {
        "order": {
            "order_id": order.id,
            "order_amount": rupees_from_paise(order.amount_paise),
            "order_currency": "INR",
            "order_tags": order.tags,
        },
        "payment": entities.payment_facts(payment, order) | {"cf_payment_id": int(payment.id)},
        "customer_details": order.customer,
    }
    if payment.error_reason is not None:
        data["error_details"] = entities.error_details(payment)
    _emit(state, order.id, f"PAYMENT_{status}_WEBHOOK", data)


def emit_refund(state: State, refund: Refund) -> None:
    facts = entities.refund_facts(refund) | {
        "cf_refund_id": int(refund.id),
        "cf_payment_id": int(refund.payment_id),
        "requested_speed": refund.speed,
        "processed_speed": "STANDARD",
        "service_charge": 0,
        "service_tax": 0,
    }
    if refund.refund_id is None:
        del facts["refund_id"]
        facts["refund_reason"] = _REASONS[refund.cause]
        _emit(state, refund.order_id, "AUTO_REFUND_STATUS_WEBHOOK", {"auto_refund": facts})
    else:
        _emit(state, refund.order_id, "REFUND_STATUS_WEBHOOK", {"refund": facts})


def emit_dispute(state: State, dispute: Dispute, event_type: str) -> None:
    times = {
        "created_at": entities.time(dispute.created_at),
        "updated_at": entities.time(dispute.updated_at),
        "respond_by": entities.time(dispute.respond_by),
        "resolved_at": entities.time(dispute.updated_at if dispute.standing.is_decided else None),
    }
    data: Json = {
        "dispute": entities.dispute_facts(dispute) | times,
        "order_details": entities.disputed_order(state, dispute) | {"cf_payment_id": int(dispute.payment_id)},
        "customer_details": entities.disputing_customer(state, dispute),
    }
    _emit(state, dispute.order_id, event_type, data)


def publish(shared: SharedState, channel: str, reference: str, event: Mapping[str, object]) -> None:
    body = encode(event)
    event_id = b64encode(sha256(body).digest()).decode()
    shared.webhooks.emit(Webhook(channel, reference, event_id, body.decode(), shared.runtime.now()))


def _emit(state: State, order_id: str, event_type: str, data: Json) -> None:
    event = {"data": data, "event_time": entities.time(state.now()), "type": event_type}
    publish(state.shared, NAME, order_id, event)
