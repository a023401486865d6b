"""The document's `webhooks`: each type of event, with the schema of its data."""

from typing import Any

from ekbaar.infra.events.outbox import EventType

_DATA = {
    "checkout": "CheckoutView",
    "payment": "PaymentView",
    "refund": "RefundView",
    "dispute": "DisputeView",
    "payout": "PayoutView",
    "seller": "BankAccountView",
}
_MEANINGS = {
    EventType.CHECKOUT_EXPIRED: "The checkout was not paid in time. Release its stock.",
    EventType.PAYMENT_SUCCEEDED: "The checkout is paid, so fulfil its order. This is sent at most once for a checkout.",
    EventType.PAYMENT_FAILED: (
        "An attempt that the buyer was offered was declined. The checkout may still be paid. "
        "This is never sent once it is."
    ),
    EventType.PAYMENT_LATE: "Money arrived for a closed checkout. Accept or decline it.",
    EventType.REFUND_STARTED: "Ekbaar has a refund to send. One that was made outside Ekbaar has no such event.",
    EventType.REFUND_SUCCEEDED: (
        "A refund has been paid. Give back any `store_credit_paise`. "
        "Its `source` is `surplus` if no sale is affected."
    ),
    EventType.REFUND_FAILED: (
        "A refund failed, and the buyer is still owed. `next_try_at` says whether Ekbaar will try again."
    ),
    EventType.DISPUTE_OPENED: "The buyer's bank has disputed a payment.",
    EventType.DISPUTE_WON: "The dispute went your way.",
    EventType.DISPUTE_LOST: "The dispute went the buyer's way.",
    EventType.PAYOUT_SENT: (
        "The payout is in transit: it was first sent to the provider, or its bank file was released."
    ),
    EventType.PAYOUT_PAID: "The payout has reached the bank account, and has a `utr`. The bank can still return it.",
    EventType.PAYOUT_FAILED: "The payout was not made, and its money is owed again.",
    EventType.PAYOUT_RETURNED: "The payout came back, and its money is owed again.",
    EventType.BANK_ACCOUNT_CHANGED: (
        "The seller's bank account was changed. Tell the seller, in case it was not their doing."
    ),
    EventType.BANK_ACCOUNT_VERIFIED: "The account is verified, and can be paid.",
    EventType.BANK_ACCOUNT_DOUBTFUL: "The account waits for an operator. `reason` says why.",
    EventType.BANK_ACCOUNT_REJECTED: (
        "The account cannot be paid, and `reason` says why. Ask the seller for another."
    ),
}
_HEADERS = {
    "webhook-id": "The event's id, which is the same on every delivery.",
    "webhook-timestamp": "When this call was made, in seconds since 1970.",
    "webhook-signature": "As Standard Webhooks defines it.",
}


def add_webhooks(document: dict[str, Any]) -> None:
    schemas, webhooks = document["components"]["schemas"], document.setdefault("webhooks", {})
    fields = schemas["Event"]["properties"]
    for each in EventType:
        name = each.title().replace(".", "").replace("_", "") + "Event"
        data = {"$ref": f"#/components/schemas/{_DATA[each.partition('.')[0]]}"}
        own = {
            "type": {"type": "string", "const": each.value, "description": "Which type it is."},
            "data": data | {"description": "The object concerned, as it stood then."},
        }
        schemas[name] = schemas["Event"] | {"title": name, "properties": fields | own}
        body = {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}
        operation = {
            "summary": each.value,
            "description": _MEANINGS[each],
            "parameters": [
                {
                    "name": header,
                    "in": "header",
                    "required": True,
                    "description": about,
                    "schema": {"type": "string"},
                }
                for header, about in _HEADERS.items()
            ],
            "requestBody": {"required": True, "content": body},
            "responses": {"2XX": {"description": "Answer within 15 seconds. Anything else is retried."}},
        }
        webhooks[each.value] = {"post": operation}
