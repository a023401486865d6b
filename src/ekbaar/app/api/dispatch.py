"""The three calls that every payment makes, answered without Litestar, whose dispatch costs more than they do.

Only a plainly well-formed request comes this way. Any other, such as one with a query, goes on to the handler that
describes the same call.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from ekbaar.app.api.admission import App
from ekbaar.app.api.problems import as_bytes, failure_as_bytes
from ekbaar.app.api.request import IDEMPOTENCY_KEY, MAX_BODY_BYTES, REPLAYED, identify
from ekbaar.app.services import Services
from ekbaar.core.bodies import parse_body
from ekbaar.core.errors import ApiError
from ekbaar.infra.access.keys import Scope
from ekbaar.payments.requests import CheckoutRequest, PayRequest

_KEY = re.compile(IDEMPOTENCY_KEY)
_NAME = re.compile(r"[a-z0-9_]+")
_LENGTH = re.compile(r"[1-9][0-9]{0,6}")

_Answer = tuple[int, Mapping[str, str], object]


@dataclass(slots=True)
class _Request:
    services: Services
    headers: dict[str, str]
    name: str  # the one in its path
    receive: Callable[[], Awaitable[Any]]

    async def application(self) -> str:
        key = await identify(self.services, self.headers.get("authorization", ""))
        key.require(Scope.PAY)
        return key.application

    async def body(self) -> bytes:
        parts = [await self.receive()]
        while parts[-1].get("more_body"):
            parts.append(await self.receive())
        return b"".join([part.get("body", b"") for part in parts])


async def _open_checkout(request: _Request) -> _Answer:
    await request.application()
    return 201, {}, await request.services.checkouts.open(parse_body(await request.body(), CheckoutRequest))


async def _pay_checkout(request: _Request) -> _Answer:
    application, key = await request.application(), request.headers["idempotency-key"]
    data = parse_body(await request.body(), PayRequest)
    paying = await request.services.attempts.pay(application, key, request.name, data)
    return 201, REPLAYED if paying.is_replay else {}, paying.payment


async def _receive_webhook(request: _Request) -> _Answer:
    await request.services.inbox.receive(request.name, request.headers, await request.body())
    return 200, {}, {"received": True}


def with_express(app: App, services: Services) -> App:
    async def serve(scope: Any, receive: Any, send: Any) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        handler: Callable[[_Request], Awaitable[_Answer]]
        match scope["path"].split("/") if _is_plain(scope, headers) else None:
            case ["", "v1", "checkouts"]:
                name, handler, route = "", _open_checkout, "/v1/checkouts"
            case ["", "v1", "checkouts", name, "payments"] if _NAME.fullmatch(name) and _has_key(headers):
                handler, route = _pay_checkout, "/v1/checkouts/{checkout_id}/payments"
            case ["", "v1", "webhooks", name] if _NAME.fullmatch(name):
                handler, route = _receive_webhook, "/v1/webhooks/{provider}"
            case _:
                await app(scope, receive, send)
                return
        scope["path_template"] = route
        try:
            status, given, content = await handler(_Request(services, headers, name, receive))
            body = msgspec.json.encode(content)
            fields = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
            fields += [(name.lower().encode(), value.encode()) for name, value in given.items()]
        except ApiError as refusal:
            status, fields, body = as_bytes(refusal)
        except Exception as error:
            status, fields, body = failure_as_bytes(scope, error)
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": body})

    return serve


def _is_plain(scope: Any, headers: Mapping[str, str]) -> bool:
    length = headers.get("content-length", "")
    return (
        scope["method"] == "POST"
        and not scope["query_string"]
        and len(headers) == len(scope["headers"])  # None is given twice.
        and _LENGTH.fullmatch(length) is not None
        and int(length) <= MAX_BODY_BYTES
    )


def _has_key(headers: Mapping[str, str]) -> bool:
    return _KEY.fullmatch(headers.get("idempotency-key", "")) is not None
