"""Every error as RFC 9457 problem details, with a stable `code`."""

from collections.abc import Mapping
from http import HTTPStatus
from math import ceil
from random import randint
from typing import Any

import msgspec
import structlog
from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException
from msgspec import Struct

from ekbaar.app.api.slow_bodies import RequestTimeout
from ekbaar.core.errors import ApiError, Conflict, Invalid, NotFound, TooManyRequests, Unavailable
from ekbaar.infra.access.keys import InvalidApiKey, MissingScope
from ekbaar.infra.access.operators import NotAllowed
from ekbaar.providers.interface.errors import BadSignature
from ekbaar.risk.verdicts import PaymentRefused

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"

# So that those who were refused together do not all come back together.
_JITTER_SECONDS = 3

_STATUSES: list[tuple[type[ApiError], int]] = [
    (Invalid, 400),
    (BadSignature, 400),
    (InvalidApiKey, 401),
    (MissingScope, 403),
    (NotAllowed, 403),
    (PaymentRefused, 403),
    (NotFound, 404),
    (RequestTimeout, 408),
    (Conflict, 409),
    (TooManyRequests, 429),
    (Unavailable, 503),
]

_Raw = tuple[int, list[tuple[bytes, bytes]], bytes]  # the status, headers and body


class Problem(Struct, kw_only=True):
    """Some codes add facts of their own, such as the true `amount_paise`."""

    type: str
    title: str
    status: int
    code: str
    detail: str
    field: str | None = None


def problem_response(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    match error:
        case ApiError():
            return _refused(error)
        case ValidationException(extra=[{"key": str(name), "message": str(message)}, *_]):
            return _refused(Invalid(_as_sent(request, name), message if name != "data" else "is required"))
        case ValidationException():  # Something required is absent, and the message names it.
            name = error.detail.split("'")[1] if "'" in error.detail else "body"
            return _refused(Invalid(_as_sent(request, name), "is required"))
        case HTTPException(status_code=413):
            limit = request.route_handler.resolve_request_max_body_size()
            return _problem(413, "body_too_large", f"body: is over {limit} bytes.", {"field": "body"})
        case HTTPException(status_code=status) if status < 500:
            return _problem(status, HTTPStatus(status).name.lower(), error.detail, {}, error.headers)
    return _problem(*_failure(request.scope, error), {})


def _as_sent(request: Request[Any, Any, Any], argument: str) -> str:
    """The name by which the caller knows one of a handler's arguments."""
    parameter = request.route_handler.parsed_fn_signature.parameters.get(argument)
    given = parameter and getattr(parameter.kwarg_definition, "name", None)
    return "body" if argument == "data" else given or argument


def as_bytes(refusal: ApiError) -> _Raw:
    """For answering before the application is reached."""
    return _raw(_status_of(refusal), refusal.code, str(refusal), refusal.facts, _headers_of(refusal))


def failure_as_bytes(scope: Mapping[str, Any], error: Exception) -> _Raw:
    return _raw(*_failure(scope, error), {}, {})


def retry_after(refusal: TooManyRequests | Unavailable) -> str:
    return str(max(ceil(refusal.retry_after_seconds), 1) + randint(0, _JITTER_SECONDS))


def _failure(scope: Mapping[str, Any], error: Exception) -> tuple[int, str, str]:
    log.error("request failed", method=scope["method"], route=scope.get("path_template"), exc_info=error)
    return 500, "internal_error", "Ekbaar failed. It is safe to send the same request again."


def _raw(
    status: int, code: str, detail: str, facts: Mapping[str, object], headers: Mapping[str, str]
) -> _Raw:
    body = msgspec.json.encode(_body(status, code, detail, facts))
    headers = {**headers, "Content-Type": MEDIA_TYPE, "Content-Length": str(len(body))}
    return status, [(name.encode(), value.encode()) for name, value in headers.items()], body


def _refused(refusal: ApiError) -> Response[Any]:
    return _problem(_status_of(refusal), refusal.code, str(refusal), refusal.facts, _headers_of(refusal))


def _status_of(refusal: ApiError) -> int:
    return next(status for kind, status in _STATUSES if isinstance(refusal, kind))


def _headers_of(refusal: ApiError) -> dict[str, str]:
    if isinstance(refusal, TooManyRequests | Unavailable):
        return {"Retry-After": retry_after(refusal)}
    return {"WWW-Authenticate": "Bearer"} if isinstance(refusal, InvalidApiKey) else {}


def _problem(
    status: int, code: str, detail: str, facts: Mapping[str, object], headers: Mapping[str, str] | None = None
) -> Response[Any]:
    body = _body(status, code, detail, facts)
    return Response(body, status_code=status, media_type=MEDIA_TYPE, headers=headers)


def _body(status: int, code: str, detail: str, facts: Mapping[str, object]) -> dict[str, object]:
    title = HTTPStatus(status).phrase
    return {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail, **facts}
