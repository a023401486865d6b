"""What is common to every call: its key, its scope, and how its input is read."""

from typing import Annotated, Any, TypeVar, cast

from litestar import Request, Response
from litestar.params import HeaderParameter, QueryParameter

from ekbaar.access.keys import ApiKey, BadKey, Scope
from ekbaar.access.operators import Operator, Role
from ekbaar.core.bodies import read_body, refuse_unfit
from ekbaar.services import Services

T = TypeVar("T")

Cursor = Annotated[str | None, QueryParameter(description="The `next_cursor` of the page before.")]
Limit = Annotated[int, QueryParameter(ge=1, le=1000)]
DEFAULT_LIMIT = 100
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


PUBLIC = needs(None)


class Call(Request[None, ApiKey, Any]):
    @property
    def services(self) -> Services:
        return cast(Services, self.scope["state"]["services"])

    @property
    def rehearsal_url(self) -> str | None:
        return cast(str | None, self.scope["state"].get("rehearsal_url"))

    async def operator(self) -> Operator:
        return await self.services.operators.get(self.auth.operator_id)

    async def json(self) -> Any:
        """The body as the handler's `data`. Litestar's own reading would take "100" and 100.0 for 100."""
        shape = self.route_handler.parsed_fn_signature.parameters["data"].annotation
        return read_body(await self.body(), shape)


async def identify(services: Services, authorization: str) -> ApiKey:
    """The call is counted against the key's limit."""
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise BadKey
    key = await services.keys.identify(secret.strip())
    await services.key_limits.spend(key)
    return key


async def guard(request: Request[Any, Any, Any]) -> None:
    call, handler = cast(Call, request), request.route_handler
    if call.method == "OPTIONS":  # Litestar answers it by itself, with the path's methods and nothing else.
        return
    scope, role = handler.opt["scope"], handler.opt["role"]
    if scope or role:
        call.scope["auth"] = key = await identify(call.services, call.headers.get("authorization", ""))
        if role and (key.operator_id or not scope):
            (await call.operator()).require(role)
        else:
            key.require(scope)
    query = call.query_params.multi_items() if call.scope["query_string"] else ()
    for name, value in (*call.path_params.items(), *query):
        refuse_unfit(name, value)


def created(content: T, *, is_replay: bool) -> Response[T]:
    return Response(content, headers=REPLAYED if is_replay else None)
