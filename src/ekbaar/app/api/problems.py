"""Every error as RFC 9457 problem details, with a stable `code`."""

from collections.abc import Mapping
from http import HTTPStatus
from math import ceil
from random import randint
from typing import Any

import structlog
from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException
from msgspec import Struct

from ekbaar.app.api.signatures import signature_of
from ekbaar.app.api.slow_bodies import RequestTimeout
from ekbaar.core.errors import ApiError, Conflict, Invalid, NotFound, TooManyRequests, Unavailable
from ekbaar.core.validation_errors import in_our_words
from ekbaar.infra.access.keys import InvalidApiKey, MissingScope, NotForSellers
from ekbaar.infra.access.operators import NotAllowed
from ekbaar.providers.interface.errors import BadSignature
from ekbaar.risk.verdicts import PaymentRefused

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"

# So that callers who were refused together do not all retry together.
_JITTER_SECONDS = 3

_STATUSES: list[tuple[type[ApiError], int]] = [
    (Invalid, 400),
    (BadSignature, 400),
    (InvalidApiKey, 401),
    (MissingScope, 403),
    (NotForSellers, 403),
    (NotAllowed, 403),
    (PaymentRefused, 403),
    (NotFound, 404),
    (RequestTimeout, 408),
    (Conflict, 409),
    (TooManyRequests, 429),
    (Unavailable, 503),
]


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
            return _from_api_error(error)
        case ValidationException(extra=[{"key": str(name), "message": str(message)}, *_]):
            kind = signature_of(request.route_handler).kinds.get(name)
            problem = in_our_words(message, kind) if name != "data" else "is required"
            return _from_api_error(Invalid(_public_name(request, name), problem))
        case ValidationException():  # Something required is missing, and the message names it.
            name = error.detail.split("'")[1] if "'" in error.detail else "body"
            return _from_api_error(Invalid(_public_name(request, name), "is required"))
        case HTTPException(status_code=413):
            limit = request.route_handler.resolve_request_max_body_size()
            return _problem(413, "body_too_large", f"body: is over {limit} bytes.", {"field": "body"})
        case HTTPException(status_code=status) if status < 500:
            return _problem(status, HTTPStatus(status).name.lower(), error.detail, {}, error.headers)
    route = request.scope.get("path_template")
    log.error("request failed", method=request.method, route=route, exc_info=error)
    return _problem(500, "internal_error", "Ekbaar failed. It is safe to send the same request again.", {})


def _public_name(request: Request[Any, Any, Any], argument: str) -> str:
    """The name by which the caller knows one of a handler's arguments."""
    parameter = signature_of(request.route_handler).parameters.get(argument)
    return "body" if argument == "data" else (parameter and parameter.name) or argument


def _from_api_error(error: ApiError) -> Response[Any]:
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    headers = {}
    if isinstance(error, TooManyRequests | Unavailable):
        headers["Retry-After"] = str(max(ceil(error.retry_after_seconds), 1) + randint(0, _JITTER_SECONDS))
    elif isinstance(error, InvalidApiKey):
        headers["WWW-Authenticate"] = "Bearer"
    return _problem(status, error.code, str(error), error.facts, headers)


def _problem(
    status: int, code: str, detail: str, facts: Mapping[str, object], headers: Mapping[str, str] | None = None
) -> Response[Any]:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail, **facts}
    return Response(body, status_code=status, media_type=MEDIA_TYPE, headers=headers)
