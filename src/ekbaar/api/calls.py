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
IdempotencyKey = Annotated[
    str,
    HeaderParameter(
        name="Idempotency-Key",
        pattern=r"^[ -~]{1,255}$",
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


async def guard(request: Request[Any, Any, Any]) -> None:
    call, handler = cast(Call, request), request.route_handler
    if call.method == "OPTIONS":  # Litestar answers it by itself, with the path's methods and nothing else.
        return
    scope, role = handler.opt["scope"], handler.opt["role"]
    if scope or role:
        scheme, _, secret = call.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise BadKey
        call.scope["auth"] = key = await call.services.keys.identify(secret.strip())
        await call.services.key_limits.spend(key)
        if role and (key.operator_id or not scope):
            (await call.operator()).require(role)
        else:
            key.require(scope)
    query = call.query_params.multi_items() if call.scope["query_string"] else ()
    for name, value in (*call.path_params.items(), *query):
        refuse_unfit(name, value)


def created(content: T, *, is_replay: bool) -> Response[T]:
    return Response(content, headers={"Idempotent-Replayed": "true"} if is_replay else None)
