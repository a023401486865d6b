"""The HTTP layer in front of each fake. It records every call and injects faults."""

import asyncio
import io
from collections import Counter, deque
from functools import partial

from aiohttp import web
from msgspec import Struct

from ekbaar.sandbox.faults import FaultKind
from ekbaar.sandbox.interfaces import FakeApi
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.wire import Call, Endpoint, Reply, Request, Upload

_CALLS_KEPT = 10_000
_BODY_BYTES_KEPT = 8192

_ERROR_STATUSES = {"http_400": 400, "http_401": 401, "http_429": 429, "http_500": 500}
# From a proxy in front of the aggregator, which knows nothing of its error format.
_BAD_GATEWAY = Reply(502, b"<html><title>502</title><body><h1>Bad Gateway</h1></body></html>", "text/html")


class RecordedCall(Struct, frozen=True):
    provider: str
    call: Call
    method: str
    path: str
    query: str
    idempotency_key: str | None
    body: str | None
    fault: FaultKind | None


class Network:
    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._released = asyncio.Event()
        self._held_keys: Counter[tuple[str, str | None]] = Counter()
        self.recent_calls: deque[RecordedCall] = deque(maxlen=_CALLS_KEPT)
        self.total_calls = 0

    def routes(self, provider: str, fake: FakeApi) -> list[web.RouteDef]:
        return [
            web.route(each.method, f"/{provider}{each.path}", partial(self._handle, provider, fake, each))
            for each in fake.endpoints
        ]

    def release_replies(self) -> int:
        """Send the replies held so far. A fault that is still in force holds later ones."""
        self._released.set()
        self._released = asyncio.Event()
        return self._held_keys.total()

    async def _handle(
        self, provider: str, fake: FakeApi, endpoint: Endpoint, http: web.Request
    ) -> web.StreamResponse:
        request = await _read(http, provider, fake.idempotency_header)
        self._shared.settle_due()
        fault = None
        if endpoint.call is not None:
            fault = self._shared.faults.take_fault(provider, endpoint.call)
            self._record(provider, endpoint.call, http, request, fault)

        reply = None
        if fault in _ERROR_STATUSES:
            reply = fake.error_reply(_ERROR_STATUSES[fault])
        elif fault not in ("drop_request", "timeout"):
            request.key_is_busy = (provider, request.idempotency_key) in self._held_keys
            request.balance_is_low = fault == "low_balance"
            reply = endpoint.answer(request)
        self._shared.webhooks.commit()

        if fault == "timeout":
            await asyncio.Event().wait()  # cancelled when the client hangs up
        if fault == "hold_reply":
            await self._hold(provider, request.idempotency_key)
        if reply is None or fault == "drop_reply":
            return _abort(http)
        return response(_BAD_GATEWAY if fault == "http_502" else reply)

    async def _hold(self, provider: str, key: str | None) -> None:
        held = Counter([(provider, key)])
        self._held_keys += held
        try:
            await self._released.wait()
        finally:
            self._held_keys -= held

    def _record(
        self, provider: str, call: Call, http: web.Request, request: Request, fault: FaultKind | None
    ) -> None:
        is_multipart = http.content_type == "multipart/form-data"
        self.total_calls += 1
        self.recent_calls.append(
            RecordedCall(
                provider=provider,
                call=call,
                method=http.method,
                path=_printable(request.path),
                query=_printable(http.query_string),
                idempotency_key=request.idempotency_key,
                body=None if is_multipart else request.body[:_BODY_BYTES_KEPT].decode(errors="replace"),
                fault=fault,
            )
        )


def response(reply: Reply) -> web.Response:
    return web.Response(
        status=reply.status, body=reply.body, content_type=reply.content_type, headers=reply.headers
    )


async def _read(http: web.Request, provider: str, idempotency_header: str) -> Request:
    form: dict[str, str] = {}
    uploads: dict[str, Upload] = {}
    body = b"" if http.content_type == "multipart/form-data" else await http.read()
    if http.content_type in ("multipart/form-data", "application/x-www-form-urlencoded"):
        try:
            fields = await http.post()
        except (ValueError, LookupError):
            raise web.HTTPBadRequest(text="The form cannot be read.") from None
        for name, value in fields.items():
            if isinstance(value, web.FileField):
                with value.file as file:
                    uploads[name] = Upload(
                        _printable(value.filename), value.content_type, file.seek(0, io.SEEK_END)
                    )
            elif isinstance(value, str):
                form[name] = value
    key = http.headers.get(idempotency_header)
    return Request(
        base_url=f"http://{_printable(http.host)}/{provider}",
        path=http.path.removeprefix(f"/{provider}"),
        params=http.match_info,
        query=http.query,
        headers=http.headers,
        body=body,
        form=form,
        uploads=uploads,
        idempotency_key=key and _printable(key),
    )


def _printable(text: str) -> str:
    """Bytes in a header that are not UTF-8 reach us as lone surrogates, which JSON cannot carry."""
    return text.encode(errors="replace").decode()


def _abort(http: web.Request) -> web.StreamResponse:
    if http.transport is not None:
        http.transport.abort()
    return web.Response()  # never sent
