"""Chhota's HTTP conventions: every call is a POST of JSON, and a rejection is a 400 with a code."""

import hmac
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

import aiohttp
from msgspec import Struct
from pydantic import BaseModel

from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.interface.errors import Rejected
from ekbaar.providers.interface.gateway import VerifiedWebhook
from ekbaar.providers.toolkit.fields import MalformedJson, pick, unix_time
from ekbaar.providers.toolkit.transport import Endpoint, Limiter, Transport, parse_json
from ekbaar.providers.toolkit.webhooks import require_signature, signing_keys

T = TypeVar("T")

_LIVE_URL = "https://api.chhota.example"


class Options(BaseModel):
    merchant_id: str


class _Error(Struct):
    error: str


class Api:
    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        self.base_url = settings.base_url or _LIVE_URL
        self._transport = Transport(session, self.base_url, settings.timeout_seconds, limiter)
        self._headers = {
            "Merchant": Options.model_validate(settings.options).merchant_id,
            "Authorization": f"Key {settings.key_id}:{settings.key_secret.get_secret_value()}",
        }
        self._webhook_secrets = signing_keys(*settings.webhook_secrets)

    async def call(self, endpoint: Endpoint, action: str, shape: type[T], **body: object) -> T:
        """`Transport` raises the right error for a lost call, a 401, a 429 and a 5xx."""
        reply = await self._transport.call(
            endpoint, "POST", f"/{action}", headers=self._headers, body=json.dumps(body)
        )
        if reply.status >= 400:
            raise Rejected(reply.read(_Error).error, f"HTTP {reply.status}")
        return reply.read(shape)

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        signatures = [hmac.digest(secret, body, "sha256").hex() for secret in self._webhook_secrets]
        require_signature(headers, "signature", signatures)
        # Without a signed time, Ekbaar would not apply the webhook, and would make a status check instead.
        signed_at = None
        with suppress(MalformedJson):
            signed_at = unix_time(pick(parse_json(body), "at"))
        return VerifiedWebhook(
            body=body,
            signed_at=signed_at,
            event_id=None,
            signature_headers={"signature": headers["signature"]},
        )
