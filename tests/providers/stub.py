"""An aggregator that says exactly what a test scripts, for the replies that the sandbox never gives."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from aiohttp import web

from ekbaar.core.methods import Method
from ekbaar.providers.interface.gateway import Attempt, Evidence

KEY_ID, KEY_SECRET, WEBHOOK_SECRET = "the_key_id", "the_key_secret", "the_webhook_secret"
REFERENCE = "pay_0123456789abcdefghijklmnopqr"
REFUND_REFERENCE = "ref_0123456789abcdefghijklmnopqrr2"
NOON = datetime(2026, 3, 4, 6, 30, 0, 123456, UTC)  # in IST


def an_attempt(**changes):
    started_at = changes.get("started_at", NOON)
    fields = {
        "reference": REFERENCE,
        "method": Method.UPI_INTENT,
        "amount_paise": 159_20,
        "buyer_phone": "9000000001",
        "buyer_email": "asha@example.com",
        "shop_name": "Mandi",
        "return_url": "http://127.0.0.1/pay/return",
        "started_at": started_at,
        "expires_at": started_at + timedelta(minutes=15),
    }
    return Attempt(**fields | changes)


def a_document(kind="shipping_proof"):
    return Evidence(kind=kind, filename=f"{kind}.pdf", content_type="application/pdf", content=b"%PDF-1.4")


@dataclass
class Call:
    route: str  # such as "GET /v1/orders"
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body, parse_float=Decimal)


@dataclass
class Stub:
    url: str = ""
    calls: list[Call] = field(default_factory=list)
    _replies: dict = field(default_factory=dict)

    def on(self, route, body, status=200, headers=None):
        """Replies to one route are given in order, and the last is repeated. Bytes are sent as they are."""
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._replies.setdefault(route, []).append({"body": raw, "status": status, "headers": headers})

    @property
    def routes(self):
        return [call.route for call in self.calls]

    async def answer(self, request):
        route = f"{request.method} {request.rel_url.raw_path}"
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.calls.append(Call(route, dict(request.query), headers, await request.read()))
        replies = self._replies.get(route)
        if not replies:
            return web.Response(status=501)
        return web.Response(**(replies.pop(0) if len(replies) > 1 else replies[0]))

    @property
    def unscripted(self):
        return [route for route in self.routes if route not in self._replies]


@dataclass
class NoLimiter:
    """Allows every call, and records what it was asked."""

    acquired: list = field(default_factory=list)
    pauses: list = field(default_factory=list)
    provider: str = "stub"

    async def acquire(self, endpoint):
        self.acquired.append(endpoint)

    async def pause(self, endpoint, seconds):
        self.pauses.append((endpoint, seconds))
