"""A fake of the service that texts buyers. It has a subscription of its own, so its outage is its own too."""

from aiohttp import web

from .client import Json


class SmsSender:
    EVENT_TYPES = ("payment.succeeded", "refund.succeeded")

    def __init__(self) -> None:
        self.is_down = False
        self.sent: dict[str, str] = {}  # by event id, so that a repeat sends nothing

    async def handle(self, event: Json) -> None:
        if self.is_down:
            raise web.HTTPServiceUnavailable  # Ekbaar keeps the event, and tries again.
        what = "received your payment" if event["type"] == "payment.succeeded" else "sent you a refund"
        self.sent.setdefault(event["id"], f"We have {what} for order {event['data']['order_id']}.")
