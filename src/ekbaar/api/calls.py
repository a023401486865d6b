"""What is common to every call: its key, its scope, and how its input is read."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, cast

import msgspec
from litestar import Request, Response
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.params import HeaderParameter, QueryParameter

from ekbaar.access.keys import ApiKey, BadKey, Scope
from ekbaar.core.errors import Invalid
from ekbaar.core.fields import MEANINGS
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

# PostgreSQL can store neither.
_UNFIT = re.compile(r"[\x00\ud800-\udfff]")
_WHERE = re.compile(r"(?P<problem>.*?)(?: - at `(?:key` in `)?\$\.?(?P<path>.*)`)?", re.S)
_NAMED_FIELD = re.compile(r"Object (?P<fault>missing required|contains unknown) field `(?P<name>.*)`", re.S)
_MAX_ECHO = 200


def needs(scope: Scope) -> dict[str, Scope | None]:
    """A handler's `opt`. One that says nothing needs `admin`."""
    return {"scope": scope}


PUBLIC: dict[str, Scope | None] = {"scope": None}


class Call(Request[None, ApiKey, Any]):
    @property
    def services(self) -> Services:
        return cast(Services, self.app.state.services)

    async def json(self) -> Any:
        """The body as the handler's `data`. Litestar's own reading would take "100" and 100.0 for 100."""
        shape = self.route_handler.parsed_fn_signature.parameters["data"].annotation
        return _read(await self.body(), shape)


async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    call = cast(Call, connection)
    if scope := handler.opt.get("scope", Scope.ADMIN):
        scheme, _, secret = call.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise BadKey
        call.scope["auth"] = await call.app.state.services.keys.authorize(secret.strip(), scope)
    for name, value in (*call.path_params.items(), *call.query_params.multi_items()):
        if _UNFIT.search(value):
            raise Invalid(_echo(name), "holds a NUL or half of a surrogate pair")


def created(content: T, *, is_replay: bool) -> Response[T]:
    return Response(content, headers={"Idempotent-Replayed": "true"} if is_replay else None)


def _read(body: bytes, shape: type[T]) -> T:
    try:
        document = json.loads(body.decode("utf-8-sig"))
        # Valid JSON can hold those characters only as escapes.
        for field in _unfit_fields(document, "") if b"\\u" in body else ():
            raise Invalid(_echo(field), "holds a NUL or half of a surrogate pair")
    except (ValueError, RecursionError) as error:
        raise Invalid("body", f"is not valid JSON in UTF-8 ({_echo(str(error))})") from None
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise _invalid(str(error)) from None


def _unfit_fields(value: object, path: str) -> Iterator[str]:
    match value:
        case str() if _UNFIT.search(value):
            yield path.removeprefix(".") or "body"
        case list():
            for place, each in enumerate(value):
                yield from _unfit_fields(each, f"{path}[{place}]")
        case dict():
            for name, each in value.items():
                yield from _unfit_fields(name, f"{path}.{name}")
                yield from _unfit_fields(each, f"{path}.{name}")


def _invalid(message: str) -> Invalid:
    where = _WHERE.fullmatch(message)
    problem, path = (where["problem"], where["path"] or "") if where else (message, "")
    if named := _NAMED_FIELD.fullmatch(problem):
        path = f"{path}.{named['name']}".removeprefix(".")
        problem = "is required" if named["fault"] == "missing required" else "is not a field of this request"
    elif meaning := MEANINGS.get(problem.partition("matching regex ")[2]):
        problem = f"is not valid. {meaning}"
    return Invalid(_echo(path) or "body", _echo(problem))


def _echo(text: str) -> str:
    return _UNFIT.sub("?", text[:_MAX_ECHO])
