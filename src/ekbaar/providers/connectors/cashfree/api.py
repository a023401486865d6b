"""Cashfree's HTTP conventions: its headers, its error object, and rupees as JSON numbers."""

import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar
from uuid import NAMESPACE_URL, uuid5

import aiohttp
import msgspec
from msgspec import Struct

from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.interface import errors
from ekbaar.providers.toolkit.fields import code, redact
from ekbaar.providers.toolkit.transport import (
    UPLOAD_TIMEOUT_SECONDS,
    Endpoint,
    Limiter,
    Reply,
    Transport,
    path_of,
)

T = TypeVar("T")

LIVE_URL = "https://api.cashfree.com"

_RETRY_AFTER = "x-ratelimit-retry"
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_NOT_ENABLED = re.compile(r"not.(enabled|approved)", re.I)
_REPEAT = re.compile(r"already.exists|duplicate|in.progress", re.I)


class Product(NamedTuple):
    """Each has its own keys."""

    prefix: str
    version: str


GATEWAY = Product("/pg", "2025-01-01")
PAYOUTS = Product("/payout", "2024-01-01")
VERIFICATION = Product("/verification", "2024-12-01")


class DuplicateRequest(errors.Rejected):
    """Cashfree has seen this id or idempotency key before."""


class Unprocessable(errors.Rejected):
    """The request was in order, and Cashfree or a bank could not carry it out."""


class _Error(Struct):
    code: str
    type: object = None
    message: object = None


def to_json(body: Mapping[str, object]) -> str:
    """A Decimal is written as a number, digit for digit."""
    return _ENCODER.encode(body).decode()


def credential_headers(settings: ProviderSettings) -> dict[str, str]:
    return {"x-client-id": settings.key_id, "x-client-secret": settings.key_secret.get_secret_value()}


class Api:
    def __init__(
        self,
        settings: ProviderSettings,
        session: aiohttp.ClientSession,
        limiter: Limiter,
        product: Product = GATEWAY,
    ) -> None:
        host = settings.base_url or LIVE_URL
        self.is_live = host == LIVE_URL
        self._version = product.version
        base_url = host + product.prefix
        self._transport = Transport(session, base_url, settings.timeout_seconds, limiter, _RETRY_AFTER)
        self._credentials = credential_headers(settings)

    async def call(
        self,
        endpoint: Endpoint,
        method: str,
        path: str,
        body: Mapping[str, object] | str | aiohttp.FormData | None = None,
        *,
        idempotency_reference: str | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Reply:
        """Return a 2xx. Raise a `ProviderError` for the rest.

        Calls with the same `idempotency_reference` carry the same idempotency key.
        """
        headers = {"x-api-version": self._version}
        # Starting a payment is the one call that takes the order's session id in place of our secret.
        if endpoint is not Endpoint.PAYMENT:
            headers |= self._credentials
        if idempotency_reference is not None:
            headers["x-idempotency-key"] = str(uuid5(NAMESPACE_URL, f"ekbaar:{idempotency_reference}"))
        reply = await self._transport.call(
            endpoint,
            method,
            path,
            headers=headers,
            query=query,
            body=to_json(body) if isinstance(body, Mapping) else body,
            timeout_seconds=UPLOAD_TIMEOUT_SECONDS if isinstance(body, aiohttp.FormData) else None,
        )
        if reply.status >= 400:
            raise _to_error(reply)
        return reply

    async def get(self, endpoint: Endpoint, shape: type[T], *segments: str) -> T:
        return (await self.call(endpoint, "GET", path_of(*segments))).read(shape)


def _to_error(reply: Reply) -> errors.ProviderError:
    error = reply.read(_Error)
    reason = code(error.code) or "bad_request"
    detail = f"HTTP {reply.status}: {redact(error.message)}"
    if error.type == "authentication_error":
        return errors.BadCredentials("bad_credentials", f"HTTP {reply.status}")
    if error.type == "rate_limit_error":
        return errors.RetryableError("rate_limited", detail)
    if error.type == "api_error":
        return errors.OutcomeUnknown(reason, detail)
    if error.type == "idempotency_error" or _REPEAT.search(f"{reason} {detail}"):
        return DuplicateRequest(reason, detail)
    # Any other conflict may be with a request of ours that is still running.
    if reply.status == 409 and reason != "refund_not_allowed":
        return DuplicateRequest(reason, detail)
    if _NOT_ENABLED.search(f"{code(error.type)} {reason} {detail}"):
        return errors.NotEnabled(reason, detail)
    return Unprocessable(reason, detail) if reply.status == 422 else errors.Rejected(reason, detail)
