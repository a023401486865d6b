"""Razorpay's webhooks: snapshots of entities, signed with the webhook secret."""

import hmac

from ekbaar.sandbox.razorpay import entities
from ekbaar.sandbox.razorpay.state import NAME, Payment, State
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.webhooks import DeliveryPolicy, Webhook
from ekbaar.sandbox.wire import Json, encode

# Razorpay says only that it backs off exponentially for a day. These add up to nearly 23 hours.
_RETRY_GAPS_SECONDS = [10 * 2**doublings for doublings in range(13)]


def signature(secret: str, body: str) -> str:
    return hmac.new(secret.encode(), body.encode(), "sha256").hexdigest()


def delivery_policy(secret: str) -> DeliveryPolicy:
    def headers(webhook: Webhook, attempt: int) -> dict[str, str]:
        return {
            "X-Razorpay-Signature": signature(secret, webhook.body),
            "X-Razorpay-Event-Id": webhook.event_id,
        }

    return DeliveryPolicy(headers, accepted=range(200, 300), retry_gaps_seconds=_RETRY_GAPS_SECONDS)


def emit(state: State, event: str, payment: Payment, **others: Json) -> None:
    if event in state.quirks.now.events_off:
        return
    contents = {"payment": entities.payment(payment), **others}
    publish(state.shared, NAME, state.orders[payment.order_id].reference, event, contents)


def publish(shared: SharedState, channel: str, reference: str, event: str, contents: dict[str, Json]) -> None:
    now = shared.runtime.now()
    envelope = {
        "entity": "event",
        "account_id": "acc_Sandbox0000001",
        "event": event,
        "contains": list(contents),
        "payload": {name: {"entity": entity} for name, entity in contents.items()},
        "created_at": int(now.timestamp()),
    }
    # Legal JSON that few encoders would write, so a receiver that verifies a re-encoded body fails here.
    body = encode(envelope).decode().replace("/", "\\/")
    shared.webhooks.emit(Webhook(channel, reference, shared.ids.alphanumeric(), body, now))
