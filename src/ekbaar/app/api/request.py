"""What is common to every call: its key, its scope, and how its input is read."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import Annotated, Any, TypeVar, cast

from litestar import Request, Response
from litestar.enums import ParamType
from litestar.handlers import HTTPRouteHandler
from litestar.params import HeaderParameter, ParameterKwarg, QueryParameter

from ekbaar.app.api.slow_bodies import has_body
from ekbaar.app.services import Services
from ekbaar.core import fields
from ekbaar.core.bodies import parse_body, require_storable
from ekbaar.core.errors import Invalid
from ekbaar.core.paging import Page, parse_cursor
from ekbaar.infra.access.keys import ApiKey, InvalidApiKey, Scope
from ekbaar.infra.access.operators import Operator, Role
from ekbaar.infra.db.pool import Connection

T = TypeVar("T")

Cursor = Annotated[str | None, QueryParameter(description="The `next_cursor` of the page before.")]
Limit = Annotated[int, QueryParameter(ge=1, le=1000)]
DEFAULT_LIMIT = 100
OptionalLimit = Annotated[int | None, QueryParameter(ge=1, le=1000, description="Without it, all of them.")]
MAX_BODY_BYTES = 1_000_000
REPLAYED = {"Idempotent-Replayed": "true"}
IDEMPOTENCY_KEY = r"^[ -~]{1,255}$"
IdempotencyKey = Annotated[
    str,
    HeaderParameter(
        name="Idempotency-Key",
        pattern=IDEMPOTENCY_KEY,
        description="Up to 255 ASCII characters, new for each thing that you mean to do. Kept for 30 days.",
    ),
]


def needs(scope: Scope | None, role: Role | None = None) -> dict[str, object]:
    """A handler's `opt`: an application's key with this scope, or the key of an operator with this role."""
    return {"scope": scope, "role": role}


# For buyers' browsers and for aggregators, who add to an address or a body what they like. That is ignored.
PUBLIC = needs(None)

_MAX_ECHO = 200


class ApiRequest(Request[None, ApiKey, Any]):
    @property
    def services(self) -> Services:
        return cast(Services, self.scope["state"]["services"])

    @property
    def sandbox_bank_url(self) -> str | None:
        return cast(str | None, self.scope["state"].get("rehearsal_url"))

    def reading(self) -> AbstractAsyncContextManager[Connection]:
        """For a list or the ledger. It is never a connection that a buyer needs."""
        return self.services.reads.connection()

    async def operator(self) -> Operator:
        return await self.services.operators.get(self.auth.operator_id)

    async def json(self) -> Any:
        """The body as the handler's `data`. Litestar's own reading would take "100" and 100.0 for 100."""
        shape = self.route_handler.parsed_fn_signature.parameters["data"].annotation
        return parse_body(await self.body(), shape)


async def identify(services: Services, authorization: str) -> ApiKey:
    """The call is counted against the key's limit."""
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise InvalidApiKey
    key = await services.keys.authenticate(secret.strip())
    await services.key_rate_limiter.acquire(key)
    return key


async def guard(request: Request[Any, Any, Any]) -> None:
    call, handler = cast(ApiRequest, request), request.route_handler
    if call.method == "OPTIONS":  # Litestar answers it by itself, with the path's methods and nothing else.
        return
    scope, role = handler.opt["scope"], handler.opt["role"]
    if scope or role:
        call.scope["auth"] = key = await identify(call.services, call.headers.get("authorization", ""))
        if role and (key.operator_id or not scope):
            (await call.operator()).require(role)
        else:
            key.require(scope)
    query = list(call.query_params.multi_items()) if call.scope["query_string"] else []
    for name, value in (*call.path_params.items(), *query):
        require_storable(name, value)
    if scope or role:
        await _refuse_unknown(call, [name for name, _ in query])


async def _refuse_unknown(call: ApiRequest, names: Sequence[str]) -> None:
    """To ignore a part of a request would quietly change what was asked for.

    What a call takes is read from its handler's signature. A handler with `checks_own_query` takes other
    parameters too, and one that has `data` or `takes` a file reads its own body.
    """
    handler, seen = call.route_handler, set()
    may_repeat = _query_parameters(handler)
    for name in names:
        if name not in may_repeat and not handler.opt.get("checks_own_query"):
            known = ", ".join(may_repeat) or "none"
            raise Invalid(_echo(name), f"is not a parameter of this call, which takes {known}")
        if name in seen and not may_repeat.get(name):
            raise Invalid(_echo(name), "is given twice")
        seen.add(name)
    takes_body = "data" in handler.parsed_fn_signature.parameters or handler.opt.get("takes")
    if not takes_body and has_body(call.scope) and (body := (await call.body()).strip()):
        parse_body(body, fields.Request | None)


@cache
def _query_parameters(handler: HTTPRouteHandler) -> Mapping[str, bool]:
    """By the names that callers use, with whether each may be repeated."""
    return {
        given.name or name: each.is_non_string_sequence
        or any(inner.is_non_string_sequence for inner in each.inner_types)
        for name, each in handler.parsed_fn_signature.parameters.items()
        if isinstance(given := each.kwarg_definition, ParameterKwarg) and given.param_type is ParamType.QUERY
    }


def _echo(name: str) -> str:
    return name[:_MAX_ECHO] or "query"


def page_of(items: Sequence[T], cursor: str | None, limit: int | None) -> Page[T]:
    """Of a list that is short enough to be read whole."""
    start = parse_cursor(cursor) or 0
    end = start + (limit or len(items))
    return Page(list(items[start:end]), str(end) if items[end:] else None)


def created(content: T, *, is_replay: bool) -> Response[T]:
    return Response(content, headers=REPLAYED if is_replay else None)
