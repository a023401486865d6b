"""Every error as RFC 9457 problem details, with a stable `code`."""

from collections.abc import Mapping
from http import HTTPStatus
from math import ceil
from typing import Any

import structlog
from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException
from msgspec import Struct

from ekbaar.access.keys import BadKey, MissingScope
from ekbaar.access.operators import NotAllowed
from ekbaar.core.errors import Conflict, Invalid, NotFound, Refusal, Unavailable
from ekbaar.providers.errors import BadSignature

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"

_STATUSES: list[tuple[type[Refusal], int]] = [
    (Invalid, 400),
    (BadSignature, 400),
    (BadKey, 401),
    (MissingScope, 403),
    (NotAllowed, 403),
    (NotFound, 404),
    (Conflict, 409),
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


def as_problem(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    match error:
        case Refusal():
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
    log.error(
        "request failed", method=request.method, route=request.scope.get("path_template"), exc_info=error
    )
    return _problem(500, "internal_error", "Ekbaar failed. It is safe to send the same request again.", {})


def _as_sent(request: Request[Any, Any, Any], argument: str) -> str:
    """The name by which the caller knows one of a handler's arguments."""
    parameter = request.route_handler.parsed_fn_signature.parameters.get(argument)
    given = parameter and getattr(parameter.kwarg_definition, "name", None)
    return "body" if argument == "data" else given or argument


def _refused(refusal: Refusal) -> Response[Any]:
    status = next(status for kind, status in _STATUSES if isinstance(refusal, kind))
    headers = {}
    if isinstance(refusal, Unavailable):
        headers["Retry-After"] = str(max(ceil(refusal.retry_after_seconds), 1))
    if isinstance(refusal, BadKey):
        headers["WWW-Authenticate"] = "Bearer"
    return _problem(status, refusal.code, str(refusal), refusal.facts, headers)


def _problem(
    status: int, code: str, detail: str, facts: Mapping[str, object], headers: Mapping[str, str] | None = None
) -> Response[Any]:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "code": code}
    return Response(
        {**body, "detail": detail, **facts}, status_code=status, media_type=MEDIA_TYPE, headers=headers
    )
