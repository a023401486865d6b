"""The one check that runs before every API handler: authorisation, and then the rejection of unknown input."""

from collections.abc import Sequence
from typing import Any, cast

from litestar import Request

from ekbaar.app.api.request import ApiRequest
from ekbaar.app.api.signatures import signature_of
from ekbaar.app.api.slow_bodies import has_body
from ekbaar.core import fields
from ekbaar.core.bodies import parse_body, require_storable
from ekbaar.core.errors import Invalid
from ekbaar.infra.access.keys import InvalidApiKey, NotForSellers, Scope
from ekbaar.infra.access.operators import Role

_MAX_ECHO = 200
# Any other call may read the books, and must find there whatever its caller has already seen in a shard.
_ABOUT_CHECKOUTS = tuple(
    f"/v1/{each}" for each in ("checkouts", "payments", "refunds", "seller-orders", "disputes")
)


async def guard(request: Request[Any, Any, Any]) -> None:
    if request.method == "OPTIONS":  # Litestar answers it by itself, with only the path's methods.
        return
    options = request.route_handler.opt
    scope, role = options["scope"], options["role"]
    if scope or role:
        await _authorize(cast(ApiRequest, request), scope, role)
    query = list(request.query_params.multi_items()) if request.scope["query_string"] else []
    for name, value in (*request.path_params.items(), *query):
        require_storable(name, value)
    if scope or role:
        await _reject_unknown_input(request, [name for name, _ in query])
        if not request.scope["path"].startswith(_ABOUT_CHECKOUTS):
            await cast(ApiRequest, request).services.drainer.catch_up()


async def _authorize(request: ApiRequest, scope: Scope, role: Role | None) -> None:
    """The request counts against its key's rate limit, even if the key then lacks the scope."""
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise InvalidApiKey
    services = request.services
    request.scope["auth"] = key = await services.keys.authenticate(secret.strip())
    await services.key_rate_limiter.acquire(key)
    if key.seller_id:
        if not request.route_handler.opt.get("for_sellers"):
            raise NotForSellers
        request.seller_filter(request.path_params.get("seller_id"))
    if role and (key.operator_id or not scope):
        (await request.operator()).require(role)
    else:
        key.require(scope)


async def _reject_unknown_input(request: Request[Any, Any, Any], query_names: Sequence[str]) -> None:
    """Ignoring part of a request would silently change its meaning.

    A handler with `checks_own_query` validates its other query parameters itself. One that has a `data`
    argument, or `takes` a file, reads its own body.
    """
    handler, seen = request.route_handler, set()
    signature = signature_of(handler)
    for name in query_names:
        if name not in signature.query and not handler.opt.get("checks_own_query"):
            known = ", ".join(signature.query) or "none"
            raise Invalid(_echo(name), f"is not a parameter of this call, which takes {known}")
        if name in seen and not signature.query.get(name):
            raise Invalid(_echo(name), "is given twice")
        seen.add(name)
    takes_body = signature.body or handler.opt.get("takes")
    if not takes_body and has_body(request.scope) and (body := (await request.body()).strip()):
        parse_body(body, fields.Request | None)


def _echo(name: str) -> str:
    return name[:_MAX_ECHO] or "query"
