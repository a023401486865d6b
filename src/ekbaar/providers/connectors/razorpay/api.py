"""Razorpay's HTTP conventions: Basic auth, its error object, and paged lists."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Generic, TypeVar

import aiohttp
from msgspec import Struct

from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.interface import errors
from ekbaar.providers.interface.gateway import ProviderPage
from ekbaar.providers.toolkit.fields import Id, code, pick, redact, text
from ekbaar.providers.toolkit.transport import (
    UPLOAD_TIMEOUT_SECONDS,
    Endpoint,
    Limiter,
    Reply,
    Transport,
    path_of,
)

T = TypeVar("T")

LIVE_URL = "https://api.razorpay.com"

_PAGE_SIZE = 100  # the most that Razorpay allows
_DEFAULT_PAGE_SIZE = 10
_MAX_PAGES = 20

# Razorpay gives these one code and one reason, so only the description tells them apart.
_BAD_KEY = re.compile(r"^authentication failed\.?$|^access denied|\bapi (key|secret)", re.I)
# Not `payment_method_not_enabled`, which no other call or page gets round.
_NOT_ENABLED = re.compile(r"URL was not found|^upi_intent_not_enabled|feature.* not enabled", re.I)
_REPEAT = re.compile(r"unique|duplicate|same idempotency key|already (exists|been processed)", re.I)


class DuplicateRequest(errors.Rejected):
    """Razorpay has seen this receipt or idempotency key before. `order_id` is its first order, if named."""

    def __init__(self, detail: str, order_id: str | None) -> None:
        super().__init__("repeated_request", detail)
        self.order_id = order_id


class ListTooLong(errors.OutcomeUnknown):
    def __init__(self) -> None:
        super().__init__("list_too_long", f"over {_PAGE_SIZE * _MAX_PAGES} items")


class Entity(Struct):
    """Any object of which only the id is needed."""

    id: Id


class _Page(Struct, Generic[T]):
    items: list[T]


class _Error(Struct):
    code: str
    description: object = None
    reason: object = None
    metadata: object = None


class _ErrorReply(Struct):
    error: _Error


class Api:
    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        base_url = (settings.base_url or LIVE_URL) + "/v1"
        self._transport = Transport(session, base_url, settings.timeout_seconds, limiter)
        credentials = f"{settings.key_id}:{settings.key_secret.get_secret_value()}"
        self._headers = {"Authorization": "Basic " + b64encode(credentials.encode()).decode()}

    async def call(
        self,
        endpoint: Endpoint,
        method: str,
        path: str,
        body: Mapping[str, object] | str | aiohttp.FormData | None = None,
        *,
        headers: Mapping[str, str] = {},
        query: Mapping[str, str | int] | None = None,
    ) -> Reply:
        """Return a 2xx. Raise a `ProviderError` for the rest."""
        reply = await self._transport.call(
            endpoint,
            method,
            path,
            headers={**self._headers, **headers},
            query=query,
            body=json.dumps(body) if isinstance(body, Mapping) else body,
            timeout_seconds=UPLOAD_TIMEOUT_SECONDS if isinstance(body, aiohttp.FormData) else None,
        )
        if reply.status >= 400:
            raise _to_error(reply)
        return reply

    async def get(self, endpoint: Endpoint, shape: type[T], *segments: str) -> T:
        return (await self.call(endpoint, "GET", path_of(*segments))).read(shape)

    async def list_all(self, endpoint: Endpoint, path: str, shape: type[T], **filters: str | int) -> list[T]:
        """The whole list or an error, since part of a list would be taken for all of it."""
        items: list[T] = []
        for _ in range(_MAX_PAGES):
            page = await self._page(endpoint, path, shape, **filters, count=_PAGE_SIZE, skip=len(items))
            items += page
            if len(page) < _PAGE_SIZE:
                return items
        raise ListTooLong

    async def list_between(
        self,
        endpoint: Endpoint,
        path: str,
        shape: type[T],
        span: tuple[datetime, datetime],
        cursor: str | None,
        **filters: str,
    ) -> ProviderPage[T]:
        """Newest first, and nothing leaves the list: one that grows repeats an item, and never skips one."""
        skip = int(cursor or 0)
        query: dict[str, str | int] = {"from": int(span[0].timestamp()), "to": int(span[1].timestamp()) + 1}
        items = await self._page(endpoint, path, shape, **filters, **query, count=_PAGE_SIZE, skip=skip)
        return ProviderPage(items, str(skip + len(items)) if len(items) == _PAGE_SIZE else None)

    async def list_unpaged(self, endpoint: Endpoint, path: str, shape: type[T]) -> list[T]:
        """For a list that is documented as unpaged. Razorpay rejects unexpected parameters.

        A reply of exactly the default page size may be only a first page, so paging is then tried.
        """
        items = await self._page(endpoint, path, shape)
        if len(items) == _DEFAULT_PAGE_SIZE:
            with suppress(errors.Rejected):
                return await self.list_all(endpoint, path, shape)
        return items

    async def list_newest(self, endpoint: Endpoint, path: str, shape: type[T]) -> tuple[list[T], bool]:
        """For a list that has rejected its parameters: the newest items, and whether they are certainly all."""
        items = await self._page(endpoint, path, shape)
        return items, len(items) < _DEFAULT_PAGE_SIZE

    async def _page(self, endpoint: Endpoint, path: str, shape: type[T], **query: str | int) -> list[T]:
        reply = await self.call(endpoint, "GET", path, query=query)
        return reply.read(_Page[shape]).items  # type: ignore[valid-type]


def _to_error(reply: Reply) -> errors.ProviderError:
    error = reply.read(_ErrorReply).error
    description = text(error.description) or ""
    detail = f"HTTP {reply.status}: {redact(description)}"
    if _BAD_KEY.search(description):
        return errors.BadCredentials("bad_credentials", f"HTTP {reply.status}")
    if error.code != "BAD_REQUEST_ERROR":
        return errors.OutcomeUnknown(code(error.code) or "provider_error", detail)
    if reply.status == 409 or _REPEAT.search(f"{code(error.reason)} {description}"):
        return DuplicateRequest(detail, text(pick(error.metadata, "order_id")))
    if _NOT_ENABLED.search(f"{code(error.reason)} {description}"):
        return errors.NotEnabled(code(error.reason) or "bad_request", detail)
    return errors.Rejected(code(error.reason) or "bad_request", detail)
