"""One HTTP call to a provider, with its rate limit, timeout and metrics, and the errors common to all providers."""

import json
import time
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from functools import cache, partial
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

import aiohttp
import structlog
from msgspec import Struct
from prometheus_client import Counter, Histogram

from ekbaar.providers.interface.errors import BadCredentials, OutcomeUnknown, ProviderError, RetryableError
from ekbaar.providers.toolkit.fields import MalformedJson, convert

log = structlog.get_logger()

T = TypeVar("T")
_Request = Callable[..., AbstractAsyncContextManager[aiohttp.ClientResponse]]

# A page of 100 refunds is under 100 kB.
_MAX_REPLY_BYTES = 4 * 1024 * 1024
# A 429 that names no wait gets the first; one that names an absurd wait gets the second.
_DEFAULT_PAUSE_SECONDS = 2
_MAX_PAUSE_SECONDS = 300
# A file of evidence can be 20 MB, and no buyer is waiting on it.
UPLOAD_TIMEOUT_SECONDS = 60
# A large day's settlement is thousands of pages, and giving up on one would restart the whole fetch.
_SETTLEMENT_RETRIES = 3

_DECODER = json.JSONDecoder(parse_float=Decimal)

_CALLS = Counter("ekbaar_provider_calls", "Calls made to aggregators.", ["provider", "endpoint", "outcome"])
_SECONDS = Histogram(
    "ekbaar_provider_call_seconds",
    "Time that a call to an aggregator took.",
    ["provider", "endpoint"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
_calls, _seconds = cache(_CALLS.labels), cache(_SECONDS.labels)
_timeout = cache(aiohttp.ClientTimeout)


class Endpoint(StrEnum):
    """The kinds of call that an aggregator counts separately against its limits."""

    ORDER = "order"
    PAYMENT = "payment"
    ORDER_STATUS = "order_status"
    STATUS = "status"
    CLOSE = "close"
    REFUND = "refund"
    REFUND_STATUS = "refund_status"
    DISPUTE = "dispute"
    CARD = "card"
    SETTLEMENT = "settlement"
    PAYEE = "payee"
    PENNY_DROP = "penny_drop"
    PAYOUT = "payout"
    PAYOUT_STATUS = "payout_status"


class Limiter(Protocol):
    """A rate limiter, as a connector sees it. In a server or worker it is a `ProviderRateLimiter`."""

    @property
    def provider(self) -> str:
        """The label for metrics and logs."""

    async def acquire(self, endpoint: Endpoint) -> None:
        """Count one call against the limits, or raise `RetryableError`."""

    async def pause(self, endpoint: Endpoint, seconds: float) -> None:
        """The provider has asked us to back off."""


def parse_json(body: bytes, object_hook: Callable[[dict[str, object]], object] | None = None) -> Any:
    """Decimals stay exact. Invalid UTF-8, such as half an emoji in a note, does not make the body unreadable."""
    decoder = json.JSONDecoder(parse_float=Decimal, object_hook=object_hook) if object_hook else _DECODER
    try:
        return decoder.decode(body.removeprefix(BOM_UTF8).decode(errors="replace"))
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise MalformedJson("not JSON") from error


def path_of(*segments: str) -> str:
    """An id stays one segment of the path, whatever it holds."""
    return "".join("/" + quote(segment, safe="") for segment in segments)


class Reply(Struct, frozen=True):
    status: int
    body: bytes

    def read(self, shape: type[T]) -> T:
        """A reply that we cannot read tells us nothing, whatever its status."""
        try:
            return convert(parse_json(self.body), shape)
        except MalformedJson as error:
            raise OutcomeUnknown("unreadable_reply", f"HTTP {self.status}: {error}") from error


@dataclass(frozen=True, slots=True)
class Transport:
    session: aiohttp.ClientSession
    base_url: str
    timeout_seconds: float
    limiter: Limiter
    retry_after_header: str = "Retry-After"

    def call(
        self,
        endpoint: Endpoint,
        method: str,
        path: str,
        *,
        headers: Mapping[str, str],
        query: Mapping[str, str | int] | None = None,
        body: str | aiohttp.FormData | None = None,
        timeout_seconds: float | None = None,
    ) -> Awaitable[Reply]:
        """Return a 2xx, or a 4xx for the connector to interpret. Raise a `ProviderError` for the rest."""
        if isinstance(body, str) and "content-type" not in map(str.lower, headers):
            headers = {**headers, "Content-Type": "application/json"}
        data = body.encode() if isinstance(body, str) else body
        url = self.base_url + path
        request = partial(self.session.request, method, url, headers=headers, params=query, data=data)
        call = partial(self._call_once, endpoint, request, timeout_seconds or self.timeout_seconds)
        return _call_with_retries(call) if endpoint is Endpoint.SETTLEMENT else call()

    async def _call_once(self, endpoint: Endpoint, request: _Request, timeout_seconds: float) -> Reply:
        await self.limiter.acquire(endpoint)
        provider, began = self.limiter.provider, time.monotonic()
        try:
            reply = await self._send(endpoint, request, timeout_seconds)
        except ProviderError as error:
            _calls(provider, endpoint, error.reason).inc()
            log.warning("provider call failed", provider=provider, endpoint=endpoint, error=str(error))
            raise
        finally:
            _seconds(provider, endpoint).observe(time.monotonic() - began)
        _calls(provider, endpoint, "ok" if reply.status < 400 else "refused").inc()
        return reply

    async def _send(self, endpoint: Endpoint, request: _Request, timeout_seconds: float) -> Reply:
        try:
            async with request(allow_redirects=False, timeout=_timeout(total=timeout_seconds)) as response:
                reply = Reply(response.status, await _read_bounded(response))
        # `from None`, because aiohttp's errors can quote the URL, whose query may hold an account number.
        except TimeoutError:
            raise OutcomeUnknown("timeout", f"no reply in {timeout_seconds:g} s") from None
        except aiohttp.ClientError as error:
            raise OutcomeUnknown("connection_lost", type(error).__name__) from None

        if reply.status == 429:
            seconds = _pause_seconds(response.headers.get(self.retry_after_header, ""))
            await self.limiter.pause(endpoint, seconds)
            raise RetryableError("rate_limited", "HTTP 429", seconds)
        if reply.status in (401, 403):
            raise BadCredentials("bad_credentials", f"HTTP {reply.status}")
        if reply.status == 408 or reply.status // 100 not in (2, 4):
            raise OutcomeUnknown("provider_error", f"HTTP {reply.status}")
        return reply


async def _call_with_retries(call: Callable[[], Awaitable[Reply]]) -> Reply:
    for _ in range(_SETTLEMENT_RETRIES):
        with suppress(OutcomeUnknown, RetryableError):
            return await call()
    return await call()


async def _read_bounded(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while not response.content.at_eof():
        body += await response.content.readany()
        if len(body) > _MAX_REPLY_BYTES:
            raise OutcomeUnknown("unreadable_reply", f"over {_MAX_REPLY_BYTES} bytes")
    return bytes(body)


def _pause_seconds(header: str) -> float:
    return min(float(header), _MAX_PAUSE_SECONDS) if header.isdecimal() else _DEFAULT_PAUSE_SECONDS
